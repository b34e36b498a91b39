"""`point_in_time`: what a function would have given on each day, from the rows known then."""

from dataclasses import replace
from functools import partial

import pandas as pd

from backtest.audit.functions.audit import require_cuts
from backtest.audit.functions.subject import UNNAMED, Function, Subject, TimedOutput
from backtest.data import DataLike, Frame, Times, show_time
from backtest.errors import BacktestError
from backtest.introspection.state import State
from backtest.parallel import parallel_map


def point_in_time(fn: Function, data: DataLike, *, n_jobs: int = 1) -> Frame:
    """Call `fn` once for each time, on the rows known then, and keep what it gives for that time.

    This shows what `fn` would really have given on each day. The result is free of look-ahead
    whatever `fn` does with its argument.

    Parameters
    ----------
    fn, data
        The function and its data, as for `audit`.
    n_jobs
        How many processes share the calls.

    Returns
    -------
    Series or DataFrame
        A Series if `fn` returns one. It is missing on the first days if `fn` cannot run on so
        few rows.

    Raises
    ------
    FitError
        If `fn` fails on the whole data, or on a day after one on which it ran.

    Notes
    -----
    Data that `fn` reads from elsewhere, such as a global, a file or a cache that earlier calls
    filled, is not cut short. Data with more than about 50,000 times is refused.

    Examples
    --------
    >>> import backtest as bt
    >>> import pandas as pd
    >>> def centred(close):
    ...     return close - close.mean()
    >>> close = pd.Series([1.0, 3.0, 8.0])
    >>> centred(close).tolist()
    [-3.0, -1.0, 4.0]
    >>> bt.point_in_time(centred, close).tolist()
    [0.0, 1.0, 4.0]
    """
    # A row that is stamped between two times gets the value that the earlier one could give it.
    subject = replace(Subject.of(fn, data), earlier=True)
    last = require_cuts("all", subject.data.last)
    with State.of(fn).in_place():  # or what it caches from all the rows would reach each day
        full = subject.run(last)
    days = parallel_map(partial(_newest_rows, subject, full), range(last + 1), "days", n_jobs)
    replayed = _concatenate_days(days, subject.data.times)

    # The rows that only the run on all the data has become missing values.
    full_index = full.frame.index
    can_align = full_index.is_unique and replayed.index.is_unique
    if can_align and not replayed.index.equals(full_index):
        replayed = replayed.reindex(full_index.union(replayed.index))
    if not full.is_series:
        return replayed
    series = replayed.iloc[:, 0]
    return series.rename(None) if series.name == UNNAMED else series


def _newest_rows(subject: Subject, full: TimedOutput, cut: int) -> pd.DataFrame | BacktestError:
    """Run on the data up to the position `cut`, and return the output rows of that last time.

    An error is returned and not raised, since it is allowed on the first days. `full` is the
    output on all the data, whose name a Series takes.
    """
    try:
        output = subject.run(cut)
    except BacktestError as error:
        return error
    rows: pd.DataFrame = output.frame[output.positions == cut].copy()
    rows.index = rows.index.copy(deep=True)  # or each day would keep its whole index alive
    return rows.set_axis(full.frame.columns, axis=1) if full.is_series else rows


def _concatenate_days(days: list[pd.DataFrame | BacktestError], times: Times) -> pd.DataFrame:
    """Stack the rows of each time, given one entry for each position.

    Errors before the first time that ran are the warm-up, and are left out. The first error after
    that is raised.
    """
    frames: list[pd.DataFrame] = []
    for position, day in enumerate(days):
        if isinstance(day, pd.DataFrame):
            frames.append(day)
        elif frames:
            raise day.within(f"On the data up to {show_time(times[position])}:")
    return pd.concat(frames)
