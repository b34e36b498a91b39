"""Walk forward: choose on each training window, audit the choice, and trade the test block.

A *candidate* is a strategy with one set of parameters. It gives *rules*: functions from the data to
weights or signals, each with the closes at which it may decide. A plain function is one rule for
all the closes, and a fitted strategy has a rule for each fold.
"""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from backtest.audit.functions.findings import Audit
from backtest.data import Dataset, Floats, Ints
from backtest.notes import Note
from backtest.parallel import parallel_map
from backtest.portfolio.market.assets import Assets
from backtest.portfolio.orders import Instructions, Stretch
from backtest.splits.forward import ExpandingWindow
from backtest.validation.auditor import Auditor
from backtest.validation.choice import (
    CandidateRecord,
    best_of,
    distinct_names,
    traded_assets,
    training_scores,
)
from backtest.validation.grid import blamed
from backtest.validation.schedule import Schedule
from backtest.validation.stitching import Turn, stitched
from backtest.validation.strategies import Rule, Strategy

# Candidates run in batches, so that only one batch's returns are ever held twice. Each batch has
# a cost of its own, so it is the largest that any of these three asks for.
_RETURNS_PER_BATCH = 100_000
_N_BATCHES_OF_A_LARGE_GRID = 8
_MIN_CANDIDATES_PER_BATCH = 8


@dataclass(frozen=True, eq=False)
class WalkForward:
    """What was chosen and ordered in each fold, and what each candidate would have earned alone."""

    schedule: Schedule
    candidates: list[Strategy]
    auditor: Auditor
    traded: list[Rule]
    """The rule that each fold traded."""
    orders: Instructions
    """Their orders, fold after fold, for the assets of all candidates."""
    chosen: Ints
    """For each fold, the position of its candidate."""
    scores: Floats
    """The Sharpe ratio per bar on the training window, by fold and candidate. NaN for no score."""
    returns: Floats
    """Each candidate's own net returns, by bar and candidate."""
    hindsight: slice
    """The bars on which those returns can be compared."""
    audits: list[Audit]
    """The full audits of the traded rules, and then those that a probe of any rule called for."""
    notes: list[Note]

    @property
    def is_fixed(self) -> bool:
        """Whether the traded rules only give back what their fits found, whatever the data."""
        return all(rule.is_fixed for rule in self.traded)

    def orders_on(self, data: Dataset) -> Instructions:
        """Return the orders that the traded rules give on other values of the same tables.

        Each fold keeps its choice and its fit. The orders are for the true bars.
        """
        auditor = replace(self.auditor, schedule=replace(self.schedule, data=data))
        stretches = []
        for rule, turns in _turns_by_rule(self.schedule, self.traded, self.chosen).items():
            orders = auditor.orders(rule)
            stretches += [turn.stretch(rule, orders) for turn in turns]
        return stitched(stretches, self.schedule.bars, self.orders.assets.key)


def walk_forward(
    schedule: Schedule,
    candidates: list[Strategy],
    seed: int,
    n_jobs: int,
    earliest_test: Callable[[Assets], int] | None = None,
) -> WalkForward:
    """Trade, in each fold, the candidate with the best net Sharpe ratio on its training window.

    Every rule gets a quick probe for leaks, and each one that is traded gets a full audit, seeded
    by `seed`. A leak raises `LeakageError`. `n_jobs` processes share the work.

    With `earliest_test`, a lone rule that has nothing to choose or to fit skips the first training
    window. Its test starts once it has warmed up, but not before the bar that this function gives
    for the traded assets.
    """
    auditor = Auditor.of(schedule, candidates, seed)
    is_choosing = len(candidates) > 1
    rules_by_candidate = []
    fitting_notes = []
    for candidate in candidates:
        rules, notes = candidate.rules(schedule, is_choosing, n_jobs)
        rules_by_candidate.append(rules)
        fitting_notes += notes

    alone = _trade_each_alone(auditor, rules_by_candidate, n_jobs)
    assets = traded_assets(schedule, alone.records)
    has_training = is_choosing or rules_by_candidate[0][0].model is not None
    if earliest_test is not None and not has_training:
        first_tested = max(alone.records[0].warm_up.end, assets.first_bar, earliest_test(assets))
        if first_tested < schedule.tested.start:
            schedule = _tested_from(first_tested, schedule)
    scores = training_scores(schedule, assets, alone.records)
    chosen = best_of(scores)
    traded = [
        _rule_at(rules_by_candidate[position], schedule.closes(fold).start)
        for fold, position in enumerate(chosen)
    ]
    stretches, audits = _audit_traded(auditor, _turns_by_rule(schedule, traded, chosen), n_jobs)

    if traded[0].model is None:
        first_compared = _all_warmed_up(alone.records, assets.first_bar, schedule.tested.start)
    else:
        first_compared = schedule.tested.start
        text = "A fitted candidate's Sharpe ratios are all from rows that it was not fitted on."
        fitting_notes.insert(0, Note("method", text))
    return WalkForward(
        schedule=schedule,
        candidates=candidates,
        auditor=auditor,
        traded=traded,
        orders=stitched(stretches, schedule.bars, assets.key),
        chosen=chosen,
        scores=scores,
        returns=alone.returns.T,
        hindsight=slice(first_compared, schedule.tested.stop),
        audits=audits + alone.audits,
        notes=fitting_notes + _uneven_blocks_notes(schedule),
    )


