"""From two traces of a function, find the statement at which the future first enters.

The *full* run is on the data as it is, and in the *other* run the later rows are perturbed. A
*step* is one execution of one statement, and its *twin* is the same step in the other run. A step's
values are taken apart into *parts*: columns, arrays, lists and scalars. A part is *tainted* if it
differs from its twin's on the rows of the past that the runs share. A step is *opaque* if it has no
twin or no part to compare.

The search walks back from the output through tainted parts and opaque steps only, so a forward
label that never reaches the output is passed over. It ends at statements whose inputs are clean.
"""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.blame import first_tainted
from backtest.audit.functions.snapshots import PartPath, parts_in
from backtest.audit.functions.statements import Formula
from backtest.audit.functions.tracer import RESULT, Step, Tracer
from backtest.audit.tolerance import as_matrix, differences, scale_of
from backtest.data import PANDAS, Array, Dataset, Flags, Floats, Times, is_dated
from backtest.errors import DataError

# A finding names at most this many lines, since more would no longer point anywhere.
MAX_PLACES = 3
# This many lines where the future enters come first, which leaves room for one that is related.
_LEADING_ORIGINS = 2
# To match the columns of a rescaled table, each is compared with every other. So that is done only
# up to this many columns, and on about this many rows.
_MAX_RESCALED_COLUMNS = 64
_RESCALED_SAMPLE_ROWS = 200


class Place(NamedTuple):
    file: str
    line: int


class TracedRun(NamedTuple):
    trace: Tracer
    data: Dataset


class _Node(NamedTuple):
    """A part of a step's values; or, without a path, an opaque step."""

    step: Step
    path: PartPath | None
    """The variable's name, and then any attributes, keys and column that lead to the part."""

    @property
    def labels(self) -> PartPath:
        """The path without the variable's name. It is empty for a whole variable, or no path."""
        return self.path[1:] if self.path else ()

    @property
    def formula(self) -> Formula | None:
        """The expression that made this part, if its statement names it as a column."""
        return self.step.statement.formulas.get(self.labels[-1]) if self.labels else None


class _TaintedCall(NamedTuple):
    """A call into pandas or its like whose result differs between the runs."""

    line: int
    parts: list[Any]
    """The tainted parts of the result."""


