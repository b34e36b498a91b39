"""The vault: the last stretch of the data, which a study keeps back for one final test.

The rows before it are the *development* data, and the last of their times is the *boundary*. Each
use of the vault is an *opening*. An opening is *unfinished* if the call that made it stopped before
it showed a result. The same call may then be repeated, without a new opening.
"""

import sqlite3
from typing import NamedTuple

import numpy as np

from backtest.data import Dataset, Times, pluralise, show_time
from backtest.data.spans import Boundaries, Length, Size
from backtest.data.times import is_zoned
from backtest.errors import DataError, VaultError
from backtest.notes import Message, Note, Option
from backtest.study.encoding import StoredTimes
from backtest.study.store import insert, now


class Vault(NamedTuple):
    """Where a study's vault starts, and how often it has been opened."""

    size: str
    """How much was held back, as the user put it, such as "5Y"; or "a third"."""
    time_unit: str
    """What the boundaries count: "microseconds" since 1970, or the data's own "integers"."""
    boundary: int
    """The last time of the development data; in UTC if it has a zone."""
    first_time: str
    """The first time in the vault, as text for messages."""
    local_boundary: int | None
    """The boundary on the local clock. None if the vault was sealed in a file of format 1."""
    zoned: bool | None
    """Whether the sealed data had a time zone. None if it was sealed in format 1."""
    runs_that_saw_it: int = 0
    """How many runs had used times after the boundary before the vault was sealed."""
    openings: int = 0
    unfinished_call: str | None = None
    """A hash of the call that made the last opening, if that is unfinished."""

    @classmethod
    def read(cls, db: sqlite3.Connection) -> "Vault | None":
        """Return the study's vault, or None if none has been sealed."""
        row = db.execute(
            "SELECT size, clock AS time_unit, boundary, first_time, local_boundary, zoned, "
            "runs_that_saw_it, (SELECT count(*) FROM openings) AS openings, "
            "(SELECT unfinished_call FROM openings ORDER BY number DESC) AS unfinished_call "
            "FROM vault"
        ).fetchone()
        return None if row is None else cls(**row)

    @classmethod
    def at_end_of(cls, data: Dataset, last: Size | None) -> "Vault":
        """Return a new vault that holds the `last` stretch of the main table, or its last third.

        A number as `last` counts distinct times, and not rows. Nothing is stored yet.
        """
        # The dataset's times include those that only its other tables have.
        times = data.times.take(np.unique(data.positions[data.main_key]))
        size = max(len(times) // 3, 1) if last is None else last
        end = Boundaries(times, np.array([len(times)]))
        start = end.plus(Length.of(size, "last"), repeats=-1)
        n_before = int(start.positions()[0])
        if n_before == 0:
            raise DataError(
                f"last={size!r} takes all {pluralise(len(times), 'time')} from "
                f"{show_time(times[0])} to {show_time(times[-1])}, and leaves none to develop on.",
                "Give a shorter length for the vault.",
            )
        stored = StoredTimes.of(times)
        return cls(
            size="a third" if last is None else str(last),
            time_unit=stored.unit,
            boundary=int(stored.universal[n_before - 1]),
            first_time=show_time(times[n_before]),
            local_boundary=int(stored.local[n_before - 1]),
            zoned=is_zoned(times),
        )

    def store(self, db: sqlite3.Connection) -> None:
        """Seal the study with this vault, and count the earlier runs that have seen into it.

        The count goes only into the file. `read` gives a vault that has it.
        """
        query = "SELECT times FROM runs JOIN markets ON markets.id = market WHERE clock = ?"
        runs_that_saw_it = 0
        for row in db.execute(query, [self.time_unit]):
            last_time = StoredTimes.decode(self.time_unit, row["times"]).universal[-1]
            if last_time > self.boundary:
                runs_that_saw_it += 1
        insert(
            db,
            "vault",
            sealed=now(),
            size=self.size,
            clock=self.time_unit,
            boundary=self.boundary,
            first_time=self.first_time,
            local_boundary=self.local_boundary,
            zoned=self.zoned,
            runs_that_saw_it=runs_that_saw_it,
        )

    def last_position_before(self, data: Dataset) -> int:
        """Return the position, among a dataset's times, of the last one before the vault.

        If the data ends before the vault, that is its last position. Data that lies wholly in the
        vault, or whose times are of another kind, raises a `VaultError`.
        """
        if StoredTimes.of(data.times[:1]).unit != self.time_unit:
            raise VaultError(
                f"The vault starts at {self.first_time}, and this data's times are of another "
                f"kind ({data.times.dtype}).",
                "Index it as the sealed data was.",
            )
        n_before = self._count_before(data.times)
        if n_before == 0:
            raise VaultError(
                f"All of this data is in the vault, which starts at {self.first_time}.",
                "Load earlier rows.",
            )
        return n_before - 1

    def is_reached_by(self, times: Times) -> bool:
        """Return whether any of these times is after the boundary. The vault has no end."""
        return self._count_before(times) < len(times)

    def _count_before(self, times: Times) -> int:
        """Return how many of these times lie before the vault.

        Unless both they and the sealed data have a zone, the local clocks are compared. So adding
        or dropping a zone does not move the boundary. A vault sealed in format 1 has no local
        boundary, and always compares the universal times.
        """
        stored = StoredTimes.of(times)
        both_are_zoned = self.zoned and is_zoned(times)
        if both_are_zoned or self.local_boundary is None:
            return int((stored.universal <= self.boundary).sum())
        return int((stored.local <= self.local_boundary).sum())

    @property
    def is_open(self) -> bool:
        """Whether the vault has been opened. A last opening that is unfinished does not count.

        Nor do runs that saw its dates before it was sealed.
        """
        n_unfinished = 1 if self.unfinished_call else 0
        return self.openings > n_unfinished

    def is_resumed_by(self, call: str | None) -> bool:
        """Return whether this is the hash of the call that left the last opening unfinished."""
        return bool(call) and call == self.unfinished_call

    def require_openable(self, *, again: bool, call: str | None) -> None:
        """Refuse a second opening, unless the user asks for it `again` or resumes the last one.

        An unfinished opening bars other calls too, although the vault does not count as open.
        """
        if not self.openings or again or self.is_resumed_by(call):
            return
        problem = "The vault has already been opened."
        if self.unfinished_call:
            problem += " That call came to no result, and may be repeated with the same strategy."
        raise VaultError(
            problem,
            Message(
                "To open it again, pass ",
                Option("again", True),
                "; every later result of the study will say so.",
            ),
        )

    def notes(self) -> tuple[Note, ...]:
        """Return the warnings about this vault that every result of the study carries."""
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
