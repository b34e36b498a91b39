from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App

from backtest.cli.options import Workers, size
from backtest.cli.output import Output
from backtest.cli.source import DataName, Source
from backtest.cli.trading import (
    DEFAULT_STUDY,
    StrategyFile,
    StudyPath,
    Trading,
    load_strategy,
    show_validation,
)
from backtest.errors import DataError, LeakageError
from backtest.notes import Note

if TYPE_CHECKING:
    from backtest import Study

study = App(name="study")


@study.command
def show(*, study: StudyPath = DEFAULT_STUDY, output: Output = Output()) -> None:
    """List a study's runs, and the state of its vault."""
    output.show(_existing(study).overview())


@study.command
def seal(
    data: DataName,
    /,
    *,
    last: str | None = None,
    study: StudyPath = DEFAULT_STUDY,
    source: Source = Source(),
    output: Output = Output(),
) -> None:
    """Put the end of the data in the vault. Until it is opened, validate stops short of it.

    Parameters
    ----------
    last
        How much to seal: a span such as 2Y, or a count. By default, the last third.
    """
    from backtest import Study

    table, notes = source.load(data)
    kept = Study(study)
    kept.seal(table, size(last) if last else None)
    output.show(kept.overview(), [*notes, Note("method", f"Recorded in the study {study}.")])


@study.command(name="open")
def open_vault(
    code: StrategyFile,
    data: DataName,
    /,
    *,
    again: bool = False,
    study: StudyPath = DEFAULT_STUDY,
    trading: Trading = Trading(),
    source: Source = Source(),
    workers: Workers = Workers(),
    output: Output = Output(),
) -> int:
    """Fix the parameters on the development data, and score the vault. It opens once.

    Parameters
    ----------
    again
        Open a vault that was opened before. Every later result will say so.
    """
    from backtest import validate_vault

    kept, (strategy, grid) = _existing(study), load_strategy(code)
    table, keywords, notes = trading.load(source, data)
    try:
        with workers.started() as n_jobs:
            result = validate_vault(
                strategy, table, study=kept, grid=grid, again=again, n_jobs=n_jobs, **keywords
            )
    except LeakageError as error:
        return output.show_leak(error)
    notes.append(Note("method", f"Recorded in the study {study}."))
    return show_validation(result, notes, output)


def _existing(path: str) -> "Study":
    from backtest import Study

    if not Path(path).expanduser().exists():
        raise DataError(
            f"There is no study at {path}.",
            "`backtest validate` or `backtest study seal` starts one.",
        )
    return Study(path)
