"""From a walk forward to a `Validation`: gather the evidence, judge it, and tell the study."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import abbreviate, fingerprint, pluralise
from backtest.introspection.identity import digest
from backtest.models.protocol import model_name
from backtest.notes import Note, Option
from backtest.portfolio.market.spikes import spike_notes
from backtest.portfolio.performance import performance_of
from backtest.stats.multiplicity import level_for_each
from backtest.stats.sharpe import (
    min_track_record,
    probabilistic_sharpe,
    sharpe_ratio,
    skew_kurtosis,
)
from backtest.study.significance import SIGNIFICANCE_LEVEL
from backtest.study.study import Study
from backtest.study.trials import StudyRun, Trial, TrialHistory, search_reason
from backtest.validation import margins
from backtest.validation.candidates import CandidateFigures
from backtest.validation.evidence import Evidence
from backtest.validation.out_of_sample import OutOfSample
from backtest.validation.predictions import traded_predictions
from backtest.validation.procedure import Procedure
from backtest.validation.result import Validation
from backtest.validation.verdict import Verdict
from backtest.validation.walk_forward import WalkForward

# The skewness and kurtosis of a normal distribution, for returns that have none of their own.
_NORMAL_MOMENTS = (0.0, 3.0)


@dataclass(frozen=True)
class Recording:
    """What the user says of a run, and where it is recorded."""

    study: Study | None
    code_hash: str
    """Empty if there is no study."""
    label: str | None
    n_trials: int | None = None
    """How many trials there were in all, with those that were tried elsewhere."""
    opening: int | None = None
    """The number of the vault's opening that the run scores; None in development."""


def judge(name: str, sample: OutOfSample, cv: object, recording: Recording) -> Validation:
    """Return the result for the named strategy, which walked forward on the folds of `cv`."""
    walk = sample.walk
    bars = sample.bars
    settings = {
        "cv": model_name(cv),
        **bars.terms.settings(),
        "seed": sample.seed,
        "data": walk.schedule.data.fingerprint,
    }
    declared = {"label": recording.label, "n_trials": recording.n_trials}
    settings |= {key: value for key, value in declared.items() if value is not None}
    evidence = Evidence.of(sample)
    predictions = traded_predictions(walk)
    figures = CandidateFigures(sample)
    if recording.study:
        with recording.study.recording(_as_run(name, figures, recording, settings)) as recorder:
            verdict = Verdict(evidence, recorder.level)
            history = recorder.store(verdict.outcome, verdict.reasons)
    else:
        level, history = _judged_alone(figures, recording.n_trials)
        verdict = Verdict(evidence, level)

    in_vault = recording.opening is not None
    performance = performance_of(walk.orders, sample.ledger, bars, sample.tested, sample.benchmark)
    capacity, capacity_notes = margins.capacity(sample)
    notes = [*_notes(walk), *performance.notes, *capacity_notes, *history.notes]
    notes += spike_notes(sample.ledger.assets, bars.times)
    if in_vault and verdict.doubts:
        text = "Settling a doubt now takes another opening, at a stricter level, with "
        notes.append(Note("warning", text, Option("again", True), "."))

    sharpe = sharpe_ratio(sample.excess)
    moments = _NORMAL_MOMENTS if math.isnan(sharpe) else skew_kurtosis(sample.excess)
    first_window = int(walk.schedule.plan.train.sizes[0])
    splitter = walk.schedule.splitter(cv)
    return Validation(
        strategy=name,
        verdict=verdict.outcome,
        reasons=(*verdict.reasons, *history.reasons),
        level=verdict.level,
        doubts=verdict.doubts,
        stress=verdict.stress_table(),
        vouched=bars.terms.vouched,
        mean_pvalue=sample.mean.pvalue,
        alpha_pvalue=sample.alpha.pvalue,
        performance=replace(performance, settings=settings),
        choices=figures.choices(),
        table=figures.table(),
        n_trials=history.n_trials,
        in_sample_sharpe=figures.in_sample_sharpe,
        deflated_sharpe=figures.deflated_sharpe(history),
        pbo=figures.in_sample.overfitting_probability(),
        spa_pvalue=figures.on_test_bars.spa_pvalue(sample.factors, sample.seed),
        probabilistic_sharpe=probabilistic_sharpe(sharpe, len(sample.excess), *moments),
        min_track_record=min_track_record(sharpe, *moments) / performance.periods_per_year,
        lagged_sharpe=margins.lagged_sharpe(sample),
        double_cost_sharpe=margins.double_cost_sharpe(sample),
        break_even_bps=margins.break_even_bps(sample),
        capacity=capacity,
        loadings=sample.loadings(),
        _procedure=Procedure(walk.candidates, splitter, bars.terms, sample.seed, first_window),
        _scores=figures.scores(),
        _best_returns=figures.best_returns(),
        _in_sample_from=bars.times[walk.hindsight.start],
        _audits=tuple(walk.audits),
        _predictions=predictions,
        _in_vault=in_vault,
        notes=tuple(dict.fromkeys(notes)),
        settings=settings | {"benchmark": sample.benchmark.name},
    )


