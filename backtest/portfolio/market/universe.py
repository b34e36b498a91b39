"""Which assets may be held at each close.

A universe comes as *flags* by time and asset, as a list of the members at each time, or as
*spells*: a table in which each row has an asset, its first day as a member, and its last.
"""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from backtest.data import (
    Column,
    Flags,
    Ints,
    TimedTable,
    Times,
    abbreviate,
    is_dated,
    is_foreign,
    on_bars,
    one_series,
    positions_among,
    real_values,
    to_pandas,
)
from backtest.data.alignment import bars_known_at, lasts_over_a_day
from backtest.data.calendar import spelled_dates
from backtest.data.columns import as_times, holds_dates
from backtest.errors import DataError

_NAME = "The universe"


def universe_table(universe: object, times: Times, assets: pd.Index) -> pd.DataFrame:
    """Return whether each asset of the universe is a member, with a row for each of `times`.

    A row of flags holds until the next. NaN is no member, and nor is anything before the first row.
    `assets` are the names in the prices, which show which column of a table of spells holds them.
    """
    flags = _flags_on_bars(universe, times, assets)
    if flags.shape[1] == 1 and flags.columns.isin(assets).all():
        # A lone column that names one of several assets must not serve any of the others.
        return flags.reindex(columns=assets, fill_value=False)
    return flags


def _flags_on_bars(universe: object, times: Times, assets: pd.Index) -> pd.DataFrame:
    """Return the flags at each close, with just the columns that the universe itself has."""
    given = to_pandas(universe) if is_foreign(universe) else universe
    if isinstance(given, pd.DataFrame):
        bounds = _columns_of_days(given)
        if len(bounds) == 2:
            return _flags_of_spells(given, bounds, times, assets)

    flags = _given_flags(universe)
    if len(flags) > 1 and _ends_by_first_close(flags.index, times):
        flags = flags.iloc[-1:]  # several rows that early would be taken for the wrong dates
    return on_bars(flags, times, "orders", _NAME).reindex(times).ffill() == 1


def members(universe: pd.DataFrame, assets: pd.Index) -> Flags:
    """Return the flags of some assets, in their order. One that the universe lacks is no member.

    A universe of one column serves a lone asset, whatever their names.
    """
    if universe.shape[1] == len(assets) == 1:
        return universe.to_numpy()
    if not assets.isin(universe.columns).any():
        raise DataError(
            f"The universe has {abbreviate(universe.columns)}, and the traded assets are "
            f"{abbreviate(assets)}.",
            "Name its columns after the assets.",
        )
    return universe.reindex(columns=assets, fill_value=False).to_numpy(bool)


def _given_flags(universe: object) -> pd.DataFrame:
    """Return flags or lists of members as 0 and 1, on their own times, a column for each asset."""
    given = TimedTable.of(universe, _NAME).values
    if given.index.nlevels > 1:
        is_bare_list = given.size == 0
        by_time_and_id = pd.Series(1.0, given.index) if is_bare_list else one_series(given, _NAME)
        given = by_time_and_id.unstack(1)
    table = pd.DataFrame(given)
    values = np.nan_to_num(real_values(table, _NAME))
    if not np.isin(values, (0, 1)).all():
        raise DataError(
            "The universe holds other values than True and False.",
            "Pass True for a member and False for any other asset, or 1 and 0.",
        )
    return pd.DataFrame(values, table.index, table.columns)


def _ends_by_first_close(stamps: Times, times: Times) -> bool:
    """Return whether the last stamp is known by the first of the times."""
    last_date = spelled_dates(stamps)[-1:]
    dates = spelled_dates(times)
    if is_dated(last_date) and is_dated(dates):
        return bool(bars_known_at(last_date, dates)[0] == 0)
    return bool(positions_among(stamps[-1:], times)[0] == 0)


def _columns_of_days(table: pd.DataFrame) -> list[Hashable]:
    """Return the columns that hold dates, or none if the index has the times."""
    if table.index.nlevels > 1 or is_dated(table.index):
        return []
    return [name for name, column in table.items() if holds_dates(column.dropna())]


def _flags_of_spells(
    spells: pd.DataFrame, bounds: list[Hashable], times: Times, assets: pd.Index
) -> pd.DataFrame:
    """Return flags by time and asset. `bounds` names the columns of the first and the last days.

    A spell without a first day has always been going on, and one without a last day never ends.
    """
    first, last = bounds
    dates = spelled_dates(times)
    starts = np.zeros(len(spells), int)
    has_first = spells[first].notna().to_numpy()
    if has_first.any():
        starts[has_first] = _first_bars(spells[first][has_first], dates)
    stops = np.full(len(spells), len(times))
    has_last = spells[last].notna().to_numpy()
    if has_last.any():
        stops[has_last] = _last_bars(spells[last][has_last], dates) + 1

    codes, names = pd.factorize(_asset_names(spells.drop(columns=bounds), assets))
    is_wrong = (starts > stops) | (codes < 0)
    if is_wrong.any():
        raise DataError(
            f"The universe has no asset, or has {first} after {last}, in the rows "
            f"{abbreviate(spells.index[is_wrong])}.",
            "Give each row an asset, then its first day as a member, and then its last.",
        )
    # Each spell adds 1 where it starts and takes it away where it stops, so spells may overlap.
    changes = np.zeros((len(times) + 1, len(names)), int)
    np.add.at(changes, (starts, codes), 1)
    np.add.at(changes, (stops, codes), -1)
    n_spells_going_on = changes[:-1].cumsum(axis=0)
    return pd.DataFrame(n_spells_going_on > 0, times, names)


def _asset_names(labels: pd.DataFrame, assets: pd.Index) -> pd.Index:
    """Return the column, or else the index, that names the most assets. Ties go to the first."""
    candidates: list[pd.Index] = [pd.Index(column).rename(None) for _, column in labels.items()]
    if not candidates or not isinstance(labels.index, pd.RangeIndex):
        candidates.append(labels.index)
    return max(candidates, key=lambda names: int(assets.isin(names).sum()))


def _first_bars(days: Column, times: Times) -> Ints:
    """Return the first bar of each day, or the next if it has none.

    A week or a month does not say on which day the asset joined, so it gives its last bar.
    """
    stamps = as_times(days, _NAME)
    if isinstance(stamps, pd.PeriodIndex) and not lasts_over_a_day(stamps):
        stamps = stamps.to_timestamp()
    return bars_known_at(stamps, times) if is_dated(times) else positions_among(stamps, times)


def _last_bars(days: Column, times: Times) -> Ints:
    """Return the last bar up to the end of each day or period; -1 if all are later.

    Stamps with a time of day end at that time.
    """
    stamps = as_times(days, _NAME)
    if isinstance(stamps, pd.DatetimeIndex) and stamps.is_normalized:
        stamps = stamps.tz_localize(None).to_period("D")
    return positions_among(stamps, times, earlier=True)
