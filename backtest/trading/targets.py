"""What a strategy returned, as orders on the market's times."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import (
    PANDAS,
    Flags,
    Floats,
    Ints,
    any_in_row,
    name_rows,
    name_some,
    real_values,
    require_finite,
)
from backtest.errors import DataError
from backtest.trading.market import Assets, Market


class Targets(NamedTuple):
    assets: Assets
    weights: Floats
    """The latest target at each close."""
    orders: Flags | None
    """The closes at which the target is traded to. None if that is all of them."""
    first_given: int
    """The first row on which the strategy gave a number, and not NaN."""


def as_traded(weights: Any, market: Market, rows: int) -> Any:
    """Weights for the audit, to which NaN is like no row, and a missing column like no change.

    To a trader, NaN and a missing column are flat, and no row holds the position.
    """
    weights = as_table(weights, market, rows)
    values = real_values(weights, "The weights")
    values = np.where(np.isnan(values), 0.0, values)
    if weights.ndim == 1:
        return pd.Series(values, weights.index, name=weights.name, copy=False)
    table = pd.DataFrame(values, weights.index, weights.columns, copy=False)
    return table.reindex(columns=market.prices.columns, fill_value=0.0)


def targets_of(weights: Any, market: Market) -> Targets:
    """A NaN weight is flat, and a time with no row places no order."""
    weights, times = as_table(weights, market), market.times
    if weights.ndim == 1:
        names: tuple[Any, ...] = (market.sole_column,)
    else:
        names = _named_columns(weights, market)
        if not names:  # it picked no asset
            weights, names = (
                weights.reindex(columns=market.prices.columns[:1]),
                (market.prices.columns[0],),
            )
    values = real_values(weights, "The weights").reshape(len(weights), len(names))
    first_given = 0
    if not np.isfinite(values.sum()):
        missing = np.isnan(values)
        values = np.where(missing, 0.0, values)
        if not np.isfinite(values.sum()):
            require_finite(values, weights.index, "A weight")
        first_given = first_true(any_in_row(~missing))

    orders = None
    if not (weights.index.is_(times) or weights.index.equals(times)):
        rows = _rows(weights.index, market)
        orders = np.zeros(len(times), dtype=bool)
        orders[rows] = True
        first_given = int(rows[first_given:].min(initial=len(times)))
        placed = np.zeros((len(times), len(names)))
        placed[rows] = values
        values = _carried(placed, orders)
    if market.rebalances is not None:
        orders = market.rebalances
        values = _carried(values, orders)
    return Targets(market.assets(names), values, orders, first_given)


def first_true(flags: Flags) -> int:
    """The position of the first flag that is set, or the length if none is."""
    return int(flags.argmax()) if flags.any() else len(flags)


def _carried(values: Floats, kept: Flags) -> Floats:
    """Each row replaced by the latest kept one, or by the first row."""
    return values[np.maximum.accumulate(np.where(kept, np.arange(len(kept)), 0))]


def as_table(weights: Any, market: Market, rows: int | None = None) -> Any:
    """Weights with one row per time. An array follows the market's first `rows`, or all."""
    if isinstance(weights, PANDAS):
        if weights.index.nlevels == 1:
            return weights
        if weights.index.is_unique and (weights.ndim == 1 or weights.shape[1] == 1):
            return pd.DataFrame(weights).iloc[:, 0].unstack(1)
    elif isinstance(weights, np.ndarray | list):
        weights = np.array(weights, dtype=None if isinstance(weights, np.ndarray) else object)
        times = market.times if rows is None else market.times[:rows]
        if weights.shape == (len(times), market.prices.shape[1]):
            return pd.DataFrame(weights, times, market.prices.columns)
        if weights.shape == (len(times),):
            return pd.Series(weights, times)
    shape = f" of shape {weights.shape}" if hasattr(weights, "shape") else ""
    raise DataError(
        f"Weights must be a Series, or a DataFrame with one column per asset, on the prices' "
        f"times; got {type(weights).__name__}{shape}."
    )


def _named_columns(weights: pd.DataFrame, market: Market) -> tuple[Any, ...]:
    columns = market.prices.columns
    if not weights.columns.equals(columns):
        if weights.columns.has_duplicates:
            raise DataError("The weights need a name of its own for each column.")
        if len(unknown := weights.columns[~weights.columns.isin(columns)]):
            raise DataError(
                f"The weights name {name_some(unknown)}, but the price columns are "
                f"{name_some(columns)}.",
                "Name each weight after its price column.",
            )
    fields = {str(name).lower(): name for name in columns}
    if "close" in fields and fields.get("volume", object()) in weights.columns:
        raise DataError(
            "The weights name the volume column, as if each field of a bar were an asset.",
            "Compute them from data['close'].",
        )
    return tuple(weights.columns.tolist())


def _rows(index: Any, market: Market) -> Ints:
    if index.has_duplicates:
        raise DataError(
            f"The weights repeat {name_rows(index, index.duplicated())}.",
            "Keep one row for each time.",
        )
    rows = market.times.get_indexer(index)
    if (rows < 0).any():
        raise DataError(
            f"The weights have {name_rows(index, rows < 0)} at times that the prices lack.",
            "Put them on the prices' index, as with weights.reindex(prices.index, method='ffill').",
        )
    return np.asarray(rows)
