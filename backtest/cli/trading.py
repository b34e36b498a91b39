"""The arguments that `validate` and `study open` share."""

from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from backtest.cli.options import size
from backtest.cli.output import INCONCLUSIVE, Output
from backtest.cli.source import Source
from backtest.cli.usercode import load_code
from backtest.errors import SettingsError
from backtest.notes import Note

if TYPE_CHECKING:
    from backtest import Validation
    from backtest.data import Frame

DEFAULT_STUDY = ".backtest/study.db"
StrategyFile = Annotated[
    str,
    Parameter(name="FILE.py", help="A Python file that defines strategy and, if it likes, grid."),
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
    cost_bps: float = 5
    """The cost of trading, in basis points of the amount traded."""
    lag: int = 1
    """The weight chosen at t earns the return of bar t + lag."""
    rebalance: str | None = None
    """Trade only on the first bar of each period, such as 1M."""
    kind: Literal["prices", "returns", "excess_returns"] = "prices"
    """What the data holds."""
    risk_free: float = 0
    """The yearly rate on cash, such as 0.04."""
    borrow_fee: float = 0
    """The yearly rate on short positions."""
    delisting_return: float = 0
    """What a holding earns when its prices end early."""
    fill: Literal["close", "open"] = "close"
    """Trade at the close at which a weight is chosen, or at the next open."""
    universe: str | None = None
    """A file of flags, 1 or 0, by date and asset. Nothing outside it is held."""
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

    def load(self, source: Source, name: str) -> tuple["Frame", dict[str, Any], list[Note]]:
        """The data, the keywords for the library, and notes on the reading."""
        import pandas as pd

        data, notes = source.load(name)
        if self.column:
            traded = source.column_of(name, self.column)[0]
            table = pd.DataFrame(data)
            data = table.drop(columns=[traded.name], errors="ignore").assign(close=traded)
            notes.append(Note("method", f"The strategy got {traded.name} as its close column."))
        keywords = {key: value for key, value in vars(self).items() if key != "column"}
        keywords["rebalance"] = size(self.rebalance) if self.rebalance else None
        if self.benchmark:
            rival, more = source.load(self.benchmark)
            keywords["benchmark"], notes = pd.DataFrame(rival).squeeze(axis=1), notes + more
        if self.universe:
            keywords["universe"], more = source.load(self.universe)
            notes += more
        return data, keywords, notes


def show_validation(result: "Validation", notes: list[Note], output: Output) -> int:
    """Print it, and give the command's status."""
    output.show(result, notes)
    return INCONCLUSIVE if result.doubts else 0
