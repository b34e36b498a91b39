"""Do the walk-forward returns show skill?"""

from typing import NamedTuple

import numpy as np

from backtest.data import any_in_row, count
from backtest.stats.regression import Alpha, regress
from backtest.trading.accounting import observed
from backtest.trading.evidence import Track

LEVEL = 0.05
FEWEST_BARS_INVESTED = 30


class Case(NamedTuple):
    """The facts on which a verdict rests."""

    objections: list[str]
    """What rules out a pass, whatever the level."""
    mean: Alpha
    alpha: Alpha
    n: int
    benchmark: str
    per_year: float

    def pvalue(self, fit: Alpha) -> float:
        from scipy.special import stdtr

        return float(stdtr(max(self.n - 1 - len(fit.betas), 1), -fit.t))

    def judge(self, level: float) -> tuple[str, list[str]]:
        """The verdict, and its reasons with the failures first."""
        if self.objections:
            return "fail", self.objections
        tests = {"mean excess return": self.mean, f"alpha over {self.benchmark}": self.alpha}
        said = sorted(
            (self.pvalue(fit) < level, at, name) for at, (name, fit) in enumerate(tests.items())
        )
        reasons = [
            f"The {name}, {tests[name].alpha * self.per_year:.1%} a year, is "
            f"{'significantly' if passed else 'not significantly'} positive at the "
            f"{100 * level:.3g}% level (t = {tests[name].t:.2f}, p = "
            f"{self.pvalue(tests[name]):.2g})."
            for passed, _, name in said
        ]
        return "pass" if said[0][0] else "fail", reasons


def case_for(track: Track) -> Case:
    doubts = {why: audit.function for audit in track.walk.audits for why in audit.reasons}
    objections = [f"The audit of {name} is inconclusive. {why}" for why, name in doubts.items()][:3]
    if trivial := _trivial(track):
        objections.append(trivial)
    excess, factors = track.excess(track.ledger), track.factors
    mean, alpha = regress(excess, factors[:, :0]), regress(excess, factors)
    per_year = track.ledger.assets.per_year
    return Case(objections, mean, alpha, len(excess), track.benchmark.name, per_year)


def _trivial(track: Track) -> str:
    """Why there is nothing to test, if that is so."""
    ledger, bars, against = track.ledger, track.bars, track.benchmark.name
    invested = int((any_in_row(ledger.held != 0) & ledger.assets.open)[bars].sum())
    if not invested:
        return "It never holds a position: it is always flat, and interest on cash is not skill."
    if ledger.ruin is not None:
        return "It is ruined: its equity reaches zero."
    if _is_a_multiple(track):
        return (
            f"It is a constant multiple of {against}, up to rounding, and so has no alpha over "
            f"that benchmark."
        )
    chosen = track.walk.targets.weights[bars.start - 1 : bars.stop - 1]
    if not track.benchmark.given and np.ptp(chosen, axis=0).max() <= 1e-9 * np.abs(chosen).max():
        return "Its weights are constant, which is buy and hold by another name, and not alpha."
    if invested < FEWEST_BARS_INVESTED:
        return (
            f"It is invested on only {count(invested, 'bar')}, too few to judge; that takes "
            f"{FEWEST_BARS_INVESTED}."
        )
    return ""


def _is_a_multiple(track: Track) -> bool:
    """Whether the benchmark explains all of the returns before costs, once the lag has passed."""
    earning = slice(track.bars.start + track.market.terms.lag - 1, track.bars.stop)
    gross = observed(track.ledger.gross - track.market.cash, track.ledger.assets, earning)
    factors = track.factors[len(track.factors) - len(gross) :]
    if len(gross) <= factors.shape[1] + 1:
        return False
    residuals = gross - factors @ regress(gross, factors).betas
    return bool(np.abs(residuals).max() <= 1e-7 * np.abs(gross).max() + 1e-15)
