"""`Performance`: the result that describes a strategy's net returns, holdings and trades.

What comes from the returns alone is worked out in `figures.py`. This file adds what needs the
ledger. Bar t runs from close t - 1 to close t, so the data's first row ends no bar.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Column, Floats, Times, is_dated, pluralise, show_time
from backtest.data.calendar import spelled_dates
from backtest.notes import Note
from backtest.portfolio.benchmark import BUY_AND_HOLD, Benchmark, benchmark_of
from backtest.portfolio.figures import (
    ReturnFigures,
    period_table,
    undefined_ratio_notes,
)
from backtest.portfolio.growth import drawdown_of, drawdown_table, growth
from backtest.portfolio.ledger import Ledger, excess_returns, income_received, observed
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.market.cash import yearly_rate
from backtest.portfolio.orders import Instructions
from backtest.portfolio.tearsheet import overview, returns_overview, tear_sheet
from backtest.portfolio.trades import contribution_table, trade_record, trade_table
from backtest.report.parts import Headline, Report
from backtest.report.result import Result

# Above this share of the weights on assets outside the universe, a note says so. A little is
# normal: an asset may leave between two rebalances.
_MAX_SHARE_OUTSIDE = 0.05

# What `to_dict` gives of the properties that stand for a figure or for a benchmark's returns.
_ON_DEMAND = (
    "buy_and_hold",
    "benchmark_returns",
    "cagr",
    "volatility",
    "sharpe",
    "sharpe_interval",
    "sortino",
    "max_drawdown",
    "alpha",
    "beta",
    "information_ratio",
)

UNAUDITED = Note(
    "unchecked",
    "In sample and unaudited: nothing checked the weights for look-ahead. validate does.",
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Performance(Result):
    """The net returns of a strategy, with their figures and trades.

    `simulate` returns one, and a `Validation` has one for its walk forward. Returns are fractions,
    and are net of costs. An excess return is a return less what cash earns.

    Attributes
    ----------
    returns
        The net return of each bar.
    dates
        The times of the returns, as dates where they are integers that were read as such.
    equity
        What a stake of 1 has grown to at each close.
    drawdown
        How far the equity is below its peak at each close, as zero or a negative fraction.
    holdings
        Each asset's weight as each bar opens.
    turnover
        The trades that set up each bar's holding, as a fraction of equity.
    excess_returns
        Those of the `strategy` and of the `benchmark`, without the bars on which nothing has a
        price.
    buy_and_hold
        The returns of the traded assets, bought in equal weights.
    benchmark, benchmark_returns
        The name and the returns of the benchmark that was given. With several factors or no
        benchmark, they are those of buy and hold.
    periods_per_year
        How many bars make a year, for the yearly figures.
    risk_free_rate
        What cash earned over these bars, as a yearly rate.
    cagr
        The compound growth of the equity, a year.
    volatility
        The standard deviation of the returns, a year.
    sharpe, sharpe_interval
        The yearly Sharpe ratio of the excess returns, and its 95% confidence interval.
    sortino
        The yearly Sortino ratio: the mean excess return over the root mean square of the losses,
        taken over all bars.
    max_drawdown
        The deepest fall from a peak, as a negative fraction.
    annual_turnover
        How many times the equity is traded in a year.
    exposure
        Longs plus shorts as a fraction of equity, on average.
    income
        What the holdings received a year from the `income` that was given, less what the shorts
        paid, as a fraction of equity. It is part of the returns, and 0 if none was given.
    alpha, alpha_against
        The yearly excess return that the benchmark or the factors do not explain, and their name.
    beta
        The slope on the benchmark, or on the first of several factors.
    information_ratio
        The yearly Sharpe ratio of the returns less `benchmark_returns`.
    delistings
        How many holdings were closed because their prices ended.
    drawdowns
        One row for each fall from a peak, the deepest first: `start` (the peak), `trough`, `end`
        (missing until the peak is regained), `depth` and `bars`.
    trades
        One row for each trade: `id`, `side`, `entry_time`, `entry_price`, `exit_time`,
        `exit_price`, `net_return`, `bars` and `reason`. With weights, a trade lasts while an
        asset is held on one side. The reason is "signal", "stop_loss", "take_profit",
        "trailing_stop", "max_bars", "universe", "delisted", "ruin", or "open" for a trade that
        is valued at the last close.
    hit_rate
        The share of the closed trades that made money after costs.
    average_win, average_loss
        The mean net return of the closed trades that made money, and of the others.
    average_bars
        How many bars a closed trade was held, on average.
    contributions
        By asset, what its `long` and its `short` trades added to the bars' returns, and their
        `total`. With the interest on cash, they sum as `returns` do.

    Notes
    -----
    A figure that is undefined is NaN. A trade's net return is its profit after costs, over its
    largest ordered weight times the equity at its entry. The Sharpe interval comes from the delta
    method (Lo 2002), with a variance that allows for autocorrelation (Lazarus and others 2018).

    Examples
    --------
    >>> import backtest as bt
    >>> close = bt.load_sample("sp500")["close"]
    >>> result = bt.simulate(close > close.rolling(200).mean(), close)
    >>> print(f"{result.sharpe:.2f} {result.cagr:.1%} {result.max_drawdown:.1%}")
    0.29 2.6% -26.4%
    >>> result.drawdowns.head(2).round({"depth": 3})
           start     trough        end  depth  bars
    0 1999-12-31 2003-04-21 2007-04-16 -0.264  1830
    1 2007-07-19 2009-07-13 2010-03-16 -0.222   669
    """

    returns: "pd.Series[float]"
    turnover: "pd.Series[float]"
    benchmark: str
    periods_per_year: float
    risk_free_rate: float
    annual_turnover: float
    exposure: float
    income: float
    alpha_against: str
    delistings: int
    _figures: ReturnFigures
    _observed_times: Times
    """The times of the bars that count as observations."""
    _passive: Floats
    _benchmark_returns: Floats
    _has_dates: bool
    _equity_times: Times
    """The times of the returns, after that of the close before the first, if there is one."""
    _trading: "_Trading | _NoTrading"

    # These need only the returns.

    @property
    def cagr(self) -> float:
        return self._figures.cagr_and_max_drawdown[0]

    @property
    def max_drawdown(self) -> float:
        return self._figures.cagr_and_max_drawdown[1]

    @property
    def volatility(self) -> float:
        return self._figures.volatility

    @property
    def sharpe(self) -> float:
        return self._figures.sharpe

    @property
    def sharpe_interval(self) -> tuple[float, float]:
        return self._figures.sharpe_interval

    @property
    def sortino(self) -> float:
        return self._figures.sortino

    @property
    def alpha(self) -> float:
        return self._figures.alpha_and_beta[0]

    @property
    def beta(self) -> float:
        return self._figures.alpha_and_beta[1]

    @property
    def information_ratio(self) -> float:
        return self._figures.information_ratio

    @cached_property
    def buy_and_hold(self) -> "pd.Series[float]":
        return pd.Series(self._passive, self.returns.index, name="buy_and_hold", copy=True)

    @cached_property
    def benchmark_returns(self) -> "pd.Series[float]":
        times = self.returns.index
        return pd.Series(self._benchmark_returns, times, name=self.benchmark, copy=True)

    @cached_property
    def excess_returns(self) -> pd.DataFrame:
        """Of the strategy and the benchmark, above cash, on the bars that are observations."""
        columns = {"strategy": self._figures.excess, "benchmark": self._figures.benchmark}
        return pd.DataFrame(columns, self._observed_times)

    @property
    def dates(self) -> Times:
        """The times of the returns, with any integers that were read as dates replaced by those."""
        return self._on_dates(self.returns).index

    def _on_dates(self, series: Column) -> Column:
        return series.set_axis(spelled_dates(series.index)) if self._has_dates else series

    @property
    def equity(self) -> "pd.Series[float]":
        return growth(self.returns).rename("equity")

    @property
    def drawdown(self) -> "pd.Series[float]":
        depths = drawdown_of(self.equity.to_numpy())
        return pd.Series(depths, self.returns.index, name="drawdown")

    @cached_property
    def drawdowns(self) -> pd.DataFrame:
        """One row for each fall from a peak."""
        returns = self.returns.reindex(self._equity_times, fill_value=0.0)
        if returns.iloc[0]:  # no close comes before it, so the start goes by the first bar's time
            returns = pd.concat([returns.iloc[:1] * 0.0, returns])
        return drawdown_table(growth(returns))

    def by(self, period: str) -> pd.DataFrame:
        """Break the performance down by calendar year or month.

        Parameters
        ----------
        period
            "year" or "month". The bars must have dates.

        Returns
        -------
        DataFrame
            For each period: the `return`, the `benchmark`'s return, the yearly `sharpe` ratio, and
            the `max_drawdown` within the period. The Sharpe ratio is NaN for a period with fewer
            than 10 bars, or with returns that do not vary.
        """
        returns = self._on_dates(self.returns)
        benchmark = self._on_dates(self.benchmark_returns)
        excess = self._on_dates(self.excess_returns["strategy"])
        return period_table(period, returns, benchmark, excess, self.periods_per_year)

    # These need the ledger.

    @property
    def holdings(self) -> pd.DataFrame:
        """Each asset's weight as each bar opens."""
        return self._trading.holdings()

    @cached_property
    def trades(self) -> pd.DataFrame:
        """One row for each trade."""
        return self._trading.trades()

    @cached_property
    def contributions(self) -> pd.DataFrame:
        """By asset: long, short and total. With the interest on cash, they sum as `returns` do."""
        return self._trading.contributions()

    @property
    def hit_rate(self) -> float:
        """The share of the closed trades that made money after costs."""
        return trade_record(self.trades)["hit_rate"]

    @property
    def average_win(self) -> float:
        return trade_record(self.trades)["average_win"]

    @property
    def average_loss(self) -> float:
        return trade_record(self.trades)["average_loss"]

    @property
    def average_bars(self) -> float:
        """How long a closed trade was held."""
        return trade_record(self.trades)["average_bars"]

    def _derived(self) -> dict[str, Any]:
        derived: dict[str, Any] = {
            **{name: getattr(self, name) for name in _ON_DEMAND},
            **trade_record(self.trades),
            "trades": self.trades,
            "drawdowns": self.drawdowns,
            "contributions": self.contributions,
        }
        if self._has_dates:
            derived["by_year"] = self.by("year")
            derived["by_month"] = self.by("month")
        return derived

    def headline(self) -> Headline:
        first = show_time(self.returns.index[0])
        last = show_time(self.returns.index[-1])
        return Headline(
            f"Net Sharpe {self.sharpe:.2f}, CAGR {self.cagr:.1%} and worst drawdown "
            f"{self.max_drawdown:.1%}, over {pluralise(len(self.returns), 'bar')} from "
            f"{first} to {last}."
        )

    def report(self) -> Report:
        was_simulated = isinstance(self._trading, _Trading)
        main_parts = overview if was_simulated else returns_overview
        evidence = [*main_parts(self, "strategy", "Performance"), *tear_sheet(self)]
        return Report(
            "Simulation" if was_simulated else "Returns", self.headline(), evidence, self.notes
        )


