"""Walk forward: choose on each training window, and trade the choice on the test block."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from backtest.engine.planning import plan_folds
from backtest.errors import DataError, SettingsError
from backtest.frames import Data, Floats, Ints, TimeAxis
from backtest.leakage.findings import Audit
from backtest.leakage.timeline import Timeline
from backtest.parallel import each
from backtest.splits.forward import ExpandingWindow
from backtest.stats.sharpe import sharpe_from_sums
from backtest.trading.accounting import account
from backtest.trading.candidates import Candidate
from backtest.trading.market import Assets, Market
from backtest.trading.records import (
    Fitted,
    Record,
    Setup,
    audit_fitted,
    audit_rule,
    fit_folds,
    probe_rule,
    rule_targets,
)
from backtest.trading.targets import Targets

_FEWEST_BARS_TO_CHOOSE = 20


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
    """The targets of one fold."""

    names: tuple[Any, ...]
    weights: Floats
    orders: Any


def default_cv(market: Market) -> ExpandingWindow:
    """Train on two years at first, or 60 bars if that is more, but on at most a third."""
    first = max(min(max(round(2 * market.periods_per_year), 60), len(market.times) // 3), 2)
    return ExpandingWindow(first, max(first // 2, 1))


def setup_for(data: Data, market: Market, cv: Any, seed: int, choosing: bool) -> Setup:
    timeline = Timeline.of(data)
    plan = plan_folds(cv, TimeAxis.of(market.prices), market.prices, unbroken=True).plan
    if (np.diff(plan.test.start) <= 0).any():
        raise SettingsError(
            "The folds must follow one another in time. Use ExpandingWindow or RollingOrigin."
        )
    stamped: Any = timeline.stamp(market.times)
    return Setup(timeline, market, plan, stamped[1], seed, choosing)


def walk_forward(setup: Setup, candidates: list[Candidate], n_jobs: int) -> Walk:
    walk = _walk_fitted if candidates[0].rule is None else _walk_rules
    result = walk(setup, candidates, n_jobs)
    if (setup.plan.test.start[1:] != setup.plan.test.stop[:-1]).any():
        result.notes.append(
            "The test blocks overlap or leave gaps, so each choice was traded until the next."
        )
    return result


def _walk_rules(setup: Setup, candidates: list[Candidate], n_jobs: int) -> Walk:
    probed = each(partial(probe_rule, setup), candidates, "candidates", n_jobs)
    records = [record for record, _ in probed]
    assets, returns = _assets(setup, records), np.array([record.net for record in records]).T
    scores = _training_scores(setup, assets, records, range(len(setup.plan)))
    chosen = _best(scores)
    distinct = list(dict.fromkeys(chosen.tolist()))
    audits = each(partial(audit_rule, setup), [candidates[at] for at in distinct], "audits", n_jobs)
    pieces: dict[int, Piece] = {}
    for at in distinct:
        targets = rule_targets(setup, candidates[at])
        for fold in np.flatnonzero(chosen == at).tolist():
            rows = slice(*setup.decisions[fold : fold + 2])
            orders = None if targets.orders is None else targets.orders[rows]
            pieces[fold] = Piece(records[at].names, targets.weights[rows].copy(), orders)
    switches = np.r_[True, np.diff(chosen) != 0]
    stitched = _stitch(setup, assets, [pieces[fold] for fold in range(len(chosen))], switches)
    warm = max([r.warm for r in records if r.warm < setup.plan.test.start[0]], default=0)
    hindsight = slice(max(warm, assets.first_bar), int(setup.plan.test.stop[-1]))
    return Walk(
        stitched, chosen, scores, returns, hindsight, audits + [a for _, a in probed if a], []
    )


def _walk_fitted(setup: Setup, candidates: list[Candidate], n_jobs: int) -> Walk:
    runs = (
        each(partial(fit_folds, setup, n_jobs), candidates, "candidates")
        if setup.choosing
        else [fit_folds(setup, n_jobs, candidates[0])]
    )
    fits = [folds for folds, _ in runs]
    folds = range(len(setup.plan))
    assets = _assets(setup, [fit.record for folds_of_one in fits for fit in folds_of_one])
    scores = np.vstack(
        [
            _training_scores(setup, assets, [one[fold].record for one in fits], [fold])
            for fold in folds
        ]
    )
    chosen = _best(scores)
    picks = [(candidates[at], fits[at][fold].model, fold) for fold, at in enumerate(chosen)]
    audits = each(partial(_audit_pick, setup), picks, "audits", n_jobs)

    def stitched(taken: Sequence[Fitted]) -> Targets:
        pieces = [Piece(fit.record.names, fit.weights, fit.orders) for fit in taken]
        return _stitch(setup, assets, pieces, np.ones(len(pieces), dtype=bool))

    return Walk(
        stitched([fits[at][fold] for fold, at in enumerate(chosen)]),
        chosen,
        scores,
        np.array([account(stitched(one), setup.market).net for one in fits]).T,
        slice(int(setup.plan.test.start[0]), int(setup.plan.test.stop[-1])),
        audits + [fit.audit for one in fits for fit in one if fit.audit],
        [note for _, notes in runs for note in notes],
    )


def _audit_pick(setup: Setup, pick: tuple[Candidate, Any, int]) -> Audit:
    candidate, model, fold = pick
    return audit_fitted(setup, candidate.name, candidate.model, model, fold)


def _assets(setup: Setup, records: list[Record]) -> Assets:
    names = tuple(
        dict.fromkeys(name for group in dict.fromkeys(r.names for r in records) for name in group)
    )
    assets = setup.market.assets(names)
    if not assets.open[setup.plan.test.start[0] : setup.plan.test.stop[-1]].any():
        raise DataError("No traded asset has a price in any test block. Drop the empty rows.")
    return assets


def _training_scores(
    setup: Setup, assets: Assets, records: list[Record], folds: Sequence[int]
) -> Floats:
    """Net Sharpe ratios on each training window, from the bar on which all have warmed up.

    A candidate that is still warming up near the window's end sits the fold out, so that it
    neither shortens the others' window nor affects it from the future.
    """
    train, n = setup.plan.train, len(records[0].net)
    excess = np.array([record.net for record in records]).T - setup.market.cash[:n, None]
    warm, sure = np.array([[record.warm, record.sure] for record in records]).T
    ruin = np.array([n if record.ruin is None else record.ruin for record in records])
    sums = [
        np.vstack([np.zeros(x.shape[1]), x.cumsum(axis=0)])
        for x in (excess, excess**2, assets.open[:n, None])
    ]
    scores = []
    for fold in folds:
        start, stop = max(int(train.start[fold]), assets.first_bar), int(train.stop[fold])
        latest = stop - min(_FEWEST_BARS_TO_CHOOSE, (stop - start) // 2)
        waited_for = warm <= np.where(sure, latest, start + 0.8 * (stop - start))
        start = min(int(warm[waited_for].max(initial=start)), stop)
        ratios = sharpe_from_sums(*(total[stop] - total[start] for total in sums))
        scores.append(np.where((waited_for | (sure == 0)) & (ruin >= stop), ratios, np.nan))
    return np.array(scores)


def _best(scores: Floats) -> Ints:
    return np.asarray(np.where(np.isnan(scores), -math.inf, scores).argmax(axis=1))


def _stitch(setup: Setup, assets: Assets, pieces: list[Piece], switches: Any) -> Targets:
    """Holdings carry across folds. At a switch, the new candidate's target is traded to."""
    weights, orders = np.zeros(assets.returns.shape), np.ones(len(assets.returns), dtype=bool)
    for piece, first, switch in zip(pieces, setup.decisions, switches, strict=False):
        rows = slice(first, first + len(piece.weights))
        weights[rows, assets.names.get_indexer(list(piece.names))] = piece.weights
        if piece.orders is not None:
            orders[rows] = piece.orders
            orders[first] |= switch
    return Targets(assets, weights, None if orders.all() else orders, 0)
