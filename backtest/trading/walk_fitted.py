"""Walk a fitted strategy forward: fit it in the engine's loop, and audit it in each fold."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from backtest.data import Data
from backtest.engine.loop import Outcome, run_folds
from backtest.engine.state import check_model
from backtest.leakage.audit import examine, require_no_leak
from backtest.leakage.comparison import Reference
from backtest.leakage.findings import Audit
from backtest.leakage.outside import Outside, held_after
from backtest.leakage.subject import Subject
from backtest.models.protocol import FoldContext
from backtest.parallel import each
from backtest.splits.plan import Fold
from backtest.trading.accounting import account
from backtest.trading.candidates import Candidate
from backtest.trading.fitted import ForecastStrategy
from backtest.trading.records import Record, best_of, record_of, traded_assets, training_scores
from backtest.trading.setup import Setup
from backtest.trading.stitching import Piece, Walk, stitch
from backtest.trading.targets import as_table, as_traded, targets_of

_CUTS_IN_ALL, _FEWEST_CUTS = 64, 6


class _Fit(NamedTuple):
    """A candidate as one fold fitted it."""

    name: str
    fold: int
    model: Any
    record: Record
    piece: Piece
    suspect: bool


def walk_fitted(setup: Setup, candidates: list[Candidate], outside: Outside, n_jobs: int) -> Walk:
    plan, fits, notes = setup.plan, [], []
    for candidate in candidates:
        notes += check_model(candidate.model)
        outcomes, more = run_folds(
            _Fitting(candidate.model, candidate.name, setup), plan, 1, n_jobs
        )
        fits.append([outcome.values for outcome in outcomes])
        notes += more
    assets = traded_assets(setup, [fit.record for folds in fits for fit in folds])
    by_fold = [[fit.record for fit in rivals] for rivals in zip(*fits, strict=True)]
    scores = np.vstack([training_scores(setup, assets, r, [at]) for at, r in enumerate(by_fold)])
    chosen = best_of(scores)
    picks = [fits[at][fold] for fold, at in enumerate(chosen)]
    suspects = [fit for folds in fits for fit in folds if fit.suspect]
    alone = [stitch(setup, assets, [fit.piece for fit in folds]) for folds in fits]
    return Walk(
        targets=stitch(setup, assets, [fit.piece for fit in picks]),
        chosen=chosen,
        scores=scores,
        returns=np.array([account(targets, setup.market).net for targets in alone]).T,
        hindsight=slice(int(plan.test.start[0]), int(plan.test.stop[-1])),
        audits=each(partial(_audit, setup, outside), suspects[:3] + picks, "audits", n_jobs),
        notes=notes,
    )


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
        subject, market = _subject(setup, self.name, model, fold.number), setup.market
        last, rows = subject.timeline.last, min(stop + 1, len(market.times))
        since = int(fold.train[0] if setup.choosing else first)
        weights = as_table(_weights(model, since, subject.timeline.until(last)), market, rows)
        targets, suspect = targets_of(weights, market), False
        if type(model) is not ForecastStrategy:  # which gives each forecast only its own past
            full = subject.output(as_traded(weights, market, rows), last)
            cut = Reference(subject, full).cut(int(setup.cuts[first]))
            suspect = bool(cut and cut.changes)
        record, piece = record_of(targets, market), Piece.of(targets, setup, fold.number)
        record = record._replace(net=record.net[:stop].copy())
        return Outcome(_Fit(self.name, fold.number, model, record, piece, suspect))


def _weights(model: Any, since: int, history: Data) -> Any:
    """Every call gets its own copy of the model, so that none can remember a later row."""
    own = copy.deepcopy(model)
    return own.weights(history, since) if type(own) is ForecastStrategy else own.weights(history)


def _subject(setup: Setup, name: str, model: Any, fold: int) -> Subject:
    """The data runs one row past the fold's last decision, so that it too has a cut."""
    first, stop = setup.decisions[fold : fold + 2].tolist()
    timeline = setup.timeline.head(int(setup.cuts[min(stop, len(setup.cuts) - 1)]))
    return setup.subject(partial(_weights, model, first), name, timeline)


def _audit(setup: Setup, outside: Outside, fit: _Fit) -> Audit:
    """Audit on the closes that the fold decides. The folds share the cuts."""
    cuts = max(_CUTS_IN_ALL // (len(setup.plan) + 1), _FEWEST_CUTS)
    cuts = 1 if type(fit.model) is ForecastStrategy else cuts
    subject, since = (
        _subject(setup, fit.name, fit.model, fit.fold),
        int(setup.cuts[setup.decisions[fit.fold]]),
    )
    outside = replace(outside, names=outside.names + held_after(fit.model, subject.timeline, since))
    result = examine(subject, cuts, setup.seed, outside=outside, since=since, also=[since])
    require_no_leak(result)
    return result
