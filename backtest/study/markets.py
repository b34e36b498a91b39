"""Recognise a series of prices again, from a signature of about one bit for each return."""

import hashlib
import json
import math
import sqlite3
import zlib
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Array, Floats, show_time
from backtest.study.clock import Ticks
from backtest.study.rows import blob, insert

_AGREEMENT = 0.95
_BATCH = 32


class Market(NamedTuple):
    """The returns of the traded assets, as the study knows them."""

    ticks: Ticks
    signs: Array
    """By bar and asset: 1 if the return is above the one before, -1 if below, and otherwise 0."""
    row: dict[str, object]

    @classmethod
    def of(cls, returns: pd.DataFrame) -> "Market":
        ticks, values = Ticks.of(returns.index), returns.to_numpy()
        times = ticks.universal.tobytes()
        row: dict[str, object] = {
            "digest": hashlib.sha256(ticks.clock.encode() + times + blob(values)).hexdigest(),
            "assets": json.dumps(list(map(str, returns.columns))),
            "clock": ticks.clock,
            "first_time": show_time(returns.index[0]),
            "last_time": show_time(returns.index[-1]),
            "times": times,
            "returns": b"",
        }
        return cls(ticks, signs_of(values), row)

    def stored(self, db: sqlite3.Connection) -> int:
        """Its number in the study, to which it is added if it is new."""
        query = "SELECT id FROM markets WHERE digest = ?"
        if found := db.execute(query, [self.row["digest"]]).fetchone():
            return int(found[0])
        number, ticks = insert(db, "markets", **self.row), self.ticks
        local = None if np.array_equal(ticks.local, ticks.universal) else ticks.local.tobytes()
        insert(db, "signatures", market=number, local_times=local, signs=packed(self.signs))
        return number

    def same_series(self, db: sqlite3.Connection) -> list[int]:
        """The stored markets in which some asset moves as one of these does, on shared dates."""
        found = []
        for number, clock, times, local_times, signs in db.execute(
            "SELECT id, clock, times, local_times, signs FROM markets "
            "JOIN signatures ON market = id"
        ):
            ticks = Ticks.read(clock, times, local_times)
            other = _unpacked(signs, len(ticks.local))
            pairs = self.ticks.pairings(ticks)
            if any(_share_an_asset(self.signs[here], other[there]) for here, there in pairs):
                found.append(number)
        return found


def signs_of(returns: Floats) -> Array:
    """A change of return, unlike a return, has either sign as often, even for a bill."""
    changes = np.diff(returns, axis=0, prepend=np.nan)
    return (changes > 1e-12).astype(np.int8) - (changes < -1e-12)


def packed(signs: Array) -> bytes:
    """Two bit planes for each asset: whether each sign is positive, and whether it is not zero."""
    return zlib.compress(np.packbits([signs.T > 0, signs.T != 0], axis=2).tobytes())


def _unpacked(data: bytes, n_bars: int) -> Array:
    planes = np.frombuffer(zlib.decompress(data), np.uint8).reshape(2, -1, -(-n_bars // 8))
    positive, known = np.unpackbits(planes, axis=2, count=n_bars).view(np.int8)
    return np.asarray(2 * positive - known).T


def _share_an_asset(a: Array, b: Array) -> bool:
    """Most signs must agree, so that rounding or a revised price makes no new series.

    They must also be too many to agree by chance, among so many pairs of assets.
    """
    fewest, right = 20 + 1.5 * math.log2(a.shape[1] * b.shape[1]), b.astype(np.float32)
    known = np.abs(right)
    for first in range(0, a.shape[1], _BATCH):
        left = a[:, first : first + _BATCH].T.astype(np.float32)
        shared = np.abs(left) @ known
        if ((shared >= fewest) & (left @ right >= (2 * _AGREEMENT - 1) * shared)).any():
            return True
    return False