class Blame:
    """Compares two traced runs on their shared past, to find the lines that let the future in.

    The past ends at `upto`, a position among the data's times. With `earlier`, a row that is
    stamped between two of those times belongs to the earlier one.
    """

    def __init__(self, full: TracedRun, other: TracedRun, upto: int, earlier: bool = False) -> None:
        self._trace = full.trace
        self._past = _SharedPast(full.data, other.data, upto, earlier)
        self._twins = {step.key: step for step in other.trace.steps}
        # The other run's last write to each variable, by file, function and name.
        self._last_writes: dict[tuple[str, str, Hashable], Step] = {}
        for step in other.trace.steps:
            for name in step.values:
                self._last_writes[step.key.file, step.key.function, name] = step
        self._parts_cache: dict[Step, dict[PartPath, Any]] = {}
        self._tainted_cache: dict[_Node, bool] = {}
        self._calls_cache: dict[Step, list[_TaintedCall]] = {}

    def places(self, column: Hashable) -> list[Place]:
        """Return the lines to look at for one output column, likeliest first.

        There are at most `MAX_PLACES`. Beside the lines where the future enters, they may hold the
        call that led to the first, and a later use of its value. If the walk back finds no origin,
        the first tainted value in the trace stands in, though it may not feed this column. If there
        is none either, the list is empty.
        """
        origins, consumers = self._origins(column)
        if not origins:  # as when the trace was cut short; take the first value that differs
            origin = self._first_tainted_part()
            if origin is None:
                return []
            origins = [origin]
        places = [self._place(origin) for origin in origins]
        related = [_outside_caller(origins[0].step), self._later_use(origins[0], consumers)]
        related_places = [Place(step.key.file, step.key.line) for step in related if step]
        in_order = places[:_LEADING_ORIGINS] + related_places + places[_LEADING_ORIGINS:]
        return list(dict.fromkeys(in_order))[:MAX_PLACES]

    def _first_tainted_part(self) -> _Node | None:
        for step in self._trace.steps:
            for node in self._suspect_nodes(step, None):
                if node.path:
                    return node
        return None

    def _later_use(self, origin: _Node, consumers: dict[_Node, _Node]) -> Step | None:
        """Return the first step from `origin` to the output whose value is not a Series, if any.

        If the origin is a label, that is likely the fit which learns from it, and may be at fault.
        """
        node = consumers.get(origin)
        while node and isinstance(self._value(node), pd.Series):
            node = consumers.get(node)
        return node.step if node else None

    def _origins(self, column: Hashable) -> tuple[list[_Node], dict[_Node, _Node]]:
        """Walk back from an output column, and return the nodes at which the future enters it.

        With them comes a map from each node on the way to one that was made from it. If no
        suspect output has that name, the walk starts from all of them. Both results are empty if
        the trace grew too long, and was given up before the function ended.
        """
        result = self._trace.result
        if not result:
            return [], {}
        outputs = self._suspect_nodes(result, RESULT) or [_Node(result, None)]
        named = [node for node in outputs if node.path and node.path[-1] == column]
        to_visit = named or outputs

        sources: dict[_Node, list[_Node]] = {}
        consumers: dict[_Node, _Node] = {}
        unrelated_labels: set[Hashable] = set()
        while to_visit:
            node = to_visit.pop()
            if node in sources:
                continue
            sources[node] = self._sources(node, unrelated_labels)
            for source in sources[node]:
                consumers[source] = node
            to_visit += sources[node]

        in_order = sorted(sources, key=lambda node: _finishing_order(node.step))
        return first_tainted(in_order, sources.__getitem__, self._shows_taint), consumers

    def _shows_taint(self, node: _Node) -> bool:
        """Whether a node of the walk is a tainted part, or an opaque step with a tainted call."""
        return node.path is not None or bool(self._tainted_calls(node.step))

    def _sources(self, node: _Node, unrelated_labels: set[Hashable]) -> list[_Node]:
        """Return the tainted parts and opaque steps from which a node was made.

        `unrelated_labels` names the columns that feed only the neighbours of the column which the
        walk follows. They are left out, and those that this step shows are added to the set.
        """
        carried = self._carried_column(node)
        if carried:
            return [carried]
        uses = node.step.uses
        inputs = [self._suspect_nodes(used, name) for used, name in uses]
        copies = []
        for candidates in inputs:
            copies += [other for other in candidates if self._is_copy(node, other)]
        if copies:
            return [max(copies, key=lambda other: other.step.order)]

        unrelated_labels.update(self._labels_feeding_neighbours(node))
        sources = []
        for (used, name), candidates in zip(uses, inputs, strict=True):
            for source in self._feeding_parts(node, used, name, candidates):
                is_unrelated = source.labels and source.labels[-1] in unrelated_labels
                if not is_unrelated:
                    sources.append(source)
        return sources

    def _carried_column(self, node: _Node) -> _Node | None:
        """Return the same column in an input, if the step merely carried it along.

        That is the commonest case, and is cheap to test.
        """
        if not node.labels:
            return None
        for used, name in node.step.uses:
            same = _Node(used, (name, *node.labels))
            if self._is_tainted(same) and self._is_copy(node, same):
                return same
        return None

    def _feeding_parts(
        self, node: _Node, used: Step, name: str | None, candidates: list[_Node]
    ) -> list[_Node]:
        """Choose among the tainted or opaque nodes of one input those that may have fed `node`.

        The input is the variable `name`, as the step `used` left it. If the code mentions some of
        its columns, or it has one of the node's own name, only those count. Otherwise all do.
        """
        formula = node.formula
        mentions = formula.mentions if formula else node.step.statement.mentions
        wanted: set[Hashable] = set()
        for path in self._parts(used):
            if path[0] == name:
                wanted.update(label for label in path[1:] if label in mentions)
        if node.labels:
            last_labels = {candidate.path[-1] for candidate in candidates if candidate.path}
            if node.labels[-1] in last_labels:
                wanted.add(node.labels[-1])

        # A table that the column is merely put into feeds it nothing but what it names.
        is_read = formula is None or name in (None, RESULT, *formula.reads)
        if is_read and not wanted:
            return candidates
        feeding = []
        for candidate in candidates:
            feeds = is_read if candidate.path is None else not wanted.isdisjoint(candidate.path)
            if feeds:
                feeding.append(candidate)
        return feeding

    def _labels_feeding_neighbours(self, node: _Node) -> set[Hashable]:
        """If a step rescales a table column by column, name the inputs of the other columns.

        A scaler returns an array without labels, so columns are matched by their values. The set
        is empty unless `node` itself is such a rescaled column.
        """
        if not node.path or not node.labels:
            return set()
        table_path = node.path[:-1]
        outputs = {
            path: part for path, part in self._parts(node.step).items() if path[:-1] == table_path
        }
        inputs = []
        for used, name in node.step.uses:
            for path, part in self._parts(used).items():
                if path[0] == name and len(path) > 1:
                    inputs.append((path[-1], part))
        if max(len(outputs), len(inputs)) > _MAX_RESCALED_COLUMNS:
            return set()

        def labels_behind(output: Any) -> set[Hashable]:
            return {label for label, part in inputs if _is_rescaled(output, part)}

        own_labels = labels_behind(outputs.pop(node.path, None))
        if not own_labels:
            return set()
        labels: set[Hashable] = set()
        for neighbour in outputs.values():
            labels |= labels_behind(neighbour)
        return labels - own_labels

    def _suspect_nodes(self, step: Step, name: str | None) -> list[_Node]:
        """Return the tainted parts of one of a step's variables, or of all if `name` is None.

        If there is nothing to compare, the one node returned is the opaque step itself. So an empty
        list means that the parts were compared, and are clean.
        """
        twin = self._twin(step, name)
        if not twin:
            return [_Node(step, None)]
        in_either_run = self._parts(step) | self._parts(twin)
        nodes = [_Node(step, path) for path in in_either_run if name in (None, path[0])]
        if not nodes:
            return [_Node(step, None)]
        return [node for node in nodes if self._is_tainted(node)]

    def _twin(self, step: Step, name: Hashable) -> Step | None:
        """Return the step of the other run in which to look at the variable `name`, if any.

        That is the same step. If the other run skipped it, and it writes into a table, it is that
        run's last write to the table.
        """
        key = step.key
        if step.statement.is_loop:
            # A run that leaves the loop here still holds the values of the pass before.
            goes_on = key._replace(execution=key.execution + 1) in self._twins
            return self._twins.get(key) if goes_on else None
        if key in self._twins:
            return self._twins[key]
        if name not in step.statement.changes:
            return None
        if not isinstance(step.values.get(str(name)), (*PANDAS, np.ndarray)):
            return None
        return self._last_writes.get((key.file, key.function, name))

    def _parts(self, step: Step) -> dict[PartPath, Any]:
        if step not in self._parts_cache:
            self._parts_cache[step] = dict(parts_in(step.values))
        return self._parts_cache[step]

    def _value(self, node: _Node) -> Any:
        """Return a node's part, or None if it is opaque or its step has no such part."""
        return self._parts(node.step).get(node.path) if node.path else None

    def _is_tainted(self, node: _Node) -> bool:
        if node not in self._tainted_cache:
            twin = self._twin(node.step, node.path[0] if node.path else None)
            is_tainted = False
            if twin:
                twin_value = self._value(_Node(twin, node.path))
                is_tainted = self._past.differs(self._value(node), twin_value)
            self._tainted_cache[node] = is_tainted
        return self._tainted_cache[node]

    def _is_copy(self, a: _Node, b: _Node) -> bool:
        """Whether two parts of the full run have the same past."""
        left = self._value(a)
        right = self._value(b)
        return left is not None and right is not None and self._past.are_equal(left, right)

    def _tainted_calls(self, step: Step) -> list[_TaintedCall]:
        """Return a step's calls whose results differ from those of its twin's, paired in order."""
        if step in self._calls_cache:
            return self._calls_cache[step]
        twin = self._twins.get(step.key)
        twin_calls = twin.calls if twin else []
        tainted = []
        for call, twin_call in zip(step.calls, twin_calls, strict=False):
            twin_parts = dict(parts_in(twin_call.value))
            parts = [
                part
                for path, part in parts_in(call.value)
                if self._past.differs(part, twin_parts.get(path))
            ]
            if parts:
                tainted.append(_TaintedCall(call.line, parts))
        self._calls_cache[step] = tainted
        return tainted

    def _place(self, node: _Node) -> Place:
        """Return the line to blame for a node: in a long statement, that of its first bad call.

        If the other run skipped the step and it stands under an `if`, the line is that of the `if`.
        """
        step = node.step
        file = step.key.file
        header = step.statement.header
        if step.key not in self._twins and header and not header.is_loop:
            return Place(file, header.line)  # the condition that only one run met
        lines = self._lines_of_tainted_calls(node)
        formula = node.formula
        if formula:
            lines = [line for line in lines if line >= formula.line]
        if lines:
            return Place(file, lines[0])
        return Place(file, formula.line if formula else step.statement.line)

    def _lines_of_tainted_calls(self, node: _Node) -> list[int]:
        """Return the lines of the tainted calls that lead up to a node, in the order of the calls.

        One statement may make several columns, each by a chain of calls that ends in its values.
        """
        step_parts = self._parts(node.step)
        lines: list[int] = []
        for call in self._tainted_calls(node.step):
            lines.append(call.line)
            if len(call.parts) != 1:
                continue
            result = call.parts[0]
            made = [path for path, part in step_parts.items() if self._past.are_equal(part, result)]
            if node.path in made:
                break
            if made and node.labels:
                lines.clear()  # these calls made another column
        return lines


