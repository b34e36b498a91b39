"""Walk forward: choose on each training window, audit the choice, and trade the test block."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from backtest.data import Dataset, Floats, Frame, Ints, TimedTable, real_values
from backtest.leakage.audit import examine, require_no_leak
from backtest.leakage.captured import CapturedData
from backtest.leakage.findings import Audit
from backtest.leakage.search import Search
from backtest.leakage.subject import Subject
from backtest.notes import Note
from backtest.parallel import each
from backtest.portfolio.bars import Assets, Bars
from backtest.portfolio.ledger import account
from backtest.portfolio.orders import Orders, orders_of, weights_by_time
from backtest.validation.choice import TrackRecord, best_of, traded_assets, training_scores
from backtest.validation.grid import blamed
from backtest.validation.schedule import Schedule
from backtest.validation.strategies import Rule, Strategy


@dataclass(frozen=True, eq=False)
class WalkForward:
    schedule: Schedule
    candidates: list[Strategy]
    orders: Orders
    """The chosen candidates' orders, fold after fold."""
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
    auditor = _Auditor(schedule, _captured_by(candidates, schedule.data), seed)
    made = [one.rules(schedule, len(candidates) > 1, n_jobs) for one in candidates]
    trials = each(
        auditor.try_out, [rule for rules, _ in made for rule in rules], "candidates", n_jobs
    )
    per_candidate = len(trials) // len(candidates)
    rivals = [trials[at::per_candidate] for at in range(per_candidate)]  # they serve the same folds
    assets = traded_assets(schedule, [trial.record for trial in trials])
    scores = np.vstack(
        [
            training_scores(schedule, assets, [one.record for one in group], group[0].rule.folds)
            for group in rivals
        ]
    )
    chosen = best_of(scores)
    picks = [group[chosen[fold]] for group in rivals for fold in group[0].rule.folds]
    audits = each(auditor.audit, [one.rule for one in dict.fromkeys(picks)], "audits", n_jobs)
    notes = [note for _, notes in made for note in notes]

    if trials[0].rule.model is None:
        returns = [trial.record.net for trial in trials]
        warmed_up = (one.record.warm for one in trials if one.record.warm < schedule.tested.start)
        hindsight = slice(max(assets.first_bar, 0, *warmed_up), schedule.tested.stop)
    else:
        alone = [_stitched(schedule, assets, own) for own in zip(*rivals, strict=True)]
        returns, hindsight = [account(one, schedule.bars).net for one in alone], schedule.tested
        text = "A fitted candidate's in-sample Sharpe is that of its own test blocks."
        notes.insert(0, Note("method", text))
    if (schedule.plan.test.start[1:] != schedule.plan.test.stop[:-1]).any():
        text = "The test blocks overlap or leave gaps, so each choice was traded until the next."
        notes.append(Note("method", text))
    return WalkForward(
        schedule=schedule,
        candidates=candidates,
        orders=_stitched(schedule, assets, picks),
        chosen=chosen,
        scores=scores,
        returns=np.array(returns).T,
        hindsight=hindsight,
        audits=audits + [trial.audit for trial in trials if trial.audit],
        notes=notes,
    )


@dataclass(frozen=True, eq=False)
class _Tried:
    """A rule, and what one run of it showed."""

    rule: Rule
    record: TrackRecord
    audit: Audit | None
    """Its full audit, if the probe raised a doubt."""
    orders: Orders | None
    """Its orders in its fold, if it was fitted. A whole grid's would fill the memory."""


