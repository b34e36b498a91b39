"""Time `read_frame` against pandas on files of several shapes."""

import logging
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from backtest import read_frame
from tests.benchmarks.timing import best_times, within


def minute_bars(n_rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    close = 100 * np.exp(rng.normal(0, 1e-4, n_rows).cumsum())
    bars = {"Open": close - 0.01, "High": close + 0.05, "Low": close - 0.05, "Close": close}
    minutes = pd.date_range("2020-01-01", periods=n_rows, freq="min", name="Date")
    return pd.DataFrame(bars, minutes).round(4).assign(Volume=rng.integers(1, 10**6, n_rows))


def closes(n_rows: int, n_assets: int) -> pd.DataFrame:
    moves = np.random.default_rng(0).normal(0, 0.01, (n_rows, n_assets))
    days = pd.bdate_range("2000-01-03", periods=n_rows, name="Date")
    tickers = pd.Index([f"A{number}" for number in range(n_assets)], name="Ticker")
    return pd.DataFrame(100 * np.exp(moves.cumsum(axis=0)), days, tickers).round(3)


def late_listings(n_rows: int, n_assets: int) -> pd.DataFrame:
    first_rows = np.random.default_rng(1).integers(0, n_rows * 3 // 5, n_assets)
    return closes(n_rows, n_assets).where(np.arange(n_rows)[:, None] >= first_rows)


def main() -> None:
    logging.getLogger("backtest").setLevel(logging.ERROR)
    cases = [
        ("1,000,000 rows", minute_bars(1_000_000), 3),
        ("2,500 days of 1,000 assets with late listings", late_listings(2500, 1000), 2),
        ("120 days of 5,000 assets", closes(120, 5000), 3),
        ("500,000 rows of 250 assets", closes(2000, 250).stack().to_frame("Close"), 3),
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for name, table, limit in cases:
            table.to_csv(path)
            pandas = partial(pd.read_csv, path, index_col=0, parse_dates=[0])
            ours, theirs = best_times(partial(read_frame, path), pandas)
            within(f"read_frame, {name}", ours / theirs, "times pandas.read_csv", limit)
