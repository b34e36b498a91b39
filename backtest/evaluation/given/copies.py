"""The one leak that a table of forecasts can show: a forecast that is a copy of its outcome."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from backtest.data import Floats, Ints, TimedTable
from backtest.errors import LeakageError
from backtest.evaluation import guard
from backtest.evaluation.given.history import SAME_OUTCOME
from backtest.notes import Message, Option

# Outcomes that take very few values, as counts do, can match an honest forecast by chance. Then it
# takes this many that differ from the commonest, which is as unlikely as calling so many coins.
_FEWEST_UNUSUAL_OUTCOMES = 20


def require_no_copy_of_outcome(name: Hashable, predictions: pd.DataFrame, series: Ints) -> None:
    """Refuse a model whose forecasts are the outcomes, at all horizons or at the shortest.

    The shortest alone is a copy where a model saw one row too many. `series` has each prediction's
    series, as a number from 0.
    """
    horizons = predictions["horizon"].to_numpy()
    is_nearest = horizons == horizons.min()
    if _is_copy(predictions, series):
        where = ""
    elif not is_nearest.all() and _is_copy(predictions[is_nearest], series[is_nearest]):
        where = f" at horizon {horizons.min()}"
    else:
        return
    raise LeakageError(
        f"{name} leaks: its forecasts{where} are the outcomes themselves, up to scale and shift.",
        Message(
            "Check what that model was given. To score the others, name them with ",
            Option("models", ...),
            ".",
        ),
    )


def _is_copy(rows: pd.DataFrame, series: Ints) -> bool:
    """Whether the forecasts are a line in the outcomes within each series, as no honest ones are.

    A line across the series would show nothing, since any forecast follows their sizes. So where
    all of them are too short to tell, the forecasts must equal the outcomes.
    """
    actual = rows["actual"].to_numpy()
    predicted = rows["predicted"].to_numpy()
    sizes = np.bincount(series)
    if sizes.max() < guard.FEWEST_ROWS:
        return np.allclose(predicted, actual, rtol=SAME_OUTCOME, atol=0) and _are_varied(actual)
    # One series that is no line settles it, and spares a pass over all the others.
    longest = np.flatnonzero(series == sizes.argmax())
    can_tell = np.ptp(actual[longest]) > 0
    if can_tell and not guard.is_a_line(predicted[longest], actual[longest], series[longest]):
        return False
    if not guard.is_a_line(predicted, actual, series):
        return False

    outcomes = rows[["time", "actual"]].assign(series=series)
    outcomes = outcomes.drop_duplicates(["time", "series"]).sort_values("time")
    target = outcomes["actual"].to_numpy()
    y = TimedTable.of(outcomes.set_index("time")["actual"])
    # A straight line, say, can be forecast exactly.
    is_foreseeable = guard.is_foreseeable(target, y, outcomes["series"].to_numpy())
    return _are_varied(target) and not is_foreseeable


def _are_varied(outcomes: Floats) -> bool:
    """Whether the outcomes vary enough that no forecast would match them all by chance."""
    _, counts = np.unique(outcomes, return_counts=True)
    n_unusual = len(outcomes) - int(counts.max())
    return len(counts) >= guard.FEWEST_ROWS or n_unusual >= _FEWEST_UNUSUAL_OUTCOMES
