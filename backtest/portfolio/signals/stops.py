"""Find where trades meet their stops and targets, and the prices at which those fill.

A *level* is a stop loss, a trailing stop or a target (`take_profit`). A price that equals a level
but for rounding touches it: 100 * 1.1 is a hair above 110 in binary, and yet a high of 110 fills a
target of 10%.

A *cell* is one bar of one asset. Cells are numbered asset by asset, so that one search serves all.
"""

from typing import NamedTuple

import numpy as np

from backtest.data import Flags, Floats, Ints
from backtest.portfolio.market.assets import Assets
from backtest.portfolio.positions import Reason
from backtest.portfolio.signals.ranges import Ranges
from backtest.portfolio.signals.runs import Extremes, Runs, Triggers

LEVELS = (Reason.take_profit, Reason.trailing_stop, Reason.stop_loss)
"""Of two levels with the same precedence on one bar, the later one here fills."""

# In a market with no more cells than this, a search takes mostly numpy's fixed cost. So a grid does
# better to search once from every cell, and to keep that.
_MAX_CELLS_TO_CACHE = 16_000
# How many such searches are kept for one side, which bounds the memory.
_MAX_CACHED_SEARCHES = 250

# A price this near to a level, as a fraction of the entry price, equals it. That is far above the
# rounding of 64-bit floats, and far below any market's tick.
_FLOAT64_ROUNDING = 1e-12
# How many significant digits a 32-bit float holds.
_FLOAT32_DIGITS = 7
# A price in whole cents is taken as exact, however many digits it has.
_DECIMALS_OF_A_CENT = 2


class Touches(NamedTuple):
    """When and where some trades first meet a level. Each array has an item for each trade."""

    bars: Ints
    """The first bar that touches a level. If that is not before the end of the watch, none does,
    and the other items mean nothing."""
    prices: Floats
    """The level's price, or the open if the bar opens at or beyond it."""
    reasons: Ints
    """The value of the level's `Reason`."""


class Watched(NamedTuple):
    """Trades that have levels. Each array has an item for each trade."""

    asset: Ints
    start: Ints
    """The first bar that is watched, at most the number of bars."""
    end: Ints
    """The first bar that is no longer watched, at most the number of bars."""
    fractions: dict[Reason, Floats]
    """The distance of each of the `LEVELS` that is set, in their order; NaN for a trade without."""

    def take(self, items: Flags) -> "Watched":
        """Return the trades that these flags pick."""
        fractions = {level: values[items] for level, values in self.fractions.items()}
        return Watched(self.asset[items], self.start[items], self.end[items], fractions)


class Stops:
    """Watches the levels of any trades in some assets."""

    def __init__(self, ranges: Ranges, assets: Assets) -> None:
        highs, lows, opens = (field.ravel(order="F") for field in ranges)
        exact = Extremes(lows, highs)
        stretched = Extremes(_stretched(lows, -1), _stretched(highs, 1))
        self._watchers = {side: _Watcher(side, assets, opens, exact, stretched) for side in (1, -1)}

    def touches(self, trades: Watched, is_long: Flags) -> Touches:
        """Return where each trade first touches one of its levels."""
        n_trades = len(is_long)
        n_longs = np.count_nonzero(is_long)
        if n_longs in (0, n_trades):
            return self._watchers[1 if n_longs == n_trades else -1].touches(trades)

        found = Touches(np.empty(n_trades, int), np.empty(n_trades), np.empty(n_trades, int))
        for side, own in ((1, is_long), (-1, ~is_long)):
            part = self._watchers[side].touches(trades.take(own))
            found.bars[own] = part.bars
            found.prices[own] = part.prices
            found.reasons[own] = part.reasons
        return found


