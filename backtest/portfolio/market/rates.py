"""A term of trade that may differ by asset and by time, such as a cost or a fee."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import (
    Floats,
    TimedTable,
    Times,
    abbreviate,
    is_dated,
    on_bars,
    one_series,
    real_values,
    show_time,
    times_of,
    to_pandas,
)
from backtest.data.table import has_times
from backtest.errors import DataError
from backtest.notes import Message, Option
from backtest.portfolio.settings import RANGES

_LEAST_BPS = 0.02


@dataclass(frozen=True, eq=False)
class Rate:
    """For each bar and asset, the value that was known at the close before; NaN if none was."""

    name: str
    values: float | Floats
    times: Times
    assets: "pd.Index[Any]"

    @classmethod
    def of(cls, name: str, given: object, times: Times, assets: "pd.Index[Any]") -> "Rate":
        at_closes = by_close(name, given, times, assets)
        if isinstance(at_closes, float):
            return cls(name, at_closes, times, assets)
        return cls(name, np.vstack([at_closes[:1], at_closes[:-1]]), times, assets)

    def __bool__(self) -> bool:
        return not isinstance(self.values, float) or self.values != 0

    def scaled(self, factor: float) -> "Rate":
        return replace(self, values=self.values * factor if factor else 0.0)

    def on(self, amounts: Floats, cells: Any) -> Floats:
        """Amounts times their rates. `cells` picks their bars and assets from a whole table."""
        if isinstance(self.values, float):
            return amounts * self.values
        charges = np.where(amounts == 0, 0.0, amounts * self.values[cells])
        if (unknown := np.isnan(charges) & ~np.isnan(amounts)).any():
            numbers = np.arange(self.values.size).reshape(self.values.shape)[cells]
            bars, assets = np.divmod(numbers[unknown], len(self.assets))
            raise lacking(
                self.name, self.assets[np.unique(assets)], self.times[int(bars.min()) - 1]
            )
        return charges


def lacking(name: str, assets: "pd.Index[Any]", time: object) -> DataError:
    return DataError(
        Message(
            Option(name), f" has no value for {abbreviate(assets)}, first on {show_time(time)}."
        ),
        f"Give it one{' above zero' * (name == 'volume')} for every asset and date that is traded.",
    )


def by_close(name: str, given: object, times: Times, assets: "pd.Index[Any]") -> float | Floats:
    """A number; or a Series by asset or by time, or a frame, as the latest value at each close."""
    if isinstance(given, Real):
        return float(given)
    table = pd.Series(given) if isinstance(given, Mapping) else to_pandas(given)
    if has_times(table, name) or table.index.equals(times) or _counts_bars(table, times, assets):
        table = _by_time(TimedTable.of(table, name), times, assets, name)
    else:
        if isinstance(table, pd.DataFrame) and table.shape[1] == 2:  # the assets are a column
            table = table.set_index(table.columns[0])
        by_asset = one_series(table, name)
        if by_asset.index.has_duplicates:
            repeated = by_asset.index[by_asset.index.duplicated()]
            raise DataError(f"{name} repeats {abbreviate(repeated)}.", "Keep one value for each.")
        table = by_asset.reindex(assets).to_frame().T
    values = real_values(table, name)
    _require_unit(name, values[~np.isnan(values)])
    return np.broadcast_to(values.copy(), (len(times), len(assets)))


def _counts_bars(table: "pd.Series[Any] | pd.DataFrame", times: Times, assets: pd.Index) -> bool:
    """Whether its index holds some of the numbers that stand for the times of undated bars."""
    return bool(
        not is_dated(times)
        and times_of(table.index).isin(times).all()
        and (table.ndim == 2 or not assets.isin(table.index).any())
    )


def _by_time(timed: TimedTable, times: Times, assets: pd.Index, name: str) -> pd.DataFrame:
    table = timed.values
    if table.index.nlevels > 1:
        table = one_series(table, name).unstack(1)
    elif table.ndim == 1 or (table.shape[1] == 1 and (timed.keys or len(assets) == 1)):
        return on_bars(pd.DataFrame(table), times, "rates", name)
    return on_bars(pd.DataFrame(table), times, "rates", name).reindex(columns=assets)


def _require_unit(name: str, values: Floats) -> None:
    low, high, example = RANGES[name]
    if not len(values):
        return
    are_fractions = name == "cost_bps" and 0 < values.max() < _LEAST_BPS * 10
    if are_fractions and np.median(values) < _LEAST_BPS:
        raise DataError(
            Message(Option(name), f" is typically {np.median(values):.2g}, like a fraction."),
            "Multiply it by 10,000, so that 5 means 0.05% of each trade.",
        )
    if values.min() < low or values.max() > high:
        raise DataError(
            Message(
                Option(name),
                f" runs from {values.min():g} to {values.max():g}, and must lie between {low:g} "
                f"and {high:g}.",
            ),
            f"Give, for example, {example}.",
        )
