"""Join the orders of one rule after another into those of a whole walk forward."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from backtest.errors import DataError
from backtest.portfolio.fills import Orders
from backtest.portfolio.ledger import Instructions
from backtest.portfolio.market.assets import Assets
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.signals.entries import Entries, next_exits
from backtest.portfolio.weights import first_true
from backtest.validation.strategies import Rule


class Stretch(NamedTuple):
    """A rule's orders at some of the closes."""

    closes: slice
    orders: Instructions
    at_once: bool
    """Whether its first target is traded even if the rule places no order at that close."""
    known_until: int
    """The close from which the rule has no say, because another was fitted."""

    @classmethod
    def of(cls, orders: Instructions, rule: Rule, closes: slice, at_once: bool) -> "Stretch":
        if isinstance(orders, Entries):
            own = orders.take((orders.close >= closes.start) & (orders.close < closes.stop))
            return cls(
                closes, own._replace(exits=own.exits[closes].copy()), at_once, rule.closes.stop
            )
        placed = None if orders.placed is None else orders.placed[closes].copy()
        targets = Orders(orders.assets, orders.targets[closes].copy(), placed)
        return cls(closes, targets, at_once, rule.closes.stop)


def stitched(stretches: list[Stretch], bars: Bars, names: tuple[Hashable, ...]) -> Instructions:
    stretches, assets = sorted(stretches, key=lambda one: one.closes.start), bars.assets(names)
    weights = [(one, one.orders) for one in stretches if isinstance(one.orders, Orders)]
    signals = [(one, one.orders) for one in stretches if isinstance(one.orders, Entries)]
    if weights and signals:
        raise DataError(
            "The strategy gives Signals in some folds and weights in others.",
            "Let it give one kind. To stay flat, return Signals whose entries are all False.",
        )
    return _of_signals(signals, assets) if signals else _of_weights(weights, assets)


def _of_weights(stretches: list[tuple[Stretch, Orders]], assets: Assets) -> Orders:
    """Holdings carry from one stretch into the next, until that places an order."""
    targets, placed = np.zeros(assets.returns.shape), np.ones(len(assets.returns), dtype=bool)
    for (closes, _, at_once, _), own in stretches:
        first = closes.start
        targets[closes, assets.names.get_indexer(own.assets.names)] = own.targets
        if own.placed is not None:
            placed[closes] = own.placed
            placed[first] |= at_once and (not first or (targets[first] != targets[first - 1]).any())
            waiting = first_true(placed[closes])
            targets[first : first + waiting] = targets[first - 1]
    return Orders(assets, targets, None if placed.all() else placed)


def _of_signals(stretches: list[tuple[Stretch, Entries]], assets: Assets) -> Entries:
    """A trade keeps the terms and the exits of the rule that opened it, until that is refitted."""
    exits, columns = np.zeros(assets.returns.shape, dtype=bool), []
    for stretch, own in stretches:
        places = assets.names.get_indexer(own.assets.names)
        exits[stretch.closes, places] = own.exits
        until = np.full(len(own.close), stretch.known_until)
        columns.append((places[own.asset], own.close, own.weight, own.exit, until))
    asset, close, weight, ends, until = map(np.concatenate, zip(*columns, strict=True))
    limits = {
        name: np.concatenate([own.limits.get(name, own.weight * np.nan) for _, own in stretches])
        for name in dict.fromkeys(name for _, own in stretches for name in own.limits)
    }
    entries = Entries(assets, asset, close, weight, ends, limits, exits)
    entries = entries.take(order := np.lexsort([close, asset]))
    later = next_exits(entries, until[order])
    return entries._replace(exit=np.where(entries.exit < until[order], entries.exit, later))
