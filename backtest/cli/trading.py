"""The arguments that `validate` and `study open` share."""

from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from backtest.cli.options import Window, size
from backtest.cli.output import INCONCLUSIVE, Output
from backtest.cli.source import Source
from backtest.cli.usercode import load_code
from backtest.errors import SettingsError
from backtest.notes import Note

if TYPE_CHECKING:
    from backtest import Validation
    from backtest.data import DataLike, Dataset

DEFAULT_STUDY = ".backtest/study.db"
StrategyFile = Annotated[
    str,
    Parameter(
        name="FILE.py",
        help="A Python file with a function named strategy, or FILE.py:NAME for another. It may "
        "also set a grid, as in grid = {'days': [20, 60]}.",
    ),
]
StudyPath = Annotated[str, Parameter(help="The study's file.")]


def load_strategy(target: str) -> tuple[Any, Any]:
    """The strategy and its grid."""
    names, chosen = load_code(target)
    if (strategy := names.get(chosen or "strategy")) is None:
        raise SettingsError(
            f"{target} does not define strategy.",
            "Add `def strategy(data):`, which returns weights.",
        )
    if isinstance(strategy, FunctionType) and strategy.__name__ == "strategy":
        strategy.__name__ = Path(names["__file__"]).stem  # so that results can be told apart
    return strategy, names.get("grid")


@Parameter(name="*", group="Trading")
@dataclass(frozen=True, kw_only=True)
class Trading:
    column: str | None = None
    """The column to trade, which the strategy gets as close."""
    table: tuple[str, ...] = ()
    """NAME=FILE, such as volume=volume.csv. The strategy then gets a dict, with DATA as prices."""
    cost_bps: str = "5"
    """The cost of trading, in basis points of the amount traded; or a file of them."""
    capital: float | None = None
    """The money that is traded. It adds market impact, which needs the volume."""
    lag: int = 1
    """The weight chosen at t earns the return of bar t + lag."""
    rebalance: str | None = None
    """Trade only on the first bar of each period, as with 1M; or on the last, as with 1ME."""
    kind: Literal["prices", "returns", "excess_returns"] = "prices"
    """What the data holds."""
    risk_free: float = 0
    """The yearly rate on cash, such as 0.04."""
    borrow_fee: str = "0"
    """The yearly rate on short positions; or a file of them."""
    delisting_return: str = "0"
    """What a holding earns when its prices end early; or a file of such returns."""
    fill: Literal["close", "open"] = "close"
    """Trade at the close at which a weight is chosen, or at the next open."""
    universe: str | None = None
    """A file of flags by date and asset, or of assets with their first and last days."""
    gaps: Literal["carry", "close"] | None = None
    """For a holding with no price for over a month: keep it, or sell it at its last price."""
    vouch: tuple[Literal["fills", "exposure", "prices", "universe", "stamps"], ...] = ()
    """Your word that a kind of doubt does not apply. It may be given several times."""
    periods_per_year: float | None = None
    """By default, from the spacing of the dates."""
    benchmark: str | None = None
    """A file or sample of prices, returns or factors. By default, buy and hold."""
    seed: int = 0
    """Seeds the audit's cuts and the bootstrap."""

    def load(self, source: Source, name: str) -> tuple["DataLike", dict[str, Any], list[Note]]:
        """The data, the keywords for the library, and notes on the reading."""
        import pandas as pd

        from backtest.portfolio.market.prices import close_or_all

        data, notes = source.load(name)
        if self.column:
            traded = source.column_of(name, self.column)[0]
            table = pd.DataFrame(data)
            data = table.drop(columns=[traded.name], errors="ignore").assign(close=traded)
            notes.append(Note("method", f"The strategy got {traded.name} as its close column."))
        keywords = {k: v for k, v in vars(self).items() if k not in ("column", "table")}
        keywords["rebalance"] = size(self.rebalance) if self.rebalance else None

        def read(file: str, term: str = "") -> Any:
            table, more = source.terms(term, file) if term else source.load(file)
            notes.extend(more)
            return table

        for term in ("cost_bps", "borrow_fee", "delisting_return"):
            try:
                keywords[term] = float(keywords[term])
            except ValueError:
                keywords[term] = read(keywords[term], term).squeeze(axis=1)
        if self.benchmark:
            rival = close_or_all(pd.DataFrame(read(self.benchmark)))
            rival = rival.rename(columns={"close": Path(self.benchmark).stem})
            keywords["benchmark"] = rival.squeeze(axis=1)
        if self.universe:
            keywords["universe"] = read(self.universe, "universe")
        tables = {key: read(file) for key, file in map(_named_file, self.table)}
        return {"prices": data, **tables} if tables else data, keywords, notes


def _named_file(text: str) -> tuple[str, str]:
    name, _, file = text.partition("=")
    if not (name and file) or name == "prices":
        raise SettingsError(
            f"--table {text} is not a file under a name other than prices.",
            "Write NAME=FILE, as in --table volume=volume.csv.",
        )
    return name, file


def folds_for(data: "Dataset", window: Window, trading: Trading) -> Any:
    from backtest.portfolio.market.bars import Bars
    from backtest.portfolio.settings import TradingSettings
    from backtest.validation.schedule import default_cv

    usual = default_cv(Bars.of(data, TradingSettings(periods_per_year=trading.periods_per_year)))
    return window.splitter(usual.min_train, usual.test_size)


def show_validation(result: "Validation", notes: list[Note], output: Output) -> int:
    """Print it, and give the command's status."""
    output.show(result, notes)
    return INCONCLUSIVE if result.doubts else 0
