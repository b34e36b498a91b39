"""Times as the study stores them: plain integers, on one of two clocks."""

import numpy as np

from backtest.data import Index, Ints, end_times, is_dated


def ticks(times: Index) -> tuple[str, Ints]:
    """Microseconds since 1970 (zoned times in UTC, periods at their end), or the integers."""
    if not is_dated(times):
        return "integers", np.asarray(times, dtype="<i8")
    return "microseconds", np.asarray(end_times(times).as_unit("us").asi8, dtype="<i8")