@dataclass(frozen=True, eq=False)
class _CachedPast:
    part: Any
    """The whole part, kept alive so that its id is not used again."""
    matrix: Array
    scales: Floats


class _SharedPast:
    """Compares parts on those of their rows that lie at or before the position `upto`.

    A part computed on the way may have no times, so its rows are placed by their labels or by
    their number. One that cannot be placed, such as a statistic, counts as all past.
    """

    def __init__(self, full: Dataset, other: Dataset, upto: int, earlier: bool) -> None:
        self._data = full
        self._upto = upto
        self._earlier = earlier
        # Which rows of each run's input are past, in the order in which the function got them.
        self._is_past_in_full = full.passed_positions(full.last) <= upto
        self._is_past_in_other = other.passed_positions(other.last) <= upto
        self._cache: dict[int, _CachedPast] = {}

    def differs(self, part: Any, twin_part: Any) -> bool:
        """Whether a part of the full run differs from the other run's. None is a missing part."""
        if part is None or twin_part is None:
            return part is not twin_part
        a = self._past_of(part, self._is_past_in_full)
        b = self._past_of(twin_part, self._is_past_in_other)
        if isinstance(a, pd.Series) and isinstance(b, pd.Series) and not a.index.equals(b.index):
            # The order of the rows does not count, and a missing value is as good as no row.
            a = a.dropna()
            b = b.dropna()
            has_same_rows = a.index.is_unique and len(a) == len(b) and b.index.isin(a.index).all()
            if not has_same_rows:
                return True
            a = a.reindex(b.index)
        left = as_matrix(a)
        right = as_matrix(b)
        return left.shape != right.shape or bool(differences(left, right, scale_of(left)).any())

    def are_equal(self, a: Any, b: Any) -> bool:
        """Whether two parts, both of the full run, have the same values in their past rows."""
        left = self._cached_past(a)
        right = self._cached_past(b)
        if left.matrix.shape != right.matrix.shape:
            return False
        # The last row alone tells most pairs apart, and is cheap.
        if differences(left.matrix[-1:], right.matrix[-1:], left.scales).any():
            return False
        return not differences(left.matrix, right.matrix, left.scales).any()

    def _cached_past(self, part: Any) -> _CachedPast:
        """Return a part's past. It is kept, since each column is compared with many others."""
        if id(part) not in self._cache:
            matrix = as_matrix(self._past_of(part, self._is_past_in_full))
            self._cache[id(part)] = _CachedPast(part, matrix, scale_of(matrix))
        return self._cache[id(part)]

    def _past_of(self, part: Any, is_past: Flags) -> Any:
        """Return a part's past rows as a Series or an array. `is_past` flags the input's rows."""
        if isinstance(part, list):  # a loop fills it from the first row on
            return pd.Series(part, dtype=object)[_resized(is_past, len(part))].infer_objects()
        if isinstance(part, pd.Series):
            return part[self._are_past(part.index, is_past)]
        if not isinstance(part, np.ndarray):
            return np.array([part])
        n_input_rows = len(is_past)
        if 2 * len(part) > n_input_rows:
            # One that is a little shorter has lost its first rows, to a difference or a window.
            n_lost = max(n_input_rows - len(part), 0)
            return part[_resized(is_past[n_lost:], len(part))]
        if part.shape[-1] == n_input_rows:  # time runs along its last axis
            return part.T[is_past]
        return part

    def _are_past(self, index: Times, is_past: Flags) -> Flags:
        """Flag the past rows of an index that holds times, the input's labels or row numbers."""
        data = self._data
        # The input's rows have labels of their own if their times came from a column.
        row_labels = data.main.axis.labels
        with suppress(DataError):
            positions = data.place(index, earlier=self._earlier)
            # Where times are integers, they cannot be told from such labels.
            if positions is not None and (row_labels is None or is_dated(data.times)):
                return positions <= self._upto
        may_number_rows = index.dtype.kind in "iu" and 2 * len(index) > len(is_past)
        if not may_number_rows:
            return np.ones(len(index), dtype=bool)
        if row_labels is not None and row_labels.is_unique and index.isin(row_labels).all():
            return data.positions[data.main_key][row_labels.get_indexer(index)] <= self._upto
        row_numbers = np.clip(index, 0, len(is_past))
        return np.asarray(np.r_[is_past, False][row_numbers])  # beyond the last row is not past


