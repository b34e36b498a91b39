"""Find the data that a function gets by other ways than its argument, where no cut can follow.

A *position* is the number of a time among the data's sorted times. An audit takes away the rows
after a position, the *cut*, but only from the argument. An *outside table* is any other value that
holds data for the audited times: a global, a closure's variable, a cache or a file's contents. A
function that reads one, or uses a model that was fitted beforehand, cannot be cleared.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.functions.arrays import has_one_value_per_row, made_from
from backtest.audit.functions.snapshots import tables_in
from backtest.audit.functions.subject import Subject, TimedOutput
from backtest.audit.functions.tracer import Step, Tracer
from backtest.audit.result import Location
from backtest.data import (
    PANDAS,
    Array,
    Dataset,
    Frame,
    Ints,
    Times,
    abbreviate,
    is_dated,
    is_foreign,
    to_pandas,
)
from backtest.data.columns import holds_dates, is_a_time, rough_times
from backtest.data.types import NUMBER_KINDS
from backtest.errors import DataError
from backtest.introspection.fitted import learned_state
from backtest.introspection.objects import Reached, attributes_of, reachable_objects
from backtest.introspection.state import State
from backtest.notes import Note

# A message names this many values, which is enough to know where to look.
MAX_VALUES_NAMED = 3
# A record's date is looked for in this many of its first cells, where a date usually stands.
_CELLS_SEARCHED_FOR_DATE = 5
# A table covers the times after a cut only if it has this many of them, so that a few dates which
# happen to lie there do not count when the cut is near the end.
_MIN_TIMES_COVERED = 6
# Dates without values are a calendar, such as of holidays, if there are fewer than one for this
# many of the data's times. A denser list may be a signal's dates. On short data the limit is the
# second number, since a calendar may span many more years than the data does.
_TIMES_PER_CALENDAR_DATE = 4
_CALENDAR_DATES_ON_SHORT_DATA = 150


@dataclass(frozen=True, eq=False)
class _FittedModel:
    model: object
    attributes: dict[str, Any]
    """Its attributes before the audit ran any code."""


class EarlyRun(NamedTuple):
    """A run on the rows up to a cut."""

    tables: list[str]
    """The names of the outside tables that the code held afterwards."""
    output: TimedOutput | None
    """What it gave, or None if it failed."""


@dataclass(frozen=True, eq=False)
class CapturedData:
    """What some code held before it first ran. Values go by the names that reach them."""

    code: object
    """A function, or any container of functions and objects."""
    state: State
    """The contents of its globals, closures and attributes."""
    held: list[str]
    """The outside tables that the code reaches."""
    others: list[str]
    """Those elsewhere: in a fitted model, or in the data's entries that have no times."""
    fitted: dict[str, _FittedModel]
    """The models that had been fitted."""
    unchecked: list[str]
    """Clauses on values that no cut reaches, but that show no sign of holding the data."""

    @classmethod
    def of(cls, code: object, data: Dataset, *, with_state: bool = True) -> "CapturedData":
        """Survey some code, and the entries of the data that have no times and so are not cut.

        Without `with_state`, an audit will not ask what the code keeps from one call to the next.
        """
        undated = {f"data[{key!r}]": entry for key, entry in data.undated.items()}
        in_code = reachable_objects(code)
        in_data = reachable_objects(undated)
        held = _outside_tables(in_code, data)
        others = _outside_tables(in_data, data)

        unchecked = [f"{name} has no times, and was passed whole" for name in undated]
        reported = {*held, *others, *undated}
        for found in in_code + in_data:
            if has_one_value_per_row(found.value, data) and found.name not in reported:
                unchecked.append(f"{found.name} has about one value a row, and was not cut")
        state = State.of(code if with_state else None)
        return cls(code, state, held, others, _fitted_models(in_code + in_data), unchecked)

    def __reduce__(self) -> tuple[Callable[..., "CapturedData"], tuple[object, ...]]:
        # The state refers to this process's own objects, so a worker takes it anew.
        return _rebuild_in_worker, (self.code, self.held, self.others, self.fitted, self.unchecked)

    @property
    def names(self) -> list[str]:
        """The names of all the outside tables."""
        return self.held + self.others

    def including(self, model: object, data: Dataset, cut: int) -> "CapturedData":
        """Return a copy that also lists the tables in a model which cover the times after a cut.

        `cut` is the position up to which the model was fitted, so it cannot have got those times
        from its training rows.
        """
        in_model = reachable_objects(model)
        later = [one.name for one in in_model if _covers_later_times(one.value, data, cut)]
        return replace(self, others=self.others + later)

    def without_code(self) -> "CapturedData":
        """Return a copy with the same findings, in which an audit has no code to look through."""
        return replace(self, code=None, state=State.of(None))

    def notes(self) -> list[Note]:
        """Return a note on each thing that went unchecked, whatever the verdict is."""
        clauses = [
            f"{name} was fitted before the audit, beyond any cut" for name in self._prefitted()
        ]
        clauses += self.unchecked
        return [Note("unchecked", f"Unchecked: {clause}.") for clause in clauses]

    def tables_now(self, data: Dataset) -> list[str]:
        """Name the outside tables that the code reaches now, after it has run."""
        return _outside_tables(reachable_objects(self.code), data)

    def run_and_find_tables(
        self, subject: Subject, cut: int, trace: Tracer | None = None
    ) -> EarlyRun:
        """Run on the rows up to a cut, and name the tables that cannot have come from them.

        Those are the tables that the code held before the run, and new ones with later rows.
        """
        data = subject.data
        # The values are kept with their ids, or a new value could take an old one's id.
        before = {id(found.value): found.value for found in reachable_objects(self.code)}
        output = subject.attempt(cut, trace)
        after = reachable_objects(self.code)
        old = [found for found in after if id(found.value) in before]
        new = [(found.name, found.value) for found in after if id(found.value) not in before]
        names = _outside_tables(old, data)
        names += [name for name, value in new if len(_later_positions(value, data, cut))]
        names += made_from(new, data, after=cut)
        return EarlyRun(names, output)

    def reasons(self, tables: Iterable[str]) -> list[str]:
        """Say why the code cannot be cleared, given the outside tables that its runs have shown.

        Those in `others` are added to `tables`, but those in `held` count only if the caller passes
        them. There is one sentence on the tables and one on the models that were fitted beforehand,
        each with its remedy. The list is empty if there are neither.
        """
        reasons = []
        names = list(dict.fromkeys([*tables, *self.others]))
        if names:
            reasons.append(
                f"It also reads {abbreviate(names, MAX_VALUES_NAMED)}, with data for the same "
                f"dates that no cut can reach. Pass it in, indexed by time, in a dict of tables."
            )
        models = self._prefitted()
        if models:
            reasons.append(
                f"It uses {abbreviate(models, MAX_VALUES_NAMED)}, fitted beforehand on rows that "
                f"may be these. Fit it inside the function, or in a strategy's fit method."
            )
        return reasons

    def _prefitted(self) -> list[str]:
        """Name the models that are still as they were fitted before the audit.

        One that the code has fitted again since has lost what it knew, and is harmless.
        """
        names = []
        for name, fitted in self.fitted.items():
            now = attributes_of(fitted.model)
            if all(value is fitted.attributes.get(key) for key, value in now.items()):
                names.append(name or "a model")
        return names


