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
            for level in range(frame.index.nlevels):
                digest.update(_as_bytes(frame.index.get_level_values(level)))
            for _, column in frame.items():
                digest.update(_as_bytes(column))
    return digest.hexdigest()[:16]


def _as_bytes(part: "Column | Times") -> bytes:
    if part.dtype.kind == "M":
        return bytes(pd.DatetimeIndex(part).as_unit("us").view("i8").tobytes())
    if isinstance(part.dtype, np.dtype) and part.dtype.kind in "biuf":
        return bytes(part.to_numpy().tobytes())
    return pd.util.hash_array(np.asarray(part.astype(str), dtype=object)).tobytes()
