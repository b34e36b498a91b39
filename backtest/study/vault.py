"""The vault's boundary: where it falls, and which rows lie before it."""

import sqlite3
from typing import NamedTuple

import numpy as np

from backtest.data import Dataset, Times, pluralise, show_time
from backtest.data.spans import Length, Marks, Size
from backtest.data.times import is_zoned
from backtest.errors import DataError, VaultError
from backtest.notes import Note
from backtest.study.clock import Ticks
from backtest.study.rows import insert, now

A_THIRD = "a third"


class Vault(NamedTuple):
    size: str
    clock: str
    boundary: int
    """The last time of the development data."""
    first_time: str
    local_boundary: int | None
    """The same time on the local clock, unless it was sealed in format 1."""
    zoned: bool | None
    runs_that_saw_it: int
    openings: int = 0
    unfinished_call: str | None = None
    """The call that made the last opening, if nothing of the vault has been shown since."""

    @classmethod
    def read(cls, db: sqlite3.Connection) -> "Vault | None":
        query = (
            f"SELECT {', '.join(cls._fields[:-2])}, (SELECT count(*) FROM openings), "
            f"(SELECT unfinished_call FROM openings ORDER BY number DESC) FROM vault"
        )
        return cls(*row) if (row := db.execute(query).fetchone()) else None

    @classmethod
    def around(cls, data: Dataset, last: Size | None) -> "Vault":
        """The vault that holds the last stretch of the main table."""
        times = data.times.take(np.unique(data.positions[data.main_key]))
        size = max(len(times) // 3, 1) if last is None else last
        end = Marks(times, np.array([len(times)]))
        first = int(end.plus(Length.of(size, "last"), -1).positions()[0])
        if first == 0:
            raise DataError(
                f"last={size!r} takes all {pluralise(len(times), 'time')} from "
                f"{show_time(times[0])} to {show_time(times[-1])}, and leaves none to develop on.",
                "Seal less.",
            )
        clock, universal, local = Ticks.of(times)
        return cls(
            size=A_THIRD if last is None else str(last),
            clock=clock,
            boundary=int(universal[first - 1]),
            first_time=show_time(times[first]),
            local_boundary=int(local[first - 1]),
            zoned=is_zoned(times),
            runs_that_saw_it=0,
        )

    def store(self, db: sqlite3.Connection) -> None:
        query = "SELECT times FROM runs JOIN markets ON markets.id = market WHERE clock = ?"
        ends = [np.frombuffer(times, "<i8")[-1] for (times,) in db.execute(query, [self.clock])]
        vault = self._replace(runs_that_saw_it=int(np.sum(np.array(ends) > self.boundary)))
        insert(db, "vault", sealed=now(), **dict(zip(self._fields[:-2], vault, strict=False)))

    def last_known(self, data: Dataset) -> int:
        """The position of the last time before the vault."""
        if Ticks.of(data.times[:1]).clock != self.clock:
            raise VaultError(
                f"The vault starts at {self.first_time}, and this data's times are of another "
                f"kind ({data.times.dtype}).",
                "Index it as the sealed data was.",
            )
        if not (known := self._count_before(data.times)):
            raise VaultError(
                f"All of this data is in the vault, which starts at {self.first_time}.",
                "Load earlier rows.",
            )
        return known - 1

    @property
    def is_open(self) -> bool:
        """An opening that showed nothing leaves the rows unseen."""
        return self.openings > bool(self.unfinished_call)

    def is_reached_by(self, times: Times) -> bool:
        return self._count_before(times) < len(times)

    def _count_before(self, times: Times) -> int:
        """Where either side has no time zone, the local clocks are compared."""
        ticks = Ticks.of(times)
        if self.local_boundary is None or (self.zoned and is_zoned(times)):
            return int((ticks.universal <= self.boundary).sum())
        return int((ticks.local <= self.local_boundary).sum())

    def notes(self) -> tuple[Note, ...]:
        texts = []
        if self.openings > 1:
            texts.append(
                f"This study's vault was opened again, {self.openings} times in all, so it is no "
                f"longer unseen data."
            )
        elif self.is_open:
            texts.append(f"This study's vault, from {self.first_time} on, has been opened once.")
        if self.unfinished_call:
            texts.append("The last call on the vault came to no result, and may be repeated.")
        if self.runs_that_saw_it:
            texts.append(
                f"{pluralise(self.runs_that_saw_it, 'run')} had seen the vault's dates before "
                f"it was sealed."
            )
        return tuple(Note("warning", text) for text in texts)
