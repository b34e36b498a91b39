"""Data that a function gets by other ways than its argument, where no cut can follow."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import PANDAS, Ints, is_dated, name_some
from backtest.errors import DataError
from backtest.leakage.findings import Location
from backtest.leakage.namespace import reachable
from backtest.leakage.timeline import Timeline
from backtest.leakage.tracing import Tracer

_FEWEST_ROWS, _MOST_ROWS, _MOST_COLUMNS, _LONGEST_LEAD = 30, 5000, 5, 7


@dataclass(frozen=True, eq=False)
class Outside:
    """What some code held before it first ran."""

    code: Any
    names: list[str]
    notes: list[str]

    @classmethod
    def of(cls, code: Any, timeline: Timeline) -> "Outside":
        data = timeline.data if isinstance(timeline.data, Mapping) else {}
        uncut = {f"data[{key!r}]": data[key] for key in data if key not in timeline.positions}
        held = [*reachable(code), *reachable(uncut)]
        names = [name for name, value in held if _overlaps(value, timeline)]
        notes = [f"Unchecked: {name} has no times, and was passed whole." for name in uncut]
        for name, value in held:
            if name and _is_fitted(value):
                notes.append(f"Unchecked: {name} was fitted before the audit, beyond any cut.")
            elif _has_a_value_a_row(value, timeline) and name not in (*names, *uncut):
                notes.append(f"Unchecked: {name} has about one value a row, and was not cut.")
        return cls(code, names, notes)

    def reasons(self, trace: Tracer, timeline: Timeline) -> list[str]:
        """Look again after the runs, which fill caches."""
        names = self.names + [name for name, v in reachable(self.code) if _overlaps(v, timeline)]
        names += [
            f"the table loaded at {Location.at(step.key[0], call.line)}"
            for step in trace.steps
            for call in step.calls
            if call.loads and _overlaps(call.value, timeline)
        ]
        reason = (
            f"It also reads {name_some(list(dict.fromkeys(names)), 3)}, with data for the same "
            f"dates that no cut can reach. Pass it in, indexed by time, in a dict of tables."
        )
        return [reason] if names else []


def held_after(model: Any, timeline: Timeline, cut: int) -> list[str]:
    """The tables in a fitted model that cover times after its training rows."""
    placed = ((name, _positions(value, timeline)) for name, value in reachable(model))
    least = max((timeline.last - cut) // 2, 3)
    return [name for name, at in placed if len(np.unique(at[at > cut])) >= least]


def _overlaps(value: Any, timeline: Timeline) -> bool:
    """Whether a value holds data for the audited times."""
    if _has_a_value_a_row(value, timeline):
        numbered = isinstance(value, PANDAS) and not is_dated(timeline.times)
        return numbered or _tracks(value, timeline)
    at = _positions(value, timeline)
    return bool(is_dated(timeline.times) and ((at > 0) & (at <= timeline.last)).any())


def _has_a_value_a_row(value: Any, timeline: Timeline) -> bool:
    """Whether these are numbers without dates, about as many as the data has rows."""
    if isinstance(value, np.ndarray):
        undated = value.ndim > 0 and value.dtype.kind in "biuf"
    elif isinstance(value, list):
        undated = bool(value) and all(isinstance(item, Real) for item in value)
    else:
        undated = isinstance(value, PANDAS) and value.index.dtype.kind in "iu"
    n_rows = len(timeline.positions[timeline.main])
    return undated and max(0.9 * n_rows, _FEWEST_ROWS) <= len(value) <= 2 * n_rows


def _tracks(value: Any, timeline: Timeline) -> bool:
    """Whether undated numbers move with the data, as they would if they were made from it.

    Random draws do not, and a rule built on them reads nothing.
    """
    own, table = _columns(value), _columns(timeline.tables[timeline.main])
    moves = table.diff().rank()
    for series in (own.rank(), own.diff().rank()):
        for lead in range(-2, _LONGEST_LEAD):
            both = pd.concat([series, moves.shift(-lead)], axis=1).corr(min_periods=_FEWEST_ROWS)
            across = both.to_numpy()[: own.shape[1], own.shape[1] :]
            if (np.abs(across) > 5 / min(len(own), len(table)) ** 0.5).any():
                return True
    return False


def _columns(table: Any) -> pd.DataFrame:
    frame = pd.DataFrame(
        table if isinstance(table, PANDAS) else np.reshape(table, (len(table), -1))
    )
    numbers = frame.select_dtypes(["number", "bool"]).iloc[:_MOST_ROWS, :_MOST_COLUMNS]
    return numbers.astype(float).reset_index(drop=True)


def _positions(value: Any, timeline: Timeline) -> Ints:
    """Where the rows of a dated table fall. Bare or merely named dates are a calendar, not data."""
    if isinstance(value, Mapping) and isinstance(next(iter(value), None), date | pd.Period):
        value = pd.Series([repr(v) if np.ndim(v) else v for v in value.values()], list(value))
    stamps = []
    if isinstance(value, PANDAS) and not _is_calendar(pd.DataFrame(value), len(timeline.times)):
        stamps = [value.index]
        stamps += [pd.Index(c) for _, c in pd.DataFrame(value).items() if c.dtype.kind == "M"]
    try:
        placed = [found[1] for found in map(timeline.stamp, stamps) if found]
    except DataError:
        placed = []
    return np.concatenate([np.empty(0, int), *placed])


def _is_calendar(table: pd.DataFrame, n_times: int) -> bool:
    numbers = table.select_dtypes(["number", "bool"])
    return len(table) < max(n_times, 600) // 4 and bool((numbers.nunique() <= 1).all())


def _is_fitted(value: Any) -> bool:
    learned = (key for key in getattr(value, "__dict__", ()) if key[-1] == "_" and key[0] != "_")
    return not isinstance(value, type) and hasattr(type(value), "fit") and any(learned)
