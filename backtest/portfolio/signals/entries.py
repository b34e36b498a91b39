"""Read `Signals` as a list of entry flags, each with the terms of the trade that it would open.

Closes and assets are given by their positions. Whether a flag does open a trade is decided later,
in `exits.py`: one that fires during a trade on its own side does not.
"""

from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Array, Flags, Floats, Frame, Ints, on_bars, real_values, show_time
from backtest.errors import DataError, SettingsError
from backtest.notes import Message, Option
from backtest.portfolio.market.assets import Assets, flagged_cells
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.signals.signals import Signals, is_allowed, refusal
from backtest.portfolio.tables import TableReader, is_on_every_bar, traded_columns

# The settings that end a trade without an exit flag.
LIMITS = ("stop_loss", "take_profit", "trailing_stop", "max_bars")

_AFTER_EVERY_CELL = np.iinfo(int).max


class Entries(NamedTuple):
    """Entry flags, sorted by asset and then by close. Each array has one item for each."""

    asset: Ints
    close: Ints
    weight: Floats
    """The size, as a fraction of equity. It is negative for a short, and never 0 as it is read."""
    exit: Ints
    """The next close with an exit flag or an entry on the other side, or the number of closes."""
    limits: dict[str, Floats]
    """The values of those `LIMITS` that are set, by name. They are NaN for an entry without one."""

    def take(self, items: "Ints | Flags") -> "Entries":
        """Return the entries that these positions or flags pick."""
        return Entries(
            asset=self.asset[items],
            close=self.close[items],
            weight=self.weight[items],
            exit=self.exit[items],
            limits={name: values[items] for name, values in self.limits.items()},
        )


class ReadSignals(NamedTuple):
    """`Signals` on the bars' closes."""

    assets: Assets
    """The assets that the entry flags name."""
    entries: Entries
    exit_flags: Flags
    """By close and asset."""


def read_signals(signals: Signals, reader: TableReader) -> ReadSignals:
    """Put the flags on the closes of the reader's bars, and read each setting at each entry flag.

    An entry whose side or size is 0 is left out.
    """
    bars = reader.bars
    if bars.rebalances is not None:
        raise SettingsError(
            Message("Signals trade when they fire, so ", Option("rebalance"), " cannot apply."),
            "Leave it out, and clear the flags on the days without trading.",
        )
    entry_table = reader.by_time(signals.entries)
    assets = bars.assets(traded_columns(entry_table, bars))
    asset, close = flagged_cells(_flags_on_bars(entry_table, "entries", bars, assets))
    if signals.exits is None:
        exit_flags = np.zeros(assets.returns.shape, dtype=bool)
    else:
        exit_flags = _flags_on_bars(reader.by_time(signals.exits), "exits", bars, assets)

    def at_entries(name: str) -> Floats:
        setting = getattr(signals, name)
        if isinstance(setting, Real):
            return np.broadcast_to(float(setting), len(close))
        values = _values_on_bars(reader.by_time(setting), name, bars, assets)[close, asset]
        allowed = is_allowed(name, values)
        if not np.all(allowed):
            bad = int(np.argmin(allowed))
            where = f"of {assets.names[asset[bad]]} on {show_time(bars.times[close[bad]])}"
            raise _bad_setting(name, values[bad], where)
        return values

    weight = at_entries("side") * at_entries("size")
    limits = {name: at_entries(name) for name in LIMITS if getattr(signals, name) is not None}
    entries = Entries(asset, close, weight, exit=close, limits=limits)  # `exit` is found below
    if not weight.all():
        entries = entries.take(weight != 0)
    entries = entries._replace(exit=next_exits(entries, exit_flags, since=entries.close + 1))
    return ReadSignals(assets, entries, exit_flags)


def _bad_setting(name: str, value: float, where: str) -> DataError | SettingsError:
    """Return the error for a setting that is missing, or not allowed, at the entry `where`."""
    if np.isnan(value):
        return DataError(
            f"The entry {where} has no {name}.",
            f"Clear the entries that lack one, as with entries & {name}.notna().",
        )
    return refusal(name, f"{value:g}, as it is for the entry {where}")


def next_exits(entries: Entries, exit_flags: Flags, since: Ints) -> Ints:
    """Return, for each entry, the first close from its `since` on that tells its trade to leave.

    That is a close with an exit flag in its asset, or with an entry there on the other side. If
    there is none, it is the number of closes. `exit_flags` is by close and asset.
    """
    # Number the cells asset by asset, so that one sorted search serves all assets.
    n_closes = len(exit_flags)
    offsets = entries.asset * n_closes
    search_from = offsets + since
    found = _next_cells(np.flatnonzero(exit_flags.T), search_from)

    is_long = entries.weight > 0
    has_both_sides = 0 < np.count_nonzero(is_long) < len(is_long)
    if has_both_sides:
        entry_cells = offsets + entries.close
        for on_side in (is_long, ~is_long):
            opposite = _next_cells(entry_cells[~on_side], search_from[on_side])
            found[on_side] = np.minimum(found[on_side], opposite)
    return np.asarray(np.minimum(found - offsets, n_closes))  # a later asset's cell is no exit


def _next_cells(flagged: Ints, cells: Ints) -> Ints:
    """Return the first of the sorted `flagged` at or after each cell, or else a huge number."""
    return np.append(flagged, _AFTER_EVERY_CELL)[flagged.searchsorted(cells)]


def _flags_on_bars(table: Frame, name: str, bars: Bars, assets: Assets) -> Flags:
    """Return flags by close and asset. NaN is False, and a flag between closes waits for one."""
    values = table.to_numpy()
    if values.dtype != bool:
        values = np.nan_to_num(real_values(table, f"The {name}"))
        is_other = (values != 0) & (values != 1)
        if is_other.any():
            raise DataError(
                f"The {name} must be True or False, and they hold {values[is_other][0]:g}.",
                "Compare them with a threshold. For longs and shorts, pass "
                "Signals(signs.abs() > 0, side=signs).",
            )
    if not is_on_every_bar(table, bars):
        # Each close keeps only its latest row. With a running count, no earlier flag is lost.
        counts = pd.DataFrame(values != 0, table.index).sort_index().cumsum()
        counts = on_bars(counts, bars.times, "orders", f"The table of {name}")
        counts = counts.reindex(bars.times).ffill().fillna(0)
        values = np.diff(counts.to_numpy(float), axis=0, prepend=0)
    return _by_asset(values.astype(bool, copy=False), table, False, bars, assets)


def _values_on_bars(table: Frame, name: str, bars: Bars, assets: Assets) -> Floats:
    """Return a setting by close and asset. Each row holds until the next; NaN if there is none."""
    at_closes = table
    if not is_on_every_bar(table, bars):
        at_closes = on_bars(pd.DataFrame(table), bars.times, "orders", name)
        at_closes = at_closes.reindex(bars.times, method="ffill")
    return _by_asset(real_values(at_closes, name), table, np.nan, bars, assets)


def _by_asset(values: Array, table: Frame, absent: float, bars: Bars, assets: Assets) -> Array:
    """Return `values`, which have the columns of `table`, with a column for each traded asset.

    A Series serves every asset. A frame serves those that it names, and the rest get `absent`.
    """
    if isinstance(table, pd.Series):
        column = values.reshape(-1, 1)
        if len(assets.key) == 1:
            return column
        return np.broadcast_to(column, assets.returns.shape)
    if table.columns.equals(assets.names):
        return values
    traded_columns(table, bars)  # refuses a name that is no asset
    named = pd.DataFrame(values, columns=table.columns)
    return named.reindex(columns=assets.names, fill_value=absent).to_numpy()
