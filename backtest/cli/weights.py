from backtest.cli.options import Window, Workers
from backtest.cli.output import INCONCLUSIVE, CsvPath, Output, write_csv
from backtest.cli.source import DataName, Source
from backtest.cli.trading import StrategyFile, Trading, folds_for, load_strategy
from backtest.errors import LeakageError


def weights(
    code: StrategyFile,
    data: DataName,
    /,
    *,
    csv: CsvPath = None,
    trading: Trading = Trading(),
    window: Window = Window(),
    source: Source = Source(),
    workers: Workers = Workers(),
    output: Output = Output(),
) -> int:
    """Choose and fit as one more fold of validate would, and give the weights to trade next.

    Give it the flags that validate had. It scores nothing, and so needs no study.
    """
    from backtest.data import Dataset
    from backtest.portfolio.settings import TradingSettings
    from backtest.validation.grid import candidates_of
    from backtest.validation.procedure import Procedure

    strategy, grid = load_strategy(code)
    table, keywords, notes = trading.load(source, data)
    dataset, seed, _ = Dataset.of(table), keywords.pop("seed"), keywords.pop("benchmark")
    candidates = candidates_of(strategy, grid, len(dataset.times))
    procedure = Procedure(
        candidates, folds_for(dataset, window, trading), TradingSettings.of(keywords), seed
    )
    try:
        with workers.started() as n_jobs:
            result = procedure.target_weights(dataset, n_jobs)
    except LeakageError as error:
        return output.show_leak(error)
    output.show(result, notes)
    write_csv(result.weights.reset_index(), csv)
    return INCONCLUSIVE if any(note.kind == "unchecked" for note in result.notes) else 0
