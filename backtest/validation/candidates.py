"""How the candidates of a walk forward did, each by itself, and which of them each fold chose.

Sharpe ratios in the tables are yearly. *In sample* means on all the bars after the warm-up.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import pandas as pd

from backtest.portfolio.figures import MIN_BARS_FOR_SHARPE
from backtest.portfolio.ledger import excess_on_every_bar, observed
from backtest.stats.sharpe import sharpe_ratio
from backtest.study.trials import TrialHistory
from backtest.validation.grid import grid_table
from backtest.validation.luck import CandidateReturns
from backtest.validation.out_of_sample import OutOfSample
from backtest.validation.strategies import inner_choices


@dataclass(frozen=True, eq=False)
class CandidateFigures:
    """The figures of a validation that describe its search."""

    sample: OutOfSample

    @cached_property
    def in_sample(self) -> CandidateReturns:
        return self._on(self.sample.walk.hindsight)

    @cached_property
    def on_test_bars(self) -> CandidateReturns:
        return self._on(self.sample.tested)

    @property
    def in_sample_sharpe(self) -> float:
        """The best candidate's yearly ratio."""
        return float(self.in_sample.sharpe_ratios[self.in_sample.best]) * self._to_yearly

    def deflated_sharpe(self, trials: TrialHistory) -> float:
        """Return the lesser of two confidences in the best candidate: in its returns and alpha."""
        benchmark = self.sample.benchmark
        observe = self.in_sample.observe
        factors = observe(benchmark.excess)
        covered = np.ones(len(factors), dtype=bool)
        if benchmark.known is not None:
            covered = observe((~benchmark.known).astype(float)) == 0
        in_returns = self.in_sample.deflated_sharpe(trials)
        return min(in_returns, self.in_sample.deflated_alpha(trials, factors, covered))

    def table(self) -> pd.DataFrame:
        """Return a row for each candidate, as `Validation.table` describes it."""
        walk = self.sample.walk
        return grid_table(
            walk.candidates,
            in_sample_sharpe=self.in_sample.sharpe_ratios * self._to_yearly,
            test_sharpe=self.on_test_bars.sharpe_ratios * self._to_yearly,
            folds_chosen=np.bincount(walk.chosen, minlength=len(walk.candidates)),
        )

    def scores(self) -> pd.DataFrame:
        """Return the training Sharpe ratios, by fold and candidate."""
        walk = self.sample.walk
        labels = pd.Index([candidate.label for candidate in walk.candidates], name="candidate")
        return pd.DataFrame(walk.scores * self._to_yearly, columns=labels).rename_axis("fold")

    def choices(self) -> pd.DataFrame:
        """Return a row for each fold, as `Validation.choices` describes it."""
        sample = self.sample
        walk = sample.walk
        plan = walk.schedule.plan
        every_excess = excess_on_every_bar(sample.ledger, sample.bars)
        test_ratios = []
        for start, stop in pairwise([*plan.test.start, sample.tested.stop]):
            excess = observed(every_excess, sample.ledger.assets, slice(start, stop))
            is_a_stub = len(excess) < min(MIN_BARS_FOR_SHARPE, plan.test.sizes[0] / 2)
            test_ratios.append(math.nan if is_a_stub else sharpe_ratio(excess))
        picks = grid_table(
            [walk.candidates[chosen] for chosen in walk.chosen],
            train_sharpe=walk.scores[np.arange(len(plan)), walk.chosen] * self._to_yearly,
            test_sharpe=np.array(test_ratios) * self._to_yearly,
        ).reset_index(allow_duplicates=True)
        dates = plan.table()[["fold", "train_end", "test_start", "test_end"]]
        inner = pd.DataFrame([inner_choices(rule) for rule in walk.traded])
        inner = inner.rename(columns=lambda name: f"{name}_" if name in picks else name)
        return pd.concat([dates, picks, inner], axis=1)

    def best_returns(self) -> "pd.Series[float]":
        """Return the test bars' net returns of the best candidate in sample, under its label."""
        walk = self.sample.walk
        tested = self.sample.tested
        best = self.in_sample.best
        label = walk.candidates[best].label
        return pd.Series(walk.returns[tested, best], self.sample.bars.times[tested], name=label)

    @property
    def _to_yearly(self) -> float:
        return math.sqrt(self.sample.ledger.assets.per_year)

    def _on(self, span: slice) -> CandidateReturns:
        observe = partial(observed, assets=self.sample.ledger.assets, span=span)
        return CandidateReturns(self.sample.walk.returns, self.sample.bars.cash, observe)
