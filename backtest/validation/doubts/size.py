"""The doubt `size`: a gain that is out of all experience is more likely a fault in the data."""

import math

from backtest.validation.doubts.case import Case
from backtest.validation.doubts.stress import Stress

# The yearly Sharpe ratio, after costs, that is out of experience for one asset on daily or slower
# bars. Published effects and the best funds stay below 2.5 over long periods.
CEILING = 3.0
DAILY_BARS = 365

# More bars and more assets give more bets, and so a higher ceiling. Independent bets would raise it
# by their square root, but each further bet is weaker and overlaps the others.
GROWTH_WITH_BARS = 0.25
GROWTH_WITH_BREADTH = 0.05

# A short record can show a high ratio by luck, so it must pass the ceiling by its standard error.
STANDARD_ERRORS = 0.5


def stress(case: Case) -> Stress:
    """Set the Sharpe ratio of the alpha beside the highest that is believable for such a market."""
    per_year = case.assets.per_year
    deviation = float(case.alpha.residuals.std())
    if not deviation:
        return Stress(case.alpha)
    sharpe = case.alpha.alpha / deviation * math.sqrt(per_year)
    error = math.sqrt(per_year / len(case.rows))

    n_assets = int(case.held.any(axis=0).sum())
    ceiling = CEILING * max(per_year / DAILY_BARS, 1) ** GROWTH_WITH_BARS
    ceiling *= max(n_assets, 1) ** GROWTH_WITH_BREADTH
    ceiling += STANDARD_ERRORS * error
    reading = f"its alpha's Sharpe is {sharpe:.2f}; up to {ceiling:.1f} is believable"
    if sharpe <= ceiling:
        return Stress(case.alpha, reading)
    concern = (
        f"The alpha has a Sharpe ratio of {sharpe:.1f} after costs, and anything above "
        f"{ceiling:.1f} is out of experience for such bars and so many assets. Look for a column "
        f"that is stamped too early, for prices at which you could not trade, and for costs that "
        f"are left out."
    )
    return Stress(None, reading, concern=concern)
