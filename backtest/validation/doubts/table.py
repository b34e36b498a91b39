"""The one table of doubts. To add a kind, write a file with its `stress` and give it a row here."""

from collections.abc import Iterable
from dataclasses import replace

from backtest.errors import BacktestError
from backtest.notes import Message, Option
from backtest.validation.doubts import (
    audit,
    delistings,
    exposure,
    fills,
    inputs,
    levels,
    prices,
    size,
    stamps,
    universe,
)
from backtest.validation.doubts.case import Case
from backtest.validation.doubts.stress import Counterfactual, Doubt, Stress

# On fewer test bars than this, an alpha has no error to speak of. Such a strategy fails anyway.
MIN_BARS = 10

COUNTERFACTUALS = (
    Counterfactual("audit", "later rows are altered", audit.stress, True, is_about_the_code=True),
    Counterfactual("stamps", "rows wait for their release", stamps.stress, comes_before_vault=True),
    Counterfactual("inputs", "columns cannot see ahead", inputs.stress, comes_before_vault=True),
    Counterfactual("fills", "it decides on older data", fills.stress),
    Counterfactual("exposure", "its average holding is taken out", exposure.stress),
    Counterfactual("prices", "wild moves are left out", prices.stress),
    Counterfactual("levels", "price levels are rescaled", levels.stress, comes_before_vault=True),
    Counterfactual("delistings", "delisted holdings lose", delistings.stress),
    Counterfactual("universe", "survival is charged for", universe.stress, comes_before_vault=True),
    Counterfactual("size", "it is set beside experience", size.stress),
)
VOUCHABLE = tuple(row.kind for row in COUNTERFACTUALS if not row.is_about_the_code)


def stresses_of(
    case: Case, rows: Iterable[Counterfactual] = COUNTERFACTUALS
) -> dict[Counterfactual, Stress]:
    """Run counterfactuals, in the table's order. Some of them call the user's strategy."""
    return {row: _stress_of(case, row) for row in rows}


def _stress_of(case: Case, row: Counterfactual) -> Stress:
    """Run one counterfactual. If the strategy fails on its data, the gain has not survived it."""
    if len(case.rows) < MIN_BARS:
        if row.is_about_the_code:
            return replace(row.run(case), left=None)
        return Stress(None, "there are too few bars")
    try:
        return row.run(case)
    except BacktestError as error:
        concern = Message(
            f"The strategy fails when {row.change}, so its gain could not be checked. ",
            error.problem,
        )
        return Stress(None, "the strategy fails on the changed data", concern=concern)


def doubt_of(row: Counterfactual, stress: Stress) -> Doubt:
    """Return the doubt that a stress raises, with the way to vouch for it if there is one."""
    if row.is_about_the_code:
        return Doubt(row.kind, Message(stress.concern))
    way_out = Message(" If it does not apply, pass ", Option("vouch", row.kind), ".")
    return Doubt(row.kind, Message(stress.concern, way_out))
