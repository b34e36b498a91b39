"""`validate`: audit a strategy, walk it forward, and judge it."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from backtest.errors import SettingsError, require_count
from backtest.frames import Data, Floats, count, fingerprint
from backtest.models.grids import Grid
from backtest.models.protocol import model_name
from backtest.stats.sharpe import sharpe_ratio
from backtest.study.ledger import Run, Standing, Trial
from backtest.study.study import Study
from backtest.trading import evidence
from backtest.trading.accounting import Ledger, account, excess_returns
from backtest.trading.candidates import Candidate, candidates_of, grid_table, strategy_name
from backtest.trading.identity import code_hash
from backtest.trading.market import Market
from backtest.trading.performance import performance_of
from backtest.trading.records import Setup
from backtest.trading.terms import Terms
from backtest.trading.validation import Validation
from backtest.trading.verdict import LEVEL, benchmark_of, case_for
from backtest.trading.walk import Walk, default_cv, setup_for, walk_forward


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
    return Trying.of(strategy, data, grid, cv, benchmark, seed, n_jobs, terms).run(study)


def require_study(study: Any) -> Study:
    if not isinstance(study, Study):
        raise SettingsError(f"study must be a Study, as in Study('study.db'); got {study!r}.")
    return study


@dataclass(frozen=True, eq=False)
class Trying:
    """A validation whose arguments have been checked, and which has not run yet."""

    strategy: Any
    candidates: list[Candidate]
    setup: Setup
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
    ) -> "Trying":
        require_count(0, seed=seed)
        market = Market.of(data, Terms.of(terms))
        candidates = candidates_of(strategy, grid, len(market.times))
        cv = default_cv(market) if cv is None else cv
        setup = setup_for(data, market, cv, seed, len(candidates) > 1)
        settings = {"cv": model_name(cv), **market.terms.settings(), "seed": seed}
        settings["data"] = fingerprint(setup.timeline.tables)
        return cls(strategy, candidates, setup, benchmark, n_jobs, settings)

    def run(self, study: Study | None, opening: int | None = None) -> Validation:
        """`opening` is the number of the vault's opening, if this run scores the vault."""
        setup, market = self.setup, self.setup.market
        code = code_hash(self.strategy) if study else ""  # before a run can change what it holds
        walk = walk_forward(setup, self.candidates, self.n_jobs)
        bars = slice(int(setup.plan.test.start[0]), int(setup.plan.test.stop[-1]))
        ledger = account(walk.targets, market)
        performance = replace(performance_of(ledger, market, bars), settings=self.settings)
        benchmark = benchmark_of(self.benchmark, ledger.assets, market, bars)
        case = case_for(walk.targets, ledger, market, bars, benchmark, walk.audits)

        excess = evidence.candidate_excess(walk, market, walk.hindsight)
        ratios, root = evidence.sharpe_ratios(excess), math.sqrt(market.periods_per_year)
        best = int(np.nan_to_num(ratios, nan=-math.inf).argmax())
        standing = Standing(1, list(ratios), [])
        if study:
            run = self._as_run(
                code, walk, ledger, ratios, performance.sharpe, benchmark.excess, opening
            )
            standing = study.record(run, lambda number: case.judge(LEVEL / number**2))
        verdict, reasons = case.judge(level := LEVEL / standing.number**2)
        if study:
            k = standing.number
            which = f"opening {k} of the vault" if opening else f"distinct run {k} of the study"
            reasons = [*reasons, f"This is {which}, so the level is 5%/{k}² = {100 * level:.3g}%."]
        table = grid_table(
            self.candidates,
            in_sample_sharpe=ratios * root,
            test_sharpe=evidence.sharpe_ratios(evidence.candidate_excess(walk, market, bars))
            * root,
            folds_chosen=np.bincount(walk.chosen, minlength=len(ratios)),
        )
        return Validation(
            strategy=strategy_name(self.strategy),
            verdict=verdict,
            reasons=tuple(reasons),
            level=level,
            mean_pvalue=case.pvalue(case.mean),
            alpha_pvalue=case.pvalue(case.alpha),
            performance=performance,
            choices=self._choices(walk, ledger),
            table=table,
            in_sample_sharpe=float(ratios[best] * root),
            deflated_sharpe=evidence.deflated(excess[:, best], standing.sharpe_ratios),
            pbo=evidence.overfitting(excess),
            spa_pvalue=evidence.spa(walk, market, bars, benchmark, setup.seed),
            n_trials=len(standing.sharpe_ratios),
            **evidence.robustness(walk, ledger, market, bars),
            _scores=pd.DataFrame(walk.scores * root, columns=table.index).rename_axis("fold"),
            _best_returns=pd.Series(
                walk.returns[bars, best], market.times[bars], name=table.index[best]
            ),
            _audits=tuple(walk.audits),
            notes=tuple(dict.fromkeys([*self._notes(walk), *performance.notes, *standing.notes])),
            settings=self.settings | {"benchmark": benchmark.name},
        )

    def _choices(self, walk: Walk, ledger: Ledger) -> pd.DataFrame:
        market, plan = self.setup.market, self.setup.plan
        root, edges = math.sqrt(market.periods_per_year), np.r_[plan.test.start, plan.test.stop[-1]]
        tested = [
            sharpe_ratio(excess_returns(ledger, market, slice(*pair))) for pair in pairwise(edges)
        ]
        chosen = grid_table(
            [self.candidates[at] for at in walk.chosen],
            train_sharpe=walk.scores[np.arange(len(plan)), walk.chosen] * root,
            test_sharpe=np.array(tested) * root,
        )
        dates = plan.table()[["fold", "train_end", "test_start", "test_end"]]
        return pd.concat([dates, chosen.reset_index(allow_duplicates=True)], axis=1)

    def _notes(self, walk: Walk) -> list[str]:
        several, audits = len(self.candidates) > 1, walk.audits
        cuts = sum(int((audit.cuts["outcome"] != "skipped").sum()) for audit in audits)
        probed = (
            " The other candidates were probed."
            if len(set(walk.chosen)) < len(self.candidates)
            else ""
        )
        notes = [
            f"What was traded was audited at {count(cuts, 'cut')}, with each stamp taken as a "
            f"release time.{probed}"
        ]
        notes += [f"Latent, if the data has a gap: {a.latent[0]}." for a in audits if a.latent][:1]
        notes += [note for audit in audits for note in audit.notes if note.startswith("Unchecked")]
        if not several:
            notes.append(
                "With one candidate there is no probability of overfitting, and any tuning done "
                "beforehand is not counted."
            )
        elif blind := int(np.isnan(walk.scores).all(axis=1).sum()):
            notes.append(
                f"In {count(blind, 'fold')} no candidate had a training Sharpe ratio, so the "
                f"first was traded."
            )
        if self.candidates[0].rule is None:
            notes.append(
                "A fitted candidate's in-sample Sharpe is that of its own out-of-sample folds."
            )
        return notes + walk.notes

    def _as_run(
        self,
        code: str,
        walk: Walk,
        ledger: Ledger,
        ratios: Floats,
        sharpe: float,
        benchmark: Floats,
        opening: int | None,
    ) -> Run:
        market, assets, plan = self.setup.market, ledger.assets, self.setup.plan
        folds = np.array([plan.train.start, plan.train.stop, plan.test.start, plan.test.stop])
        return Run(
            strategy=strategy_name(self.strategy),
            code_hash=code,
            terms=market.terms.settings(),
            cv=self.settings["cv"],
            design=fingerprint(folds, None if self.benchmark is None else benchmark),
            fingerprint=self.settings["data"],
            market=pd.DataFrame(
                np.where(assets.priced, assets.returns, np.nan), market.times, assets.names
            ),
            returns=ledger.net,
            sharpe=sharpe,
            periods_per_year=market.periods_per_year,
            trials=[
                Trial(
                    candidate.params, code_hash(candidate.params), float(ratio), walk.returns[:, at]
                )
                for at, (candidate, ratio) in enumerate(zip(self.candidates, ratios, strict=True))
            ],
            opening=opening,
        )