def _rebuild_in_worker(
    code: object,
    held: list[str],
    others: list[str],
    fitted: dict[str, _FittedModel],
    unchecked: list[str],
) -> CapturedData:
    """Unpickle a `CapturedData`, with the state and the models of this process.

    A worker imports its own copy of the user's modules, which its earlier jobs may have used.
    """
    fitted = fitted | _fitted_models(reachable_objects(code))
    return CapturedData(code, State.of(code), held, others, fitted, unchecked)


def _fitted_models(reached: Iterable[Reached]) -> dict[str, _FittedModel]:
    return {
        found.name: _FittedModel(found.value, attributes_of(found.value))
        for found in reached
        if learned_state(found.value)
    }


def have_later_rows(values: Iterable[object], data: Dataset, cut: int, last: int) -> bool:
    """Whether some value is a table that covers the times after a cut, up to `last`."""
    return any(_covers_later_times(value, data, cut, last) for value in values)


def tables_loaded(trace: Tracer, data: Dataset) -> list[str]:
    """Name, by their lines, the outside tables that a traced run read from a file."""
    names = []
    for step in trace.steps:
        for call in step.calls:
            if call.loads and _outside_tables([Reached("table", call.value, "")], data):
                names.append(f"the table loaded at {Location.at(step.key.file, call.line)}")
    return names


def tables_with_later_rows(trace: Tracer, data: Dataset, cut: int, since: int) -> list[str]:
    """Name the first table with later rows in the trace of a run up to a cut, if there is one.

    The function was not given those rows, so it has got them from a file, a query or the like.
    `since` is the first position that is audited.

    The list has that one name, which gives the table's line, or is empty.
    """
    for step in trace.steps:
        for table in _tables_made_by(step):
            if _has_later_rows(table, data, cut, since):
                return [f"the table that it gets at {Location.at(step.key.file, step.key.line)}"]
    return []


def _tables_made_by(step: Step) -> "list[Frame | Array]":
    """Return the tables that a statement assigned to variables, or got back from its calls."""
    tables: list[Frame | Array] = []
    for name in step.statement.binds:
        tables += tables_in(step.values.get(name))
    for call in step.calls:
        tables += tables_in(call.value)
    return tables


