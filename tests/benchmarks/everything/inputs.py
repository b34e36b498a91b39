"""Made-up data of any size."""

import numpy as np
import pandas as pd

TREND = """import numpy as np


def trend(prices, days=20):
    return np.sign(prices.diff(days)) / prices.shape[1]
"""
_READ = """import numpy as np
import pandas as pd

close = pd.read_csv("prices.csv", index_col=0, parse_dates=True)["close"]
"""
_SHOW = """print("Sharpe", profit.mean() / profit.std() * 252**0.5)
"""
VECTOR_SCRIPT = f"""{_READ}position = np.sign(close - close.rolling(20).mean()).shift()
profit = position * close.pct_change()
{_SHOW}"""
LOOP_SCRIPT = f"""{_READ}close = close.to_numpy()
profits = []
position = 0
for bar in range(20, len(close)):
    profits.append(position * (close[bar] / close[bar - 1] - 1))
    position = 1 if close[bar] > close[bar - 20 : bar].mean() else -1
profit = np.array(profits)
{_SHOW}"""


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def times(n, freq="h"):
    return pd.date_range("1950-01-02", periods=n, freq=freq, name="date")


def series(n):
    """Positive, and with a memory of its last value."""
    shocks = noise(n + 1)
    return pd.Series(10 + shocks[1:] + 0.5 * shocks[:-1], times(n), name="y")


def clustered_returns(n):
    log_deviation = pd.Series(noise(n, seed=1)).ewm(alpha=0.05).mean().to_numpy()
    return pd.Series(noise(n) * np.exp(2 * log_deviation), times(n))


def features(n, width=10):
    X = pd.DataFrame(noise(n, width, seed=2), times(n)).add_prefix("x")
    return 10 + 0.3 * X["x0"] + noise(n), X


def closes(n, n_assets=None, freq="B"):
    moves = noise(n, n_assets or 1) * (0.01 if freq == "B" else 0.0005)
    table = pd.DataFrame(100 * np.exp(moves.cumsum(axis=0)), times(n, freq)).add_prefix("s")
    return table if n_assets else table["s0"].rename("close")


def bars(close):
    opens = close.shift().bfill()
    high = np.maximum(opens, close) * 1.0002
    low = np.minimum(opens, close) * 0.9998
    return pd.DataFrame({"open": opens, "high": high, "low": low, "close": close})


def long_table(n_series, days=365):
    ids = np.repeat([f"shop {number:05}" for number in range(n_series)], days)
    dates = np.tile(times(days, "D"), n_series)
    return pd.DataFrame({"unique_id": ids, "ds": dates, "y": 10 + noise(len(ids))})


def forecasts(n_series):
    """Ten cutoffs of twenty days for each series, from three models."""
    table = long_table(n_series, days=200)
    first_days = table["ds"].to_numpy()[::20].repeat(20)
    table.insert(2, "cutoff", first_days - np.timedelta64(1, "D"))
    return table.join(pd.DataFrame(10 + noise(len(table), 3, seed=3), columns=["a", "b", "c"]))


def trend(prices, days=20):
    return np.sign(prices.diff(days)) / (prices.size // len(prices))


def saved(table, folder, name="prices.csv"):
    table.round(4).to_csv(folder / name)
    return folder / name


def written(text, folder, name):
    (folder / name).write_text(text)
    return folder / name
