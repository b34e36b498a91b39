"""Plain values, as rows of the study's tables."""

import sqlite3
from datetime import UTC, datetime

import numpy as np

from backtest.data import Floats


def insert(db: sqlite3.Connection, table: str, **row: object) -> int:
    query = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    return int(db.execute(query, list(row.values())).lastrowid or 0)


def blob(values: Floats) -> bytes:
    return np.ascontiguousarray(values, dtype="<f8").tobytes()


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
