"""The kinds of data that the library passes around."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Data: TypeAlias = Any
"""A Series, a DataFrame or an array, with one row per observation."""
Index: TypeAlias = Any
"""A pandas index of datetimes, periods or integers."""
Ints: TypeAlias = NDArray[np.integer[Any]]
Floats: TypeAlias = NDArray[np.floating[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Rows: TypeAlias = range | Ints

PANDAS = (pd.Series, pd.DataFrame)
