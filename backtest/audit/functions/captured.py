"""Data that a function gets by other ways than its argument, where no cut can follow."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.functions.arrays import has_a_value_a_row, made_from
from backtest.audit.functions.snapshots import tables
from backtest.audit.functions.subject import Subject, TimedOutput
from backtest.audit.functions.tracer import Tracer
from backtest.audit.result import Location
from backtest.data import PANDAS, Dataset, Ints, Times, abbreviate, is_dated, is_foreign, to_pandas
from backtest.data.columns import holds_dates, is_a_time, rough_times
from backtest.errors import DataError
from backtest.introspection.fitted import learned_state
from backtest.introspection.objects import Reached, attributes_of, reachable
from backtest.introspection.state import State
from backtest.notes import Note

_CELLS_TO_SEARCH = 5
"""How far into a record its date is looked for."""

_Fitted = dict[str, tuple[object, dict[str, Any]]]


class Kept(NamedTuple):
    tables: list[str]
    output: TimedOutput | None


@dataclass(frozen=True, eq=False)
class CapturedData:
    """What some code held before it first ran."""

    code: object
    state: State
    held: list[str]
    """The values that the code reaches, and that hold data for the audited times."""
    others: list[str]
    """Such values elsewhere: in a fitted model, or in the data's entries that have no times."""
    fitted: _Fitted
    """The models that had been fitted, each with the attributes that it had then."""
    unchecked: list[str]

    @classmethod
    def of(cls, code: object, data: Dataset) -> "CapturedData":
        uncut = {f"data[{key!r}]": entry for key, entry in data.undated.items()}
        in_code, in_data = list(reachable(code)), list(reachable(uncut))
        held, others = _overlapping(in_code, data), _overlapping(in_data, data)
        unchecked = [f"{name} has no times, and was passed whole" for name in uncut]
        unchecked += [
            f"{found.name} has about one value a row, and was not cut"
            for found in in_code + in_data
            if has_a_value_a_row(found.value, data) and found.name not in (*held, *others, *uncut)
        ]
        return cls(code, State.of(code), held, others, _fitted(in_code + in_data), unchecked)

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_worker, (self.code, self.held, self.others, self.fitted, self.unchecked)

    @property
    def names(self) -> list[str]:
        return self.held + self.others

    def including(self, model: object, data: Dataset, cut: int) -> "CapturedData":
        """With the tables in a model that cover times after the cut at which it was fitted."""
        later = [found.name for found in reachable(model) if _covers(found.value, data, cut)]
        return replace(self, others=self.others + later)

    def notes(self) -> list[Note]:
        stale = [f"{name} was fitted before the audit, beyond any cut" for name in self._stale()]
        return [Note("unchecked", f"Unchecked: {what}.") for what in (*stale, *self.unchecked)]

    def tables_now(self, data: Dataset) -> list[str]:
        """What the code reaches now that holds data for the audited times."""
        return _overlapping(list(reachable(self.code)), data)

    def tables_kept(self, subject: Subject, cut: int, trace: Tracer | None = None) -> Kept:
        """Run on the rows up to a cut, and name the tables that cannot have come from them.

        Those were there before the run, or they hold later rows.
        """
        data = subject.data
        before = {id(found.value): found.value for found in reachable(self.code)}
        output = subject.attempt(cut, trace)
        after = list(reachable(self.code))
        names = _overlapping([found for found in after if id(found.value) in before], data)
        new = [(found.name, found.value) for found in after if id(found.value) not in before]
        names += [name for name, value in new if _reaches_past(value, data, cut)]
        return Kept(names + made_from(new, data, after=cut), output)

    def reasons(self, tables: Iterable[str]) -> list[str]:
        """Why the code cannot be cleared, given the outside tables that its runs have shown."""
        reasons = []
        if names := list(dict.fromkeys([*tables, *self.others])):
            reasons.append(
                f"It also reads {abbreviate(names, 3)}, with data for the same dates that no cut "
                f"can reach. Pass it in, indexed by time, in a dict of tables."
            )
        if stale := self._stale():
            reasons.append(
                f"It uses {abbreviate(stale, 3)}, fitted beforehand on rows that may be these. Fit "
                f"it inside the function, or in a strategy's fit method."
            )
        return reasons

    def _stale(self) -> list[str]:
        """A model that the code has fitted again since has lost what it knew."""
        return [
            name or "a model"
            for name, (model, before) in self.fitted.items()
            if all(item is before.get(key) for key, item in attributes_of(model).items())
        ]


def _in_worker(
    code: object, held: list[str], others: list[str], fitted: _Fitted, unchecked: list[str]
) -> CapturedData:
    """A worker imports its own copy of the user's modules, which its earlier jobs may have used."""
    fitted = fitted | _fitted(reachable(code))
    return CapturedData(code, State.of(code), held, others, fitted, unchecked)


