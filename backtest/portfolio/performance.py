"""The figures that describe a series of net returns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Floats, count, show_time
from backtest.notes import Note
from backtest.portfolio.bars import Bars
from backtest.portfolio.benchmark import Benchmark, buy_and_hold
from backtest.portfolio.cash import yearly_rate
from backtest.portfolio.ledger import Ledger, excess_returns, observed
from backtest.report.charts import Chart, Trace
from backtest.report.parts import Headline, Report, Table, figures
from backtest.report.result import Result
from backtest.stats.regression import regress
from backtest.stats.sharpe import sharpe_margin, sharpe_ratio

UNAUDITED = Note(
    "unchecked",
    "In sample and unaudited: nothing checked the weights for look-ahead. validate does.",
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Performance(Result):
    """Net returns, and figures that are all per year except the drawdown and the exposure."""

    returns: "pd.Series[float]"
    turnover: "pd.Series[float]"
    """The trades that set up each bar's holding, as a fraction of equity."""
    buy_and_hold: "pd.Series[float]"
    """The returns of the traded assets, bought in equal weights."""
    periods_per_year: float
    risk_free_rate: float
    """What cash earned over these bars, as a yearly rate."""
    cagr: float
    volatility: float
    sharpe: float
    sharpe_interval: tuple[float, float]
    """With 95% confidence."""
    sortino: float
    max_drawdown: float
    annual_turnover: float
    exposure: float
    """The mean of the sum of absolute weights."""
    alpha: float
    beta: float
    """Against the benchmark; or against the first of several factors."""
    delistings: int
    """How many holdings were closed because their prices ended."""
    _benchmark: str
    _holdings: pd.DataFrame

    @property
    def holdings(self) -> pd.DataFrame:
        """Each asset's weight as each bar opens."""
        return self._holdings

    @property
    def equity(self) -> "pd.Series[float]":
        return growth(self.returns).rename("equity")

    @property
    def drawdown(self) -> "pd.Series[float]":
        return pd.Series(
            _share_of_peak(self.equity.to_numpy()) - 1, self.returns.index, name="drawdown"
        )

    def headline(self) -> Headline:
        first, last = map(show_time, self.returns.index[[0, -1]])
        return Headline(
            f"Net Sharpe {self.sharpe:.2f}, CAGR {self.cagr:.1%} and worst drawdown "
            f"{self.max_drawdown:.1%}, over {count(len(self.returns), 'bar')} from "
            f"{first} to {last}."
        )

    def table(self, title: str) -> Table:
        low, high = self.sharpe_interval
        rows = [
            ("CAGR", self.cagr, ".2%", f"at {self.periods_per_year:.6g} bars a year"),
            ("volatility", self.volatility, ".2%", ""),
            ("Sharpe", self.sharpe, ".2f", f"95% interval {low:.2f} to {high:.2f}" * (low < high)),
            ("Sortino", self.sortino, ".2f", ""),
            ("worst drawdown", self.max_drawdown, ".2%", ""),
            ("turnover", self.annual_turnover, ".1f", "times the equity, a year"),
            ("exposure", self.exposure, ".0%", "long plus short, on average"),
            ("alpha", self.alpha, ".2%", f"a year, against {self._benchmark}"),
            ("beta", self.beta, ".2f", ""),
            ("risk-free rate", self.risk_free_rate, ".2%", "a year, on cash"),
        ]
        return figures(title, rows)

    def charts(self, name: str, rivals: Mapping[str, "pd.Series[float]"] = {}) -> list[Chart]:
        traces = [
            Trace(name, self.equity),
            Trace("buy and hold", growth(self.buy_and_hold), "context"),
        ]
        traces += [Trace(label, growth(returns), "dashed") for label, returns in rivals.items()]
        positive = all(trace.values.min() > 0 for trace in traces)
        caption = (
            "Growth of 1, net of costs."
            + " On this scale equal slopes are equal returns." * positive
        )
        return [
            Chart("Equity", traces, caption, scale="log" if positive else "linear", level=1),
            Chart(
                "Drawdown",
                [Trace(name, self.drawdown, "area")],
                "The loss from the highest equity so far.",
                scale="percent",
            ),
        ]

    def report(self) -> Report:
        evidence: list[Table | Chart] = [*self.charts("strategy"), self.table("Performance")]
        return Report("Simulation", self.headline(), evidence, self.notes)