def _resized(flags: Flags, size: int) -> Flags:
    """Return the first `size` flags, padded with False if there are too few."""
    return np.asarray(np.r_[flags, np.zeros(size, dtype=bool)][:size])


def _outside_caller(step: Step) -> Step | None:
    """Return the nearest calling step in another file, or else the outermost calling step.

    From within a library, that is the line of the user's that called it. The result is None for a
    step of the outermost function.
    """
    caller = step.caller
    while caller and caller.caller and caller.key.file == step.key.file:
        caller = caller.caller
    return caller


def _is_rescaled(a: Any, b: Any) -> bool:
    """Whether two columns of numbers vary and differ, but never put two rows in opposite orders."""
    if not (_is_number_column(a) and _is_number_column(b) and len(a) == len(b)):
        return False
    stride = max(len(a) // _RESCALED_SAMPLE_ROWS, 1)
    pairs = np.column_stack([a, b]).astype(float)[::stride]
    pairs = pairs[np.isfinite(pairs).all(axis=1)]
    if not len(pairs):  # as for an asset that a filter has left without values
        return False
    left, right = pairs[np.lexsort(pairs.T)].T  # sorted by `right`, and its ties by `left`
    if not (np.diff(left) >= 0).all():
        return False
    both_vary = left.std() * right.std() != 0
    return bool(both_vary and (left != right).any())


def _is_number_column(part: Any) -> bool:
    return np.ndim(part) == 1 and np.asarray(part).dtype.kind in "biuf"


def _finishing_order(step: Step) -> tuple[int, int]:
    """Return a key that sorts steps as they ended, and not as they began.

    A step that calls a helper ends just after the helper's last step. So the key is the order of
    the last step within it, and then how many calls deep that one lies.
    """
    last = step
    depth = 0
    while True:
        inner_steps = [used for used, _ in last.uses if used.order > last.order]
        if not inner_steps:
            return last.order, depth
        last = inner_steps[-1]
        depth += 1
