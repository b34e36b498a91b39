"""The study's file: create it, check it, and change it in whole transactions."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

from backtest.errors import DataError

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"bkts")
_PATIENCE = 60


@contextmanager
def transaction(path: Path, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """All of the block's changes are stored, or none. Writers take turns."""
    try:
        uri = f"{path.as_uri()}?mode={'rwc' if write else 'rw'}"
        with closing(sqlite3.connect(uri, timeout=_PATIENCE, isolation_level=None, uri=True)) as db:
            db.row_factory = sqlite3.Row
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield db
            db.execute("COMMIT")
    except sqlite3.Error as error:
        raise _explained(path, error) from error


def prepare(path: Path) -> None:
    """Make a new study, or check that the file is a sound one that this version can read."""
    try:
        is_new = not path.exists() or path.stat().st_size == 0
        if is_new:
            path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(
            f"Cannot make the study {path}: {error.strerror}.",
            "Choose a folder that you can write to.",
        ) from error
    with transaction(path, write=is_new) as db:
        application, version, tables = (
            db.execute(query).fetchone()[0]
            for query in (
                "PRAGMA application_id",
                "PRAGMA user_version",
                "SELECT count(*) FROM sqlite_schema",
            )
        )
        if not (application or version or tables) and (is_new or not path.stat().st_size):
            for statement in (files("backtest.study") / "schema.sql").read_text().split(";"):
                db.execute(statement)
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        elif application != APPLICATION_ID:
            raise _foreign(path)
        elif version > FORMAT_VERSION:
            raise DataError(
                f"The study {path} has format version {version}, newer than the {FORMAT_VERSION} "
                "that this release reads.",
                "Upgrade strict-backtest.",
            )
        elif (finding := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(finding.splitlines()[-1])


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _foreign(path: Path) -> DataError:
    return DataError(
        f"{path} is not a study, and was left untouched.", "Give the study another path."
    )


def _explained(path: Path, error: sqlite3.Error) -> DataError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # the higher bits only refine it
    if code == sqlite3.SQLITE_NOTADB:
        return _foreign(path)
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        return DataError(
            f"Another program has kept the study {path} locked for {_PATIENCE} s.",
            "Close it, and try again.",
        )
    if code in (
        sqlite3.SQLITE_CANTOPEN,
        sqlite3.SQLITE_READONLY,
        sqlite3.SQLITE_PERM,
        sqlite3.SQLITE_FULL,
        sqlite3.SQLITE_IOERR,
    ):
        return DataError(
            f"Cannot use the study {path}: {error}.",
            "Choose a file in a folder that is not read-only or full.",
        )
    return DataError(
        f"The study {path} is damaged ({error}), and was left untouched.",
        "Restore a copy, or start another.",
    )
