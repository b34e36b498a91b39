"""`validate` and `validate_vault`: audit a strategy, walk it forward, and judge it."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from backtest.data import DataLike, Dataset, TableLike, count, name_some
from backtest.errors import SettingsError, VaultError, require_count
from backtest.models.grids import Grid
from backtest.models.protocol import model_name
from backtest.notes import Note, Option
from backtest.portfolio.bars import Bars
from backtest.portfolio.benchmark import benchmark_of
from backtest.portfolio.terms import RANGES, Terms
from backtest.splits.forward import ExpandingWindow
from backtest.study.study import Study
from backtest.study.trials import Standing
from backtest.tracing.identity import describe, digest, digest_of_code
from backtest.validation.evidence import Evidence
from backtest.validation.grid import candidates_of, strategy_name
from backtest.validation.procedure import Procedure
from backtest.validation.result import Validation
from backtest.validation.schedule import Schedule, default_cv
from backtest.validation.verdict import Verdict
from backtest.validation.walk_forward import WalkForward, walk_forward


def validate(
    strategy: Any,
    data: DataLike,
    *,
    grid: Grid | None = None,
    cv: Any = None,
    benchmark: TableLike | None = None,
    study: Study | None = None,
    vouch: str | Collection[str] = (),
    seed: int = 0,
    n_jobs: int = 1,
    **terms: Any,
) -> Validation:
    """Audit a strategy, choose its parameters walking forward, and judge the net returns.

    It fails unless both the mean excess return and the alpha over the benchmark are positive, at
    5% one-sided. If they are, but stale prices, a fixed exposure or the like may explain them, it
    is inconclusive, and the result's `doubts` say what was seen and what would settle it.

    Parameters
    ----------
    strategy
        ``strategy(data, **params)``, which returns target weights or `Signals`; or an object with
        ``fit(history)`` and ``weights(history)``, or a class or function that makes one.
    grid
        The values of each parameter. Each fold takes the best net Sharpe of its training window.
    cv
        By default an expanding window of two years, and test blocks of one year.
    benchmark
        Prices or returns, or a frame of factor returns. By default, buy and hold.
    study
        A `Study` in which to record the run. A run that is unlike the earlier ones faces a
        stricter level.
    vouch
        Your word that a kind of doubt, or several, does not apply: "fills", "exposure", "prices",
        "universe" or "stamps". The result and the study record it.
    **terms
        The keywords of `simulate`: `cost_bps`, `lag`, `rebalance` and the rest.

    Raises
    ------
    LeakageError
        If the strategy looks ahead. Its `audit` holds the evidence.

    Examples
    --------
    >>> from backtest import load_sample
    >>> validate(lambda prices: prices["close"] * 0 + 1, load_sample("sp500")).verdict
    'fail'
    """
    dataset = Dataset.of(data, "The prices")
    if study is not None:
        _require_study(study).require_outside_vault(dataset)
    bars = Bars.of(dataset, Terms.of(terms | {"vouch": vouch}))
    cv = default_cv(bars) if cv is None else cv
    return _judged(strategy, grid, dataset, bars, cv, benchmark, study, seed, n_jobs)


def validate_vault(
    strategy: Any,
    data: DataLike,
    *,
    study: Study,
    grid: Grid | None = None,
    benchmark: TableLike | None = None,
    again: bool = False,
    seed: int = 0,
    n_jobs: int = 1,
    **terms: Any,
) -> Validation:
    """Choose the parameters on the development data, open the vault, and judge the strategy there.

    The strategy first runs, and is audited, on the development data alone, so that a mistake in
    it does not use up the opening. The result is stored in the study. A call that ended without a
    result may be repeated on the same opening, also after mending the data that it refused.
    The other keywords are those of `validate`.
    """
    dataset, trading = Dataset.of(data, "The prices"), Terms.of(terms)
    # What an error may ask the user to change is no part of the call: the vault's rows, and these.
    fixed = replace(trading, gaps=None, vouch=(), universe=None).settings()
    fixed |= {name: "table" for name in RANGES if isinstance(fixed[name], str)}
    call = digest([digest_of_code(strategy), grid, fixed])
    development = _require_study(study).rehearse(dataset, again=again, call=call)
    bars, earlier = (Bars.of(part, trading) for part in (dataset, development))
    known, total = len(earlier.times), len(bars.times)
    cv, held_out = ExpandingWindow(known, max(total - known, 1)), max(known // 4, 1)
    tested = Schedule.of(dataset, bars, cv).tested
    schedule = Schedule.of(development, earlier, ExpandingWindow(known - held_out, held_out))
    rehearsal = _walk(strategy, grid, schedule, seed, n_jobs)
    if doubts := [reason for audit in rehearsal.audits for reason in audit.reasons]:
        raise VaultError("The vault stays shut, because the audit is inconclusive.", doubts[0])
    assets = bars.assets(rehearsal.orders.assets.key)
    benchmark_of(benchmark, assets, bars, tested)  # refuses one that falls short
    opening = study.record_opening(again=again, call=call)
    return _judged(strategy, grid, dataset, bars, cv, benchmark, study, seed, n_jobs, opening)


def _require_study(study: object) -> Study:
    if not isinstance(study, Study):
        raise SettingsError(f"study must be a Study; got {study!r}.", "Pass Study('study.db').")
    return study


def _walk(
    strategy: Any, grid: Grid | None, schedule: Schedule, seed: int, n_jobs: int
) -> WalkForward:
    require_count(0, seed=seed)
    candidates = candidates_of(strategy, grid, len(schedule.bars.times))
    return walk_forward(schedule, candidates, seed, n_jobs)


def _judged(
    strategy: Any,
    grid: Grid | None,
    data: Dataset,
    bars: Bars,
    cv: Any,
    benchmark: TableLike | None,
    study: Study | None,
    seed: int,
    n_jobs: int,
    opening: int | None = None,
) -> Validation:
    """`opening` is the number of the vault's opening, if this run scores the vault."""
    name, before = strategy_name(strategy), describe(strategy) if study else []
    settings = {
        "cv": model_name(cv),
        **bars.terms.settings(),
        "seed": seed,
        "data": data.fingerprint,
    }
    walk = _walk(strategy, grid, Schedule.of(data, bars, cv), seed, n_jobs)
    evidence = Evidence.of(walk, benchmark, seed)
    verdict = Verdict.of(evidence)
    standing = Standing(evidence.ratios.tolist())
    if study:
        run = evidence.as_run(name, digest(strategy, before), settings, opening)
        _ = verdict.doubts  # they may run the strategy, so gather them before locking the study
        with study.recording(run) as entry:
            verdict = replace(verdict, level=entry.level)
            standing = entry.store(verdict.outcome, verdict.reasons)
    capacity, of_capacity = evidence.capacity()
    notes = [*_notes(walk), *evidence.performance.notes, *of_capacity, *standing.notes]
    if opening and verdict.doubts:
        text = "Settling a doubt now takes another opening, at a stricter level, with "
        notes.append(Note("warning", text, Option("again", True), "."))
    return Validation(
        strategy=name,
        verdict=verdict.outcome,
        reasons=(*verdict.reasons, *standing.reasons),
        level=verdict.level,
        doubts=verdict.doubts,
        vouched=bars.terms.vouched,
        mean_pvalue=verdict.mean.pvalue,
        alpha_pvalue=verdict.alpha.pvalue,
        performance=replace(evidence.performance, settings=settings),
        choices=evidence.choices(),
        table=evidence.table(),
        n_trials=len(standing.sharpe_ratios),
        **evidence.luck(standing.sharpe_ratios),
        **evidence.robustness(),
        capacity=capacity,
        loadings=evidence.loadings(),
        _procedure=Procedure(
            walk.candidates,
            walk.schedule.splitter(cv),
            bars.terms,
            seed,
            int(walk.schedule.plan.train.sizes[0]),
        ),
        _scores=evidence.scores(),
        _best_returns=evidence.best_returns(),
        _in_sample_from=bars.times[walk.hindsight.start],
        _audits=tuple(walk.audits),
        _in_vault=opening is not None,
        notes=tuple(dict.fromkeys(notes)),
        settings=settings | {"benchmark": evidence.benchmark.name},
    )


