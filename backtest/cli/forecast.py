import warnings
from typing import Annotated

from cyclopts import Parameter

from backtest.cli.options import (
    MODELS,
    FallbackName,
    QuantileList,
    Window,
    Workers,
    distinct_times,
    model_of,
    numbers,
)
from backtest.cli.output import CsvPath, Output, write_csv
from backtest.cli.source import DataName, Target
from backtest.errors import require_count
from backtest.notes import Note

_FOLDS, _USUAL = 20, "naive, mean and auto-ar"


def forecast(
    data: DataName,
    /,
    *,
    steps: int = 1,
    model: Annotated[
        tuple[str, ...],
        Parameter(help=f"{MODELS} Repeat it to choose among several. By default {_USUAL}."),
    ] = (),
    quantiles: QuantileList = None,
    loss: str = "mse",
    season: int = 1,
    fallback: FallbackName = None,
    csv: CsvPath = None,
    target: Target = Target(),
    window: Window = Window(),
    workers: Workers = Workers(),
    output: Output = Output(),
) -> None:
    """Choose a forecaster out of sample, fit it on all the data, and forecast with dates.

    By default the models are tested as many steps ahead, in up to 20 folds at the end.

    Parameters
    ----------
    steps
        How far ahead to forecast.
    loss
        mse, rmse, mae, mape, smape, wape, mase, rmsse, qlike or pinball.
    season
        The season by which mase and rmsse are scaled.
    """
    import backtest
    from backtest.selection.forecast import Forecast

    require_count(1, steps=steps)
    y, notes = target.series(data)
    half = max(distinct_times(y) // 2, 1)
    model = model or ("naive", "mean", f"auto-ar:{min(half // 6, 12)}")
    cv = window.splitter(half, steps)
    if window == Window():
        cv = backtest.LastFolds(min(max(half // steps, 1), _FOLDS), steps)
    with workers.started() as n_jobs, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        selection = backtest.select(
            {name: model_of(name) for name in model},
            y,
            cv=cv,
            loss=loss,
            season=season,
            quantiles=numbers(quantiles),
            fallback=fallback and model_of(fallback),
            n_jobs=n_jobs,
        )
        result = Forecast.of(selection, y, steps)
    output.show(result, [*notes, *(Note("warning", str(one.message)) for one in caught)])
    write_csv(result.forecast, csv)