def growth(returns: "pd.Series[float]") -> "pd.Series[float]":
    return (1 + returns).cumprod()


def _share_of_peak(equity: Floats) -> Floats:
    # Floats that are not negative sort as their bits do, and integers accumulate much faster.
    peak = np.maximum(equity, 1.0)
    np.maximum.accumulate(peak.view(np.int64), axis=-1, out=peak.view(np.int64))
    return np.asarray(np.divide(equity, peak, out=peak))


def growth_figures(returns: Floats, years: Any) -> tuple[Any, Any]:
    """The CAGR and the worst drawdown of a series, or of each row."""
    with np.errstate(over="ignore", invalid="ignore"):
        equity = returns + 1
        equity.cumprod(axis=-1, out=equity)
        return equity[..., -1] ** (1 / years) - 1, _share_of_peak(equity).min(axis=-1) - 1


def performance_of(
    ledger: Ledger, bars: Bars, span: slice, benchmark: Benchmark | None = None
) -> Performance:
    assets, times, per_year = ledger.assets, bars.times[span], ledger.assets.per_year
    net, held, root = ledger.net[span], ledger.held[span], math.sqrt(per_year)
    excess, passive = excess_returns(ledger, bars, span), buy_and_hold(assets, bars, span.start)
    benchmark = benchmark or Benchmark("buy and hold", (passive - bars.cash)[:, None])
    fit = regress(excess, observed(benchmark.excess, assets, span))
    sharpe, downside = sharpe_ratio(excess), math.sqrt(np.square(np.minimum(excess, 0)).mean())
    margin = math.nan if math.isnan(sharpe) else sharpe_margin(excess)
    exits = (
        np.arange(len(ledger.net))[span, None] == assets.last + 1
        if assets.listed is not None
        else False
    )
    delistings = int(np.count_nonzero(held * exits))
    years = (len(net) - (span.start == 0)) / bars.periods_per_year
    cagr, max_drawdown = map(float, growth_figures(net, years))

    series: dict[str, Any] = {
        "returns": net,
        "turnover": ledger.turnover[span],
        "buy_and_hold": passive[span],
    }
    result = Performance(
        **{name: pd.Series(values, times, name=name) for name, values in series.items()},  # type: ignore[arg-type]
        periods_per_year=per_year,
        risk_free_rate=yearly_rate(bars.cash[span][span.start == 0 :], bars.periods_per_year),
        cagr=cagr,
        volatility=float(
            observed(ledger.net, assets, span).std(ddof=min(len(excess) - 1, 1)) * root
        ),
        sharpe=sharpe * root,
        sharpe_interval=((sharpe - margin) * root, (sharpe + margin) * root),
        sortino=float(excess.mean() / downside * root) if downside >= 1e-14 else math.nan,
        max_drawdown=max_drawdown,
        annual_turnover=float(ledger.turnover[span].sum() / years),
        exposure=float(np.abs(held).sum(axis=1).mean()),
        alpha=fit.alpha * per_year,
        beta=float(fit.betas[0]),
        delistings=delistings,
        _benchmark=benchmark.name,
        _holdings=pd.DataFrame(held, times, assets.names),
    )
    return replace(
        result, notes=_notes(result, ledger, bars, len(net) - len(excess) - (span.start == 0))
    )


def _notes(result: Performance, ledger: Ledger, bars: Bars, unpriced: int) -> tuple[Note, ...]:
    notes = list(bars.notes)
    if math.isnan(result.sharpe):
        notes.append(
            Note(
                "undefined",
                "The Sharpe ratio is undefined, because the excess returns do not vary.",
            )
        )
    if math.isnan(result.sortino):
        notes.append(
            Note("undefined", "The Sortino ratio is undefined, because no bar lost money.")
        )
    if unpriced > 0:
        notes.append(
            Note(
                "method",
                f"No asset has a price on {count(unpriced, 'bar')}, which do not count as "
                f"observations.",
            )
        )
    if result.delistings:
        notes.append(
            Note(
                "assumed",
                f"Closed {count(result.delistings, 'holding')} whose prices ended, at the last "
                f"price and a delisting return of {bars.terms.delisting_return:.0%}.",
            )
        )
    if ledger.ruin is not None:
        notes.append(
            Note(
                "warning", f"Ruin: the equity reached zero on {show_time(bars.times[ledger.ruin])}."
            )
        )
    return tuple(notes)
