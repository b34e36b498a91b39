"""Join the folds' targets into one walk."""

from typing import NamedTuple

import numpy as np

from backtest.data import Flags, Floats, Index, Ints
from backtest.leakage.findings import Audit
from backtest.trading.market import Assets
from backtest.trading.setup import Setup
from backtest.trading.targets import Targets


class Walk(NamedTuple):
    targets: Targets
    """The chosen candidates' targets, fold after fold."""
    chosen: Ints
    scores: Floats
    """The Sharpe ratio per bar, by fold and candidate, on the fold's training window."""
    returns: Floats
    """Each candidate's own net returns, as a column."""
    hindsight: slice
    """The bars on which those columns can be compared."""
    audits: list[Audit]
    notes: list[str]


class Piece(NamedTuple):
    """The targets on the closes that one fold decides."""

    names: Index
    weights: Floats
    orders: Flags | None

    @classmethod
    def of(cls, targets: Targets, setup: Setup, fold: int) -> "Piece":
        rows = slice(*setup.decisions[fold : fold + 2])
        orders = None if targets.orders is None else targets.orders[rows].copy()
        return cls(targets.assets.names, targets.weights[rows].copy(), orders)


def stitch(setup: Setup, assets: Assets, pieces: list[Piece]) -> Targets:
    """Holdings carry across folds. A fold that brings a new target trades to it at once."""
    weights, orders = np.zeros(assets.returns.shape), np.ones(len(assets.returns), dtype=bool)
    for piece, first in zip(pieces, setup.decisions, strict=False):
        rows = slice(first, first + len(piece.weights))
        weights[rows, assets.names.get_indexer(piece.names)] = piece.weights
        if piece.orders is not None:
            orders[rows] = piece.orders
            orders[first] |= not first or (weights[first] != weights[first - 1]).any()
    return Targets(assets, weights, None if orders.all() else orders, 0)
