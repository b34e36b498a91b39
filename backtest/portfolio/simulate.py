"""`simulate`: the performance of ready-made weights or signals."""

from collections.abc import Collection
from dataclasses import replace

from backtest.data import DataLike, Dataset, TableLike, fingerprint
from backtest.data.spans import Size
from backtest.portfolio.ledger import book, instructions_of
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.performance import UNAUDITED, Performance, performance_of
from backtest.portfolio.settings import TradingSettings, Varying
from backtest.portfolio.signals.signals import Signals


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
    income: TableLike | None = None,
    delisting_return: Varying | None = None,
    fill: str = "close",
    universe: TableLike | None = None,
    gaps: str | None = None,
    vouch: str | Collection[str] = (),
) -> Performance:
    """Work out the net returns of target weights, or of `Signals`.

    Nothing checks the weights for look-ahead, and the figures are in sample. For an audit and
    a test out of sample, use `validate`. It takes the same keywords, called the terms of trade.

    Parameters
    ----------
    weights
        Fractions of equity, or `Signals`. A DataFrame trades the price columns that it names. A
        Series trades the `close` or the only column, and one on `(time, id)` trades each id's
        `close`. NaN is flat, and so is a column that is left out. A time with no row holds the
        position and lets it drift. A weight that is stamped between two closes waits for the next.
        One for a pandas period is traded at that period's last bar.
    prices
        A Series, a table of bars, a frame with a column for each asset, or a `(time, id)` panel.
        To give such a frame its opens or volume, pass a dict, such as
        ``{"prices": closes, "open": opens, "volume": shares}``. Columns of two levels, a field and
        a ticker, are read as a table of bars for each ticker. Bars with an adjusted close, such as
        `Adj Close` beside `Close`, are traded on it, with the open, high and low scaled to match.
    cost_bps
        The cost of trading one way, in basis points of the amount traded. For a quoted spread,
        give half of it.
    capital
        The money that is traded, in the prices' currency. It adds market impact, which needs
        the `volume` in shares. By default there is no impact.
    lag
        The weight chosen at t earns the return of bar t + lag. It is at least 1.
    rebalance
        Trade only on the first bar of each period, as with "1M"; or on the last, as with "1ME",
        "1WE" or "1QE". By default every weight is traded.
    kind
        What `prices` holds: "prices", or "returns" or "excess_returns" as fractions.
    risk_free
        What cash earns, and leverage pays: a yearly rate, or a Series of returns, which are
        compounded within each bar and may come to at most 25% a year.
    risk_free_rate
        Instead, a Series of yearly rates, such as bill yields. Each holds until the next.
    periods_per_year
        How many bars make a year. By default it is worked out from the dates, and growth, interest
        and fees follow the time that passed, so that a weekend earns three days. If it is given,
        every bar lasts equally long.
    borrow_fee
        The yearly rate paid on short positions.
    income
        What a long earns and a short pays beside the move of the price, as a fraction of the close
        before: dividends, an interest differential, a roll, or (negative) funding. It is a Series
        by time, which serves every asset, a frame by time and asset, or a `(time, id)` Series.
    delisting_return
        What a holding earns on the bar after its last price when its prices end early, such as
        -0.3. By default it earns nothing there.
    fill
        "close" trades a weight at the close at which it was chosen. "open" trades it at the next
        open, so that the old holding earns the night.
    universe
        Flags by time and asset; or a table of assets with their first and last days as members.
        An asset that leaves is sold at once, and weights on other assets stay in cash.
    gaps
        What becomes of a holding that has no price for over a month and over three bars: "carry"
        keeps it, as in a halt, and "close" sells it at its last price. By default it is refused.
    vouch
        "prices" admits a one-bar move by a factor of 50 or more, raw opens beside adjusted
        closes, and income that is too large to be believed. All are otherwise refused.

    Returns
    -------
    Performance
        The net returns, their figures and the trades.

    Raises
    ------
    DataError
        If the weights or the prices cannot be traded as they are, as with weights that look like
        percentages.

    Notes
    -----
    `cost_bps`, `borrow_fee` and `delisting_return` also take a Series by asset or by time, or a
    frame of both. A trade pays the latest value that is stamped before it fills, or at its close.
    A trade that has no value is an error.

    Each value of `income` is paid once, and is no yearly rate. All that is stamped within a bar is
    added to that bar's return, and a bar that is stamped with a date contains that whole day. NaN,
    a time with no row and an asset with no column have no income. It goes to whoever held the asset
    at the close before, also with ``fill="open"``. While an asset has no price, its income waits
    for the next. Do not give the dividends of prices that are already adjusted for them: that is
    refused where the quoted closes prove it. Dividends of over 12% a year get a warning.

    Market impact adds ``volatility * sqrt(amount / traded value)`` to the cost of each amount
    traded (Tóth and others 2011). The traded value is the volume times the close as it was quoted:
    `raw_close` if the data has it, as a column or a table. Both it and the volatility come from the
    last 21 bars. The fund is taken to stay at the size of `capital`.

    Integer times such as 20240131, 202401 and 2024 are read as days, months and years. But an
    unnamed `RangeIndex`, which pandas also makes of consecutive years, may as well number the rows:
    name it, or pass `periods_per_year`. Among weekly or longer bars, a period's weight waits for
    the next bar if the period goes on after its last.

    Weights cannot name `open`, `high` or `low`, which have passed by the time the bar is known.

    An asset with no price cannot trade. Its holding is carried, its move is booked at the next
    price, and an order for it waits until then. A bar on which nothing has a price does not count
    as an observation, and nor does the first row of a table of returns, which no weight can earn.

    An asset whose prices end early is closed, and counted in `delistings`. Telling that, or a long
    gap, from a short gap is the one place where the accounting uses hindsight. Ruin ends the
    equity at zero.

    Examples
    --------
    Go long at the first close and short at the second. At 10 basis points, the first trade costs
    0.1%, and turning the position round costs about twice that.

    >>> import backtest as bt
    >>> import pandas as pd
    >>> prices, weights = pd.Series([100.0, 110.0, 99.0]), pd.Series([1, -1, 0])
    >>> bt.simulate(weights, prices, cost_bps=0).returns.round(4).tolist()
    [0.1, 0.1]
    >>> bt.simulate(weights, prices, cost_bps=10).returns.round(4).tolist()
    [0.099, 0.098]
    """
    terms = TradingSettings(
        cost_bps=cost_bps,
        lag=lag,
        rebalance=rebalance,
        kind=kind,
        risk_free=risk_free,
        periods_per_year=periods_per_year,
        borrow_fee=borrow_fee,
        income=income,
        delisting_return=delisting_return,
        risk_free_rate=risk_free_rate,
        fill=fill,
        universe=universe,
        gaps=gaps,
        vouch=vouch,
        capital=capital,
    )
    terms.require_vouched_among(("prices",))
    data = Dataset.of(prices, "The prices")
    bars = Bars.of(data, terms, trade_once=True)
    orders = instructions_of(weights, bars, data.main, data.main.axis.n_rows)
    ledger = book(orders, bars)
    settings = terms.settings() | {"data": fingerprint(bars.prices)}
    result = performance_of(orders, ledger, bars, slice(ledger.assets.first_bar, None))
    return replace(result, notes=(UNAUDITED, *result.notes), settings=settings)
