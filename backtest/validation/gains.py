"""What the holdings gained before costs, and how much is left without the doubtful parts."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.ndimage import uniform_filter1d

from backtest.data import Flags, Floats, Ints
from backtest.portfolio.market.assets import Assets
from backtest.portfolio.signals.shares import Shares
from backtest.stats.regression import Alpha, regress
from backtest.validation.evidence import Evidence

_ONE_SIDED = 1.645
_MOST, _LENIENT = 0.6, 0.1
"""A gain that keeps this share of its size is tested at this level."""
_MAD = 1.4826
"""Turns a median absolute deviation into a standard deviation, for normal data."""
_WILD, _LARGE = 8, 3.5
"""How many such deviations make a move wild; and how many, if such moves favour the strategy."""
_STEADY = 2
"""The yearly Sharpe ratio, by the median and that deviation, above which an asset accrues."""
_BROAD = 10
"""The fewest assets among which a strategy can be said to select; half as many if it shorts."""
_LASTING = 0.7
"""The correlation from which the tilts of the first tenth of the bars and the last are the same."""
_NEWS, _QUARTER = 0.15, 63
"""True opens move by at least this share of a whole bar's move, on average over so many bars."""

Fills = Literal["as given", "waiting", "waiting, unsmoothed"]


@dataclass(frozen=True, eq=False)
class Gains:
    """One row for each test bar that has a price, and one column for each asset."""

    rows: Ints
    held: Floats
    waiting: Floats
    """The holdings, had each order waited for a fresh price."""
    excess: Floats
    """Returns above cash, from one fill to the next. Zero where there is no price."""
    at_levels: Floats
    """What stops and targets gained by leaving inside a bar, against holding to the next fill."""
    priced: Flags
    may_be_smoothed: Flags
    """The assets that are not filled at opens of their own."""
    wild: Flags
    """The moves that may be splits or bad ticks."""
    accruing: Flags
    """The assets that rise too steadily to have shown their risk: bills, pegs, sold options."""
    factors: Floats
    is_own_benchmark: bool
    _fits: dict[tuple[bool, bool, Fills], Alpha] = field(default_factory=dict)

    @classmethod
    def of(cls, evidence: Evidence) -> "Gains":
        assets, fills, rows = evidence.ledger.assets, evidence.ledger.fills, evidence.observed_rows
        held = fills.held
        cash, has_moved = evidence.bars.cash[:, None], assets.returns != 0
        opens_afresh, returns = np.zeros_like(has_moved), assets.returns
        if assets.overnight is not None:
            night, day = assets.legs()
            opens_afresh = _opens_afresh(night, day) & ~np.isnan(assets.overnight)
            returns = (1 + day) * (1 + np.vstack([night[1:], 0 * night[:1]])) - 1
        priced = assets.priced | has_moved
        excess = np.where(priced, returns - cash, 0.0)[rows]
        sizes = _in_deviations(returns, assets.priced)[rows]
        are_lopsided = _are_lopsided(held[rows], excess * (sizes > _LARGE), priced[rows])
        return cls(
            rows=rows,
            held=held[rows],
            waiting=_waiting(held, has_moved, opens_afresh, evidence.bars.terms.lag)[rows],
            excess=excess,
            at_levels=_at_levels(fills, assets, returns)[rows],
            priced=priced[rows],
            may_be_smoothed=2 * opens_afresh.sum(axis=0) < has_moved.sum(axis=0),
            wild=sizes > (_LARGE if are_lopsided else _WILD),
            accruing=_accruing(assets, cash),
            factors=evidence.factors,
            is_own_benchmark=evidence.benchmark.known is None,
        )

    def survives(self, kinds: Collection[str], level: float) -> bool:
        """Whether a significant gain is left, with these kinds of doubt taken at their worst."""
        at_once = self.without(kinds)
        if "prices" in kinds and at_once.alpha < self.without(set(kinds) - {"prices"}).alpha / 2:
            return False
        if "fills" not in kinds:
            return self._holds(at_once, level)
        waiting, fresh = self.without(kinds, "waiting"), self.without(kinds, "waiting, unsmoothed")
        if waiting.alpha < at_once.alpha / 2 or fresh.alpha < at_once.alpha / 3:
            return False
        # Any delay costs a little. One whose cost is within luck says nothing against the prices.
        noise = (at_once.residuals - fresh.residuals).std() / len(self.rows) ** 0.5
        is_harmless = at_once.alpha - fresh.alpha <= _ONE_SIDED * noise
        return self._holds(fresh, level) or (is_harmless and self._holds(at_once, level))

    def _holds(self, gain: Alpha, level: float) -> bool:
        """The whole gain has met the level. The checks add noise, so most of it need not."""
        is_intact = gain.alpha >= _MOST * self.without([]).alpha
        return gain.pvalue < (_LENIENT if is_intact else level)

    def without(self, kinds: Collection[str], fills: Fills = "as given") -> Alpha:
        """The gain per bar without "exposure" or "prices", if those are among the kinds."""
        key = "exposure" in kinds, "prices" in kinds, fills
        if key not in self._fits:
            fit = self._fit("exposure" in kinds, fills, self.excess)
            if "prices" in kinds and self.wild.any():  # a real crash must not be forgiven
                tamed = self._fit("exposure" in kinds, fills, self.excess * ~self.wild)
                fit = tamed if tamed.alpha < fit.alpha else fit
            self._fits[key] = fit
        return self._fits[key]

    def _fit(self, is_active: bool, fills: Fills, moves: Floats) -> Alpha:
        factors = self.factors[:, :0] if is_active else self.factors
        if self.is_own_benchmark:  # which holds the wild moves too
            factors = factors - _mean_move(self.excess - moves, self.priced)
        gains = self._terms(is_active, fills, moves).sum(axis=1)
        if fills == "as given":  # an order that waits for a fresh price gets no level's price
            gains += self.at_levels.sum(axis=1, where=moves == self.excess)
        fit = regress(gains, factors)
        # Bounce makes gains alternate, which flatters Newey-West's error.
        plain = float(fit.residuals.std()) / len(self.rows) ** 0.5
        return fit._replace(error=max(fit.error, plain, 1e-15))

    def _terms(self, is_active: bool, fills: Fills, moves: Floats) -> Floats:
        """Each asset's gain on each bar."""
        held = self.held if fills == "as given" else self.waiting
        if fills == "waiting, unsmoothed":
            moves = moves - _carried_over(moves, self.priced) * self.may_be_smoothed
        if not is_active:
            return held * moves
        held = held * ~self.accruing
        if not self.selects:
            return _active(held, self.priced) * _centred(moves, self.priced)
        market, betas = _market(moves, self.priced & ~self.accruing)
        own = (moves - market * betas) * self.priced
        timing = _active(held * betas, np.ones_like(self.priced)) * (market - market.mean())
        return np.asarray(held * own + timing)

    @cached_property
    def selects(self) -> bool:
        """Whether it picks among many assets, and its picks change over the years."""
        held, priced = self.held[:, ~self.accruing], self.priced[:, ~self.accruing]
        shorts = -np.minimum(held, 0).sum() > np.abs(held).sum() / 4
        if held.shape[1] < _BROAD / (1 + shorts) or not len(
            invested := np.flatnonzero(held.any(axis=1))
        ):
            return False
        size = max(len(invested) // 10, 1)
        ends = invested[:size], invested[-size:]
        stayed = priced[ends[0]].any(axis=0) & priced[ends[1]].any(axis=0)
        if stayed.sum() < _BROAD / 2:
            return True
        first, last = (_centred(held[at].T, priced[at].T).sum(axis=1)[stayed] for at in ends)
        return bool(first @ last < _LASTING * np.linalg.norm(first) * np.linalg.norm(last))


def _at_levels(fills: object, assets: Assets, returns: Floats) -> Floats:
    gains = np.zeros_like(returns)
    if isinstance(fills, Shares):
        trips = fills.trips.take(fills.trips.at_level)
        cells = trips.stop - 1, trips.asset
        moves = trips.level_price / assets.fill_prices[cells] - 1
        gains[cells] = fills.held[cells] * (moves - returns[cells])
    return gains


def _opens_afresh(night: Floats, day: Floats) -> Flags:
    """The opens that bring news, and neither copy the last close nor follow from the last bar."""
    moved, whole = (
        uniform_filter1d(np.abs(moves), _QUARTER, axis=0) for moves in (night, night + day)
    )
    after, before = (legs - legs.mean(axis=0) for legs in (night[1:], day[:-1]))
    explained = _slopes(after, before) * _slopes(before, after)
    return np.asarray((night != 0) & (moved > _NEWS * whole) & (explained < 0.8))


def _waiting(held: Floats, has_moved: Flags, opens_afresh: Flags, lag: int) -> Floats:
    """A price is fresh if it was set after the order, and differs from the one before it."""
    bars = np.arange(len(held))[:, None]
    moved_by = np.maximum.accumulate(np.where(has_moved, bars, -lag), axis=0)
    fresh = np.where(opens_afresh, bars, np.vstack([moved_by[:1] * 0 - lag, moved_by[:-1]]))
    return np.take_along_axis(held, np.clip(fresh + lag - 1, 0, bars), axis=0)


def _active(held: Floats, priced: Flags) -> Floats:
    """Bets that sum to zero over each asset's life, so that a constant drift earns them nothing.

    Each is a holding less its mean so far, and is paid back evenly over the later bars. The whole
    sample's mean would not do: it knows the later returns, and so favours contrarian rules.
    """
    seen = priced.cumsum(axis=0)
    left = seen[-1] - seen
    bets = (held - (held * priced).cumsum(axis=0) / np.maximum(seen, 1)) * priced * (left > 0)
    bets[1:] -= (bets / np.maximum(left, 1))[:-1].cumsum(axis=0)
    return np.asarray(bets * priced)


def _centred(values: Floats, known: Flags) -> Floats:
    means = (values * known).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    return np.asarray((values - means) * known)


def _slopes(y: Floats, x: Floats) -> Floats:
    """Of each column of y on that of x, where both are centred."""
    return np.asarray((x * y).sum(axis=0) / np.maximum(np.square(x).sum(axis=0), 1e-300))


def _mean_move(moves: Floats, members: Flags) -> Floats:
    sizes = np.maximum(members.sum(axis=1, keepdims=True), 1)
    return np.asarray((moves * members).sum(axis=1, keepdims=True) / sizes)


def _market(moves: Floats, members: Flags) -> tuple[Floats, Floats]:
    """The members' mean move, as a column, and each asset's beta to it."""
    market = _mean_move(moves, members)
    return market, _slopes(_centred(moves, members), _centred(market, members))


def _carried_over(moves: Floats, priced: Flags) -> Floats:
    """What a positive first autocorrelation brings into each move from the one before."""
    now = _centred(moves, priced)
    before = np.vstack([0 * now[:1], now[:-1]])
    return np.asarray(np.maximum(_slopes(now, before), 0) * before * priced)


def _in_deviations(returns: Floats, priced: Flags) -> Floats:
    """The size of each move, in logarithms, so that a halving is as large as a doubling."""
    sizes = np.abs(np.log1p(np.maximum(returns * priced, -0.999)))
    usual = [np.median(column[column > 0]) if column.any() else np.inf for column in sizes.T]
    return np.asarray(sizes / (_MAD * np.array(usual)))


def _are_lopsided(held: Floats, large: Floats, priced: Flags) -> bool:
    """Whether large moves go the way of the holdings, or of the tilts, far more than by chance."""
    for bets in (held, _centred(held.T, priced.T).T):
        terms = bets * large
        if terms.sum() > max(0.4 * np.abs(terms).sum(), 3 * float(np.linalg.norm(terms))):
            return True
    return False


def _accruing(assets: Assets, cash: Floats) -> Flags:
    """In a short sample the ratio must also be more than luck: three of its standard errors."""
    flags = []
    for excess, priced in zip((assets.returns - cash).T, assets.priced.T, strict=True):
        known = excess[priced] if priced.any() else np.zeros(1)
        middle, least = np.median(known), max(_STEADY / assets.per_year**0.5, 3 / len(known) ** 0.5)
        flags.append(middle > least * _MAD * np.median(np.abs(known - middle)))
    return np.array(flags)
