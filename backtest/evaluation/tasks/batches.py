"""Hand a forecaster many folds of many series at once, as `models/batched.py` describes.

An *item* is one value of one series, and an *entry* is one series in one fold. A *place* is a
position in an array that has some series end to end, with room for their missing periods.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from backtest.data import Floats, Ints
from backtest.evaluation.loop import N_CHUNKS, fitted_in, notes_on_warnings, recorded_warnings
from backtest.evaluation.panel import Panel
from backtest.evaluation.predictions import Predictions
from backtest.evaluation.tasks.series import SeriesTask
from backtest.linear.request import WindowBounds
from backtest.models.ar import forecast_together
from backtest.models.batched import Batch, batch_of, has_batch
from backtest.models.protocol import FoldContext, fold_context
from backtest.parallel import parallel_map

# The kernel gets about this many values at once, which bounds its memory.
_BLOCK_SIZE = 2_000_000
# In a block, at least this many places lie between two series.
_MARGIN = 64


class _Block(NamedTuple):
    """Some entries, as a request on the places of their series."""

    entries: Ints
    y: Floats
    request: WindowBounds

    def take(self, windows: Ints) -> "_Block":
        return _Block(self.entries[windows], self.y, self.request.take(windows))


def suits_batches(task: SeriesTask) -> bool:
    """Whether the task's folds need nothing but windows of one unchanging y."""
    problem = task.problem
    is_past_the_data = task.only_fits or task.future
    return not (is_past_the_data or problem.weighting or task.known_ahead or problem.revisions)


def predict_in_batches(task: SeriesTask) -> Predictions:
    """Return the entries that the model can forecast without the loop. It may be none of them."""
    made = task.blank_predictions()
    if not suits_batches(task):
        return made
    if has_batch(task.model, "forecast_windows"):
        with fold_context(FoldContext(quantiles=task.problem.quantiles)):
            for block in _blocks(task):
                batch = batch_of(task.model, "forecast_windows", block.y, block.request)
                _store(made, block, batch)
    elif has_batch(task.model, "forecast_each_window") and task.problem.refit == 1:
        _predict_each_window(task, made)
    return made


def predict_together(tasks: Sequence[SeriesTask]) -> list[Predictions]:
    """Return `predict_in_batches` of autoregressions that share their sums, on the same folds."""
    all_made = [task.blank_predictions() for task in tasks]
    for block in _blocks(tasks[0]):
        batches = forecast_together([task.model for task in tasks], block.y, block.request)
        for made, batch in zip(all_made, batches, strict=True):
            _store(made, block, batch)
    return all_made


def _predict_each_window(task: SeriesTask, made: Predictions) -> None:
    """Let a library go through the windows. It may be slow, so it gets workers as the loop does."""
    size = math.ceil(len(task.folds) / N_CHUNKS)
    chunks = []
    for block in _blocks(task):
        windows = np.arange(len(block.entries))
        chunks += [block.take(windows[at : at + size]) for at in windows[::size]]
    work = partial(_forecast_each_window, task.model, FoldContext(quantiles=task.problem.quantiles))
    warned = []
    outcomes = parallel_map(work, chunks, "folds", task.problem.n_jobs)
    for chunk, (batch, messages) in zip(chunks, outcomes, strict=True):
        _store(made, chunk, batch)
        warned += messages
    made.notes += notes_on_warnings(task.name, warned)


def _forecast_each_window(
    model: Any, context: FoldContext, block: _Block
) -> tuple[Batch | None, list[str]]:
    with fold_context(context), recorded_warnings() as messages:
        batch = model.forecast_each_window(block.y, block.request)
    return batch, messages


def _store(made: Predictions, block: _Block, batch: Batch | None) -> None:
    if batch is None:
        return
    batch = batch.on_known_periods(block.y, block.request)
    made.put_batch(block.entries, batch.values, batch.quantiles)
    made.notes += batch.notes
    if batch.choices is not None:
        for entry, choice in zip(block.entries.tolist(), batch.choices, strict=True):
            if made.is_made[entry]:
                made.choices[entry] = choice


def _blocks(task: SeriesTask) -> Iterator[_Block]:
    """Lay the panel's series end to end, in blocks of a bounded size.

    The kernel sums in stretches whose bounds are powers of two. Each series starts at such a bound,
    so it gets the same sums as it would alone, whatever the other series hold.
    """
    panel = task.panel
    folds = task.folds
    first_of_its_series = folds.series.searchsorted(folds.series)
    sources = fitted_in(len(folds), task.problem.refit, first_of_its_series)
    longest = int(panel.n_periods.max()) - 1
    stride = 2 ** (longest + _MARGIN).bit_length()
    offset = stride if panel.n_series > 1 else 0
    series_per_block = max(_BLOCK_SIZE // stride, 1)
    for first in range(0, panel.n_series, series_per_block):
        stop = min(first + series_per_block, panel.n_series)
        entries = np.arange(*folds.series.searchsorted([first, stop]))
        if not len(entries):
            continue
        series = np.arange(first, stop)
        starts = offset + (series - first) * stride
        own = folds.take(entries)
        own_starts = starts[own.series - first]
        bounds = []
        for windows in (folds.train.take(sources[entries]), own.train, own.test):
            bounds.append(own_starts + panel.periods_of(windows.start, own.series))
            bounds.append(own_starts + panel.periods_of(windows.stop - 1, own.series) + 1)
        yield _Block(entries, _end_to_end(panel, series, starts), WindowBounds(*bounds))


def _end_to_end(panel: Panel, series: Ints, starts: Ints) -> Floats:
    """Put some consecutive series into one array, each from its place in `starts` on.

    The room before each series holds copies of its first value, and a missing period holds NaN.
    """
    items = slice(panel.edges[series[0]], panel.edges[series[-1] + 1])
    sizes = np.diff(panel.edges)[series]
    stops = starts + panel.n_periods[series]
    y = panel.values.take(panel.edges[series], mode="clip").repeat(np.diff(np.r_[0, stops]))
    runs = np.column_stack([starts - np.r_[0, stops[:-1]], stops - starts]).ravel()
    is_inside = np.tile([False, True], len(series)).repeat(runs)
    if panel.have_gaps[series].any():
        y[is_inside] = np.nan
        y[starts.repeat(sizes) + panel.periods[items]] = panel.values[items]
    else:
        y[is_inside] = panel.values[items]
    return y
