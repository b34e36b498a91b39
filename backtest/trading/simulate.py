"""`simulate`: the performance of ready-made weights."""

from dataclasses import replace

import pandas as pd

from backtest.data import Data, fingerprint
from backtest.splits.spans import Size
from backtest.trading.accounting import account
from backtest.trading.market import Market
from backtest.trading.performance import UNAUDITED, Performance, performance_of
from backtest.trading.targets import targets_of
from backtest.trading.terms import Terms


def simulate(
    weights: Data,
    prices: Data,
    *,
    cost_bps: float = 5,
    lag: int = 1,
    rebalance: Size | None = None,
    kind: str = "prices",
    risk_free: "float | pd.Series[float]" = 0,
    periods_per_year: float | None = None,
    borrow_fee: float = 0,
    delisting_return: float = 0,
) -> Performance:
    """The net returns of target weights. The weight chosen at t earns the return of bar t + lag.

    Parameters
    ----------
    weights
        Fractions of equity: a Series for one asset, or a DataFrame that names price columns.
        NaN is flat, and a time with no row holds the position and lets it drift.
    cost_bps
        The cost of trading, in basis points of the amount traded.
    rebalance
        Trade only on the first bar of each period, such as "1M".
    kind
        What `prices` holds: "prices", "returns" or "excess_returns".
    risk_free
        What cash earns: a yearly rate, or a Series of each bar's return.
    borrow_fee
        The yearly rate paid on short positions.
    delisting_return
        What a holding earns on the bar after its last price, when its prices end early.

    Examples
    --------
    >>> prices = pd.Series([100.0, 110.0, 99.0])
    >>> simulate(pd.Series([1, -1, 0]), prices, cost_bps=0).returns.round(6).tolist()
    [0.1, 0.1]
    """
    terms = Terms(
        cost_bps, lag, rebalance, kind, risk_free, periods_per_year, borrow_fee, delisting_return
    )
    market = Market.of(prices, terms)
    ledger = account(targets_of(weights, market), market)
    result = performance_of(ledger, market, slice(ledger.assets.first_bar, None))
    settings = terms.settings() | {"data": fingerprint(market.prices)}
    return replace(result, notes=(UNAUDITED, *result.notes), settings=settings)