def _notes(walk: WalkForward) -> list[Note]:
    cuts = count(sum(audit.n_cuts for audit in walk.audits), "cut")
    probed = " The other candidates were probed." * (len(set(walk.chosen)) < len(walk.candidates))
    text = f"What was traded was audited at {cuts}, with each stamp taken as a release time."
    caveats = [note for audit in walk.audits for note in audit.caveats()]
    notes = [
        Note("method", text, probed),
        *[note for note in caveats if note.kind == "latent"][:1],
        *(note for note in caveats if note.kind != "latent"),
    ]
    if vouched := walk.schedule.bars.terms.vouched:
        notes.append(
            Note("assumed", f"You vouched for {name_some(vouched)}, which went unchecked.")
        )
    universe = walk.schedule.bars.universe
    if universe is not None and universe.equals(universe.cummax()):
        text = (
            "No asset ever leaves the universe, which is taken on trust to have no survivor bias."
        )
        notes.append(Note("assumed", text))
    if len(walk.candidates) == 1:
        text = (
            "With one candidate there is no probability of overfitting, and any tuning done "
            "beforehand is not counted."
        )
        notes.append(Note("undefined", text))
    elif blind := int(np.isnan(walk.scores).all(axis=1).sum()):
        text = f"In {count(blind, 'fold')} no candidate had a training Sharpe ratio, so the first "
        notes.append(Note("warning", text, "was traded."))
    return notes + walk.notes
