"""Time `read_frame` against `pandas.read_csv` on a clean CSV of a million rows."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from backtest import read_frame
from tests.benchmarks.timing import best_times, within

ROWS = 1_000_000


def minute_bars() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    close = 100 * np.exp(rng.normal(0, 1e-4, ROWS).cumsum())
    bars = {"Open": close - 0.01, "High": close + 0.05, "Low": close - 0.05, "Close": close}
    minutes = pd.date_range("2020-01-01", periods=ROWS, freq="min", name="Date")
    return pd.DataFrame(bars, minutes).round(4).assign(Volume=rng.integers(1, 10**6, ROWS))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "bars.csv"
        minute_bars().to_csv(path)
        readers = [
            lambda: read_frame(path),
            lambda: pd.read_csv(path, index_col=0, parse_dates=[0]),
        ]
        ours, theirs = best_times(*readers)
    within("read_frame, 1,000,000 rows", ours / theirs, "times pandas.read_csv", 3)
