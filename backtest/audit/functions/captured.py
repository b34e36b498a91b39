"""Data that a function gets by other ways than its argument, where no cut can follow."""

import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.functions.snapshots import tables
from backtest.audit.functions.subject import Subject
from backtest.audit.functions.tracer import Tracer
from backtest.audit.result import Location
from backtest.data import PANDAS, Dataset, Ints, Times, is_dated, is_foreign, name_some, to_pandas
from backtest.data.columns import holds_dates, is_date
from backtest.errors import DataError
from backtest.introspection.fitted import learned_state
from backtest.introspection.objects import attributes_of, reachable
from backtest.notes import Note

_FEWEST_ROWS, _MOST_ROWS, _MOST_COLUMNS, _LONGEST_LEAD = 30, 5000, 5, 7
_WATCHED_STEPS = 300


@dataclass(frozen=True, eq=False)
class CapturedData:
    """What some code held before it first ran."""

    code: object
    names: list[str]
    """The values that hold data for the audited times."""
    fitted: dict[str, tuple[object, dict[str, Any]]]
    """The models that had been fitted, each with the attributes that it had then."""
    unchecked: list[str]

    @classmethod
    def of(cls, code: object, data: Dataset) -> "CapturedData":
        uncut = {f"data[{key!r}]": entry for key, entry in data.undated.items()}
        held = [(found.name, found.value) for found in (*reachable(code), *reachable(uncut))]
        names = [name for name, value in held if _overlaps(value, data)]
        fitted = {name: (v, attributes_of(v)) for name, v in held if learned_state(v)}
        unchecked = [f"{name} has no times, and was passed whole" for name in uncut]
        unchecked += [
            f"{name} has about one value a row, and was not cut"
            for name, value in held
            if _has_a_value_a_row(value, data) and name not in (*names, *uncut)
        ]
        return cls(code, names, fitted, unchecked)

    def including(self, model: object, data: Dataset, cut: int) -> "CapturedData":
        """With the tables in a model that cover times after the cut at which it was fitted."""
        later = [found.name for found in reachable(model) if _covers(found.value, data, cut)]
        return replace(self, names=self.names + later)

    def notes(self) -> list[Note]:
        stale = [f"{name} was fitted before the audit, beyond any cut" for name in self._stale()]
        return [Note("unchecked", f"Unchecked: {what}.") for what in (*stale, *self.unchecked)]

    def reasons(self, subject: Subject, trace: Tracer, since: int) -> list[str]:
        """Look again after the runs, which fill caches and refit models."""
        data, reasons = subject.data, []
        names = self.names + [f.name for f in reachable(self.code) if _overlaps(f.value, data)]
        names += [
            f"the table loaded at {Location.at(step.key[0], call.line)}"
            for step in trace.steps
            for call in step.calls
            if call.loads and _overlaps(call.value, data)
        ]
        if names := list(dict.fromkeys(names)) or _met_beyond(subject, since):
            reasons.append(
                f"It also reads {name_some(names, 3)}, with data for the same dates that no cut "
                f"can reach. Pass it in, indexed by time, in a dict of tables."
            )
        if stale := self._stale():
            reasons.append(
                f"It uses {name_some(stale, 3)}, fitted beforehand on rows that may be these. Fit "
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


def _met_beyond(subject: Subject, since: int) -> list[str]:
    """Given only early rows, does the function come by later ones, through a file or a query?"""
    data = subject.data
    cut = since + (data.last - since) // 3
    subject.attempt(cut, trace := Tracer(cut + 1, _WATCHED_STEPS))
    for step in trace.steps:
        bound = [step.values.get(name) for name in step.statement.binds]
        for table in tables(dict(enumerate([*bound, *(call.value for call in step.calls)]))):
            is_long = not since and _has_a_value_a_row(table, data) and _tracks(table, data)
            if is_long or (is_dated(data.times) and _covers(table, data, cut)):
                return [f"the table that it gets at {Location.at(*step.key[:2])}"]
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


def _overlaps(value: object, data: Dataset) -> bool:
    """Whether a value holds data for the audited times."""
    at = _positions(value, data)
    if is_dated(data.times) and ((at > 0) & (at <= data.last)).any():
        return True
    if not _has_a_value_a_row(value, data):
        return False
    return (isinstance(value, PANDAS) and not is_dated(data.times)) or _tracks(value, data)


def _has_a_value_a_row(value: Any, data: Dataset) -> bool:
    """Whether these are numbers without dates, about as many as the data has rows."""
    if is_foreign(value):
        value = to_pandas(value)
    if isinstance(value, np.ndarray):
        undated = value.ndim > 0 and value.dtype.kind in "biuf"
    elif isinstance(value, list | tuple):
        undated = bool(value) and all(isinstance(item, Real) for item in value)
    else:
        undated = isinstance(value, PANDAS) and value.index.dtype.kind in "iu"
    n_rows = data.main.axis.n_rows
    return undated and max(0.9 * n_rows, _FEWEST_ROWS) <= len(value) <= 2 * n_rows


def _tracks(value: Any, data: Dataset) -> bool:
    """Whether undated numbers move with the data, as they would if they were made from it.

    Random draws do not, and a rule built on them reads nothing.
    """
    own, table = _columns(value), _columns(data.main.values)
    moves = table.diff().rank()
    for series in (own.rank(), own.diff().rank()):
        for lead in range(-2, _LONGEST_LEAD):
            both = pd.concat([series, moves.shift(-lead)], axis=1).corr(min_periods=_FEWEST_ROWS)
            across = both.to_numpy()[: own.shape[1], own.shape[1] :]
            if (np.abs(across) > 5 / min(len(own), len(table)) ** 0.5).any():
                return True
    return False


def _columns(table: Any) -> pd.DataFrame:
    numbers = (
        pd.DataFrame(to_pandas(table))
        .select_dtypes(["number", "bool"])
        .iloc[:_MOST_ROWS, :_MOST_COLUMNS]
    )
    return numbers.astype(float).reset_index(drop=True)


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
    return any(map(is_date, islice(cells, _MOST_COLUMNS)))


def _dates_in(table: pd.DataFrame) -> list[Times]:
    levels = [table.index.get_level_values(at) for at in range(table.index.nlevels)]
    worded = [pd.Index(column) for _, column in table.select_dtypes(exclude="number").items()]
    with warnings.catch_warnings(action="ignore"):  # of the spelling, where roughly is enough
        return [
            stamps if is_dated(stamps) else pd.to_datetime(stamps, errors="coerce", utc=True)
            for stamps in filter(holds_dates, [*levels, *worded])
        ]


def _is_calendar(table: pd.DataFrame, n_times: int) -> bool:
    """A few dates, with at most names or a constant."""
    if len(table) >= max(n_times, 600) // 4:
        return False
    return bool((table.select_dtypes(["number", "bool"]).nunique() <= 1).all())
