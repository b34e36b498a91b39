"""The figures that come from returns alone, with no ledger, holdings or trades.

Returns are fractions, one for each bar. An *excess* return is a return less what cash earns.
`per_year` is how many bars make a year. A figure that is undefined is NaN.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from backtest.data import Column, Floats
from backtest.notes import Note
from backtest.portfolio.growth import growth_figures, periods_of, zero_if_rounding
from backtest.stats.regression import regress
from backtest.stats.sharpe import sharpe_from_sums, sharpe_margin, sharpe_ratio

# A calendar period with fewer bars has no Sharpe ratio, as a few returns that happen to be alike
# give a huge one. A higher limit would leave none for a year of months, or a month with holidays.
MIN_BARS_FOR_SHARPE = 10

# Losses whose root mean square is below this are only rounding.
_MIN_DOWNSIDE = 1e-14


@dataclass(frozen=True, eq=False, kw_only=True)
class ReturnFigures:
    """The yearly figures of some `returns`, which take so many `years`, as in `Performance`.

    The other arrays have a row for each bar that counts as an observation. A figure is worked out
    when it is first asked for, so no array may change.
    """

    returns: Floats
    years: float
    per_year: float
    observed: Floats
    """The returns on the bars that count."""
    excess: Floats
    benchmark: Floats
    """The excess returns that the information ratio is against; NaN on bars that they miss."""
    factors: Floats
    """Those that the alpha is against, with a column for each; NaN on bars that they miss."""

    @cached_property
    def cagr_and_max_drawdown(self) -> tuple[float, float]:
        cagr, max_drawdown = growth_figures(self.returns, self.years)
        return float(cagr), float(max_drawdown)

    @cached_property
    def volatility(self) -> float:
        deviation = self.observed.std(ddof=1 if len(self.observed) > 1 else 0)
        return self._yearly(float(deviation))

    @cached_property
    def sharpe(self) -> float:
        return self._yearly(sharpe_ratio(self.excess))

    @cached_property
    def sharpe_interval(self) -> tuple[float, float]:
        sharpe = sharpe_ratio(self.excess)
        margin = math.nan if math.isnan(sharpe) else sharpe_margin(self.excess)
        return self._yearly(sharpe - margin), self._yearly(sharpe + margin)

    @cached_property
    def sortino(self) -> float:
        """The mean over the root mean square of the losses; NaN without a loss."""
        losses = np.minimum(self.excess, 0)
        downside = math.sqrt(np.square(losses, out=losses).mean())
        if downside < _MIN_DOWNSIDE:
            return math.nan
        return self._yearly(float(self.excess.mean() / downside))

    @cached_property
    def alpha_and_beta(self) -> tuple[float, float]:
        """The alpha against all the factors, and the beta on the first."""
        is_covered = ~np.isnan(self.factors).any(axis=1)
        if not is_covered.any():
            return math.nan, math.nan
        fit = regress(self.excess[is_covered], self.factors[is_covered])
        return fit.alpha * self.per_year, float(fit.betas[0])

    @cached_property
    def information_ratio(self) -> float:
        lead = self.excess - self.benchmark
        is_missed = np.isnan(lead)
        if is_missed.any():
            lead = lead[~is_missed]
        return self._yearly(sharpe_ratio(lead))

    def _yearly(self, per_bar: float) -> float:
        """Scale a deviation, or a mean over one, from a bar to a year."""
        return per_bar * math.sqrt(self.per_year)


def undefined_ratio_notes(figures: ReturnFigures, *, has_benchmark: bool = True) -> list[Note]:
    """Return a note for each ratio that is NaN, which says why."""
    ratios = [
        ("Sharpe", figures.sharpe, "the excess returns do not vary"),
        ("Sortino", figures.sortino, "no bar lost money"),
    ]
    if has_benchmark:
        reason = "the returns never part from the benchmark's"
        ratios.append(("information", figures.information_ratio, reason))
    return [
        Note("undefined", f"The {name} ratio is undefined, because {reason}.")
        for name, ratio, reason in ratios
        if math.isnan(ratio)
    ]


def period_table(
    period: str, returns: Column, benchmark: Column, excess: Column, per_year: float
) -> pd.DataFrame:
    """Return a row for each calendar "year" or "month", in time order.

    The columns are the compounded `return` and that of the `benchmark`, the yearly `sharpe` ratio
    of `excess`, and the `max_drawdown` from a peak within the period or at its start. `excess` may
    lack some of the bars. The ratio is NaN where it has too few, or does not vary.
    """
    periods = periods_of(returns.index, period)
    both = pd.DataFrame({"return": returns, "benchmark": benchmark})
    table = (1 + both).groupby(periods).prod(min_count=1) - 1

    moments = pd.DataFrame({"total": excess, "squares": excess**2, "n": 1.0})
    sums = moments.groupby(periods_of(excess.index, period)).sum()
    total, squares, n_bars = sums.to_numpy().T
    ratios = np.where(
        n_bars >= MIN_BARS_FOR_SHARPE, sharpe_from_sums(total, squares, n_bars), np.nan
    )
    table["sharpe"] = pd.Series(ratios * math.sqrt(per_year), sums.index)

    equity = (1 + returns).groupby(periods).cumprod()
    peaks = equity.groupby(periods).cummax().clip(lower=1)
    lowest = (equity / peaks).groupby(periods).min()
    table["max_drawdown"] = zero_if_rounding(lowest.to_numpy() - 1)
    return table
