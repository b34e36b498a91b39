"""Walk forward: choose on each training window, audit the choice, and trade the test block."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from backtest.data import Floats, Ints
from backtest.leakage.findings import Audit
from backtest.notes import Note
from backtest.parallel import each
from backtest.portfolio.ledger import Instructions
from backtest.validation.auditor import Auditor
from backtest.validation.choice import TrackRecord, best_of, traded_assets, training_scores
from backtest.validation.grid import blamed
from backtest.validation.schedule import Schedule
from backtest.validation.stitching import Stretch, stitched
from backtest.validation.strategies import Rule, Strategy


@dataclass(frozen=True, eq=False)
class WalkForward:
    schedule: Schedule
    candidates: list[Strategy]
    auditor: Auditor
    traded: list[Rule]
    """The rule that each fold traded."""
    orders: Instructions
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
    # A rule that starts at the last close has no later row that it could see.
    tested_rules = [rule for rule in distinct if rule.closes.start < len(schedule.cuts) - 1]
    audits = each(auditor.audit, tested_rules, "audits", n_jobs)

    switches = np.r_[True, np.diff(chosen) != 0] & (schedule.bars.rebalances is None)
    stretches = []
    for rule in distinct:  # run again, because the orders of a whole grid would fill the memory
        orders = auditor.orders(rule)
        folds = (fold for fold, one in enumerate(traded) if one is rule)
        stretches += [Stretch.of(orders, rule, closes[f], switches[f] or not f) for f in folds]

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
        orders=stitched(stretches, schedule.bars, assets.key),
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
            stretches.append(Stretch.of(orders, rule, rule.closes, rule is rules[0]))
    if stretches:
        names = tuple(dict.fromkeys(name for one in stretches for name in one.orders.assets.names))
        orders = stitched(stretches, bars, names)._replace(first_given=rules[0].closes.start)
    with blamed(rules[0].name):
        return TrackRecord.of(orders, bars), audits
