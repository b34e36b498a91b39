"""What a function would have given on each day."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from backtest.data import Data, show_time
from backtest.errors import BacktestError
from backtest.leakage.audit import require_cuts
from backtest.leakage.subject import UNNAMED, Output, Subject
from backtest.parallel import each


def point_in_time(fn: Callable[[Data], Any], data: Data, *, n_jobs: int = 1) -> Data:
    """Call `fn` once for each time, on the rows known then, and keep what it gives for that time.

    The result is free of look-ahead whatever `fn` does with its argument. It is missing on the
    first days if `fn` cannot run on so few rows; a failure after that is an error.

    >>> point_in_time(lambda x: x - x.mean(), pd.Series([1.0, 3.0, 8.0])).tolist()
    [0.0, 1.0, 4.0]
    """
    subject = Subject.of(fn, data)
    subject = replace(subject, timeline=replace(subject.timeline, strict=True))
    last = require_cuts("all", subject.timeline.last)
    full = subject.run(last)
    days = each(partial(_newest_rows, subject, full), range(last + 1), "days", n_jobs)
    frames: list[pd.DataFrame] = []
    for cut, day in enumerate(days):
        if isinstance(day, pd.DataFrame):
            frames.append(day)
        elif frames:
            time = show_time(subject.timeline.times[cut])
            raise type(day)(f"On the data up to {time}: {day}") from day
    replayed = pd.concat(frames)
    written = full.frame.index
    if written.is_unique and replayed.index.is_unique and not replayed.index.equals(written):
        replayed = replayed.reindex(written.union(replayed.index))
    if not full.is_series:
        return replayed
    series = replayed.iloc[:, 0]
    return series.rename(None) if series.name == UNNAMED else series


def _newest_rows(subject: Subject, full: Output, cut: int) -> pd.DataFrame | BacktestError:
    try:
        output = subject.run(cut)
    except BacktestError as error:
        return error
    rows: pd.DataFrame = output.frame[output.positions == cut].copy()
    rows.index = rows.index.copy(deep=True)  # or each day would keep its whole index alive
    return rows.set_axis(full.frame.columns, axis=1) if full.is_series else rows
