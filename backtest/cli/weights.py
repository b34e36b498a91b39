"""The command `backtest weights`."""

from backtest.cli.options import Window, Workers
from backtest.cli.output import INCONCLUSIVE, SUCCESS, CsvPath, Output, write_csv
from backtest.cli.source import DataName, Source
from backtest.cli.trading import StrategyFile, Trading, load_strategy, splitter_for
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
    from backtest.portfolio.market.bars import Bars
    from backtest.portfolio.settings import TradingSettings
    from backtest.splits.forward import ExpandingWindow, RollingOrigin
    from backtest.validation.grid import candidates_of
    from backtest.validation.procedure import Procedure
    from backtest.validation.schedule import Schedule

    strategy, grid = load_strategy(code)
    table, keywords, notes = trading.load(source, data)
    dataset = Dataset.of(table)
    seed = keywords.pop("seed")
    del keywords["benchmark"]  # nothing is scored, so there is nothing to compare with it

    candidates = candidates_of(strategy, grid, len(dataset.times))
    cv = splitter_for(dataset, window, trading)
    settings = TradingSettings.of(keywords)
    if not isinstance(cv, ExpandingWindow | RollingOrigin):
        # Folds that are counted from the end go on as rows arrive, as they do after `validate`.
        cv = Schedule.of(dataset, Bars.of(dataset, settings), cv).splitter(cv)
    procedure = Procedure(candidates, cv, settings, seed)
    try:
        with workers.started() as n_jobs:
            result = procedure.target_weights(dataset, n_jobs)
    except LeakageError as error:
        return output.show_leak(error)

    output.show(result, notes)
    write_csv(result.weights.reset_index(), csv)
    has_unchecked = any(note.kind == "unchecked" for note in result.notes)
    return INCONCLUSIVE if has_unchecked else SUCCESS
