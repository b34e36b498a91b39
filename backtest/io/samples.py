"""Real data to try things on, read from the copies that statsmodels and arch install."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, overload

import pandas as pd

from backtest.data.dtypes import in_microseconds_if_exact
from backtest.errors import require_choice


def _read(package: str, folder: str, name: str) -> pd.DataFrame:
    """Read a package's file without importing the package, which takes seconds."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {package!r}", name=package)
    [path] = (Path(spec.origin).parent / folder / name).glob(f"{name}.csv*")
    return pd.read_csv(path, na_values=".")


def _yearly(name: str) -> "pd.Series[float]":
    frame = _read("statsmodels", "datasets", name)
    years = pd.PeriodIndex(frame.iloc[:, 0].astype(int).astype(str), freq="Y", name="time")
    return pd.Series(frame.iloc[:, 1].to_numpy(float), index=years, name=name)


def _daily(name: str) -> pd.DataFrame:
    frame = _read("arch", "data", name).rename(columns=str.lower)
    days = pd.DatetimeIndex(pd.to_datetime(frame.pop("date")), name="time")
    return frame.set_index(in_microseconds_if_exact(days))


def _prices(name: str) -> pd.DataFrame:
    return _daily(name)[["open", "high", "low", "close", "volume"]]


def _macro(_: str) -> pd.DataFrame:
    frame = _read("statsmodels", "datasets", "macrodata")
    year, quarter = frame.pop("year"), frame.pop("quarter")
    quarters = pd.PeriodIndex(year.astype(str) + "Q" + quarter.astype(str), freq="Q")
    return frame.set_index(quarters.rename("time"))


def _factors(_: str) -> pd.DataFrame:
    frame = _read("arch", "data", "frenchdata")
    months = pd.to_datetime(frame.pop("Date").astype(str), format="%Y%m").dt.to_period("M")
    return frame.set_index(months.rename("time")) / 100


SAMPLES: dict[str, Callable[[str], "pd.Series[float] | pd.DataFrame"]] = {
    "sunspots": _yearly,
    "nile": _yearly,
    "wti": lambda name: _daily(name).iloc[:, 0].dropna().rename(name),
    "macro": _macro,
    "factors": _factors,
    "sp500": _prices,
    "nasdaq": _prices,
}


@overload
def load_sample(name: Literal["sunspots", "nile", "wti"]) -> "pd.Series[float]": ...
@overload
def load_sample(name: Literal["macro", "factors", "sp500", "nasdaq"]) -> pd.DataFrame: ...
@overload
def load_sample(name: str) -> "pd.Series[float] | pd.DataFrame": ...
def load_sample(name: str) -> "pd.Series[float] | pd.DataFrame":
    """Load one of the public data sets that come with statsmodels and arch.

    Parameters
    ----------
    name
        "sunspots" and "nile" are yearly Series, and "wti" is the daily oil price on the days that
        have one. "macro" holds US quarterly aggregates, "factors" Kenneth French's monthly returns
        as fractions, and "sp500" and "nasdaq" daily open, high, low, close and volume.

    Returns
    -------
    pandas.Series or pandas.DataFrame
        A fresh copy, indexed by time. Nothing is downloaded.

    Examples
    --------
    >>> import backtest as bt
    >>> prices = bt.load_sample("sp500")
    >>> len(prices), list(prices.columns)
    (5031, ['open', 'high', 'low', 'close', 'volume'])
    """
    require_choice(SAMPLES, name=name)
    return SAMPLES[name](name)
