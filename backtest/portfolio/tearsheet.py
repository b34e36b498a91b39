"""The charts and tables that a portfolio manager expects of a track record."""

import calendar
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from backtest.data import Column, is_dated, pluralise
from backtest.portfolio.growth import growth
from backtest.report.charts import Chart, Curve, Heatmap
from backtest.report.parts import Part, Section, Table, key_figures_table

if TYPE_CHECKING:
    from backtest.portfolio.performance import Performance

_WORST, _CONTRIBUTORS, _LATEST, _FEWEST_BARS = 5, 5, 10, 20


def overview(
    result: "Performance", name: str, title: str, rivals: Mapping[str, Column] = {}
) -> list[Part]:
    """The equity, the drawdown, and the main figures."""
    traces = [
        Curve(name, result.equity),
        Curve(result.benchmark, growth(result.benchmark_returns), "context"),
        *(Curve(label, growth(returns), "dashed") for label, returns in rivals.items()),
    ]
    positive = all(trace.values.min() > 0 for trace in traces)
    caption = (
        "Growth of 1, net of costs." + " On this scale equal slopes are equal returns." * positive
    )
    fall = [Curve(name, result.drawdown, "area")]
    return [
        Chart("Equity", traces, caption, scale="log" if positive else "linear", level=1),
        Chart("Drawdown", fall, "The loss from the highest equity so far.", scale="percent"),
        _main_figures(result, title),
    ]


def _main_figures(result: "Performance", title: str) -> Table:
    low, high = result.sharpe_interval
    won = f"{result.hit_rate:.0%} of the closed ones won" * (not math.isnan(result.hit_rate))
    rows = [
        ("CAGR", result.cagr, ".2%", f"at {result.periods_per_year:.6g} bars a year"),
        ("volatility", result.volatility, ".2%", ""),
        ("Sharpe", result.sharpe, ".2f", f"95% interval {low:.2f} to {high:.2f}" * (low < high)),
        ("Sortino", result.sortino, ".2f", ""),
        ("worst drawdown", result.max_drawdown, ".2%", ""),
        ("turnover", result.annual_turnover, ".1f", "times the equity, a year"),
        ("exposure", result.exposure, ".0%", "long plus short, on average"),
        ("trades", len(result.trades), ",.0f", won),
        ("alpha", result.alpha, ".2%", f"a year, against {result.alpha_against}"),
        ("beta", result.beta, ".2f", ""),
        ("information ratio", result.information_ratio, ".2f", f"against {result.benchmark}"),
        ("risk-free rate", result.risk_free_rate, ".2%", "a year, on cash"),
    ]
    return key_figures_table(title, rows)


def tear_sheet(result: "Performance", risk: Sequence[Part] = ()) -> list[Part]:
    """The details, which only a page shows. `risk` adds to the part on returns."""
    return [
        Section("Returns and risk", page_only=True),
        *(_by_period(result) if is_dated(result.returns.index) else ()),
        *_rolling(result),
        *_drawdowns(result),
        *risk,
        *(_holdings(result) if len(result.trades) else ()),
    ]


def _by_period(result: "Performance") -> Iterator[Part]:
    if result.periods_per_year >= 12:
        months = result.by("month")["return"]
        periods = pd.PeriodIndex(months.index)
        grid = months.set_axis(pd.MultiIndex.from_arrays([periods.year, periods.month])).unstack()
        grid = grid.reindex(columns=range(1, 13)).set_axis(calendar.month_abbr[1:], axis=1)
        yield Heatmap("Returns by month", grid.rename_axis(None), "In percent.", is_calendar=True)
    years = result.by("year")
    formats = dict.fromkeys(years, ".1%") | {"sharpe": ".2f"}
    caption = f"The benchmark is {result.benchmark}. The first and last years may be partial."
    yield Table("Returns by year", years, formats, caption=caption, whole=True, page_only=True)


