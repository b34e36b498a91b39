"""Users' data: its time axis, its values, private copies and fingerprints."""

from backtest.data.axis import (
    TimeAxis,
    as_data,
    end_times,
    index_of,
    is_dated,
    times_of,
    wall_clock,
)
from backtest.data.copies import copier, private_copy, rows_of
from backtest.data.digests import fingerprint
from backtest.data.kinds import PANDAS, Data, Flags, Floats, Index, Ints, Rows
from backtest.data.values import (
    any_in_row,
    finite_values,
    one_series,
    real_values,
    require_finite,
    require_variation,
)
from backtest.data.words import count, name_rows, name_some, show_time

__all__ = [
    "PANDAS",
    "Data",
    "Flags",
    "Floats",
    "Index",
    "Ints",
    "Rows",
    "TimeAxis",
    "any_in_row",
    "as_data",
    "copier",
    "count",
    "end_times",
    "fingerprint",
    "finite_values",
    "index_of",
    "is_dated",
    "name_rows",
    "name_some",
    "one_series",
    "private_copy",
    "real_values",
    "require_finite",
    "require_variation",
    "rows_of",
    "show_time",
    "times_of",
    "wall_clock",
]