class _TradedAlone(NamedTuple):
    """What each candidate would have earned, had it been traded throughout."""

    returns: Floats
    """The net returns, with a row for each candidate."""
    records: list[CandidateRecord]
    """One for each candidate. Its returns are a view of that row."""
    audits: list[Audit]
    """The full audits that the probes called for."""


def _trade_each_alone(
    auditor: Auditor, rules_by_candidate: list[list[Rule]], n_jobs: int
) -> _TradedAlone:
    n_candidates = len(rules_by_candidate)
    n_bars = len(auditor.schedule.cuts)
    batch_size = max(
        _RETURNS_PER_BATCH // n_bars,
        n_candidates // _N_BATCHES_OF_A_LARGE_GRID,
        _MIN_CANDIDATES_PER_BATCH,
    )
    returns = np.empty((n_candidates, n_bars))
    records: list[CandidateRecord] = []
    audits: list[Audit] = []
    run = partial(_candidate_record, auditor)
    for first in range(0, n_candidates, batch_size):
        batch = rules_by_candidate[first : first + batch_size]
        for record, own_audits in parallel_map(run, batch, "candidates", n_jobs):
            row = returns[len(records)]
            row[:] = record.net
            records.append(record._replace(net=row))
            audits += own_audits
    return _TradedAlone(returns, records, audits)


def _candidate_record(auditor: Auditor, rules: list[Rule]) -> tuple[CandidateRecord, list[Audit]]:
    """Return what one candidate's rules would have earned, and any audits that they needed."""
    bars = auditor.schedule.bars
    stretches = []
    audits = []
    for rule in rules:
        orders, audit = auditor.probe(rule)
        if audit is not None:
            audits.append(audit)
        if rule.model is not None:
            turn = Turn(rule.closes, at_once=rule is rules[0])
            stretches.append(turn.stretch(rule, orders))
    if stretches:  # or else there is one rule, whose orders serve as they are
        names = distinct_names([stretch.orders.assets.key for stretch in stretches])
        orders = stitched(stretches, bars, names, first_given=rules[0].closes.start)
    with blamed(rules[0]):
        return CandidateRecord.of(orders, bars), audits


def _tested_from(bar: int, schedule: Schedule) -> Schedule:
    """Return a schedule whose first test block starts at a bar. The blocks keep their length."""
    cv = ExpandingWindow(bar, int(schedule.plan.test.sizes[0]))
    return Schedule.of(schedule.data, schedule.bars, cv)


def _rule_at(rules: list[Rule], close: int) -> Rule:
    """Return the one of a candidate's rules that decides at a close."""
    return rules[bisect_right(rules, close, key=lambda rule: rule.closes.start) - 1]


def _turns_by_rule(schedule: Schedule, traded: list[Rule], chosen: Ints) -> dict[Rule, list[Turn]]:
    """Return the closes of each fold, grouped under the rule that it traded.

    The first fold trades at once. So does a change of candidate, unless there are rebalances, for
    which it waits.
    """
    may_switch_at_once = schedule.bars.rebalances is None
    turns: dict[Rule, list[Turn]] = {}
    for fold, rule in enumerate(traded):
        at_once = fold == 0 or (may_switch_at_once and bool(chosen[fold] != chosen[fold - 1]))
        turns.setdefault(rule, []).append(Turn(schedule.closes(fold), at_once))
    return turns


def _audit_traded(
    auditor: Auditor, turns_by_rule: dict[Rule, list[Turn]], n_jobs: int
) -> tuple[list[Stretch[Instructions]], list[Audit]]:
    """Return the orders of the traded rules in all their turns, and those rules' full audits."""
    stretches = []
    audits = []
    run = partial(_audit_rule, auditor)
    for own_stretches, audit in parallel_map(run, list(turns_by_rule.items()), "audits", n_jobs):
        stretches += own_stretches
        if audit is not None:
            audits.append(audit)
    return stretches, audits


def _audit_rule(
    auditor: Auditor, rule_and_turns: tuple[Rule, list[Turn]]
) -> tuple[list[Stretch[Instructions]], Audit | None]:
    """Return a rule's orders in each of its turns, and its audit, or None if it needs none.

    The rule runs again, because keeping the orders of a whole grid would fill the memory.
    """
    rule, turns = rule_and_turns
    orders, audit = auditor.audit(rule)
    return [turn.stretch(rule, orders) for turn in turns], audit


def _all_warmed_up(records: list[CandidateRecord], first_bar: int, first_tested: int) -> int:
    """Return the bar, from `first_bar` on, by which the candidates have warmed up.

    One that has not done so by the first test bar is not waited for.
    """
    in_time = [record.warm_up.end for record in records if record.warm_up.end <= first_tested]
    return max(first_bar, 0, *in_time)


def _uneven_blocks_notes(schedule: Schedule) -> list[Note]:
    """Return a note if a test block does not start just where the one before it stops."""
    test = schedule.plan.test
    if (test.start[1:] == test.stop[:-1]).all():
        return []
    text = "The test blocks overlap or leave gaps, so each choice was traded until the next."
    return [Note("method", text)]
