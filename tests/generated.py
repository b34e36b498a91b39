"""Inputs for the property tests, and plain ones for the rest."""

import numpy as np
import pandas as pd
from hypothesis import assume, strategies as st
from scipy.signal import lfilter

from backtest import DataError, ExpandingWindow, RollingOrigin

seeds = st.integers(0, 2**32 - 1)
counts = st.integers(1, 12)
spans = st.sampled_from(["30h", "3D", "1W", "10D", "1M"])


def noise(n, seed=0):
    days = pd.bdate_range("2015-01-01", periods=n)
    return pd.Series(np.random.default_rng(seed).normal(size=n), index=days)


@st.composite
def calendars(draw, min_size=30, max_size=90):
    """Irregular distinct times: integers, periods, dates, or hours in a time zone."""
    gaps = np.random.default_rng(draw(seeds)).integers(1, 5, draw(st.integers(min_size, max_size)))
    ticks, start = gaps.cumsum(), pd.Timestamp("2024-01-29")
    days = start + pd.to_timedelta(ticks, "D")
    hours = start.tz_localize("UTC") + pd.to_timedelta(ticks * 11, "h")
    zoned = hours.tz_convert("America/New_York").as_unit(draw(st.sampled_from(["s", "us", "ns"])))
    return draw(st.sampled_from([pd.Index(ticks), days, days.to_period("D"), zoned]))


@st.composite
def indexes(draw):
    """A calendar, or a ragged panel on one."""
    times = draw(calendars())
    if draw(st.booleans()):
        return times
    panel = pd.MultiIndex.from_product([times, list("ABC")], names=["time", "id"])
    return panel[np.random.default_rng(draw(seeds)).random(len(panel)) < 0.8]


def sizes_for(index):
    return counts if index.get_level_values(0).dtype.kind == "i" else counts | spans


@st.composite
def splitters(draw, index):
    sizes = sizes_for(index)
    kind = draw(st.sampled_from([ExpandingWindow, RollingOrigin]))
    return kind(draw(sizes), draw(sizes), draw(st.none() | sizes), draw(st.just(0) | sizes))


def folds_or_skip(cv, data):
    """The folds, unless the generated sizes do not fit the generated data."""
    try:
        return list(cv.split(data))
    except DataError:
        assume(False)


def market(n, seed=0, trend=0.0):
    """Prices with daily deviation 1%, and a slowly changing drift of deviation `trend`."""
    rng = np.random.default_rng(seed)
    drift = lfilter([trend * (1 - 0.97**2) ** 0.5], [1, -0.97], rng.normal(size=n))
    returns = drift + rng.normal(0, 0.01, n)
    return pd.Series(100 * np.cumprod(1 + returns), pd.bdate_range("2010-01-01", periods=n))


def momentum(prices, lookback=20):
    return np.sign(prices.pct_change(lookback))
