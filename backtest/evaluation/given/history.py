"""Place a table's forecasts on the series that they are forecasts of.

The series make a `Panel`, whose *items* are their values, series after series. Each forecast is for
one item, and from another, its *origin*: the last of its series at or before the cutoff.

The panel is the *history*, if the user gave one, and goes on with the table's later outcomes.
Without a history it has just the table's outcomes, and NaN at each cutoff that is not among them.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import (
    PANDAS,
    Flags,
    Floats,
    Ints,
    TableLike,
    abbreviate,
    is_foreign,
    pluralise,
    positions_among,
    to_pandas,
)
from backtest.data.calendar import grid_steps
from backtest.data.codes import codes_of_keys
from backtest.data.columns import index_from
from backtest.errors import DataError
from backtest.evaluation.given.table import ForecastTable, KeyColumns, as_frame
from backtest.evaluation.panel import Panel
from backtest.evaluation.problem import Problem
from backtest.notes import Message, Note, Option

# Outcomes agree within this share of their size. Forecasting libraries often keep them as 32-bit
# floats, which have seven digits.
SAME_OUTCOME = 1e-6


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a table's rows lie on the panel of `problem`. Each array has a value for each row."""

    problem: Problem
    has_history: bool
    series: Ints
    origins: Ints
    items: Ints
    horizons: Ints
    notes: tuple[Note, ...] = ()

    def take(self, rows: Ints) -> "Placement":
        """The placement of some of the rows, on the same panel."""
        return replace(
            self,
            series=self.series[rows],
            origins=self.origins[rows],
            items=self.items[rows],
            horizons=self.horizons[rows],
        )


def read_history(history: TableLike, keys: KeyColumns) -> Problem:
    """Check a history that is any y of `evaluate`, or a long table with the forecasts' keys."""
    values = to_pandas(history) if is_foreign(history) else history
    if isinstance(values, pd.DataFrame) and keys.actual in values:
        frame = as_frame(values, keys)
        if keys.time in frame:
            names = (keys.time, keys.id) if keys.id in frame else (keys.time,)
            values = frame[keys.actual].set_axis(index_from(frame, names, "The history"))
        else:
            values = values[keys.actual]
    if isinstance(values, PANDAS) and not values.index.is_monotonic_increasing:
        values = values.sort_index()
    try:
        problem = Problem.of(values).with_settings(X=None)
        problem.panel.require_forecastable()
    except DataError as error:
        error.within("In the history:")
        raise
    return problem


def place(table: ForecastTable, history: Problem | None) -> Placement:
    """Find each row's origin, item and horizon, and refuse outcomes that disagree."""
    placement = _without_history(table) if history is None else _on_history(table, history)
    if table.outcomes is None:
        return placement
    known = placement.problem.panel.values[placement.items]
    if not np.array_equal(table.outcomes, known):
        others = "the history or other rows" if placement.has_history else "other rows"
        table.refuse(
            ~np.isclose(table.outcomes, known, rtol=SAME_OUTCOME, atol=0),
            f"The outcome differs from that of {others} for the same series and time,",
            Message(
                "Use one version of the data, in the same units. If the table holds several "
                "series, name their column with ",
                Option("id", ...),
                ".",
            ),
        )
    return placement


def _without_history(table: ForecastTable) -> Placement:
    if table.outcomes is None:
        raise DataError(
            f"The table has no column of outcomes; it has {abbreviate(table.frame.columns)}.",
            Message("Name it with ", Option("actual", ...), ", or give ", Option("history"), "."),
        )
    # The outcomes come last, and so replace the NaN of a cutoff at the same time.
    y = _series_of(
        table,
        np.r_[table.cutoffs, table.times],
        np.r_[table.series, table.series],
        np.r_[np.full(len(table.frame), np.nan), table.outcomes],
    )
    placement = _placed(table, Problem.of(y), table.series, has_history=False)
    return _with_skipped_periods(table, placement)


def _on_history(table: ForecastTable, history: Problem) -> Placement:
    panel = history.panel
    series = _series_in(panel, table)
    table.refuse(
        _latest_items(panel, table, series, table.cutoffs) < panel.edges[series],
        "The history has no value at or before the cutoff",
        "Give each series from its start.",
    )
    items = _latest_items(panel, table, series, table.times)
    is_unknown = ~_are_at(panel, items, table, table.times)
    is_after_the_end = is_unknown & (items == panel.edges[series + 1] - 1)
    table.refuse(
        is_unknown & ~is_after_the_end,
        "The history has no value at the time that was forecast",
        "Stamp both alike, as at month ends; or drop those forecasts.",
    )
    if not is_after_the_end.any():
        return _placed(table, history, series, has_history=True)

    extended = _extended(panel, table, series, is_after_the_end)
    placement = _placed(table, extended, _series_in(extended.panel, table), has_history=True)
    is_past_history = extended.panel.times(placement.origins) >= panel.times(items)
    is_at_cutoff = _are_at(extended.panel, placement.origins, table, table.cutoffs)
    table.refuse(
        is_after_the_end & is_past_history & ~is_at_cutoff,
        "The history ends before the cutoff",
        "Give the whole of each series, up to the last time that was forecast.",
    )
    text = "The history ends before the last forecast, so the table's outcomes continue it."
    placement = replace(placement, notes=(*placement.notes, Note("method", text)))
    return _with_skipped_periods(table, placement)


