"""Read users' files: CSV and its kin, compressed or not, Excel and Parquet."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, Unpack

import pandas as pd

from backtest.errors import DataError
from backtest.io.cells import RawTable
from backtest.io.folder import load_folder
from backtest.io.layouts.find import read_page
from backtest.io.opening import Finder, open_table
from backtest.io.options import Keywords, ReadOptions
from backtest.io.table import IndexedTable
from backtest.notes import Note

ValuesT = TypeVar("ValuesT", bound="pd.DataFrame | pd.Series[float]")


def read_frame(path: str | Path, **options: Unpack[Keywords]) -> pd.DataFrame:
    """Read a table of times and values, as a vendor exports it or a spreadsheet saves it.

    The index is sorted and named "time"; a file of several tickers gives a ("time", "id") panel.
    Prices are named open, high, low, close and volume. An adjusted close becomes `close`, with
    open, high and low scaled to match, and the quoted one stays as `raw_close`. Each repair is
    logged as a warning by the "backtest" logger, and whatever is ambiguous is a `DataError`.

    Parameters
    ----------
    path
        A text file, plain or compressed, an Excel workbook or a Parquet file. A folder with one
        such file for each ticker gives a panel, with the files' names as its ids.
    date_format
        The spelling of the dates in strftime codes, as in "%d/%m/%Y".
    decimal
        The decimal mark: "." or ",".
    missing
        A list of further texts that stand for no value.
    time_column, id_column
        The columns of times and of a panel's ids, by name or by position from 0. `id_column` may
        be a list, as in ["country", "subject"], which gives ids such as "FRA / CPI".
    sheet
        The sheet of a workbook. By default the first with at least half as many numbers as any.
    encoding
        The encoding of text that is neither Unicode nor Windows-1252.

    Returns
    -------
    pandas.DataFrame
        A row for each time, or for each time and id, with its numbers as floats.

    Examples
    --------
    >>> import backtest as bt
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "prices.csv")
    ...     _ = path.write_text("Date;Open;Close\\n13.01.2021;1,5;2,5\\n14.01.2021;2,5;3,0")
    ...     print(bt.read_frame(path).reset_index())
            time  open  close
    0 2021-01-13   1.5    2.5
    1 2021-01-14   2.5    3.0
    """
    frame, notes = load_frame(path, ReadOptions(**options))
    _log(path, notes)
    return frame


def read_series(
    path: str | Path, column: str | int | None = None, **options: Unpack[Keywords]
) -> "pd.Series[float]":
    """Read one column of a file, without its missing values.

    Parameters
    ----------
    path
        A file or a folder, as for `read_frame`.
    column
        A name, in the file or in the frame, or a position in the file counted from 0. By default
        `close`, or the only column of numbers.
    **options
        The options of `read_frame`.

    Returns
    -------
    pandas.Series
        Floats, indexed by time, or by time and id.

    Examples
    --------
    >>> import backtest as bt
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "sales.csv")
    ...     _ = path.write_text("year,shops,sales\\n2020,3,410\\n2021,4,520")
    ...     print(bt.read_series(path, "sales").tolist())
    [410.0, 520.0]
    """
    series, notes = load_series(path, column, ReadOptions(**options))
    _log(path, notes)
    return series


def load_frame(path: str | Path, options: ReadOptions) -> tuple[pd.DataFrame, list[Note]]:
    """Return the frame of a file or a folder, and notes on what was repaired."""
    if _is_folder(path):
        return load_folder(Path(path).expanduser(), lambda file: load_frame(file, options))
    return _load(path, options, IndexedTable.frame)


def load_series(
    path: str | Path, column: str | int | None, options: ReadOptions
) -> tuple["pd.Series[float]", list[Note]]:
    """Return one column of a file or a folder, and notes on what was repaired."""
    if not _is_folder(path):
        return _load(path, options, lambda table, notes: table.series(column, notes))

    def load_file(file: Path) -> tuple[pd.DataFrame, list[Note]]:
        series, notes = load_series(file, column, options)
        return series.to_frame(), notes

    panel, notes = load_folder(Path(path).expanduser(), load_file)
    return panel.iloc[:, 0], notes


def _is_folder(path: str | Path) -> bool:
    return os.path.isdir(os.path.expanduser(path))


def _load(
    path: str | Path, options: ReadOptions, build: Callable[[IndexedTable, list[Note]], ValuesT]
) -> tuple[ValuesT, list[Note]]:
    def index_and_build(raw: RawTable, notes: list[Note]) -> ValuesT:
        return build(IndexedTable.of(raw, options, notes), notes)

    return with_table(path, options, index_and_build)


def with_table(
    path: str | Path,
    options: ReadOptions,
    build: Callable[[RawTable, list[Note]], ValuesT],
    find: Finder = read_page,
) -> tuple[ValuesT, list[Note]]:
    """Return what `build` makes of a file's cells, and the notes. Errors name the file."""
    notes: list[Note] = []
    try:
        raw = open_table(Path(path).expanduser(), options, notes, find)
        return build(raw, notes), notes
    except DataError as error:
        error.within(f"{path}:")
        raise


def _log(path: str | Path, notes: list[Note]) -> None:
    for note in notes:
        logging.getLogger("backtest").warning("%s: %s", path, note)
