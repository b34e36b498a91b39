"""The command `backtest evaluate`."""

from backtest.cli.options import (
    FallbackName,
    ModelName,
    QuantileList,
    Window,
    Workers,
    count_times,
    parse_model,
    parse_numbers,
)
from backtest.cli.output import Output
from backtest.cli.source import DataName, Target


def evaluate(
    data: DataName,
    /,
    *,
    model: ModelName = "auto-ar",
    refit: int = 1,
    quantiles: QuantileList = None,
    fallback: FallbackName = None,
    target: Target = Target(),
    window: Window = Window(),
    workers: Workers = Workers(),
    output: Output = Output(),
) -> None:
    """Score a forecaster out of sample. By default it first trains on half of the data.

    Parameters
    ----------
    refit
        Fit anew every this many folds.
    """
    import backtest

    y, notes = target.series(data)
    half = max(count_times(y) // 2, 1)
    cv = window.splitter(default_min_train=half)
    with workers.started() as n_jobs:
        result = backtest.evaluate(
            parse_model(model),
            y,
            cv=cv,
            refit=refit,
            quantiles=parse_numbers(quantiles),
            fallback=None if fallback is None else parse_model(fallback),
            n_jobs=n_jobs,
        )
    output.show(result, notes)
