"""`validate`: audit a strategy, walk it forward, and judge it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from backtest.data import Data, count, fingerprint
from backtest.errors import SettingsError, require_count
from backtest.leakage.outside import Outside
from backtest.models.grids import Grid
from backtest.models.protocol import model_name
from backtest.study.ledger import Standing
from backtest.study.study import Study
from backtest.trading.candidates import Candidate, candidates_of, strategy_name
from backtest.trading.evidence import Track
from backtest.trading.identity import code_hash, described
from backtest.trading.market import Market
from backtest.trading.recording import as_run
from backtest.trading.setup import Setup, default_cv
from backtest.trading.stitching import Walk
from backtest.trading.terms import Terms
from backtest.trading.validation import Validation
from backtest.trading.verdict import LEVEL, case_for
from backtest.trading.walk import held_by, walk_forward


def validate(
    strategy: Any,
    data: Data,
    *,
    grid: Grid | None = None,
    cv: Any = None,
    benchmark: Data = None,
    study: Study | None = None,
    seed: int = 0,
    n_jobs: int = 1,
    **terms: Any,
) -> Validation:
    """Audit a strategy, choose its parameters walking forward, and judge the net returns.

    A pass needs both the mean excess return and the alpha over the benchmark to be positive, at
    5% one-sided, with standard errors that allow for serial dependence.

    Parameters
    ----------
    strategy
        ``strategy(data, **params)``, which returns target weights; or an object with
        ``fit(history)`` and ``weights(history)``, or a class or function that makes one.
    grid
        The values of each parameter. Each fold takes the best net Sharpe of its training window.
    cv
        By default an expanding window of two years, and test blocks of one year.
    benchmark
        Prices or returns, or a frame of factor returns. By default, buy and hold.
    study
        A `Study` in which to record the run. Each new run faces a stricter level.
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
    if study is not None:
        require_study(study).require_outside_vault(data)
    return Job.of(strategy, data, grid, cv, benchmark, seed, n_jobs, terms).run(study)


def require_study(study: Any) -> Study:
    if not isinstance(study, Study):
        raise SettingsError(f"study must be a Study, as in Study('study.db'); got {study!r}.")
    return study


@dataclass(frozen=True, eq=False)
class Job:
    """A validation whose arguments have been checked, and which has not run yet."""

    strategy: Any
    candidates: list[Candidate]
    setup: Setup
    outside: Outside
    benchmark: Data
    n_jobs: int
    settings: dict[str, Any]

    @classmethod
    def of(
        cls,
        strategy: Any,
        data: Data,
        grid: Grid | None,
        cv: Any,
        benchmark: Data,
        seed: int,
        n_jobs: int,
        terms: dict[str, Any],
    ) -> "Job":
        require_count(0, seed=seed)
        market = Market.of(data, Terms.of(terms))
        candidates = candidates_of(strategy, grid, len(market.times))
        cv = default_cv(market) if cv is None else cv
        setup = Setup.of(data, market, cv, seed, len(candidates) > 1)
        settings = {"cv": model_name(cv), **market.terms.settings(), "seed": seed}
        settings["data"] = fingerprint(setup.timeline.tables)
        return cls(
            strategy, candidates, setup, held_by(candidates, setup), benchmark, n_jobs, settings
        )

    def walk(self) -> Walk:
        return walk_forward(self.setup, self.candidates, self.outside, self.n_jobs)

    def run(self, study: Study | None, opening: int | None = None) -> Validation:
        """`opening` is the number of the vault's opening, if this run scores the vault."""
        setup, name = self.setup, strategy_name(self.strategy)
        before = described(self.strategy) if study else []
        track = Track.of(setup, self.candidates, self.walk(), self.benchmark)
        case, standing = case_for(track), Standing(1, list(track.ratios), [])
        if study:
            run = as_run(track, name, code_hash(self.strategy, before), self.settings, opening)
            standing = study.record(run, lambda number: case.judge(LEVEL / number**2))
        k = standing.number
        verdict, reasons = case.judge(level := LEVEL / k**2)
        if study:
            which = f"opening {k} of the vault" if opening else f"distinct run {k} of the study"
            reasons = [*reasons, f"This is {which}, so the level is 5%/{k}² = {100 * level:.3g}%."]
        return Validation(
            strategy=name,
            verdict=verdict,
            reasons=tuple(reasons),
            level=level,
            mean_pvalue=case.pvalue(case.mean),
            alpha_pvalue=case.pvalue(case.alpha),
            performance=replace(track.performance, settings=self.settings),
            choices=track.choices(),
            table=track.table(),
            n_trials=len(standing.sharpe_ratios),
            **track.luck(standing.sharpe_ratios),
            **track.robustness(),
            _scores=track.scores(),
            _best_returns=track.best_returns(),
            _in_sample_from=setup.market.times[track.walk.hindsight.start],
            _audits=tuple(track.walk.audits),
            notes=tuple(dict.fromkeys([*_notes(track), *track.performance.notes, *standing.notes])),
            settings=self.settings | {"benchmark": track.benchmark.name},
            _in_vault=opening is not None,
        )


def _notes(track: Track) -> list[str]:
    walk, candidates = track.walk, track.candidates
    cuts = sum(int((audit.cuts["outcome"] != "skipped").sum()) for audit in walk.audits)
    probed = " The other candidates were probed." * (len(set(walk.chosen)) < len(candidates))
    notes = [
        f"What was traded was audited at {count(cuts, 'cut')}, with each stamp taken as a "
        f"release time.{probed}",
        *[f"Latent, if the data has a gap: {a.latent[0]}." for a in walk.audits if a.latent][:1],
        *(note for audit in walk.audits for note in audit.notes if note.startswith("Unchecked")),
    ]
    if len(candidates) == 1:
        notes.append(
            "With one candidate there is no probability of overfitting, and any tuning done "
            "beforehand is not counted."
        )
    elif blind := int(np.isnan(walk.scores).all(axis=1).sum()):
        notes.append(
            f"In {count(blind, 'fold')} no candidate had a training Sharpe ratio, so the first "
            f"was traded."
        )
    if candidates[0].rule is None:
        notes.append("A fitted candidate's in-sample Sharpe is that of its own test blocks.")
    return notes + walk.notes