def _has_later_rows(table: "Frame | Array", data: Dataset, cut: int, since: int) -> bool:
    """Whether a table holds data for the times after a cut, going by its dates or its values.

    Its values are judged only if the audit starts at the first row, and it is about as long as all
    the data.
    """
    if is_dated(data.times) and _covers_later_times(table, data, cut):
        return True
    if since > 0 or not has_one_value_per_row(table, data):
        return False
    if len(table) == data.n_rows(cut):  # a panel's early rows may be as many as all its times
        return False
    return bool(made_from([("table", table)], data, after=cut))


def holds_dated_rows(value: object) -> bool:
    """Whether this is a table of values by date. Dates alone, such as label ends, are not."""
    table = _as_table(value)
    if table is None or not _dates_in(table):
        return False
    return not all(holds_dates(column) for _, column in pd.DataFrame(table).items())


def _outside_tables(reached: list[Reached], data: Dataset) -> list[str]:
    """Name those of some values that hold data for the audited times.

    A table shows that by a row at any of the data's times after the first or, if those are not
    dates, by its length. Any other value shows it by moving with the data.
    """
    if is_dated(data.times):
        names = [one.name for one in reached if len(_later_positions(one.value, data, cut=0))]
    else:
        tables = [one for one in reached if isinstance(one.value, PANDAS)]
        names = [one.name for one in tables if has_one_value_per_row(one.value, data)]
    rest = [(one.name, one.value) for one in reached if one.name not in names]
    return names + made_from(rest, data)


def _covers_later_times(value: object, data: Dataset, cut: int, last: int | None = None) -> bool:
    """Whether a value holds data for at least half of the times after a cut, up to any `last`.

    It must also hold at least `_MIN_TIMES_COVERED` of them, so the answer is always False for a cut
    very near the end.
    """
    positions = _later_positions(value, data, cut, last)
    n_later = (data.last if last is None else last) - cut
    n_needed = max(n_later // 2, _MIN_TIMES_COVERED)
    return len(positions) >= n_needed and len(np.unique(positions)) >= n_needed


def _later_positions(value: object, data: Dataset, cut: int, last: int | None = None) -> Ints:
    """Return the positions of a table's rows that fall after a cut, and up to `last` or the end.

    A row is placed once for each date that it has. A value that is no table has no such rows, and
    neither has a mere calendar.
    """
    table = _as_table(value)
    if table is None:
        return np.empty(0, int)
    last = data.last if last is None else last
    placed = []
    with suppress(DataError):  # its times cannot be compared with the data's
        placed = [data.place(stamps) for stamps in _dates_in(table) or [table.index]]
    positions = np.concatenate([np.empty(0, int), *(one for one in placed if one is not None)])
    later = positions[(positions > cut) & (positions <= last)]
    return later[:0] if len(later) and _is_calendar(table, last + 1) else later


def _as_table(value: Any) -> "Frame | None":
    """Convert a table of any library, a dict by date, or a list of dated records; else None."""
    if isinstance(value, PANDAS) or is_foreign(value):
        return to_pandas(value)
    if isinstance(value, Mapping) and _has_a_date(islice(value, 1)):
        # An id stands in for anything but a scalar, as it only matters whether the values vary.
        cells = [item if np.isscalar(item) else id(item) for item in value.values()]
        return pd.Series(cells, list(value))
    if isinstance(value, list | tuple) and _are_dated_records(value):
        return pd.DataFrame(list(value))
    return None


def _are_dated_records(rows: list[Any] | tuple[Any, ...]) -> bool:
    """Whether these are several tuples, lists or dicts of one length, the first with a date."""
    if len(rows) < 2 or not isinstance(rows[0], tuple | list | dict):
        return False
    first = rows[0]
    if not all(type(row) is type(first) and len(row) == len(first) for row in rows):
        return False
    return _has_a_date(first.values() if isinstance(first, dict) else first)


def _has_a_date(cells: Iterable[object]) -> bool:
    return any(map(is_a_time, islice(cells, _CELLS_SEARCHED_FOR_DATE)))


def _dates_in(table: Frame) -> list[Times]:
    """Return each level of a table's index, and each of its columns, that holds dates."""
    levels = [table.index.get_level_values(level) for level in range(table.index.nlevels)]
    if isinstance(table, pd.Series):
        columns = [] if table.dtype.kind in NUMBER_KINDS else [pd.Index(table)]
    else:
        places = [at for at, dtype in enumerate(table.dtypes) if dtype.kind not in NUMBER_KINDS]
        columns = [pd.Index(table.iloc[:, at]) for at in places]
    return [rough_times(stamps) for stamps in levels + columns if holds_dates(stamps)]


def _is_calendar(table: Frame, n_times: int) -> bool:
    """Whether a table is just a few dates, with at most names or constants beside them."""
    if len(table) >= max(n_times // _TIMES_PER_CALENDAR_DATE, _CALENDAR_DATES_ON_SHORT_DATA):
        return False
    numbers = pd.DataFrame(table).select_dtypes(["number", "bool"])
    return bool((numbers.nunique() <= 1).all())
