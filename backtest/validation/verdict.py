"""Do the walk-forward returns show skill?"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from backtest.data import any_in_row, pluralise
from backtest.portfolio.ledger import observed
from backtest.portfolio.signals.shares import Shares
from backtest.stats.regression import Alpha, regress
from backtest.study.significance import SIGNIFICANCE_LEVEL
from backtest.validation.doubts import Doubt, Sceptic
from backtest.validation.evidence import Evidence

FEWEST_BARS_INVESTED = 30


@dataclass(frozen=True, eq=False)
class Verdict:
    """The facts on which a verdict rests, and the level at which they are judged."""

    objection: str
    """What rules out a pass, whatever the level."""
    mean: Alpha
    alpha: Alpha
    benchmark: str
    per_year: float
    sceptic: Sceptic
    level: float = SIGNIFICANCE_LEVEL

    @classmethod
    def of(cls, evidence: Evidence) -> "Verdict":
        excess, factors = evidence.excess(evidence.ledger), evidence.factors
        mean, alpha = regress(excess, factors[:, :0]), regress(excess, factors)
        name, per_year = evidence.benchmark.name, evidence.ledger.assets.per_year
        return cls(_trivial(evidence), mean, alpha, name, per_year, Sceptic(evidence))

    @property
    def is_significant(self) -> bool:
        return not self.objection and max(self.mean.pvalue, self.alpha.pvalue) < self.level

    @cached_property
    def doubts(self) -> tuple[Doubt, ...]:
        """Only a significant gain needs explaining. An audit that fell short is always named."""
        of_the_gain = self.sceptic.of_the_gain(self.level) if self.is_significant else []
        return (*self.sceptic.of_the_audit(), *of_the_gain)

    @property
    def outcome(self) -> str:
        if not self.is_significant:
            return "fail"
        return "inconclusive" if self.doubts else "pass"

    @property
    def reasons(self) -> list[str]:
        """The doubts first, and then the failures."""
        tests = {"mean excess return": self.mean, f"alpha over {self.benchmark}": self.alpha}
        findings = [
            f"The {name}, {fit.alpha * self.per_year:.1%} a year, is "
            f"{'significantly' if fit.pvalue < self.level else 'not significantly'} positive at "
            f"the {100 * self.level:.3g}% level (t = {fit.t:.2f}, p = {fit.pvalue:.2g})."
            for name, fit in sorted(tests.items(), key=lambda test: test[1].pvalue < self.level)
        ]
        said = [self.objection] if self.objection else findings
        return [*(doubt.text for doubt in self.doubts), *said]


def _trivial(evidence: Evidence) -> str:
    """Why there is nothing to test, if that is so."""
    ledger, span, against = evidence.ledger, evidence.tested, evidence.benchmark.name
    invested = int((any_in_row(ledger.fills.held != 0) & ledger.assets.open)[span].sum())
    if not invested:
        return "It never holds a position: it is always flat, and interest on cash is not skill."
    if ledger.ruin is not None:
        return "It is ruined: its equity reaches zero."
    if _is_a_multiple(evidence):
        return (
            f"It is a constant multiple of {against}, up to rounding, and so has no alpha over "
            f"that benchmark."
        )
    if evidence.benchmark.known is None and _never_changes(evidence):
        return "Its weights are constant, which is buy and hold by another name, and not alpha."
    if invested < FEWEST_BARS_INVESTED:
        return (
            f"It is invested on only {pluralise(invested, 'bar')}, too few to judge; that takes "
            f"{FEWEST_BARS_INVESTED}."
        )
    return ""


def _never_changes(evidence: Evidence) -> bool:
    span, fills = evidence.tested, evidence.ledger.fills
    if isinstance(fills, Shares):  # it trades once, as soon as it can
        return not fills.turnover[span.start + evidence.bars.terms.lag : span.stop].any()
    chosen = evidence.walk.orders.targets[span.start - 1 : span.stop - 1]
    return bool(np.ptp(chosen, axis=0).max() <= 1e-9 * np.abs(chosen).max())


def _is_a_multiple(evidence: Evidence) -> bool:
    """Whether the benchmark explains all of the returns before costs, once the lag has passed."""
    earning = slice(evidence.tested.start + evidence.bars.terms.lag - 1, evidence.tested.stop)
    gross = observed(
        evidence.ledger.fills.gross - evidence.bars.cash, evidence.ledger.assets, earning
    )
    factors = evidence.factors[len(evidence.factors) - len(gross) :]
    if len(gross) <= factors.shape[1] + 1:
        return False
    residuals = gross - factors @ regress(gross, factors).betas
    return bool(np.abs(residuals).max() <= 1e-7 * np.abs(gross).max() + 1e-15)
