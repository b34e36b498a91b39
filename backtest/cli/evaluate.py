from backtest.cli.options import (
    FallbackName,
    ModelName,
    QuantileList,
    Window,
    Workers,
    distinct_times,
    model_of,
    numbers,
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
    cv = window.splitter(max(distinct_times(y) // 2, 1))
    with workers.started() as n_jobs:
        result = backtest.evaluate(
            model_of(model),
            y,
            cv=cv,
            refit=refit,
            quantiles=numbers(quantiles),
            fallback=fallback and model_of(fallback),
            n_jobs=n_jobs,
        )
    output.show(result, notes)
