"""Give later runs what `pd.read_csv` would make of an altered file, without writing or parsing it.

The first run's table is kept, and a later run gets a copy with the new numbers in it. That is done
only where it is sure to give the very same table. In any other case the script reads a real file.
"""

import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.scripts.runner.numerals import LARGEST_EXACT, as_written
from backtest.audit.scripts.runner.sources import NewValues, TextFile
from backtest.data import Floats

READ_CSV = pd.read_csv
"""The function itself, since a script may put another under its name."""

# With these keywords alone, a number is read the same way whatever its value, unless that is one
# of the `na_values`. The first set says where the cells are.
_LAYOUT_KEYWORDS = {"sep", "delimiter", "header", "names", "skiprows", "comment", "encoding"}
_KEYWORDS = _LAYOUT_KEYWORDS | {
    *("usecols", "index_col", "dtype", "decimal", "thousands", "low_memory"),
    *("na_values", "keep_default_na", "parse_dates", "date_format", "dayfirst"),
}
# A column is the file's if it agrees with it this closely, which allows for single precision.
_SAME_NUMBER = 1e-6


@dataclass(frozen=True, eq=False)
class ParsedFile:
    """What one call of `read_csv` has made of a source."""

    keywords: bytes
    """The call's keywords, pickled."""
    pickled: bytes
    columns: dict[int, int]
    """For the columns of `Source.numbers` that the table holds as numbers: where it does."""
    left_out: set[int]
    """The columns of `Source.numbers` that the call does not read."""
    missing: Floats
    """The numbers that the call takes for missing values."""
    gapped_texts: list[int]
    """The table's columns of objects that have missing values."""

    def is_read_with(self, keywords: Mapping[str, Any]) -> bool:
        return _pickled_keywords(keywords) == self.keywords

    def table(self, new: NewValues) -> pd.DataFrame | None:
        """Return what the call would make of the file with new values; None if that is not sure."""
        new = {at: values for at, values in new.items() if len(values) and at not in self.left_out}
        if not new.keys() <= self.columns.keys():
            return None
        frame: pd.DataFrame = pickle.loads(self.pickled)
        for at, values in new.items():
            position = self.columns[at]
            numbers = as_written(values.to_numpy())
            if not (np.abs(numbers) < LARGEST_EXACT).all() or np.isin(numbers, self.missing).any():
                return None
            with np.errstate(all="ignore"):
                cells = numbers.astype(frame.dtypes.iloc[position])
            if cells.dtype.kind != "f" and (cells != numbers).any():  # it would be of another type
                return None
            frame.iloc[values.index.to_numpy(), position] = cells
        for position in self.gapped_texts:
            # A parser's missing values are all one object, which sets and `is` can tell.
            rows = np.flatnonzero(frame.iloc[:, position].isna())
            frame.iloc[rows, position] = np.nan
        return frame


def parsed_file(source: TextFile, keywords: Mapping[str, Any], frame: object) -> ParsedFile | None:
    """Keep the `frame` that `read_csv` has made of a source, or return None if it cannot serve."""
    pickled_keywords = _pickled_keywords(keywords)
    if pickled_keywords is None or not isinstance(frame, pd.DataFrame):
        return None
    separator = keywords.get("delimiter") or keywords.get("sep", ",")
    has_same_marks = (separator, keywords.get("decimal", ".")) == (source.separator, source.decimal)
    if not has_same_marks or len(frame) != len(source.numbers) or not frame.columns.is_unique:
        return None

    # Only pandas can say what it calls each of the file's columns, and which of them it reads.
    layout = {name: keywords[name] for name in keywords.keys() & _LAYOUT_KEYWORDS}
    try:
        head = READ_CSV(Path(source.name), nrows=1, **layout)
        used = READ_CSV(Path(source.name), nrows=1, usecols=keywords.get("usecols"), **layout)
    except ValueError:  # as when `names` are those of `usecols` only
        return None
    names_each_column = (
        isinstance(head.index, pd.RangeIndex) and head.shape[1] > source.positions[-1]
    )
    if not names_each_column or ("names" in keywords and "usecols" in keywords):
        return None

    in_frame = {label: position for position, label in enumerate(frame.columns)}
    columns = {}
    left_out = set()
    for at, label in enumerate(head.columns[source.positions]):
        position = in_frame.get(label)
        if label not in used.columns:
            left_out.add(at)
        elif position is not None and _holds(frame.iloc[:, position], source.numbers.iloc[:, at]):
            columns[at] = position
    if not columns:
        return None
    texts = [at for at, dtype in enumerate(frame.dtypes) if pd.api.types.is_object_dtype(dtype)]
    gapped_texts = [at for at in texts if frame.iloc[:, at].hasnans]
    pickled = pickle.dumps(frame, pickle.HIGHEST_PROTOCOL)
    missing = _numbers_among(keywords.get("na_values"), source.decimal)
    return ParsedFile(pickled_keywords, pickled, columns, left_out, missing, gapped_texts)


def _numbers_among(na_values: Any, decimal: str) -> Floats:
    """Return the numbers in one marker of missing values, a list of them, or a dict of either."""
    by_column = na_values.values() if isinstance(na_values, dict) else [na_values]
    markers = pd.Series(list(by_column), dtype=object).explode()
    texts = [str(marker).replace(decimal, ".") for marker in markers]
    return np.asarray(pd.to_numeric(np.array(texts, dtype=object), errors="coerce"), dtype=float)


def _pickled_keywords(keywords: Mapping[str, Any]) -> bytes | None:
    """Return a call's keywords in a form to compare, or None if its table cannot be kept."""
    runs_users_code = any(callable(keywords.get(name)) for name in ("usecols", "skiprows"))
    is_used_up = any(isinstance(value, Iterator) for value in keywords.values())
    if runs_users_code or is_used_up or not keywords.keys() <= _KEYWORDS:
        return None
    try:
        return pickle.dumps(dict(keywords))
    except Exception:  # whatever pickling raises
        return None


def _holds(column: "pd.Series[Any]", numbers: "pd.Series[float]") -> bool:
    """Return whether a table's column is of a plain type of number, and has these values."""
    if not isinstance(column.dtype, np.dtype) or column.dtype.kind not in "iuf":
        return False
    return np.allclose(column, numbers, rtol=_SAME_NUMBER, atol=0, equal_nan=True)