@dataclass(frozen=True, eq=False)
class _Auditor:
    """Runs rules on the data that their folds may see, and looks for leaks in what they trade."""

    schedule: Schedule
    captured: CapturedData
    seed: int

    def try_out(self, rule: Rule) -> _Tried:
        """Run a rule, and probe it at two cuts. A doubt gets the full audit."""
        schedule, subject = self.schedule, self._subject(rule)
        weights, orders = _run(rule, schedule, subject.data)
        doubtful: list[int] = []
        if rule.tested_weights is None:
            full = subject.output(_as_traded(weights, schedule.bars), subject.data.last)
            search = Search(subject, self.seed, output=full)
            search.try_cuts(schedule.cuts[_telling_closes(orders, self._closes(rule))].tolist())
            search.decide()
            doubtful = list(search.cuts) if search.moved() or search.unexplained else []
        record, closes = (
            TrackRecord.of(orders, schedule.bars, self._closes(rule).stop),
            self._closes(rule),
        )
        kept = None if rule.model is None else _between(orders, closes)
        return _Tried(rule, record, self.audit(rule, doubtful) if doubtful else None, kept)

    def audit(self, rule: Rule, also: Sequence[int] = ()) -> Audit:
        subject, captured, since = self._subject(rule), self.captured, 0
        if rule.model is not None:
            since = int(self.schedule.cuts[self._closes(rule).start])
            captured, also = captured.including(rule.model, subject.data, since), [since, *also]
        result = examine(subject, rule.cuts, self.seed, captured=captured, also=also, since=since)
        require_no_leak(result)
        return result

    def _closes(self, rule: Rule) -> slice:
        whole = slice(0, len(self.schedule.cuts))
        return whole if rule.model is None else self.schedule.closes(rule.folds[0])

    def _subject(self, rule: Rule) -> Subject:
        """The data runs one bar past the rule's last decision, so that it too has a cut."""
        data, cuts, stop = self.schedule.data, self.schedule.cuts, self._closes(rule).stop
        known = data.head(int(cuts[stop])) if stop < len(cuts) else data
        convert = partial(_converted, self.schedule.bars)
        return Subject(rule.tested_weights or rule.weights, known, rule.name, convert=convert)


def _captured_by(candidates: list[Strategy], data: Dataset) -> CapturedData:
    """What the candidates hold besides their data. Look before any of them runs."""
    params = {
        f"the grid's {name}": tuple(one.params.get(name) for one in candidates)
        for name in dict.fromkeys(name for one in candidates for name in one.params)
    }
    return CapturedData.of(([one.code() for one in candidates], params), data)


def _run(rule: Rule, schedule: Schedule, data: Dataset) -> tuple[Frame, Orders]:
    with blamed(rule.name):
        given = rule.weights(data.until(data.last))
        weights = weights_by_time(given, schedule.bars, data.main, data.main.axis.n_rows)
        return weights, orders_of(weights, schedule.bars)


def _converted(bars: Bars, weights: object, prices: TimedTable, n_rows: int) -> Frame:
    return _as_traded(weights_by_time(weights, bars, prices, n_rows), bars)


def _as_traded(weights: Frame, bars: Bars) -> Frame:
    """To a trader NaN and a missing column are flat, though to the audit they are no value."""
    values = real_values(weights, "The weights")
    values = np.where(np.isnan(values), 0.0, values)
    if isinstance(weights, pd.Series):
        return pd.Series(values, weights.index, name=weights.name, copy=False)
    table = pd.DataFrame(values, weights.index, weights.columns, copy=False)
    return table.reindex(columns=bars.prices.columns, fill_value=0.0)


def _telling_closes(orders: Orders, closes: slice) -> list[int]:
    """A close at which a position has just been taken, and one at which it has just been left."""
    size = np.abs(orders.targets[:-1][closes]).sum(axis=1)
    change = np.diff(size, prepend=0.0)
    kinds = [np.flatnonzero(flags) for flags in (change > 0, change < 0, size >= 0)]
    return [closes.start + int(rows[len(rows) // 2]) for rows in kinds if len(rows)][:2]


def _between(orders: Orders, closes: slice) -> Orders:
    placed = None if orders.placed is None else orders.placed[closes].copy()
    return Orders(orders.assets, orders.targets[closes].copy(), placed)


def _stitched(schedule: Schedule, assets: Assets, picks: Sequence[_Tried]) -> Orders:
    """Holdings carry across folds. A fold that brings a new target trades to it at once."""
    targets, placed = np.zeros(assets.returns.shape), np.ones(len(assets.returns), dtype=bool)
    for pick in dict.fromkeys(picks):
        whole = None if pick.orders else _run(pick.rule, schedule, schedule.data)[1]
        for fold in (fold for fold, one in enumerate(picks) if one is pick):
            closes = schedule.closes(fold)
            own = _between(whole, closes) if whole else pick.orders
            assert own is not None
            targets[closes, assets.names.get_indexer(own.assets.names)] = own.targets
            placed[closes] = True if own.placed is None else own.placed
    for first in (schedule.closes(fold).start for fold in range(len(picks))):
        placed[first] |= not first or (targets[first] != targets[first - 1]).any()
    return Orders(assets, targets, None if placed.all() else placed)