def _judged_alone(figures: CandidateFigures, n_trials: int | None) -> tuple[float, TrialHistory]:
    """Return the level and the trials of a run without a study, of `n_trials` in all if given."""
    ratios = figures.in_sample.sharpe_ratios.tolist()
    n_unseen = (n_trials or len(ratios)) - len(ratios)
    if not n_unseen:
        return SIGNIFICANCE_LEVEL, TrialHistory(ratios)
    level = level_for_each(SIGNIFICANCE_LEVEL, np.ones((1, 1)), n_unseen)
    reason = f"{search_reason(n_unseen)} {100 * level:.3g}%."
    return level, TrialHistory(ratios, (reason,), n_unseen=n_unseen)


def _as_run(
    name: str, figures: CandidateFigures, recording: Recording, settings: Mapping[str, Any]
) -> StudyRun:
    """Return the plain values that a study stores."""
    sample = figures.sample
    walk = sample.walk
    assets = sample.ledger.assets
    residuals = np.zeros((2, len(assets.returns)))
    residuals[:, sample.observed_rows] = [sample.mean.residuals, sample.alpha.residuals]
    ratios = figures.in_sample.sharpe_ratios.tolist()
    trials = [
        Trial(candidate.params, digest(candidate.params), ratio, returns)
        for candidate, ratio, returns in zip(walk.candidates, ratios, walk.returns.T, strict=True)
    ]
    moves = np.where(assets.priced, assets.returns, np.nan)
    return StudyRun(
        strategy=name,
        code_hash=recording.code_hash,
        terms=sample.bars.terms.settings(),
        cv=settings["cv"],
        design=_design_hash(sample),
        fingerprint=settings["data"],
        market=pd.DataFrame(moves, sample.bars.times, assets.names),
        returns=sample.ledger.net,
        residuals=residuals,
        sharpe=sharpe_ratio(sample.excess) * math.sqrt(assets.per_year),
        periods_per_year=assets.per_year,
        trials=trials,
        opening=recording.opening,
        label=recording.label,
        n_trials=recording.n_trials,
    )


def _design_hash(sample: OutOfSample) -> str:
    """Return the hash that `StudyRun.design` describes. It is stored, so it must not change."""
    plan = sample.walk.schedule.plan
    folds = np.array([plan.train.start, plan.train.stop, plan.test.start, plan.test.stop])
    given_benchmark = None if sample.benchmark.is_buy_and_hold else sample.benchmark.excess
    net = sample.ledger.net if sample.bars.terms.varies else None
    return fingerprint(folds, given_benchmark, sample.bars.cash, net)


def _notes(walk: WalkForward) -> Iterator[Note]:
    """Yield the notes on what was audited, what was taken on trust, and how the choice was made."""
    cuts = pluralise(sum(audit.n_cuts for audit in walk.audits), "cut")
    text = f"What was traded was audited at {cuts}, with each stamp taken as a release time."
    if len(set(walk.chosen)) < len(walk.candidates):
        text += " The other candidates got a quick check, at two cuts."
    yield Note("method", text)

    caveats = [note for audit in walk.audits for note in audit.caveats()]
    latent_leaks = [note for note in caveats if note.kind == "latent"]
    yield from latent_leaks[:1]  # the folds would repeat it
    yield from (note for note in caveats if note.kind != "latent")

    vouched = walk.schedule.bars.terms.vouched
    if vouched:
        yield Note("assumed", f"You vouched for {abbreviate(vouched)}, which raised no doubt.")

    n_unscored = int(np.isnan(walk.scores).all(axis=1).sum())
    if len(walk.candidates) == 1:
        yield Note(
            "undefined",
            "With one candidate there is no probability of overfitting, and any tuning done "
            "beforehand counts only if a study saw it, or you give ",
            Option("n_trials"),
            ".",
        )
    elif n_unscored:
        yield Note(
            "warning",
            f"In {pluralise(n_unscored, 'fold')} no candidate had a training Sharpe ratio, so the "
            f"first was traded.",
        )
    yield from walk.notes
