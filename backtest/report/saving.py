"""Put a page on the disk without harm to what is there."""

import errno
import os
import shutil
import uuid
from pathlib import Path

from backtest.errors import DataError

_DATABASE = b"SQLite format 3\0"


def save(path: Path, page: str) -> None:
    """Write aside and then rename, so that a failed write keeps the old file."""
    target = Path(os.path.realpath(path))
    aside = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        if target.exists():
            _require_replaceable(target)
        try:
            aside.write_text(page, encoding="utf-8", errors="replace")
            if target.exists():
                shutil.copymode(target, aside)
            aside.replace(target)
        finally:
            aside.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(
            f"Cannot write {path}: {error.strerror}.",
            "Choose a file in a folder that exists, has room, and that you can write to.",
        ) from error


def _require_replaceable(target: Path) -> None:
    if not target.is_file():
        raise OSError(errno.EINVAL, "It is not an ordinary file")
    with target.open("r+b") as old:  # a rename would pass over a file that is read-only
        if old.read(len(_DATABASE)) == _DATABASE:
            raise DataError(f"{target} is a study or another database.", "Give another path.")
