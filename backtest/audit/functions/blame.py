"""From two traces of a function, find the statement at which the future first enters.

A value is *tainted* if it differs between the runs on the rows that they share. The search
walks back from the output through tainted values only, so a forward label that never reaches
the output is passed over. It ends at statements whose own inputs are clean.
"""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.blame import first_tainted
from backtest.audit.functions.snapshots import Path, parts
from backtest.audit.functions.tracer import RESULT, Step, Tracer
from backtest.audit.tolerance import as_matrix, differences, scale_of
from backtest.data import PANDAS, Array, Dataset, Flags, Floats, Times, is_dated
from backtest.errors import DataError

Place = tuple[str, int]
Node = tuple[Step, Path | None]
"""A tainted part of a step's value; or, with no path, a step that cannot be compared."""


_SAMPLE, _MOST_COLUMNS = 200, 64


class TracedRun(NamedTuple):
    trace: Tracer
    data: Dataset


class Blame:
    """Compares two runs on their shared past, which ends at the position `upto`."""

    def __init__(self, full: TracedRun, other: TracedRun, upto: int, earlier: bool = False) -> None:
        self._full, self._data, self._upto = full.trace, full.data, upto
        self._earlier = earlier
        self._twins = {step.key: step for step in other.trace.steps}
        self._latest = {
            (step.key[0], step.key[2], name): step
            for step in other.trace.steps
            for name in step.values
        }
        self._rows = [run.data.passed_positions(run.data.last) for run in (full, other)]
        self._parts: dict[Step, dict[Path, Any]] = {}
        self._tainted: dict[Node, bool] = {}
        self._calls: dict[Step, list[tuple[int, list[Any]]]] = {}
        self._pasts: dict[int, tuple[Any, Array, Floats]] = {}

    def places(self, column: Hashable) -> list[Place]:
        """The files and lines to look at, likeliest first."""
        origins, next_step = self._origins(column)
        if not origins:  # the trace was cut short, so take the first value that differs
            nodes = (node for step in self._full.steps for node in self._nodes(step, None))
            origins = [next((node for node in nodes if node[1]), None)]  # type: ignore[list-item]
        if origins[0] is None:
            return []
        places = [self._place(node) for node in origins]
        first, context = origins[0], []
        caller = first[0].caller
        while caller and caller.caller and caller.key[0] == first[0].key[0]:
            caller = caller.caller  # out of a library, to the line of the user's that called it
        if caller:
            context.append(caller.key[:2])
        user = next_step.get(first)
        while user and isinstance(self._value(user), pd.Series):
            user = next_step.get(user)
        if user:  # if the origin is a label, the fault may be in the fit that learns from it
            context.append(user[0].key[:2])
        return list(dict.fromkeys(places[:2] + context + places[2:]))[:3]

    def _origins(self, column: Hashable) -> tuple[list[Node], dict[Node, Node]]:
        if not (result := self._full.result):
            return [], {}
        start = self._nodes(result, RESULT) or [(result, None)]
        queue = [node for node in start if node[1] and node[1][-1] == column] or start
        next_step: dict[Node, Node] = {}
        sources: dict[Node, list[Node]] = {}
        aside: set[Hashable] = set()  # the columns that feed only this one's neighbours
        while queue:
            if (node := queue.pop()) not in sources:
                sources[node] = self._sources(node, aside)
                next_step.update(dict.fromkeys(sources[node], node))
                queue += sources[node]
        in_order = sorted(sources, key=lambda node: _finished(node[0]))

        def is_tainted(node: Node) -> bool:
            return node[1] is not None or bool(self._tainted_calls(node[0]))

        origins = first_tainted(in_order, sources.__getitem__, is_tainted)
        return origins, next_step

    def _sources(self, node: Node, aside: set[Hashable]) -> list[Node]:
        """The tainted or opaque inputs from which a part was made."""
        step, path = node
        if path:  # the commonest case, and a cheap one: a column that was merely carried along
            for used, name in step.uses:
                same = (used, (name, *path[1:]))
                if len(path) > 1 and self._is_tainted(same) and self._is_copy(node, same):
                    return [same]
        inputs = [self._nodes(used, name) for used, name in step.uses]
        if copies := [other for nodes in inputs for other in nodes if self._is_copy(node, other)]:
            return [max(copies, key=lambda other: other[0].order)]
        aside |= self._feeding_neighbours(node)
        formula = step.statement.formulas.get(path[-1]) if path and path[1:] else None
        mentions, found = (formula or step.statement).mentions, []
        for (used, name), nodes in zip(step.uses, inputs, strict=True):
            labels = {
                label for part in self._parts_of(used) if part[0] == name for label in part[1:]
            }
            carried = {path[-1]} & {n[1][-1] for n in nodes if n[1]} if path and path[1:] else set()
            wanted = (labels & mentions) | carried
            # A table that the column is merely put into feeds it nothing but what it names.
            is_read = not formula or name in (None, RESULT, *formula.reads)
            whole = is_read and not wanted
            found += [
                n for n in nodes if (is_read and not n[1]) or whole or wanted & set(n[1] or ())
            ]
        return [n for n in found if not (n[1] and n[1][1:] and n[1][-1] in aside)]

    def _feeding_neighbours(self, node: Node) -> set[Hashable]:
        """Where a statement rescales a table column by column, the labels of the other columns."""
        step, path = node
        made = {p: v for p, v in self._parts_of(step).items() if path and p[:-1] == path[:-1]}
        given = [
            (p[-1], value)
            for used, name in step.uses
            for p, value in self._parts_of(used).items()
            if p[0] == name and p[1:]
        ]
        if not (path and path[1:] and max(len(made), len(given)) <= _MOST_COLUMNS):
            return set()

        def origins(column: Any) -> set[Hashable]:
            return {label for label, value in given if _is_rescaled(column, value)}

        own = origins(made.pop(path, None))
        return set().union(*map(origins, made.values())) - own if own else set()

    def _nodes(self, step: Step, name: str | None) -> list[Node]:
        twin = self._twin(step, name)
        in_either = self._parts_of(step) | self._parts_of(twin) if twin else {}
        paths = [path for path in in_either if name in (None, path[0])]
        if not paths:
            return [(step, None)]
        return [(step, path) for path in paths if self._is_tainted((step, path))]

    def _twin(self, step: Step, name: Hashable) -> Step | None:
        """The same step in the other run; or, for a write that it skipped, its last write."""
        if step.statement.loops:  # a shorter run leaves the loop with the last pass's values
            file, line, function, count = step.key
            return (
                self._twins.get(step.key)
                if (file, line, function, count + 1) in self._twins
                else None
            )
        if step.key in self._twins or name not in step.statement.changes:
            return self._twins.get(step.key)
        is_table = isinstance(step.values.get(str(name)), (*PANDAS, np.ndarray))
        return self._latest.get((step.key[0], step.key[2], str(name))) if is_table else None

    def _parts_of(self, step: Step) -> dict[Path, Any]:
        if step not in self._parts:
            self._parts[step] = dict(parts(step.values))
        return self._parts[step]

    def _is_tainted(self, node: Node) -> bool:
        if node not in self._tainted:
            twin = self._twin(node[0], (node[1] or [None])[0])
            differs = twin and self._differ(self._value(node), self._value((twin, node[1])))
            self._tainted[node] = bool(differs)
        return self._tainted[node]

    def _value(self, node: Node) -> Any:
        return self._parts_of(node[0]).get(node[1] or ())

    def _is_copy(self, a: Node, b: Node) -> bool:
        left, right = self._value(a), self._value(b)
        return left is not None and right is not None and self._equal(left, right)

    def _equal(self, a: Any, b: Any) -> bool:
        (left, scale), (right, _) = map(self._as_past, (a, b))
        if left.shape != right.shape or differences(left[-1:], right[-1:], scale).any():
            return False
        return not differences(left, right, scale).any()

    def _as_past(self, value: Any) -> tuple[Array, Floats]:
        """Kept with the value, since each column of a table is compared with every other."""
        if id(value) not in self._pasts:
            matrix = as_matrix(self._past(value, 0))
            self._pasts[id(value)] = value, matrix, scale_of(matrix)
        return self._pasts[id(value)][1:]

    def _differ(self, value: Any, twin: Any) -> bool:
        if value is None or twin is None:
            return value is not twin
        a, b = self._past(value, 0), self._past(twin, 1)
        if isinstance(a, pd.Series) and isinstance(b, pd.Series) and not a.index.equals(b.index):
            a, b = a.dropna(), b.dropna()
            if not (a.index.is_unique and len(a) == len(b) and b.index.isin(a.index).all()):
                return True
            a = a.reindex(b.index)
        left, right = as_matrix(a), as_matrix(b)
        return left.shape != right.shape or bool(differences(left, right, scale_of(left)).any())

    def _past(self, value: Any, run: int) -> Any:
        """The rows of a value that belong to the shared past. A statistic is all past."""
        is_past = self._rows[run] <= self._upto
        if isinstance(value, list):
            past = _rows_in(is_past, len(value), 0)
            return pd.Series(value, dtype=object)[past].infer_objects()
        if isinstance(value, pd.Series):
            return value[self._past_labels(value.index, is_past)]
        if not isinstance(value, np.ndarray):
            return np.array([value])
        if 2 * len(value) > len(is_past):  # as from a difference or a window, which lose early rows
            return value[_rows_in(is_past, len(value), max(len(is_past) - len(value), 0))]
        return value.T[is_past] if value.shape[-1] == len(is_past) else value

    def _past_labels(self, index: Times, is_past: Flags) -> Flags:
        data, labels = self._data, self._data.main.axis.labels
        with suppress(DataError):
            at = data.place(index, earlier=self._earlier)
            if at is not None and (labels is None or is_dated(data.times)):
                return at <= self._upto
        if index.dtype.kind not in "iu" or 2 * len(index) <= len(is_past):
            return np.ones(len(index), dtype=bool)
        if labels is not None and labels.is_unique and index.isin(labels).all():
            return data.positions[data.main_key][labels.get_indexer(index)] <= self._upto
        return np.asarray(np.r_[is_past, False][np.clip(index, 0, len(is_past))])

    def _tainted_calls(self, step: Step) -> list[tuple[int, list[Any]]]:
        """The line and the tainted parts of each library call in a step that has any."""
        if step in self._calls:
            return self._calls[step]
        twin, found = self._twins.get(step.key), self._calls.setdefault(step, [])
        for call, other in zip(step.calls, twin.calls if twin else (), strict=False):
            others = dict(parts(other.value))
            values = [v for path, v in parts(call.value) if self._differ(v, others.get(path))]
            if values:
                found.append((call.line, values))
        return found

    def _place(self, node: Node) -> Place:
        """Within a long statement, the line of the first call that leads to this part."""
        step, path = node
        header = step.statement.header
        if step.key not in self._twins and header and not header.loops:
            return step.key[0], header.line  # the condition that only one run met
        lines = self._lines_for(step, path)
        formula = step.statement.formulas.get(path[-1]) if path and path[1:] else None
        if formula:
            lines = [line for line in lines if line >= formula.line]
        return step.key[0], lines[0] if lines else (formula or step.statement).line

    def _lines_for(self, step: Step, path: Path | None) -> list[int]:
        own = self._parts_of(step)
        lines: list[int] = []
        for line, values in self._tainted_calls(step):
            lines.append(line)
            made = [
                p for p, part in own.items() if len(values) == 1 and self._equal(part, values[0])
            ]
            if path in made:
                break
            if made and path and len(path) > 1:
                lines.clear()  # these calls made another column
        return lines


def _rows_in(is_past: Flags, size: int, first: int) -> Flags:
    """The flags of `size` rows that start at row `first`."""
    return np.asarray(np.r_[is_past[first:], np.zeros(size, dtype=bool)][:size])


def _is_rescaled(a: Any, b: Any) -> bool:
    """Whether two columns of numbers differ, but never put two rows in opposite orders."""
    is_column = (np.ndim(c) == 1 and np.asarray(c).dtype.kind in "biuf" for c in (a, b))
    if not (all(is_column) and len(a) == len(b)):
        return False
    pairs = np.column_stack([a, b]).astype(float)[:: max(len(a) // _SAMPLE, 1)]
    pairs = pairs[np.isfinite(pairs).all(axis=1)]
    left, right = pairs[np.lexsort(pairs.T)].T
    if not len(left):  # as for an asset that a filter has left without values
        return False
    return bool((np.diff(left) >= 0).all() and left.std() * right.std() and (left != right).any())


def _finished(step: Step) -> tuple[int, int]:
    """Sorts steps as they ended: one that calls a helper ends after the helper's steps."""
    last, depth = step, 0
    while inner := [used for used, _ in last.uses if used.order > last.order]:
        last, depth = inner[-1], depth + 1
    return last.order, depth
