"""Each candidate's track record, by fold, with the checks that it has to pass."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from backtest.engine.loop import Outcome, run_folds
from backtest.engine.state import check_model
from backtest.frames import Data, Floats, Ints, any_in_row
from backtest.leakage.audit import examine, require_no_leak
from backtest.leakage.comparison import Reference
from backtest.leakage.findings import Audit
from backtest.leakage.subject import Subject
from backtest.leakage.timeline import Timeline
from backtest.models.protocol import FoldContext
from backtest.splits.plan import Fold, Plan
from backtest.trading.accounting import account
from backtest.trading.candidates import Candidate, as_traded
from backtest.trading.fitted import ForecastStrategy
from backtest.trading.market import Market
from backtest.trading.targets import Targets, targets_of

_FULL_CUTS, _FEWEST_CUTS = 32, 6


@dataclass(frozen=True, eq=False)
class Setup:
    """What all candidates share. Rows and folds count the market's times."""

    timeline: Timeline
    market: Market
    plan: Plan
    cuts: Ints
    """For each row of the market, its cut on the timeline of all the tables."""
    seed: int
    choosing: bool

    @property
    def decisions(self) -> Ints:
        """The close at which each fold takes over, and then the end of the last one."""
        return np.asarray(np.r_[self.plan.test.start - 1, self.plan.test.stop[-1]])

    def history(self, rows: range) -> Data:
        first = self.cuts[rows.start] if rows.start else 0
        return self.timeline.until(int(self.cuts[rows.stop - 1]), since=int(first))


class Record(NamedTuple):
    """What one set of weights would have earned."""

    names: tuple[Any, ...]
    net: Floats
    warm: int
    """The first bar earned by a weight that the strategy meant."""
    sure: bool
    """Whether it marked its warm-up with NaN. Zeros may be a warm-up, or a wish to be flat."""
    ruin: int | None


def record_of(targets: Targets, market: Market) -> Record:
    ledger, first = account(targets, market), targets.first_given
    if not first:
        active = any_in_row(targets.weights != 0)
        first = int(active.argmax()) if active.any() else len(active)
    names = tuple(targets.assets.names.tolist())
    return Record(names, ledger.net, first + market.terms.lag, targets.first_given > 0, ledger.ruin)


def probe_rule(setup: Setup, candidate: Candidate) -> tuple[Record, Audit | None]:
    """Run a rule on all the data, and at two cuts. A difference gets the full audit."""
    subject, last = (
        Subject(candidate.comparable, setup.timeline, candidate.name),
        setup.timeline.last,
    )
    with candidate.blamed():
        weights = candidate.weights(setup.timeline.until(last))
        targets = targets_of(weights, setup.market)
        reference = Reference(subject, subject.output(as_traded(weights), last))
    shown = [
        cut for cut in _telling_cuts(targets, setup) if (c := reference.cut(cut)) and c.changes
    ]
    return record_of(targets, setup.market), audit_rule(setup, candidate, shown) if shown else None


