"""The command `backtest track`."""

from typing import Annotated

from cyclopts import Parameter

from backtest.cli.output import INCONCLUSIVE, SUCCESS, Output
from backtest.cli.source import ReturnsKind, Source
from backtest.cli.trading import RiskFree, load_cash

BacktestFile = Annotated[
    str, Parameter(name="BACKTEST", help="A file of the backtest's returns, as fractions.")
]
LiveFile = Annotated[str, Parameter(name="LIVE", help="A file of the live returns that follow it.")]


def track(
    past: BacktestFile,
    live: LiveFile,
    /,
    *,
    column: str | None = None,
    kind: ReturnsKind = "returns",
    risk_free: RiskFree = "0",
    periods_per_year: float | None = None,
    source: Source = Source(),
    output: Output = Output(),
) -> int:
    """Test whether live returns are consistent with a backtest. It exits with 3 if they decayed.

    Parameters
    ----------
    column
        The column of returns in both files, by name or by position from 0. By default the only one.
    periods_per_year
        By default, from the spacing of the dates.
    """
    import backtest

    past_returns, notes = source.load_returns(past, column, kind)
    live_returns, live_notes = source.load_returns(live, column, kind)
    cash, cash_notes = load_cash(source, "risk_free", risk_free)
    record = backtest.evaluate_returns(
        past_returns, risk_free=cash, periods_per_year=periods_per_year
    )
    tracking = record.track(live_returns, risk_free=cash)
    output.show(tracking, notes + live_notes + cash_notes)
    return SUCCESS if tracking.alarm is None else INCONCLUSIVE
