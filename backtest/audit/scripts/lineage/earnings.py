"""Recognise what a position earned, where the audit did not see the position.

    profit = compiled_loop(close)       # or an expression of polars, or the work of a thread
    print(profit.mean() / profit.std())

Nothing shows how `profit` was made. But each of its values is an asset's return, that return with
the other sign, or zero. Such a column is an *unfollowed gain*: a score that no cut can check.
"""

import numpy as np

from backtest.audit.scripts.lineage.graph import Node, Role
from backtest.audit.scripts.lineage.operands import Operand, Operation
from backtest.audit.scripts.lineage.registry import Registry
from backtest.audit.scripts.operations import Kind
from backtest.data import Floats, is_foreign

# One of these is the first step from the earnings of each bar to any score.
_ADDING_UP = (Kind.SUM, Kind.TOTAL, Kind.AVERAGE, Kind.RUNNING)
# Fewer bars than this could match the returns by chance.
_FEWEST_BARS = 50
# Only this many of the data's columns are tried, so that a wide file costs little.
_MOST_PRICES = 20
# Two ways of computing one return agree to this many decimals.
_DECIMALS = 10
# This share of the earnings must be returns. On the other bars, a trade's cost may be taken off.
_LEAST_MATCHING_SHARE = 0.7
# A position changes. If it is the same on more than this share of the bars, the column is just the
# returns, with a few gaps filled or outliers clipped.
_MOST_UNCHANGED_SHARE = 0.9


def note_unfollowed_gains(registry: Registry, operation: Operation) -> None:
    """Make a gain of each operand that is an unfollowed one, with a node if it has none."""
    if operation.is_repeated or operation.kind not in _ADDING_UP or operation.via:
        return
    for operand in operation.operands:
        if not (operand.cells and operand.where and _is_made_out_of_sight(operand)):
            continue
        price = _price_behind(operand.cells.values[:, 0], registry.roots)
        if price is None:
            continue
        if not operand.nodes:
            operand.nodes = [registry.add(operand.where, Kind.FORMULA, Role.GAIN, [price])]
            registry.remember_columns(
                operand.value, operand.cells, operand.where, {0: operand.nodes[0]}
            )
        operand.nodes[0].role = Role.GAIN
        operand.nodes[0].is_unfollowed = True


def _is_made_out_of_sight(operand: Operand) -> bool:
    """Whether it is one long column, which is no score so far, and was made by unknown steps."""
    assert operand.cells
    if operand.rows < _FEWEST_BARS or operand.cells.values.shape[1] != 1:
        return False
    if not operand.nodes:
        return True
    node = operand.nodes[0]
    is_by_a_formula = node.kind is Kind.FORMULA or is_foreign(operand.value)
    return is_by_a_formula and not (node.is_score or node.pending or node.source)


def _price_behind(earnings: Floats, roots: list[Node]) -> Node | None:
    """Return the column of the data whose returns a changing position has earned, if any."""
    earnings = earnings[np.isfinite(earnings)].round(_DECIMALS)
    invested = earnings[earnings != 0]
    # The rises alone, as in an RSI, are an indicator.
    if not ((invested > 0).any() and (invested < 0).any()):
        return None
    for price in [root for root in roots if root.role is Role.LEVEL][:_MOST_PRICES]:
        growth = price.values[1:] / price.values[:-1]
        for returns in ((growth - 1).round(_DECIMALS), np.log(growth).round(_DECIMALS)):
            n_long = np.isin(invested, returns).sum()
            n_short = np.isin(-invested, returns).sum()
            n_moves = min(int(np.count_nonzero(returns)), len(earnings))
            is_earned = n_long + n_short >= _LEAST_MATCHING_SHARE * len(invested)
            if is_earned and max(n_long, n_short) < _MOST_UNCHANGED_SHARE * n_moves:
                return price
    return None
