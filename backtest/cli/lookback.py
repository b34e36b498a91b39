"""The command `backtest lookback`. A lookback is the length of a rolling training window."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from backtest.cli.options import (
    ModelName,
    Workers,
    parse_model,
    parse_size,
    split_list,
)
from backtest.cli.output import Output, write_csv
from backtest.cli.source import DataName, Target
from backtest.errors import SettingsError, require_count
from backtest.notes import Note, Option

if TYPE_CHECKING:
    from backtest.data import Column
    from backtest.selection.forecast import Forecast
    from backtest.selection.lookback import LookbackSelection

_CsvPath = Annotated[
    Path | None,
    Parameter(
        group="Output",
        help="Also write the scores, or with --steps the forecast, to this new file.",
    ),
]


def lookback(
    data: DataName,
    /,
    *,
    model: ModelName = "ar:1",
    lookbacks: str | None = None,
    halflives: str | None = None,
    test_size: str = "1",
    step: str | None = None,
    gap: str = "0",
    loss: str = "mse",
    season: int = 1,
    rule: Literal["min", "paired_se", "one_se"] = "min",
    steps: int | None = None,
    blend: bool = False,
    csv: _CsvPath = None,
    target: Target = Target(),
    workers: Workers = Workers(),
    output: Output = Output(),
) -> None:
    """Choose the length of the training window, scoring every length on the same dates.

    Parameters
    ----------
    lookbacks
        Counts, spans or expanding, as in 60,250,2Y,expanding. By default, up to seven counts
        that reach half of the data, and expanding.
    halflives
        Also try all history, with weights that halve at these ages, as in 20,1Y. For the models
        mean and ar.
    test_size
        The length of each test block.
    step
        How far apart the test blocks start. By default, their length.
    gap
        How much to leave out before each test block.
    loss
        mse, rmse, mae, mape, smape, wape, mase, rmsse or qlike.
    season
        The season by which mase and rmsse are scaled.
    rule
        min takes the least loss. paired_se takes the longest window whose difference from that is
        within one standard error; one_se is the classic, looser form of that rule.
    steps
        Forecast this far past the data, with the chosen lookback.
    blend
        Forecast with all the lookbacks instead, weighted by their recent losses.
    """
    from backtest.selection.lookback import select_lookback

    if steps is not None:
        require_count(1, steps=steps)
    elif blend:
        raise SettingsError("--blend is for a forecast.", "Add --steps, as in --steps 3.")
    y, notes = target.series(data)
    forecaster = parse_model(model)
    notes.append(Note("method", f"The model is {forecaster!r}; see ", Option("model"), "."))

    # Warnings are recorded, so that they can be shown among the result's notes.
    with workers.started() as n_jobs, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        result = select_lookback(
            forecaster,
            y,
            lookbacks=_sizes(lookbacks) if lookbacks else None,
            halflives=_sizes(halflives) if halflives else (),
            test_size=parse_size(test_size),
            step=None if step is None else parse_size(step),
            gap=parse_size(gap),
            loss=loss,
            season=season,
            rule=rule,
            n_jobs=n_jobs,
        )
        forecast = None if steps is None else _forecast(result, y, steps, blend=blend)

    warning_notes = [Note("warning", str(warning.message)) for warning in caught]
    output.show(forecast or result, [*notes, *warning_notes])
    write_csv(forecast.forecast if forecast else result.table.reset_index(), csv)


def _forecast(result: "LookbackSelection", y: "Column", steps: int, *, blend: bool) -> "Forecast":
    """Return the forecast of the chosen lookback, or of the blend, as a result to show."""
    from backtest.selection.forecast import Forecast
    from backtest.selection.lookback.forecast import BlendForecast

    if blend:
        return BlendForecast.of_blend(result, y, steps)
    return replace(Forecast.of(result, y, steps), model=f"The lookback {result.best}")


def _sizes(text: str) -> list[int | str]:
    return [parse_size(item) for item in split_list(text)]
