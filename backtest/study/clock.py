"""Times as the study stores them, and the times that two stored series share."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Ints, Times, end_times, is_dated, ticks_of

_DAY = 86_400_000_000


class Ticks(NamedTuple):
    """Microseconds since 1970, with periods at their end; or the data's own integers."""

    clock: str
    universal: Ints
    """With zoned times in UTC."""
    local: Ints
    """What the local clock showed."""

    @classmethod
    def of(cls, times: Times) -> "Ticks":
        if not is_dated(times):
            numbers = np.asarray(times, dtype="<i8")
            return cls("integers", numbers, numbers)
        moments = pd.DatetimeIndex(end_times(times)).as_unit("us")
        universal, local = (ticks_of(m).astype("<i8") for m in (moments, moments.tz_localize(None)))
        return cls("microseconds", universal, local)

    @classmethod
    def read(cls, clock: str, universal: bytes, local: bytes | None) -> "Ticks":
        return cls(clock, np.frombuffer(universal, "<i8"), np.frombuffer(local or universal, "<i8"))

    def pairings(self, other: "Ticks") -> Iterator[tuple[Ints, Ints]]:
        """The ways in which the rows of both may be the same bars, with or without a time zone."""
        if self.clock != other.clock:
            return
        if self._is_by_day and other._is_by_day:  # a change of zone can move a date by one
            ways = [(self.local // _DAY, other.local // _DAY + days) for days in (0, -1, 1)]
        else:
            ways = [(self.universal, other.universal), (self.local, other.local)]
        for here, there in ways:
            yield np.intersect1d(here, there, return_indices=True)[1:]

    @property
    def _is_by_day(self) -> bool:
        return self.clock != "integers" and bool((np.diff(self.local) > 0.8 * _DAY).all())
