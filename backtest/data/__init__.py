"""Users' data, understood once: its time axis, its calendar, alignment and private copies.

Start at `dataset.py`. A `Dataset` holds one or more `TimedTable`s, and each of those a `TimeAxis`.
"""

from backtest.data.alignment import on_bars
from backtest.data.axis import TimeAxis
from backtest.data.calendar import periods_per_year
from backtest.data.copies import copier, private_copy
from backtest.data.dataset import Dataset
from backtest.data.fingerprints import fingerprint
from backtest.data.frames import is_foreign, is_sparse, to_pandas
from backtest.data.table import TimedTable
from backtest.data.times import end_times, is_dated, positions_among, ticks_of, times_of, wall_clock
from backtest.data.types import (
    PANDAS,
    Array,
    Column,
    DataLike,
    Flags,
    Floats,
    Frame,
    Ints,
    Rows,
    TableLike,
    Times,
)
from backtest.data.values import (
    any_in_row,
    distinct,
    finite_values,
    one_series,
    real_values,
    require_finite,
    require_variation,
)
from backtest.data.words import abbreviate, describe_rows, pluralise, show_time

__all__ = [
    "PANDAS",
    "Array",
    "Column",
    "DataLike",
    "Dataset",
    "Flags",
    "Floats",
    "Frame",
    "Ints",
    "Rows",
    "TableLike",
    "TimeAxis",
    "TimedTable",
    "Times",
    "abbreviate",
    "any_in_row",
    "copier",
    "describe_rows",
    "distinct",
    "end_times",
    "fingerprint",
    "finite_values",
    "is_dated",
    "is_foreign",
    "is_sparse",
    "on_bars",
    "one_series",
    "periods_per_year",
    "pluralise",
    "positions_among",
    "private_copy",
    "real_values",
    "require_finite",
    "require_variation",
    "show_time",
    "ticks_of",
    "times_of",
    "to_pandas",
    "wall_clock",
]
