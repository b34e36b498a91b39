"""Recognise the same data again."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.kinds import PANDAS, Data


def fingerprint(*tables: Data) -> str:
    """A short hash of values, times and column names, whatever unit the times are stored in."""
    digest = hashlib.sha256()
    for table in tables:
        if isinstance(table, Mapping):
            digest.update(repr([(key, fingerprint(part)) for key, part in table.items()]).encode())
        elif hasattr(table, "tocsr"):
            entries = table.tocoo()
            digest.update(fingerprint(entries.row, entries.col, entries.data).encode())
        elif table is not None:
            flat = (
                table
                if isinstance(table, PANDAS)
                else table.reshape(len(table), -1 if len(table) else 1)
            )
            frame = pd.DataFrame(flat, copy=False)
            digest.update(repr(frame.columns.tolist()).encode())
            levels = map(frame.index.get_level_values, range(frame.index.nlevels))
            for part in (*levels, *(column for _, column in frame.items())):
                digest.update(_as_bytes(part))
    return digest.hexdigest()[:16]


def _as_bytes(part: Any) -> bytes:
    if part.dtype.kind == "M":
        return bytes(pd.DatetimeIndex(part).as_unit("us").view("i8").tobytes())
    if isinstance(part.dtype, np.dtype) and part.dtype.kind in "biuf":
        return bytes(part.to_numpy().tobytes())
    return pd.util.hash_array(np.asarray(part.astype(str), dtype=object)).tobytes()
