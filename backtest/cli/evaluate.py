from backtest.cli.options import Json, ModelName, Window, distinct_times, model_of
from backtest.cli.output import show
from backtest.cli.source import DataName, Target


def evaluate(
    data: DataName,
    /,
    *,
    model: ModelName = "auto-ar",
    refit: int = 1,
    target: Target = Target(),
    window: Window = Window(),
    as_json: Json = False,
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
    show(backtest.evaluate(model_of(model), y, cv=cv, refit=refit), notes, as_json=as_json)