@dataclass(frozen=True, eq=False)
class _Trading:
    """A ledger with the `times` of all its rows, and the `span` of them that a result reports."""

    ledger: Ledger
    times: Times
    span: slice

    def holdings(self) -> pd.DataFrame:
        held = self.ledger.fills.held[self.span]
        return pd.DataFrame(held, self.times[self.span], self.ledger.assets.names, copy=True)

    def trades(self) -> pd.DataFrame:
        return trade_table(self.ledger, self.times, self.span)

    def contributions(self) -> pd.DataFrame:
        return contribution_table(self.ledger, self.span)


@dataclass(frozen=True, eq=False)
class _NoTrading:
    """What stands in for the ledger of returns that came without one: empty tables."""

    times: Times

    def holdings(self) -> pd.DataFrame:
        return pd.DataFrame(index=self.times)

    def trades(self) -> pd.DataFrame:
        return pd.DataFrame(columns=["net_return", "bars", "reason"], dtype=float)

    def contributions(self) -> pd.DataFrame:
        return pd.DataFrame(columns=["long", "short", "total"], dtype=float)


def performance_of_returns(returns: Floats, bars: Bars, given: Benchmark | None) -> Performance:
    """Return the performance of bare returns, with one for each bar or else NaN.

    The alpha is against `given`, which is also the benchmark that is shown unless it has several
    factors. What cannot be known is NaN or empty, as is the name of a benchmark that is not there.
    """
    rows = np.flatnonzero(~np.isnan(returns))
    times = bars.times.take(rows)
    cash = bars.cash[rows]
    excess = returns[rows] - cash
    years = bars.years(slice(rows[0], rows[-1] + 1))
    factors = np.full((len(rows), 1), np.nan) if given is None else given.excess_where_known[rows]
    is_shown = given is not None and not given.factors
    benchmark_excess = factors[:, 0] if is_shown else np.full(len(rows), np.nan)
    figures = ReturnFigures(
        returns=returns[rows],
        years=years,
        observed=returns[rows],
        excess=excess,
        benchmark=benchmark_excess,
        factors=factors,
        per_year=bars.periods_per_year,
    )
    name = given.name if given is not None and is_shown else ""
    # Prices give the benchmark no return on the first bar, so its equity starts from there.
    shown = np.nan_to_num(benchmark_excess + cash) if is_shown else benchmark_excess
    return Performance(
        returns=pd.Series(returns[rows], times, name="returns"),
        turnover=pd.Series(np.nan, times, name="turnover"),
        benchmark=name,
        periods_per_year=bars.periods_per_year,
        risk_free_rate=yearly_rate(cash, len(cash) / years),
        annual_turnover=math.nan,
        exposure=math.nan,
        income=math.nan,
        alpha_against="" if given is None else given.name,
        delistings=0,
        notes=tuple(undefined_ratio_notes(figures, has_benchmark=is_shown)),
        _figures=figures,
        _passive=np.full(len(rows), np.nan),
        _benchmark_returns=shown,
        _observed_times=times,
        _has_dates=is_dated(bars.dates),
        _equity_times=times,
        _trading=_NoTrading(times),
    )