def _placed(table: ForecastTable, problem: Problem, series: Ints, has_history: bool) -> Placement:
    """Place the rows on a panel that has all their times. `series` has each row's series in it."""
    panel = problem.panel
    origins = _latest_items(panel, table, series, table.cutoffs)
    items = _latest_items(panel, table, series, table.times)
    horizons = panel.horizons(origins, items)
    notes = []
    n_between = int((~_are_at(panel, origins, table, table.cutoffs)).sum())
    if n_between:
        text = (
            f"In {pluralise(n_between, 'row')} the history has no value at the cutoff itself. "
            f"Horizons count from the last value before it."
        )
        notes.append(Note("assumed", text))
    return Placement(problem, has_history, series, origins, items, horizons, tuple(notes))


def _latest_items(panel: Panel, table: ForecastTable, series: Ints, stamps: Ints) -> Ints:
    """For each row, the last item of its series at or before its stamp, a position in the table's.

    If the series has none, it is the number just before the series' first item.
    """
    positions_after = positions_among(table.stamps, panel.y.axis.times, earlier=True) + 1
    return panel.first_from(series, positions_after[stamps]) - 1


def _are_at(panel: Panel, items: Ints, table: ForecastTable, stamps: Ints) -> Flags:
    """For each row, whether its item is at its stamp exactly."""
    positions = panel.y.axis.times.get_indexer(table.stamps)
    return np.asarray(panel.positions(items) == positions[stamps])


def _series_in(panel: Panel, table: ForecastTable) -> Ints:
    """Each row's series in the history. A lone series needs no id, on either side."""
    n_in_table = 1 if table.ids is None else len(table.ids)
    if panel.ids is None or table.ids is None:
        if n_in_table > 1 or panel.n_series > 1:
            raise DataError(
                f"The table has {n_in_table:,} series, and the history {panel.n_series:,}.",
                Message("Give both the same column of ids, and name it with ", Option("id"), "."),
            )
        return table.series
    places = panel.ids.get_indexer(table.ids)
    if (places < 0).any():
        raise DataError(
            f"The history lacks the series {abbreviate(table.ids[places < 0])}; it has "
            f"{abbreviate(panel.ids)}.",
            "Give it every series of the table, with ids of the same type.",
        )
    return places[table.series]


def _series_of(
    table: ForecastTable, stamps: Ints, series: Ints, values: Floats
) -> "pd.Series[float]":
    """Index values by time, or by time and id. Of those with the same keys, the last is kept.

    `stamps` and `series` are positions in the table's stamps and ids.
    """
    n_series = 1 if table.ids is None else len(table.ids)
    places, keys = codes_of_keys(stamps * n_series + series)
    kept = np.empty(len(keys))
    kept[places] = values
    if table.ids is None:
        return pd.Series(kept, table.stamps.take(keys))
    levels: Any = [table.stamps, table.ids]
    codes: Any = np.divmod(keys, n_series)
    return pd.Series(kept, pd.MultiIndex(levels, codes))


def _extended(panel: Panel, table: ForecastTable, series: Ints, is_later: Flags) -> Problem:
    """The history, continued by the outcomes of the flagged rows. `series` counts the history's."""
    if table.outcomes is None:
        table.refuse(
            is_later,
            "Neither the table nor the history has the outcome",
            Message("Name its column with ", Option("actual", ...), ", or drop those forecasts."),
        )
    assert table.outcomes is not None
    on_its_ids = replace(table, ids=panel.ids)
    later = _series_of(
        on_its_ids, table.times[is_later], series[is_later], table.outcomes[is_later]
    )
    index = panel.times(slice(None))
    if panel.ids is not None:
        index = pd.MultiIndex.from_arrays([index, panel.ids.take(panel.series)])
    return Problem.of(pd.concat([pd.Series(panel.values, index), later]).sort_index())


def _with_skipped_periods(table: ForecastTable, placement: Placement) -> Placement:
    """Count the periods that every window skips after its cutoff, where the panel lacks them.

    Times that follow no regular calendar are counted row by row, so those that are in neither the
    table nor the history would go uncounted.
    """
    horizons = None
    if placement.problem.axis.frequency is None:
        horizons = _horizons_on_grid(table, placement)
    if horizons is None:
        horizons = placement.horizons
    text = (
        "Horizons were counted on the table's own times. If the series has other times between "
        "those, give its history."
    )
    notes = (*placement.notes, Note("assumed", text))
    return replace(placement, horizons=horizons, notes=notes)


def _horizons_on_grid(table: ForecastTable, placement: Placement) -> Ints | None:
    """Each row's horizon in steps of the grid of the table's times; None without evidence for it.

    The evidence is that, on the grid, several windows all start equally far from their cutoffs, and
    then skip no step. Holidays would not fall so evenly.
    """
    steps = grid_steps(table.stamps)
    if steps is None or table.cutoffs.min() == table.cutoffs.max():
        return None
    on_grid = steps[table.times] - steps[table.cutoffs]
    counted = pd.Series(placement.horizons)
    place_in_window = counted - counted.groupby(placement.origins).transform("min")
    return on_grid if (on_grid == on_grid.min() + place_in_window).all() else None
