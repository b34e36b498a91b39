from backtest.cli.options import Window, distinct_times, size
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
    times = distinct_times(table)
    cv = window.splitter(max(times // 2, 1), -(-times // 10))
    result = show_folds(table, cv=cv, label_end=size(label_end) if label_end else None)
    output.show(result, notes)