def _telling_cuts(targets: Targets, setup: Setup, since: int = 0) -> list[int]:
    """Closes at which a position has just been taken, and has just been left."""
    size = np.abs(targets.weights[since:-1]).sum(axis=1)
    change = np.diff(size, prepend=0.0)
    rows = [np.flatnonzero(flags) for flags in (change > 0, change < 0, size >= 0)]
    picks = [
        found[len(found) * share // 4]
        for found, share in zip(rows, (1, 2, 2), strict=True)
        if len(found)
    ]
    return list(dict.fromkeys(setup.cuts[since + np.array(picks[:2], dtype=int)].tolist()))


def audit_rule(setup: Setup, candidate: Candidate, also: list[int] | None = None) -> Audit:
    subject = Subject(candidate.comparable, setup.timeline, candidate.name)
    holder = (candidate.rule, candidate.params)
    result = examine(subject, _FULL_CUTS, setup.seed, holder=holder, also=also or [])
    require_no_leak(result)
    return result


def rule_targets(setup: Setup, candidate: Candidate) -> Targets:
    with candidate.blamed():
        return targets_of(
            candidate.weights(setup.timeline.until(setup.timeline.last)), setup.market
        )


class Fitted(NamedTuple):
    """A strategy as one fold fitted it."""

    model: Any
    record: Record
    weights: Floats
    """Its targets on the closes that the fold decides."""
    orders: Any
    audit: Audit | None


@dataclass(frozen=True, eq=False)
class _Fitting:
    """A fitted strategy in the engine's fold loop."""

    model: Any
    name: str
    setup: Setup

    def context(self, fold: Fold) -> FoldContext:
        return FoldContext()

    def fit(self, model: Any, fold: Fold) -> None:
        if isinstance(model, ForecastStrategy):
            model.kind = self.setup.market.terms.kind
        model.fit(self.setup.history(range(fold.train[0], fold.train[-1] + 1)))

    def update(self, model: Any, fold: Fold) -> None:
        """Strategies are fitted in every fold."""

    def predict(self, model: Any, fold: Fold) -> Outcome:
        setup, (first, stop) = self.setup, self.setup.decisions[fold.number :][:2]
        subject = _fitted_subject(setup, self.name, model, fold.number)
        since = int(fold.train[0] if setup.choosing else first)
        weights = _weights(model, since, subject.timeline.until(subject.timeline.last))
        if isinstance(weights, np.ndarray):  # for fewer rows than the market has
            weights = subject.output(weights, subject.timeline.last).frame.squeeze(axis=1)
        targets = targets_of(weights, setup.market)
        audit = None
        if type(model) is not ForecastStrategy:  # which gives each forecast only its own past
            reference = Reference(
                subject, subject.output(as_traded(weights), subject.timeline.last)
            )
            if (cut := reference.cut(int(setup.cuts[first]))) and cut.changes:
                audit = audit_fitted(setup, self.name, self.model, model, fold.number)
        orders = None if targets.orders is None else targets.orders[first:stop].copy()
        record = record_of(targets, setup.market)
        return Outcome(
            Fitted(
                model,
                record._replace(net=record.net[:stop].copy()),
                targets.weights[first:stop].copy(),
                orders,
                audit,
            )
        )


def _weights(model: Any, since: int, history: Data) -> Any:
    """Every call gets its own copy of the model, so that none can remember a later row."""
    own = copy.deepcopy(model)
    return own.weights(history, since) if type(own) is ForecastStrategy else own.weights(history)


def _fitted_subject(setup: Setup, name: str, model: Any, fold: int) -> Subject:
    stop = int(setup.decisions[fold + 1]) + 1  # one more, so that the last decision has a cut
    timeline = setup.timeline.head(int(setup.cuts[min(stop, len(setup.cuts)) - 1]))
    since = int(setup.decisions[fold])
    return Subject(lambda history: as_traded(_weights(model, since, history)), timeline, name)


def fit_folds(setup: Setup, n_jobs: int, candidate: Candidate) -> tuple[list[Fitted], list[str]]:
    notes = check_model(candidate.model)
    outcomes, more = run_folds(
        _Fitting(candidate.model, candidate.name, setup), setup.plan, 1, n_jobs
    )
    return [outcome.values for outcome in outcomes], notes + more


def audit_fitted(setup: Setup, name: str, unfitted: Any, model: Any, fold: int) -> Audit:
    """Audit a fitted strategy on the closes that it decides. The folds share the cuts."""
    cuts = max(2 * _FULL_CUTS // (len(setup.plan) + 1), _FEWEST_CUTS)
    cuts = 1 if type(model) is ForecastStrategy else cuts
    since = int(setup.cuts[setup.decisions[fold]])
    subject = _fitted_subject(setup, name, model, fold)
    result = examine(subject, cuts, setup.seed, holder=unfitted, since=since, also=[since])
    require_no_leak(result)
    return result
