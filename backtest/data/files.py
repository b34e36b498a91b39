"""Read a plain CSV file: a header, times in the first column, values in the others."""

from pathlib import Path

import pandas as pd

from backtest.errors import DataError, cause
from backtest.frames import Data, TimeAxis, name_some


def read_frame(path: str | Path) -> pd.DataFrame:
    """Read a file with ISO dates or integers in its first column. Names become lower case."""
    try:
        frame = pd.read_csv(path, index_col=0).rename(columns=str.lower)
        if not pd.api.types.is_integer_dtype(frame.index):
            frame.index = pd.to_datetime(frame.index, format="ISO8601")
    except (OSError, ValueError) as error:
        raise DataError(
            f"Cannot read {path} as a CSV file of dated rows: {cause(error)}."
        ) from error
    TimeAxis.of(frame, str(path))
    return frame.rename_axis("time")


def pick_column(frame: pd.DataFrame, column: str | None) -> Data:
    """The named column, else `close`, else the only one."""
    names = {str(name).lower(): name for name in frame.columns}
    wanted = column or ("close" if len(names) > 1 else next(iter(names), ""))
    if wanted.lower() not in names:
        raise DataError(f"The columns are {name_some(frame.columns)}. Name one with --column.")
    return frame[names[wanted.lower()]]
