"""Names for the types of data: as users may pass it, and as the library holds it."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray


class Shaped(Protocol):
    """A pandas or polars object, an array or a sparse matrix."""

    @property
    def shape(self) -> tuple[int, ...]: ...


TableLike: TypeAlias = Shaped | Sequence[Any]
"""One table as a user may pass it, with one row per observation."""
DataLike: TypeAlias = TableLike | Mapping[Any, Any]
"""One table, or a dict of them."""

# These three are text, since pandas' classes take no type arguments at run time. So a union with
# one of them goes in quotes too, as in "Times | None".
Column: TypeAlias = "pd.Series[Any]"
Frame: TypeAlias = "pd.Series[Any] | pd.DataFrame"
Times: TypeAlias = "pd.Index[Any]"
"""An index of datetimes, periods or integers; for a panel, a (time, id) MultiIndex."""
Ints: TypeAlias = NDArray[np.integer[Any]]
Floats: TypeAlias = NDArray[np.floating[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = range | Ints
"""Row numbers, counted from 0. A range must have a step of 1."""

PANDAS = (pd.Series, pd.DataFrame)

# Values of `dtype.kind`: b is boolean, i and u are integers, f is float and c is complex.
INTEGER_KINDS = "iu"
REAL_KINDS = "biuf"
NUMBER_KINDS = "biufc"
