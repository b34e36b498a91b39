"""Which assets may be held at each close."""

import numpy as np
import pandas as pd

from backtest.data import (
    Flags,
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
from backtest.data.columns import as_times, holds_dates
from backtest.errors import DataError

_NAME = "The universe"


def universe_table(universe: object, times: Times) -> pd.DataFrame:
    """The flags on every bar. Each row holds until the next, and no flag is no member."""
    given = to_pandas(universe) if is_foreign(universe) else universe
    if isinstance(given, pd.DataFrame) and (spells := _spells(given, times)) is not None:
        return spells
    flags = TimedTable.of(universe, _NAME).values
    if flags.index.nlevels > 1:  # a list of the members at each time needs no flags beside it
        flags = (one_series(flags, _NAME) if flags.size else pd.Series(1.0, flags.index)).unstack(1)
    table = pd.DataFrame(flags)
    values = np.nan_to_num(real_values(table, _NAME))
    if not np.isin(values, (0, 1)).all():
        raise DataError("The universe holds other values than True and False.", "Pass flags.")
    table = pd.DataFrame(values, table.index, table.columns)
    if (
        len(table) > 1 and positions_among(table.index[-1:], times)[0] == 0
    ):  # all from before the first bar
        table = table.iloc[-1:]
    return on_bars(table, times, "orders", _NAME).reindex(times).ffill() == 1


def _spells(table: pd.DataFrame, times: Times) -> pd.DataFrame | None:
    """Flags from a table of each asset's first and last day as a member; None for any other."""
    if table.index.nlevels > 1 or is_dated(table.index) or table.shape[1] not in (2, 3):
        return None
    dated = [name for name, column in table.items() if holds_dates(column.dropna())]
    if len(dated) != 2:
        return None
    rest = table.drop(columns=dated)
    codes, assets = pd.factorize(rest.iloc[:, 0] if rest.shape[1] else table.index)
    starts, stops = np.zeros(len(table), int), np.full(len(table), len(times))
    for rows, name, is_end in ((starts, dated[0], False), (stops, dated[1], True)):
        known = table[name].notna().to_numpy()
        rows[known] = (
            positions_among(as_times(table[name][known], _NAME), times, earlier=is_end) + is_end
        )
    if (wrong := (starts > stops) | (codes < 0)).any():
        raise DataError(
            f"The universe has no asset, or has {dated[0]} after {dated[1]}, in the rows "
            f"{abbreviate(table.index[wrong])}.",
            "Give each row an asset, then its first day as a member, and then its last.",
        )
    joined = np.zeros((len(times) + 1, len(assets)), int)
    np.add.at(joined, (starts, codes), 1)
    np.add.at(joined, (stops, codes), -1)
    return pd.DataFrame(joined[:-1].cumsum(axis=0) > 0, times, assets)


def members(universe: pd.DataFrame, assets: pd.Index) -> Flags:
    if universe.shape[1] == len(assets) == 1:
        return universe.to_numpy()
    if not assets.isin(universe.columns).any():
        raise DataError(
            f"The universe has {abbreviate(universe.columns)}, and the traded assets are "
            f"{abbreviate(assets)}.",
            "Name its columns after the assets.",
        )
    return universe.reindex(columns=assets, fill_value=False).to_numpy(bool)
