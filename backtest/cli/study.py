"""The commands `backtest study show`, `seal` and `open`.

A study is a file that records every run of `validate`. Its vault is the end of the data, which is
held back from those runs, and is scored once.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App

from backtest.cli.options import Workers, parse_optional_size
from backtest.cli.output import Output
from backtest.cli.source import DataName, Source
from backtest.cli.trading import (
    DEFAULT_STUDY,
    Label,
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
    output.show(_existing_study(study).overview())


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
    study_record = Study(study)
    study_record.seal(table, parse_optional_size(last))
    notes.append(Note("method", f"Recorded in the study {study}."))
    output.show(study_record.overview(), notes)


@study.command(name="open")
def open_vault(
    code: StrategyFile,
    data: DataName,
    /,
    *,
    again: bool = False,
    label: Label = None,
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

    study_record = _existing_study(study)
    strategy, grid = load_strategy(code)
    table, keywords, notes = trading.load(source, data)
    try:
        with workers.started() as n_jobs:
            result = validate_vault(
                strategy,
                table,
                study=study_record,
                grid=grid,
                again=again,
                label=label,
                n_jobs=n_jobs,
                **keywords,
            )
    except LeakageError as error:
        return output.show_leak(error)
    notes.append(Note("method", f"Recorded in the study {study}."))
    return show_validation(result, notes, output)


def _existing_study(path: str) -> "Study":
    """Return the study at this path. Unlike `Study(path)`, this starts none."""
    from backtest import Study

    file = Path(path).expanduser()
    if not file.exists() or file.stat().st_size == 0:
        raise DataError(
            f"There is no study at {path}.",
            "`backtest validate` or `backtest study seal` starts one.",
        )
    return Study(path)
