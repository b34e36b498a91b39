from backtest.cli.options import Window, Workers
from backtest.cli.output import Output
from backtest.cli.source import DataName, Source
from backtest.cli.trading import (
    DEFAULT_STUDY,
    StrategyFile,
    StudyPath,
    Trading,
    folds_for,
    load_strategy,
    show_validation,
)
from backtest.errors import FitError, LeakageError
from backtest.notes import Note


def validate(
    code: StrategyFile,
    data: DataName,
    /,
    *,
    study: StudyPath = DEFAULT_STUDY,
    no_study: bool = False,
    trading: Trading = Trading(),
    window: Window = Window(),
    source: Source = Source(),
    workers: Workers = Workers(),
    output: Output = Output(),
) -> int:
    """Audit a strategy, walk it forward net of costs, and judge it.

    It exits with 1 for a leak, and with 3 if a doubt remains.

    Parameters
    ----------
    no_study
        Record nothing, and judge this run as if it were the first.
    """
    import backtest
    from backtest.data import Dataset

    strategy, grid = load_strategy(code)
    table, keywords, notes = trading.load(source, data)
    kept, dataset = None if no_study else backtest.Study(study), Dataset.of(table)
    if kept:
        dataset, vault_start = kept.development(dataset)
        notes.append(Note("method", f"Recorded in the study {study}; --no-study records nothing."))
        if vault_start:
            text = f"The data was cut before {vault_start}, where the study's vault starts."
            notes.append(Note("method", text))
    cv, known = folds_for(dataset, window, trading), dataset.until(dataset.last)
    try:
        with workers.started() as n_jobs:
            result = backtest.validate(
                strategy, known, grid=grid, cv=cv, study=kept, n_jobs=n_jobs, **keywords
            )
    except LeakageError as error:
        return output.show_leak(error)
    except FitError as error:
        if "close" in getattr(table, "columns", ()) or trading.table:
            raise
        remedy = (
            "The strategy got one table, with no close column. If it needs that column, name it "
            "with --column; if it needs a dict of tables, add the others with --table."
        )
        raise FitError(error.problem, remedy) from error
    return show_validation(result, notes, output)