def performance_of(
    orders: Instructions, ledger: Ledger, bars: Bars, span: slice, given: Benchmark | None = None
) -> Performance:
    """Return the performance of some orders, whose accounts are `ledger`, on a span of its bars.

    The span must have a start. `given` is what the alpha is against, by default buy and hold. It is
    also the benchmark that is shown, unless it has several factors: then buy and hold is.
    """
    assets = ledger.assets
    times = bars.times[span]
    if given is None:
        given = benchmark_of(None, assets, bars, span)
    shown = given
    if given.factors:
        shown = Benchmark(BUY_AND_HOLD, bars.less_cash(given.passive)[:, None], given.passive)

    earning = slice(max(span.start, 1), span.stop)  # the data's first row ends no bar
    years = bars.years(earning)
    cash = bars.cash[earning]
    excess = excess_returns(ledger, bars, span)
    benchmark_returns = given.passive if shown.is_buy_and_hold else shown.excess[:, 0] + bars.cash
    observed_times = times if len(excess) == len(times) else times[assets.open[span]]
    figures = ReturnFigures(
        returns=ledger.net[span],
        years=years,
        observed=observed(ledger.net, assets, span),
        excess=excess,
        benchmark=observed(shown.excess[:, 0], assets, span),
        factors=observed(given.excess, assets, span),
        per_year=assets.per_year,
    )

    total_exposure = ledger.fills.total_exposure(slice(span.start, ledger.end_of(span)))
    delistings = _count_delistings(ledger)
    notes = (
        *bars.notes,
        *undefined_ratio_notes(figures),
        *_unpriced_notes(len(cash) - len(excess)),
        *_delisting_notes(delistings, bars.terms.delisting_return),
        *ledger.fills.notes(ledger.end_of(slice(None))),
        *_ruin_notes(ledger, bars),
        *_universe_notes(orders, bars),
    )

    return Performance(
        # The figures and the trades will read the ledger's returns, so the user gets a copy.
        returns=pd.Series(ledger.net[span], times, name="returns", copy=True),
        turnover=pd.Series(ledger.fills.turnover[span], times, name="turnover", copy=False),
        benchmark=shown.name,
        periods_per_year=assets.per_year,
        risk_free_rate=yearly_rate(cash, len(cash) / years),
        annual_turnover=float(ledger.fills.turnover[span].sum() / years),
        exposure=total_exposure / len(times),
        income=income_received(ledger, bars, span) / years,
        alpha_against=given.name,
        delistings=delistings,
        notes=notes,
        _figures=figures,
        _passive=given.passive[span],
        _benchmark_returns=benchmark_returns[span],
        _observed_times=observed_times,
        _has_dates=is_dated(bars.dates),
        _equity_times=bars.times[max(span.start - 1, 0) : span.stop],
        _trading=_Trading(ledger, bars.times, span),
    )


