"""`simulate`: the performance of ready-made weights or signals."""

from collections.abc import Collection
from dataclasses import replace

from backtest.data import DataLike, Dataset, TableLike, fingerprint
from backtest.portfolio.bars import Bars
from backtest.portfolio.ledger import book, instructions_of
from backtest.portfolio.performance import UNAUDITED, Performance, performance_of
from backtest.portfolio.signals import Signals
from backtest.portfolio.terms import Terms, Varying
from backtest.splits.spans import Size


def simulate(
    weights: TableLike | Signals,
    prices: DataLike,
    *,
    cost_bps: Varying = 5,
    capital: float | None = None,
    lag: int = 1,
    rebalance: Size | None = None,
    kind: str = "prices",
    risk_free: float | TableLike = 0,
    risk_free_rate: float | TableLike | None = None,
    periods_per_year: float | None = None,
    borrow_fee: Varying = 0,
    delisting_return: Varying = 0,
    fill: str = "close",
    universe: TableLike | None = None,
    gaps: str | None = None,
    vouch: str | Collection[str] = (),
) -> Performance:
    """The net returns of target weights. The weight chosen at t earns the return of bar t + lag.

    Parameters
    ----------
    weights
        Fractions of equity: a Series for one asset, or a DataFrame that names price columns.
        NaN is flat, and a time with no row holds the position and lets it drift. A weight that
        is stamped between two closes waits for the next. Or `Signals`.
    cost_bps
        The cost of trading, in basis points of the amount traded. Like `borrow_fee` and
        `delisting_return`, it may be a Series by asset or by time, or a frame of both.
    capital
        The money that is traded, in the prices' currency. It adds market impact, which needs
        the volume in shares.
    rebalance
        Trade only on the first bar of each period, as with "1M"; or on the last, as with "1ME".
    kind
        What `prices` holds: "prices", "returns" or "excess_returns".
    risk_free
        What cash earns: a yearly rate, or a Series of returns, which are compounded within
        each bar.
    risk_free_rate
        Instead, a Series of yearly rates, such as bill yields. Each holds until the next.
    borrow_fee
        The yearly rate paid on short positions.
    delisting_return
        What a holding earns on the bar after its last price, when its prices end early.
    fill
        "close" trades a weight at the close at which it was chosen, and "open" at the next open.
    universe
        Flags by time and asset; or a table of assets with their first and last days as members.
        Nothing else is held.
    gaps
        What becomes of a holding that has no price for over a month and over three bars: "carry"
        keeps it, as in a halt, and "close" sells it at its last price. By default it is refused.
    vouch
        "prices" admits a one-bar move by a factor of 50 or more, which is otherwise refused.

    Examples
    --------
    >>> import pandas as pd
    >>> prices = pd.Series([100.0, 110.0, 99.0])
    >>> simulate(pd.Series([1, -1, 0]), prices, cost_bps=0).returns.round(6).tolist()
    [0.1, 0.1]
    """
    terms = Terms(
        cost_bps=cost_bps,
        lag=lag,
        rebalance=rebalance,
        kind=kind,
        risk_free=risk_free,
        periods_per_year=periods_per_year,
        borrow_fee=borrow_fee,
        delisting_return=delisting_return,
        risk_free_rate=risk_free_rate,
        fill=fill,
        universe=universe,
        gaps=gaps,
        vouch=vouch,
        capital=capital,
    )
    data = Dataset.of(prices, "The prices")
    bars = Bars.of(data, terms)
    orders = instructions_of(weights, bars, data.main, data.main.axis.n_rows)
    ledger = book(orders, bars)
    result = performance_of(orders, ledger, bars, slice(ledger.assets.first_bar, None))
    settings = terms.settings() | {"data": fingerprint(bars.prices)}
    return replace(result, notes=(UNAUDITED, *result.notes), settings=settings)