def _fitted(reached: Iterable[Reached]) -> _Fitted:
    models = (found for found in reached if learned_state(found.value))
    return {found.name: (found.value, attributes_of(found.value)) for found in models}


def tables_loaded(trace: Tracer, data: Dataset) -> list[str]:
    """The tables for the audited times that a run read from a file."""
    return [
        f"the table loaded at {Location.at(step.key[0], call.line)}"
        for step in trace.steps
        for call in step.calls
        if call.loads and _overlapping([Reached("table", call.value, "")], data)
    ]


def tables_met(trace: Tracer, data: Dataset, cut: int, since: int) -> list[str]:
    """Given only early rows, did the function come by later ones, through a file or a query?"""
    for step in trace.steps:
        bound = [step.values.get(name) for name in step.statement.binds]
        for table in tables(dict(enumerate([*bound, *(call.value for call in step.calls)]))):
            name = f"the table that it gets at {Location.at(*step.key[:2])}"
            if is_dated(data.times) and _covers(table, data, cut):
                return [name]
            is_long = not since and has_a_value_a_row(table, data)
            # A table of the rows that it was given is as long as a panel has times, or longer.
            if is_long and len(table) != data.n_rows(cut) and made_from([(name, table)], data, cut):
                return [name]
    return []


def holds_dated_rows(value: object) -> bool:
    """Whether this is a table of values by date. Dates alone, such as label ends, are not."""
    table = _as_frame(value)
    return (
        table is not None
        and bool(_dates_in(table))
        and not all(holds_dates(column) for _, column in table.items())
    )


def _covers(value: object, data: Dataset, cut: int) -> bool:
    """Whether a value holds data for most of the times after a cut."""
    at = _positions(value, data)
    return len(np.unique(at[(at > cut) & (at <= data.last)])) >= max((data.last - cut) // 2, 6)


def _reaches_past(value: object, data: Dataset, cut: int) -> bool:
    at = _positions(value, data)
    return bool(((at > cut) & (at <= data.last)).any())


def _overlapping(reached: list[Reached], data: Dataset) -> list[str]:
    """The names of the values that hold data for the audited times."""
    if is_dated(data.times):
        indexed = [one.name for one in reached if _reaches_past(one.value, data, 0)]
    else:
        frames = (one for one in reached if isinstance(one.value, PANDAS))
        indexed = [one.name for one in frames if has_a_value_a_row(one.value, data)]
    bare = [(one.name, one.value) for one in reached if one.name not in indexed]
    return indexed + made_from(bare, data)


def _positions(value: object, data: Dataset) -> Ints:
    """Where the rows of a table fall. Bare or merely named dates are a calendar, not data."""
    table, placed = _as_frame(value), []
    if table is not None and not _is_calendar(table, len(data.times)):
        with suppress(DataError):
            placed = [data.place(stamps) for stamps in _dates_in(table) or [table.index]]
    return np.concatenate([np.empty(0, int), *(at for at in placed if at is not None)])


def _as_frame(value: Any) -> pd.DataFrame | None:
    """A frame of any library, a dict by date, or a list of dated records."""
    if isinstance(value, PANDAS) or is_foreign(value):
        return pd.DataFrame(to_pandas(value))
    if isinstance(value, Mapping) and _has_a_date(islice(value, 1)):
        return pd.DataFrame(
            pd.Series([v if np.isscalar(v) else id(v) for v in value.values()], list(value))
        )
    if (
        isinstance(value, list | tuple)
        and len(value) > 1
        and isinstance(value[0], tuple | list | dict)
    ):
        alike = all(type(row) is type(value[0]) and len(row) == len(value[0]) for row in value)
        if alike and _has_a_date(value[0].values() if isinstance(value[0], dict) else value[0]):
            return pd.DataFrame(list(value))
    return None


def _has_a_date(cells: Iterable[object]) -> bool:
    return any(map(is_a_time, islice(cells, _CELLS_TO_SEARCH)))


def _dates_in(table: pd.DataFrame) -> list[Times]:
    levels = [table.index.get_level_values(at) for at in range(table.index.nlevels)]
    worded = [pd.Index(column) for _, column in table.select_dtypes(exclude="number").items()]
    return [rough_times(stamps) for stamps in filter(holds_dates, [*levels, *worded])]


def _is_calendar(table: pd.DataFrame, n_times: int) -> bool:
    """A few dates, with at most names or a constant."""
    if len(table) >= max(n_times, 600) // 4:
        return False
    return bool((table.select_dtypes(["number", "bool"]).nunique() <= 1).all())