class _Watcher:
    """Watches the levels of longs (`side` 1), or of shorts (`side` -1).

    It works on *signed* prices, which are multiplied by the side. The opens and the extremes have
    an item for each cell. The `stretched` ones allow for rounding, and decide what is touched.
    """

    def __init__(
        self, side: int, assets: Assets, opens: Floats, exact: Extremes, stretched: Extremes
    ) -> None:
        self._side = side
        self._n_bars = len(assets.closes)
        self._assets = assets
        self._opens = opens
        self._exact = exact
        self._runs = Runs(stretched, side, fall=None)
        self._cache: dict[tuple[tuple[Reason, float], ...], Touches | None] = {}

    def touches(self, trades: Watched) -> Touches:
        """Return the touches of trades on this side, from the cache if their levels recur."""
        if len(self._opens) > _MAX_CELLS_TO_CACHE or not _share_levels(trades):
            return self._search(trades)
        key = tuple((level, float(values[0])) for level, values in trades.fractions.items())
        if key not in self._cache:
            if len(self._cache) >= _MAX_CACHED_SEARCHES:
                self._cache.clear()
            self._cache[key] = None  # they may never come again
            return self._search(trades)

        known = self._cache[key] or self._search_from_every_fill(dict(key))
        self._cache[key] = known
        fills = trades.asset * (self._n_bars + 1) + trades.start
        return Touches(known.bars.take(fills), known.prices.take(fills), known.reasons.take(fills))

    def _search_from_every_fill(self, fractions: dict[Reason, float]) -> Touches:
        """Return the touches of a trade from each bar and from one more, asset by asset."""
        n_fills = len(self._assets.key) * (self._n_bars + 1)
        asset, start = np.divmod(np.arange(n_fills), self._n_bars + 1)
        repeated = {level: np.full(n_fills, value) for level, value in fractions.items()}
        return self._search(Watched(asset, start, np.full(n_fills, self._n_bars), repeated))

    def _search(self, trades: Watched) -> Touches:
        entry_prices = self._assets.fill_prices(trades.start, trades.asset)
        triggers = self._triggers(entry_prices, trades.fractions)
        if triggers.peaks is not None and self._runs.fall is None:
            no_falls = np.broadcast_to(np.nan, len(self._opens))  # one bar has no earlier one
            self._runs = Runs(self._runs.extremes, self._side, no_falls)
        offsets = trades.asset * self._n_bars
        with np.errstate(divide="ignore"):  # a worthless asset's peak is 0, and it is never held
            cells = self._runs.first_touched(offsets + trades.start, offsets + trades.end, triggers)
            prices, reasons = self._fills(cells, entry_prices, trades.fractions, triggers)
        return Touches(cells - offsets, prices, reasons)

    def _triggers(self, entry_prices: Floats, fractions: dict[Reason, Floats]) -> Triggers:
        """Return what sets off each level: a hair less than it takes to reach the level itself."""
        side = self._side
        entry_errors = _float32_error(entry_prices)
        peaks = side * entry_prices + entry_errors
        by_level: dict[Reason, Floats] = {}
        for level, fraction in fractions.items():
            # `leeway` brings a level nearer by what rounding may have added to its distance.
            leeway = _FLOAT64_ROUNDING + _float32_error(fraction)
            if level is Reason.take_profit:
                by_level[level] = (entry_prices - side * entry_errors) * (side + fraction - leeway)
            elif level is Reason.stop_loss:
                by_level[level] = np.abs(peaks) * (side - fraction + leeway)
            else:
                by_level[level] = side - fraction + leeway
        return Triggers(by_level, peaks if Reason.trailing_stop in fractions else None)

    def _fills(
        self, cells: Ints, entry_prices: Floats, fractions: dict[Reason, Floats], triggers: Triggers
    ) -> tuple[Floats, Ints]:
        """Return the true price, within its bar's range, and the reason of the level that fills.

        Of those that a cell touches, the one with the highest *precedence* fills. First comes a
        target that the open has reached, then the nearer stop, and last any other target.
        """
        side = self._side
        opens = side * self._opens.take(cells, mode="clip")
        open_errors = _float32_error(opens)
        prices = np.full(len(cells), np.nan)
        reasons = np.full(len(cells), Reason.open.value)
        highest = np.full(len(cells), -np.inf)
        for level, trigger in triggers.by_level.items():
            if level is Reason.take_profit:
                levels = entry_prices * (side + fractions[level])
                at_open = opens + open_errors >= trigger
                inside = np.minimum(levels, self._exact.best(cells, side))
                precedence = np.where(at_open, np.inf, -np.inf)
            else:
                if level is Reason.trailing_stop and triggers.peaks is not None:
                    levels = np.abs(triggers.peaks) * (side - fractions[level])
                    trigger_price = np.abs(triggers.peaks) * trigger
                    precedence = levels
                else:
                    levels = entry_prices * (side - fractions[level])
                    trigger_price = trigger
                    precedence = trigger  # a hair nearer, so it wins a tie with a trailing stop
                at_open = opens - open_errors <= trigger_price
                inside = np.maximum(levels, self._exact.worst(cells, side))
            wins = self._runs.touches(level, cells, triggers) & (precedence >= highest)
            highest = np.where(wins, precedence, highest)
            prices = np.where(wins, np.where(at_open, opens, inside), prices)
            reasons = np.where(wins, level.value, reasons)
        return side * prices, reasons


def _share_levels(trades: Watched) -> bool:
    """Return whether there are trades, and all have their levels at the same distances."""
    if not len(trades.start):
        return False
    return all((values == values[0]).all() for values in trades.fractions.values())


def _stretched(prices: Floats, direction: int) -> Floats:
    """Return the prices moved up (`direction` 1) or down (-1) by their `_float32_error`."""
    suspects = np.flatnonzero(_fits_32_bits(prices))
    errors = _float32_error(prices.take(suspects))
    if not errors.any():
        return prices
    stretched = prices.copy()
    stretched[suspects] += direction * errors
    return stretched


def _fits_32_bits(values: Floats) -> Flags:
    with np.errstate(over="ignore"):
        return np.asarray(values.astype(np.float32) == values)


def _float32_error(values: Floats) -> Floats:
    """Return how far each value may be from the number that was meant, if it was kept in 32 bits.

    The type cannot tell, since such values are often widened later: 110.1 arrives as 110.0999985.
    So each value is judged alone, which also keeps later prices from affecting earlier trades. The
    error is 0 for one that does not fit in 32 bits, and for a whole number or a short decimal such
    as 4000.25, which fits exactly.
    """
    errors = np.zeros(len(values))
    suspects = _fits_32_bits(values).nonzero()[0]
    if not len(suspects):
        return errors
    sizes = np.abs(values[suspects])
    has_decimals = sizes != np.floor(sizes)
    suspects = suspects[has_decimals]
    sizes = sizes[has_decimals]
    decimals = _FLOAT32_DIGITS - 1 - np.floor(np.log10(sizes))
    digits = sizes * 10.0 ** np.maximum(decimals, _DECIMALS_OF_A_CENT)
    is_rounded = digits != np.floor(digits)
    errors[suspects[is_rounded]] = np.spacing(sizes[is_rounded].astype(np.float32)) / 2
    return errors
