"""Times as the study stores them: plain integers, on one of two clocks."""

import numpy as np
import pandas as pd

from backtest.data import Ints, Times, end_times, is_dated, ticks_of


def ticks(times: Times) -> tuple[str, Ints]:
    """Microseconds since 1970 (zoned times in UTC, periods at their end), or the integers."""
    if not is_dated(times):
        return "integers", np.asarray(times, dtype="<i8")
    return "microseconds", ticks_of(pd.DatetimeIndex(end_times(times)).as_unit("us")).astype("<i8")
