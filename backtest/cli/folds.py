"""The command `backtest folds`."""

import math

from backtest.cli.options import Window, count_times, parse_optional_size
from backtest.cli.output import Output
from backtest.cli.source import DataName, Source


def folds(
    data: DataName,
    /,
    *,
    window: Window = Window(),
    label_end: str | None = None,
    source: Source = Source(),
    output: Output = Output(),
) -> None:
    """Draw where the folds fall. By default, tenths of the data follow its first half.

    Parameters
    ----------
    label_end
        How far ahead a row's label reaches; training rows that reach too far are purged.
    """
    from backtest.evaluation.folds import show_folds

    table, notes = source.load(data)
    n_times = count_times(table)
    half = max(n_times // 2, 1)
    tenth = math.ceil(n_times / 10)
    cv = window.splitter(default_min_train=half, default_test_size=tenth)
    result = show_folds(table, cv=cv, label_end=parse_optional_size(label_end))
    output.show(result, notes)