def _count_delistings(ledger: Ledger) -> int:
    """Return how many assets are held on the bar after their last price."""
    bar_after = ledger.assets.last + 1
    ended = np.flatnonzero(bar_after < len(ledger.net))
    if not len(ended):  # spares making the table of holdings
        return 0
    return int(np.count_nonzero(ledger.fills.held[bar_after[ended], ended]))


def _unpriced_notes(n_bars: int) -> list[Note]:
    """Return a note on the bars on which no asset has a price, if there are any."""
    if n_bars <= 0:
        return []
    text = (
        f"No asset has a price on {pluralise(n_bars, 'bar')}, which do not count as observations."
    )
    return [Note("method", text)]


def _delisting_notes(n_holdings: int, delisting_return: object) -> list[Note]:
    """Return a note on any delisted holdings. Their return is a number, a table, or None for 0."""
    if not n_holdings:
        return []
    if delisting_return is None:
        earned = "a delisting return of 0%"
    elif isinstance(delisting_return, Real):
        earned = f"a delisting return of {float(delisting_return):.0%}"
    else:
        earned = "the delisting return that was given"
    holdings = pluralise(n_holdings, "holding")
    return [
        Note("assumed", f"Closed {holdings} whose prices ended, at the last price and {earned}.")
    ]


def _ruin_notes(ledger: Ledger, bars: Bars) -> list[Note]:
    """Return a warning if the equity reached zero."""
    if ledger.ruin is None:
        return []
    time = show_time(bars.times[ledger.ruin])
    return [Note("warning", f"Ruin: the equity reached zero on {time}.")]


def _universe_notes(orders: Instructions, bars: Bars) -> list[Note]:
    """Return a warning if a `universe` was given, and much was ordered outside it."""
    if bars.universe is None:
        return []
    asked = np.abs(orders.targets)
    outside = asked.sum(where=~orders.assets.holdable)
    if outside <= _MAX_SHARE_OUTSIDE * asked.sum():
        return []
    text = (
        f"{outside / asked.sum():.0%} of the weights were on assets outside the universe, and "
        f"stayed in cash. Give the strategy the members, so that it picks among them."
    )
    return [Note("warning", text)]
