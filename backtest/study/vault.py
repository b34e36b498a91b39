"""The vault's boundary: where it falls, and which rows lie before it."""

import sqlite3
from typing import NamedTuple

import numpy as np

from backtest.data import Dataset, count, show_time
from backtest.errors import DataError, VaultError
from backtest.notes import Note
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
    def around(cls, data: Dataset, last: Size) -> "Vault":
        """The vault that holds the last stretch of the main table."""
        times = data.times.take(np.unique(data.positions[data.main_key]))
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

    def last_known(self, data: Dataset) -> int:
        """The position of the last time before the vault."""
        clock, stamps = ticks(data.times)
        if clock != self.clock:
            raise VaultError(
                f"The vault starts at {self.first_time}, and this data's times are of another "
                f"kind ({data.times.dtype}).",
                "Index it as the sealed data was.",
            )
        if not (known := int(stamps.searchsorted(self.boundary, side="right"))):
            raise VaultError(
                f"All of this data is in the vault, which starts at {self.first_time}.",
                "Load earlier rows.",
            )
        return known - 1

    def notes(self) -> tuple[Note, ...]:
        texts = []
        if self.openings > 1:
            texts.append(
                f"This study's vault was opened again, {self.openings} times in all, so it is no "
                f"longer unseen data."
            )
        elif self.openings:
            texts.append(f"This study's vault, from {self.first_time} on, has been opened once.")
        if self.runs_that_saw_it:
            texts.append(
                f"{count(self.runs_that_saw_it, 'run')} had seen the vault's dates before "
                f"it was sealed."
            )
        return tuple(Note("warning", text) for text in texts)
