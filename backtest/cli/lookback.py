from typing import Any, Literal

from backtest.cli.options import ModelName, Workers, distinct_times, model_of, size
from backtest.cli.output import Output
from backtest.cli.source import DataName, Target


def lookback(
    data: DataName,
    /,
    *,
    model: ModelName = "ar:1",
    lookbacks: str | None = None,
    test_size: str = "1",
    loss: str = "mse",
    season: int = 1,
    rule: Literal["min", "paired_se", "one_se"] = "min",
    target: Target = Target(),
    workers: Workers = Workers(),
    output: Output = Output(),
) -> None:
    """Choose the length of the training window, scoring every length on the same dates.

    Parameters
    ----------
    lookbacks
        Counts, spans or expanding, as in 60,250,2Y,expanding. By default, doublings up to half
        of the data.
    test_size
        The length of each test block.
    loss
        mse, rmse, mae, mape, smape, wape, mase, rmsse or qlike.
    season
        The season by which mase and rmsse are scaled.
    rule
        min takes the least loss. paired_se takes the longest window whose difference from that is
        within one standard error; one_se is the classic, looser form of that rule.
    """
    from backtest.models.ar import AR
    from backtest.selection.lookback import EXPANDING, select_lookback

    y, notes = target.series(data)
    forecaster = model_of(model)
    windows: list[Any]
    if lookbacks:
        windows = [size(word) for word in lookbacks.replace(",", " ").split()]
    else:
        least = max(2 * forecaster.min_rows, 10) if isinstance(forecaster, AR) else 30
        half = distinct_times(y) // 2
        doublings = [least * 2**k for k in range(30) if least * 2**k <= half]
        windows = [*(doublings[-7:] or [least]), EXPANDING]
    with workers.started() as n_jobs:
        result = select_lookback(
            forecaster,
            y,
            lookbacks=windows,
            test_size=size(test_size),
            loss=loss,
            season=season,
            rule=rule,
            n_jobs=n_jobs,
        )
    output.show(result, notes)
