"""Walk forward: choose on each training window, audit the choice, and trade the test block."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from backtest.data import Floats, Ints
from backtest.leakage.findings import Audit
from backtest.notes import Note
from backtest.parallel import each
from backtest.portfolio.bars import Bars
from backtest.portfolio.orders import Orders, first_true
from backtest.validation.auditor import Auditor
from backtest.validation.choice import TrackRecord, best_of, traded_assets, training_scores
from backtest.validation.grid import blamed
from backtest.validation.schedule import Schedule
from backtest.validation.strategies import Rule, Strategy


@dataclass(frozen=True, eq=False)
class WalkForward:
    schedule: Schedule
    candidates: list[Strategy]
    auditor: Auditor
    traded: list[Rule]
    """The rule that each fold traded."""
    orders: Orders
    """Their orders, fold after fold."""
    chosen: Ints
    scores: Floats
    """The Sharpe ratio per bar, by fold and candidate, on the fold's training window."""
    returns: Floats
    """Each candidate's own net returns, as a column."""
    hindsight: slice
    """The bars on which those columns can be compared."""
    audits: list[Audit]
    notes: list[Note]


def walk_forward(
    schedule: Schedule, candidates: list[Strategy], seed: int, n_jobs: int
) -> WalkForward:
    auditor = Auditor.of(schedule, candidates, seed)
    made = [one.rules(schedule, len(candidates) > 1, n_jobs) for one in candidates]
    tried = each(
        partial(_track_record, auditor), [rules for rules, _ in made], "candidates", n_jobs
    )
    records = [record for record, _ in tried]
    assets = traded_assets(schedule, records)
    scores = training_scores(schedule, assets, records)
    chosen = best_of(scores)
    closes = [schedule.closes(fold) for fold in range(len(chosen))]
    traded = [_rule_at(made[at][0], span.start) for at, span in zip(chosen, closes, strict=True)]
    distinct = list(dict.fromkeys(traded))
    audits = each(auditor.audit, distinct, "audits", n_jobs)

    switches = np.r_[True, np.diff(chosen) != 0] & (schedule.bars.rebalances is None)
    stretches = []
    for rule in distinct:  # run again, because the orders of a whole grid would fill the memory
        orders = auditor.orders(rule)
        folds = (fold for fold, one in enumerate(traded) if one is rule)
        stretches += [_Stretch.of(orders, closes[f], switches[f] or not f) for f in folds]

    notes, tested = [note for _, notes in made for note in notes], schedule.tested
    warmed_up = (record.warm for record in records if record.warm < tested.start)
    first = max(assets.first_bar, 0, *warmed_up)
    if traded[0].model is not None:
        text = "A fitted candidate's Sharpe ratios are all from rows that it was not fitted on."
        notes, first = [Note("method", text), *notes], tested.start
    if (schedule.plan.test.start[1:] != schedule.plan.test.stop[:-1]).any():
        text = "The test blocks overlap or leave gaps, so each choice was traded until the next."
        notes.append(Note("method", text))
    return WalkForward(
        schedule=schedule,
        candidates=candidates,
        auditor=auditor,
        traded=traded,
        orders=_stitched(stretches, schedule.bars, tuple(assets.names)),
        chosen=chosen,
        scores=scores,
        returns=np.array([record.net for record in records]).T,
        hindsight=slice(first, tested.stop),
        audits=audits + [audit for _, doubts in tried for audit in doubts],
        notes=notes,
    )


def _rule_at(rules: list[Rule], close: int) -> Rule:
    return next(rule for rule in rules if rule.closes.start <= close < rule.closes.stop)


def _track_record(auditor: Auditor, rules: list[Rule]) -> tuple[TrackRecord, list[Audit]]:
    """What one candidate would have earned alone, and the audits that its probes called for."""
    bars, stretches, audits = auditor.schedule.bars, [], []
    for rule in rules:
        orders, audit = auditor.probe(rule)
        audits += [audit] if audit else []
        if rule.model is not None:
            stretches.append(_Stretch.of(orders, rule.closes, rule is rules[0]))
    if stretches:
        names = tuple(dict.fromkeys(name for one in stretches for name in one.orders.assets.names))
        orders = _stitched(stretches, bars, names)._replace(first_given=rules[0].closes.start)
    with blamed(rules[0].name):
        return TrackRecord.of(orders, bars), audits


class _Stretch(NamedTuple):
    """A rule's orders at some of the closes."""

    closes: slice
    orders: Orders
    at_once: bool
    """Whether its first target is traded even if the rule places no order at that close."""

    @classmethod
    def of(cls, orders: Orders, closes: slice, at_once: bool) -> "_Stretch":
        placed = None if orders.placed is None else orders.placed[closes].copy()
        return cls(closes, Orders(orders.assets, orders.targets[closes].copy(), placed), at_once)


def _stitched(stretches: Iterable[_Stretch], bars: Bars, names: tuple[Hashable, ...]) -> Orders:
    """Holdings carry from one stretch into the next, until that places an order."""
    assets = bars.assets(names)
    targets, placed = np.zeros(assets.returns.shape), np.ones(len(assets.returns), dtype=bool)
    for closes, own, at_once in sorted(stretches, key=lambda stretch: stretch.closes.start):
        first = closes.start
        targets[closes, assets.names.get_indexer(own.assets.names)] = own.targets
        if own.placed is not None:
            placed[closes] = own.placed
            placed[first] |= at_once and (not first or (targets[first] != targets[first - 1]).any())
            waiting = first_true(placed[closes])
            targets[first : first + waiting] = targets[first - 1]
    return Orders(assets, targets, None if placed.all() else placed)
