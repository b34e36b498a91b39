"""Recognise the same data again."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.frames import is_sparse, to_pandas
from backtest.data.types import Column, Times


def fingerprint(*tables: Any) -> str:
    """A short hash of values, times and column names, whatever unit the times are stored in."""
    digest = hashlib.sha256()
    for table in tables:
        if isinstance(table, Mapping):
            digest.update(str([(key, fingerprint(part)) for key, part in table.items()]).encode())
        elif is_sparse(table):
            entries = table.tocoo()
            digest.update(fingerprint(entries.row, entries.col, entries.data).encode())
        elif table is not None:
            frame = pd.DataFrame(to_pandas(table), copy=False)
            digest.update(str(frame.columns.tolist()).encode())
            index: Any = frame.index
            if index.nlevels == 1 or any(codes.min(initial=0) < 0 for codes in index.codes):
                for level in range(index.nlevels):
                    digest.update(_as_numbers(index.get_level_values(level)))
            else:
                for labels, codes in zip(index.levels, index.codes, strict=True):
                    digest.update(_as_numbers(labels).take(codes))
            for _, column in frame.items():
                digest.update(_as_numbers(column))
    return digest.hexdigest()[:16]


def _as_numbers(part: "Column | Times") -> Any:
    if part.dtype.kind == "M":
        return np.ascontiguousarray(pd.DatetimeIndex(part).as_unit("us").view("i8"))
    if isinstance(part.dtype, np.dtype) and part.dtype.kind in "biuf":
        return np.ascontiguousarray(part.to_numpy())
    return pd.util.hash_array(np.asarray(part.astype(str), dtype=object))
