from backtest.cli.options import Window, Workers
from backtest.cli.output import INCONCLUSIVE, Output
from backtest.cli.source import DataName, Source
from backtest.cli.trading import DEFAULT_STUDY, StrategyFile, StudyPath, Trading, load_strategy
from backtest.errors import FitError, LeakageError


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
    """Audit a strategy, walk it forward net of costs, and judge it. Exits with 1 for a leak.

    Parameters
    ----------
    no_study
        Record nothing, and judge this run as if it were the first.
    """
    import backtest
    from backtest.trading.market import Market
    from backtest.trading.setup import default_cv
    from backtest.trading.terms import Terms

    strategy, grid = load_strategy(code)
    table, keywords, notes = trading.load(source, data)
    kept = None if no_study else backtest.Study(study)
    if kept:
        table, vault_start = kept.development(table)
        notes.append(f"Recorded in the study {study}; --no-study records nothing.")
        if vault_start:
            notes.append(f"The data was cut before {vault_start}, where the study's vault starts.")
    usual = default_cv(Market.of(table, Terms(periods_per_year=trading.periods_per_year)))
    cv = window.splitter(usual.min_train, usual.test_size)
    try:
        with workers.started() as n_jobs:
            result = backtest.validate(
                strategy, table, grid=grid, cv=cv, study=kept, n_jobs=n_jobs, **keywords
            )
    except LeakageError as error:
        return output.show_leak(error)
    except FitError as error:
        if "KeyError: 'close'" not in str(error):
            raise
        raise FitError(f"{error} The data has no close column; name one with --column.") from error
    output.show(result, notes)
    return INCONCLUSIVE if any(audit.reasons for audit in result.audits) else 0
