"""The vault's boundary: where it falls, and which rows lie before it."""

import sqlite3
from typing import NamedTuple

import numpy as np

from backtest.data import Data, count, show_time
from backtest.errors import DataError, VaultError
from backtest.leakage.timeline import Timeline
from backtest.splits.spans import Length, Marks, Size
from backtest.study.clock import ticks


class Vault(NamedTuple):
    size: str
    clock: str
    boundary: int
    """The last time of the development data."""
    first_time: str
    runs_that_saw_it: int
    openings: int

    @classmethod
    def read(cls, db: sqlite3.Connection) -> "Vault | None":
        query = f"SELECT {', '.join(cls._fields[:-1])}, (SELECT count(*) FROM openings) FROM vault"
        return cls(*row) if (row := db.execute(query).fetchone()) else None

    @classmethod
    def around(cls, timeline: Timeline, last: Size) -> "Vault":
        """The vault that holds the last stretch of the main table."""
        positions = np.unique(timeline.rows(timeline.last)[1])
        times = timeline.times.take(positions)
        end = Marks(times, np.array([len(times)]))
        first = int(end.plus(Length.of(last, "last"), -1).positions()[0])
        if first == 0:
            raise DataError(
                f"last={last!r} takes all {count(len(times), 'time')} from {show_time(times[0])} "
                f"to {show_time(times[-1])}, and leaves none to develop on.",
                "Seal less.",
            )
        clock, stamps = ticks(times)
        return cls(str(last), clock, int(stamps[first - 1]), show_time(times[first]), 0, 0)

    def cut(self, timeline: Timeline) -> int:
        """The position of the last time before the vault; -1 if there is none."""
        clock, stamps = ticks(timeline.times)
        if clock != self.clock:
            raise VaultError(
                f"The vault starts at {self.first_time}, and this data's times are of another "
                f"kind ({timeline.times.dtype}).",
                "Index it as the sealed data was.",
            )
        return int(stamps.searchsorted(self.boundary, side="right")) - 1

    def development(self, timeline: Timeline) -> Data:
        if (cut := self.cut(timeline)) < 0:
            raise VaultError(
                f"All of this data is in the vault, which starts at {self.first_time}.",
                "Load earlier rows.",
            )
        return timeline.until(cut)

    def notes(self) -> list[str]:
        notes = []
        if self.openings > 1:
            notes.append(
                f"This study's vault was opened again, {self.openings} times in all, so it is no "
                f"longer unseen data."
            )
        elif self.openings:
            notes.append(f"This study's vault, from {self.first_time} on, has been opened once.")
        if self.runs_that_saw_it:
            notes.append(
                f"{count(self.runs_that_saw_it, 'run')} had seen the vault's dates before "
                f"it was sealed."
            )
        return notes
