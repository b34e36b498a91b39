"""Read users' files: CSV and its kin, compressed or not, Excel and Parquet."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Unpack

import pandas as pd

from backtest.data import Data
from backtest.errors import DataError
from backtest.files.opening import open_grid
from backtest.files.options import Keywords, Options
from backtest.files.table import Table


def read_frame(path: str | Path, **options: Unpack[Keywords]) -> pd.DataFrame:
    """Read a table of times and values, as a vendor exports it or a spreadsheet saves it.

    The index is sorted and named "time"; a file of several tickers gives a ("time", "id") panel.
    Prices are named open, high, low, close and volume. An adjusted close becomes `close`, with
    open, high and low scaled to match, and the quoted one stays as `raw_close`. Each repair is
    logged as a warning by the "backtest" logger, and whatever is ambiguous is a `DataError`.

    Parameters
    ----------
    date_format
        The spelling of the dates in strftime codes, as in "%d/%m/%Y".
    decimal
        The decimal mark: "." or ",".
    missing
        A list of further texts that stand for no value.
    time_column, id_column
        The columns of times and of a panel's ids, by name or by position from 0.
    sheet
        The sheet of a workbook. By default the longest.
    encoding
        The encoding of text that is neither Unicode nor Windows-1252.
    """
    frame, notes = load_frame(path, Options(**options))
    _log(path, notes)
    return frame


def read_series(
    path: str | Path, column: str | int | None = None, **options: Unpack[Keywords]
) -> "pd.Series[float]":
    """Read one column without its missing values. The options are those of `read_frame`.

    `column` is a name, in the file or in the frame, or a position in the file counted from 0.
    By default it is `close`, or the only column of numbers.
    """
    series, notes = load_series(path, column, Options(**options))
    _log(path, notes)
    return series


def load_frame(path: str | Path, options: Options) -> tuple[pd.DataFrame, list[str]]:
    """A file's frame, and notes on what was repaired."""
    return _load(path, options, Table.frame)


def load_series(
    path: str | Path, column: str | int | None, options: Options
) -> tuple["pd.Series[float]", list[str]]:
    """One column of a file, and notes on what was repaired."""
    return _load(path, options, lambda table, notes: table.series(column, notes))


def _load(
    path: str | Path, options: Options, build: Callable[[Table, list[str]], Data]
) -> tuple[Data, list[str]]:
    notes: list[str] = []
    try:
        grid = open_grid(Path(path).expanduser(), options, notes)
        return build(Table.of(grid, options, notes), notes), notes
    except DataError as error:
        raise DataError(f"{path}: {error}") from error.__cause__


def _log(path: str | Path, notes: list[str]) -> None:
    for note in notes:
        logging.getLogger("backtest").warning("%s: %s", path, note)