def _rolling(result: "Performance") -> Iterator[Part]:
    own, market = (result.excess_returns[name] for name in ("strategy", "benchmark"))
    window = min(max(round(result.periods_per_year), _FEWEST_BARS), len(own) // 3)
    if window < _FEWEST_BARS:
        return
    span = f"Over the last {pluralise(window, 'bar')}"

    def spread(returns: Column) -> Column:
        return returns.rolling(window).std().where(lambda deviation: deviation > 1e-9)

    def sharpe(returns: Column) -> Column:
        return returns.rolling(window).mean() / spread(returns) * math.sqrt(result.periods_per_year)

    sharpes = [Curve("strategy", sharpe(own)), Curve(result.benchmark, sharpe(market), "context")]
    beta = own.rolling(window).cov(market) / spread(market) ** 2
    yield Chart("Rolling Sharpe ratio", sharpes, f"{span}, at a yearly rate.", level=0)
    yield Chart("Rolling beta", [Curve("beta", beta)], f"{span}, to {result.benchmark}.", level=0)


def _drawdowns(result: "Performance") -> Iterator[Part]:
    if len(worst := result.drawdowns.head(_WORST)):
        shown = worst[["depth", "start", "trough", "end", "bars"]]
        shown = shown.assign(end=worst["end"].astype(object).where(worst["end"].notna(), "not yet"))
        caption = "From the peak, through the lowest point, to the recovery."
        yield Table("The worst drawdowns", shown, {"depth": ".1%"}, caption=caption, page_only=True)


def _holdings(result: "Performance") -> Iterator[Part]:
    yield Section("Holdings and trades", page_only=True)
    held = result.holdings
    sides = {"long": held.clip(lower=0).sum(axis=1), "short": held.clip(upper=0).sum(axis=1)}
    traces = [Curve(side, total, "area") for side, total in sides.items() if total.any()]
    yield Chart("Exposure", traces, "As a share of equity, on each bar.", scale="percent", level=0)
    yield _long_against_short(result)
    if len(parts := result.contributions) > 1:
        ranked = parts[parts.any(axis=1)].sort_values("total", ascending=False)
        ends = pd.concat([ranked[:_CONTRIBUTORS], ranked[_CONTRIBUTORS:][-_CONTRIBUTORS:]])
        caption = (
            f"What each added to the bars' returns, summed; of {pluralise(len(ranked), 'asset')}."
        )
        formats = dict.fromkeys(ends, ".1%")
        yield Table("The best and worst contributors", ends, formats, (), caption, page_only=True)
    yield from _trades(result)


def _long_against_short(result: "Performance") -> Table:
    trades, parts = result.trades, result.contributions
    groups = {"long": trades[trades["side"] > 0], "short": trades[trades["side"] < 0]}
    groups = {side: own for side, own in groups.items() if len(own)}
    groups |= {"total": trades} if len(groups) > 1 else {}
    columns = {}
    for side, own in groups.items():
        record = trade_record(own)
        columns[side] = {
            "contribution": f"{parts[side].sum():.1%}",
            "trades": f"{len(own):,}",
            **{
                name.replace("_", " "): "n/a" if math.isnan(value) else format(value, spec)
                for (name, value), spec in zip(record.items(), _RECORD_FORMATS, strict=True)
            },
        }
    caption = (
        "The contribution is the sum of what they added to the bars' returns. The hit rate and "
        "the averages leave out open trades."
    )
    table = pd.DataFrame(columns).rename_axis("")
    return Table("Long against short", table, caption=caption, page_only=True, of_numbers=True)


_RECORD_FORMATS = (".1%", ".2%", ".2%", ",.1f")


def trade_record(trades: pd.DataFrame) -> dict[str, float]:
    """The figures of the closed trades. Each is NaN if no trade counts towards it."""
    closed = trades[trades["reason"] != "open"]
    returns = closed["net_return"]
    return {
        "hit_rate": float((returns > 0).mean()),
        "average_win": float(returns[returns > 0].mean()),
        "average_loss": float(returns[returns <= 0].mean()),
        "average_bars": float(closed["bars"].mean()),
    }


def _trades(result: "Performance") -> Iterator[Part]:
    trades = result.trades
    endings = trades.groupby("reason").agg(
        trades=("bars", "size"), net_return=("net_return", "mean"), bars=("bars", "mean")
    )
    formats = {"net_return": ".2%", "bars": ",.1f", "trades": ","}
    if len(endings.drop("open", errors="ignore")) > 1:
        caption = "The net return and the bars held are averages."
        yield Table("How the trades ended", endings, formats, (), caption, page_only=True)
    latest = trades.tail(_LATEST).assign(side=trades["side"].map({1: "long", -1: "short"}))
    if len(result.contributions) == 1:
        latest = latest.drop(columns="id")
    latest.columns = latest.columns.str.removesuffix("_time").str.replace("_", " ")
    title = "The trades" if len(latest) == len(trades) else f"The last {_LATEST} trades"
    caption = "An open trade is valued at the last close. The result's trades list them all."
    yield Table(title, latest, {"net return": ".2%"}, (), caption, page_only=True)
