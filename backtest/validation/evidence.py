"""What a walk forward earned, and how much of that is luck, hindsight or cheap trading."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Flags, Floats, Ints, TableLike, fingerprint
from backtest.errors import DataError
from backtest.introspection.identity import digest
from backtest.notes import Note
from backtest.portfolio.benchmark import Benchmark, benchmark_of
from backtest.portfolio.costs import Costs
from backtest.portfolio.ledger import Ledger, account, book, excess_returns, observed, recharged
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.market.prices import has_field
from backtest.portfolio.performance import Performance, performance_of
from backtest.stats.comparison import spa_sums, superior_predictive_ability
from backtest.stats.overfitting import block_sums, probability_from_sums
from backtest.stats.regression import beta_errors, regress
from backtest.stats.sharpe import (
    deflated_sharpe,
    min_track_record,
    probabilistic_sharpe,
    sharpe_from_sums,
    sharpe_ratio,
    skew_kurtosis,
)
from backtest.study.trials import StudyRun, Trial
from backtest.validation.grid import grid_table
from backtest.validation.strategies import inner_choices
from backtest.validation.walk_forward import WalkForward

_BLOCKS, _BLOCK_CELLS = 16, 50_000


@dataclass(frozen=True, eq=False)
class Evidence:
    walk: WalkForward
    ledger: Ledger
    benchmark: Benchmark
    seed: int

    @classmethod
    def of(cls, walk: WalkForward, benchmark: TableLike | None, seed: int) -> "Evidence":
        bars, tested = walk.schedule.bars, walk.schedule.tested
        ledger = book(walk.orders, bars)
        return cls(walk, ledger, benchmark_of(benchmark, ledger.assets, bars, tested), seed)

    @property
    def bars(self) -> Bars:
        return self.walk.schedule.bars

    @property
    def tested(self) -> slice:
        return self.walk.schedule.tested

    @property
    def observed_rows(self) -> Ints:
        """The test bars on which some asset has a price."""
        return np.arange(len(self.ledger.net))[self.tested][self.ledger.assets.open[self.tested]]

    @cached_property
    def performance(self) -> Performance:
        return performance_of(self.walk.orders, self.ledger, self.bars, self.tested, self.benchmark)

    @cached_property
    def factors(self) -> Floats:
        return observed(self.benchmark.excess, self.ledger.assets, self.tested)

    @cached_property
    def ratios(self) -> Floats:
        """Each candidate's Sharpe ratio per bar, in sample."""
        return self._of_each(self.walk.hindsight, _sharpe_ratios)

    @cached_property
    def best(self) -> int:
        return int(np.nan_to_num(self.ratios, nan=-math.inf).argmax())

    def excess(self, ledger: Ledger, span: slice | None = None) -> Floats:
        return excess_returns(ledger, self.bars, span or self.tested)

    def _of_each(self, span: slice, figure: Callable[[Floats], Floats]) -> Floats:
        """A figure of each candidate's excess returns, which are worked out a block at a time."""
        returns, cash = self.walk.returns, self.bars.cash[:, None]
        size = max(_BLOCK_CELLS // len(returns), 1)
        blocks = (returns[:, at : at + size] - cash for at in range(0, returns.shape[1], size))
        made = [figure(observed(block, self.ledger.assets, span)) for block in blocks]
        return np.concatenate(made, axis=-1)

    def _yearly(self, ratio: Any) -> Any:
        return ratio * math.sqrt(self.ledger.assets.per_year)

    def table(self) -> pd.DataFrame:
        return grid_table(
            self.walk.candidates,
            in_sample_sharpe=self._yearly(self.ratios),
            test_sharpe=self._yearly(self._of_each(self.tested, _sharpe_ratios)),
            folds_chosen=np.bincount(self.walk.chosen, minlength=len(self.walk.candidates)),
        )

    def scores(self) -> pd.DataFrame:
        labels = pd.Index([candidate.label for candidate in self.walk.candidates], name="candidate")
        return pd.DataFrame(self._yearly(self.walk.scores), columns=labels).rename_axis("fold")

    def choices(self) -> pd.DataFrame:
        plan, chosen = self.walk.schedule.plan, self.walk.chosen
        blocks = [slice(*edges) for edges in pairwise([*plan.test.start, self.tested.stop])]
        tested = np.array([sharpe_ratio(self.excess(self.ledger, block)) for block in blocks])
        picks = grid_table(
            [self.walk.candidates[at] for at in chosen],
            train_sharpe=self._yearly(self.walk.scores[np.arange(len(plan)), chosen]),
            test_sharpe=self._yearly(tested),
        )
        dates = plan.table()[["fold", "train_end", "test_start", "test_end"]]
        inner = pd.DataFrame([inner_choices(rule.model) for rule in self.walk.traded])
        picks = picks.reset_index(allow_duplicates=True)
        return pd.concat(
            [dates, picks, inner.rename(columns=lambda c: c + "_" * (c in picks))], axis=1
        )

    def best_returns(self) -> "pd.Series[float]":
        returns, name = (
            self.walk.returns[self.tested, self.best],
            self.walk.candidates[self.best].label,
        )
        return pd.Series(returns, self.bars.times[self.tested], name=name)

    def luck(self, trials: Sequence[float]) -> dict[str, Any]:
        """What the search could have found by chance, given every trial's ratio per bar."""
        span, pbo = self.walk.hindsight, math.nan
        best = observed(self.walk.returns[:, self.best] - self.bars.cash, self.ledger.assets, span)
        if len(self.ratios) > 1 and (blocks := min(_BLOCKS, len(best) // 4 * 2)):
            pbo = probability_from_sums(*self._of_each(span, partial(block_sums, blocks=blocks)))
        return {
            "in_sample_sharpe": self._yearly(float(self.ratios[self.best])),
            "deflated_sharpe": self._deflated(best, trials),
            "pbo": pbo,
            "spa_pvalue": self._spa(),
        }

    def _deflated(self, best: Floats, trials: Sequence[float]) -> float:
        """The lesser of two confidences: in the returns, and in what the benchmark leaves of them.

        The second keeps a rising market's drift from passing for skill.
        """
        span, assets = self.walk.hindsight, self.ledger.assets
        covered: slice | Flags = slice(None)
        if self.benchmark.known is not None:
            covered = observed((~self.benchmark.known).astype(float), assets, span) == 0
        hedged = _hedging(observed(self.benchmark.excess, assets, span)[covered])
        ratios = self._of_each(span, lambda excess: _sharpe_ratios(hedged(excess[covered])))
        spread = max(_variance(trials), _variance(ratios.tolist()))
        plain = _deflated(best, len(trials), _variance(trials))
        return min(plain, np.nan_to_num(_deflated(hedged(best[covered]), len(trials), spread)))

    def _spa(self) -> float:
        """Hansen's test that no candidate has alpha, on returns less their benchmark exposure."""
        if len(self.factors) < _BLOCKS:
            return math.nan
        hedged = _hedging(self.factors)
        sums = self._of_each(self.tested, lambda excess: spa_sums(hedged(excess)))
        return superior_predictive_ability(sums, len(self.factors), self.seed)

    def robustness(self) -> dict[str, Any]:
        """What the walk-forward returns themselves can bear."""
        bars, excess = self.bars, self.excess(self.ledger)
        sharpe, traded = sharpe_ratio(excess), self.ledger.fills.turnover[self.tested].sum()
        moments = (0.0, 3.0) if math.isnan(sharpe) else skew_kurtosis(excess)
        later = account(self.walk.orders, bars, lag=bars.terms.lag + 1)
        dearer = self._excess_at(self.ledger.costs.scaled(trading=2, impact=2))
        free = self._excess_at(self.ledger.costs.scaled(trading=0))
        return {
            "probabilistic_sharpe": probabilistic_sharpe(sharpe, len(excess), *moments),
            "min_track_record": min_track_record(sharpe, *moments) / self.ledger.assets.per_year,
            "lagged_sharpe": self._yearly(sharpe_ratio(self.excess(later))),
            "double_cost_sharpe": self._yearly(sharpe_ratio(dearer)),
            "break_even_bps": float(10_000 * free.sum() / traded) if traded else math.nan,
        }

    def _excess_at(self, costs: Costs) -> Floats:
        return self.excess(recharged(self.ledger, self.walk.orders, self.bars, costs))

    def capacity(self) -> tuple[float, list[Note]]:
        """Impact grows with the root of the capital, so its cost at one capital gives it at all."""
        if not has_field(self.bars.data, "volume"):
            return math.nan, []
        costs = self.ledger.costs.scaled(impact=0)
        if (margin := self._excess_at(costs).sum()) <= 0:
            return 0.0, []
        try:
            impact = self.bars.unit_impact(self.ledger.assets)
            cost = margin - self._excess_at(costs._replace(impact=impact)).sum()
        except DataError as error:
            return math.nan, [Note("undefined", "The capacity is undefined. ", error.problem)]
        return float((margin / cost) ** 2) if cost > 0 else math.inf, []

    def loadings(self) -> pd.DataFrame:
        fit = regress(self.excess(self.ledger), self.factors)
        errors, names = beta_errors(fit, self.factors), self.benchmark.factors
        t = np.divide(fit.betas, errors, out=np.full(len(errors), np.nan), where=errors > 0)
        index = pd.Index(names or [self.benchmark.name], name="factor", tupleize_cols=False)
        return pd.DataFrame({"loading": fit.betas, "t_statistic": t}, index)

    def as_run(
        self, name: str, code: str, settings: Mapping[str, Any], opening: int | None
    ) -> StudyRun:
        """The plain values that a study stores."""
        bars, assets, plan = self.bars, self.ledger.assets, self.walk.schedule.plan
        folds = np.array([plan.train.start, plan.train.stop, plan.test.start, plan.test.stop])
        rival = None if self.benchmark.known is None else self.benchmark.excess
        moves = np.where(assets.priced, assets.returns, np.nan)
        residuals, rows = np.zeros((2, len(moves))), self.observed_rows
        for at, factors in enumerate((self.factors[:, :0], self.factors)):
            residuals[at, rows] = regress(self.excess(self.ledger), factors).residuals
        each = zip(self.walk.candidates, self.ratios.tolist(), self.walk.returns.T, strict=True)
        return StudyRun(
            strategy=name,
            code_hash=code,
            terms=bars.terms.settings(),
            cv=settings["cv"],
            design=fingerprint(
                folds, rival, bars.cash, self.ledger.net if bars.terms.varies else None
            ),
            fingerprint=settings["data"],
            market=pd.DataFrame(moves, bars.times, assets.names),
            returns=self.ledger.net,
            residuals=residuals,
            sharpe=self.performance.sharpe,
            periods_per_year=assets.per_year,
            trials=[Trial(one.params, digest(one.params), ratio, net) for one, ratio, net in each],
            opening=opening,
        )


def _sharpe_ratios(excess: Floats) -> Floats:
    sums = excess.sum(axis=0), np.square(excess).sum(axis=0), np.float64(len(excess))
    return np.asarray(sharpe_from_sums(*sums))


def _hedging(factors: Floats) -> Callable[[Floats], Floats]:
    """Takes from returns their exposure to the factors, which leaves their alpha as their mean."""
    solver = np.linalg.pinv(factors - factors.mean(axis=0), rcond=1e-10)
    return lambda excess: excess - factors @ (solver @ excess)


def _variance(ratios: Sequence[float]) -> float:
    known = np.asarray(ratios)[np.isfinite(ratios)]
    return float(known.var(ddof=1)) if len(known) > 1 else 0.0


def _deflated(excess: Floats, trials: int, variance: float) -> float:
    if math.isnan(sharpe := sharpe_ratio(excess)):
        return math.nan
    return deflated_sharpe(sharpe, len(excess), trials, variance, *skew_kurtosis(excess))
