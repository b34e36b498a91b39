"""The study's file: create it, check it, and change it in whole transactions."""

import os
import re
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path, PurePath

import numpy as np

from backtest.errors import DataError
from backtest.study.markets import packed, signs_of

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"bkts")
_PATIENCE = 60


@contextmanager
def transaction(path: Path, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """All of the block's changes are stored, or none. Writers take turns.

    A writer first brings the file up to this format. A reader of an older one gets a copy.
    """
    with _connected(path, write) as db:
        if write or _version(db) == FORMAT_VERSION:
            _upgrade(db)
            yield db
        else:
            with closing(sqlite3.connect(":memory:")) as copy:
                db.backup(copy)
                copy.row_factory = sqlite3.Row
                _upgrade(copy)
                yield copy


def prepare(path: Path) -> None:
    """Make a new study, or check that the file is a sound one, and bring it up to this format."""
    try:
        is_new = not path.exists() or path.stat().st_size == 0
        if is_new:
            path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(
            f"Cannot make the study {path}: {error.strerror}.",
            "Choose a folder that you can write to.",
        ) from error
    with _connected(path, write=is_new) as db:
        application, version = db.execute("PRAGMA application_id").fetchone()[0], _version(db)
        tables = db.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]
        if is_new and not (application or version or tables):
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            return _upgrade(db)
        if application != APPLICATION_ID:
            raise _foreign(path)
        if version > FORMAT_VERSION:
            raise DataError(
                f"The study {path} has format version {version}, newer than the {FORMAT_VERSION} "
                "that this release reads.",
                "Upgrade strict-backtest.",
            )
        if (finding := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(finding.splitlines()[-1])
    if version < FORMAT_VERSION and all(os.access(at, os.W_OK) for at in (path, path.parent)):
        with _connected(path, write=True) as db:
            _upgrade(db)
    return None


def require_writable(path: Path) -> None:
    """Try a change and take it back, since permissions alone do not tell."""
    with _connected(path, write=True) as db:
        db.execute(f"PRAGMA user_version = {_version(db)}")
        db.execute("ROLLBACK")
        db.execute("BEGIN")


def address(path: PurePath) -> str:
    """The path as a URI. SQLite takes a network share only as part of the path, not as a host."""
    return re.sub("^file://(?!/)", "file:////", path.as_uri())


@contextmanager
def _connected(path: Path, write: bool) -> Iterator[sqlite3.Connection]:
    try:
        uri = f"{address(path)}?mode={'rwc' if write else 'rw'}"
        with closing(sqlite3.connect(uri, timeout=_PATIENCE, isolation_level=None, uri=True)) as db:
            db.row_factory = sqlite3.Row
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield db
            db.execute("COMMIT")
    except (sqlite3.Error, zlib.error) as error:
        raise _explained(path, error) from error


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _upgrade(db: sqlite3.Connection) -> None:
    """A new study takes every step from nothing, so that it is laid out as a migrated one is."""
    db.create_function("signs_of", 2, _signs_of_stored)
    for version in range(_version(db) + 1, FORMAT_VERSION + 1):
        for statement in (files("backtest.study") / f"format_{version}.sql").read_text().split(";"):
            db.execute(statement)
        db.execute(f"PRAGMA user_version = {version}")


def _signs_of_stored(returns: bytes, n_bars: int) -> bytes:
    return packed(signs_of(np.frombuffer(returns, "<f8").reshape(n_bars, -1)))


def _foreign(path: Path) -> DataError:
    return DataError(
        f"{path} is not a study, and was left untouched.", "Give the study another path."
    )


def _explained(path: Path, error: Exception) -> DataError:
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
