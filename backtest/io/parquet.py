"""A Parquet file's table. Its columns are typed already, so it needs no layout."""

import io

import pandas as pd

from backtest.data.dtypes import TEXT
from backtest.errors import DataError
from backtest.io.cells import RawTable
from backtest.io.layouts.tickers import fields_and_ids

_BYTES_PER_CELL = 8


def unpacked_size(content: bytes) -> int:
    """Return about how many bytes the table will take, without reading it."""
    from pyarrow.parquet import read_metadata  # type: ignore[import-untyped]

    shape = read_metadata(io.BytesIO(content))
    stored = sum(shape.row_group(at).total_byte_size for at in range(shape.num_row_groups))
    return int(max(stored, _BYTES_PER_CELL * shape.num_rows * shape.num_columns))


def read_parquet(content: bytes) -> RawTable:
    """Return the table, with the levels of its index as its first columns."""
    frame = pd.read_parquet(io.BytesIO(content))
    if frame.empty:
        raise DataError("It has no rows.", "Export it again.")
    index = frame.index
    counts_rows = isinstance(index, pd.RangeIndex) and index.name is None and index[0] == 0
    names_of_levels = [""] if index.names == [None] else None
    frame = frame.reset_index(names=names_of_levels, allow_duplicates=True, drop=counts_rows)

    levels = [frame.columns.get_level_values(level) for level in range(frame.columns.nlevels)]
    header = [[str(name) for name in level.tolist()] for level in levels]
    names, ids = fields_and_ids(header) or (header[0], [])
    frame.columns = pd.RangeIndex(len(names))
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    for position, dtype in enumerate(frame.dtypes.tolist()):
        if dtype.kind not in "iufM" and dtype != TEXT:
            frame[position] = frame[position].astype(TEXT)
    return RawTable(frame, names, ids)
