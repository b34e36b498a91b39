"""Do the walk-forward returns show skill?"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.errors import DataError
from backtest.frames import Data, Floats, any_in_row, count, real_values, require_finite
from backtest.leakage.findings import Audit
from backtest.stats.regression import Alpha, regress
from backtest.trading.accounting import Ledger, buy_and_hold, excess_returns, observed
from backtest.trading.market import (
    Assets,
    Market,
    looks_like_prices,
    on_bars,
    require_returns,
    sole_column,
)
from backtest.trading.targets import Targets

LEVEL = 0.05
FEWEST_BARS_INVESTED = 30


class Benchmark(NamedTuple):
    name: str
    excess: Floats
    """Its returns above the risk-free rate, as columns, with one row per time."""


def benchmark_of(given: Data, assets: Assets, market: Market, bars: slice) -> Benchmark:
    """Buy and hold; or the user's prices or returns; or a frame of factors, which are excess."""
    cash = market.cash[:, None]
    if given is None:
        return Benchmark("buy and hold", buy_and_hold(assets, market, bars.start)[:, None] - cash)
    table = pd.DataFrame(on_bars(given, market.times, "The benchmark"))
    if any(str(name).lower() == "close" for name in table.columns):
        table = table[[sole_column(table)]]
    if table.shape[1] > 1:
        table = table.loc[:, [str(name).lower() != "rf" for name in table.columns]]
    values = real_values(table, "The benchmark")
    if looks_like_prices(values):
        excess = (table / table.ffill().shift() - 1).to_numpy(float) - cash
    else:
        require_returns(values, table, market.periods_per_year)
        excess = values - cash * (given.ndim == 1 and market.terms.kind != "excess_returns")
    needed = np.zeros(len(excess), dtype=bool)
    needed[bars] = assets.open[bars]
    try:
        require_finite(np.where(needed[:, None], excess, 0), market.times, "The benchmark")
    except DataError as error:
        raise DataError(f"{str(error).partition('. ')[0]}. It must cover every test bar.") from None
    return Benchmark(
        "the benchmark" if table.shape[1] == 1 else "the factors", np.nan_to_num(excess)
    )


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


def case_for(
    targets: Targets,
    ledger: Ledger,
    market: Market,
    bars: slice,
    benchmark: Benchmark,
    audits: list[Audit],
) -> Case:
    excess, assets = excess_returns(ledger, market, bars), ledger.assets
    factors = observed(benchmark.excess, assets, bars)
    doubts = {reason: audit.function for audit in audits for reason in audit.reasons}
    objections = [f"The audit of {name} is inconclusive. {why}" for why, name in doubts.items()][:3]
    if trivial := _trivial(targets, ledger, market, bars, factors, benchmark.name):
        objections.append(trivial)
    mean, alpha = regress(excess, factors[:, :0]), regress(excess, factors)
    return Case(objections, mean, alpha, len(excess), benchmark.name, market.periods_per_year)


def _trivial(
    targets: Targets, ledger: Ledger, market: Market, bars: slice, factors: Floats, against: str
) -> str:
    """Why there is nothing to test, if that is so."""
    invested = int((any_in_row(ledger.held != 0) & ledger.assets.open)[bars].sum())
    if not invested:
        return "It never holds a position: it is always flat, and interest on cash is not skill."
    if ledger.ruin is not None:
        return "It is ruined: its equity reaches zero."
    earning = slice(bars.start + market.terms.lag - 1, bars.stop)
    gross = observed(ledger.gross - market.cash, ledger.assets, earning)
    factors = factors[len(factors) - len(gross) :]
    if len(gross) > factors.shape[1] + 1:
        residuals = gross - factors @ regress(gross, factors).betas
        if np.abs(residuals).max() <= 1e-7 * np.abs(gross).max() + 1e-15:
            return (
                f"It is a constant multiple of {against}, up to rounding, and so has no alpha over "
                f"that benchmark."
            )
    chosen = targets.weights[bars.start - 1 : bars.stop - 1]
    if against == "buy and hold" and np.ptp(chosen, axis=0).max() <= 1e-9 * np.abs(chosen).max():
        return (
            "Its weights are constant, which is buy and hold by another name: no alpha over "
            "that benchmark."
        )
    if invested < FEWEST_BARS_INVESTED:
        return (
            f"It is invested on only {count(invested, 'bar')}, too few to judge; that takes "
            f"{FEWEST_BARS_INVESTED}."
        )
    return ""
