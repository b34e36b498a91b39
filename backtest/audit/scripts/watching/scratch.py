"""A scratch copy of the file system, in which a file appears when the script first opens it.

Every path is mirrored under one folder, so nothing that the script writes or removes is real.
"""

import builtins
import errno
import io
import os
import shutil
import site
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import url2pathname

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_TRUNC
_DEVICES = ("/dev", "/proc", "/sys")


class Scratch:
    """`content` gives the bytes that a real file shall have, or None for its own.

    `opened` hears of each path that is opened, and whether that is for writing.
    """

    def __init__(
        self,
        folder: Path,
        content: Callable[[Path], bytes | None],
        opened: Callable[[Path, bool], None],
    ) -> None:
        self._folder, self._root = folder, folder / "mirror"
        self._content, self._opened = content, opened
        self._removed: set[Path] = set()
        self._busy = threading.local()
        homes = [*site.getsitepackages(), os.path.dirname(os.__file__), Path(__file__).parents[2]]
        self._installed = tuple(f"{home}{os.sep}" for home in homes)

    def mirror(self, real: Path) -> Path:
        return self._root.joinpath(real.drive.strip(":\\/"), *real.parts[1:])

    def real(self, path: Path) -> Path:
        if not path.is_relative_to(self._root):
            return path
        parts = path.relative_to(self._root).parts
        drive = [f"{parts[0]}:"] if path.drive else []
        return Path(*drive, os.sep, *parts[len(drive) :])

    def enter(self, folder: Path) -> None:
        """Work in the mirror of a folder, for the rest of this process's life."""
        self.mirror(folder).mkdir(parents=True)
        os.chdir(self.mirror(folder))
        builtins.open = io.open = self._redirected(io.open, self._for_opening)
        sqlite3.connect = sqlite3.dbapi2.connect = self._connecting(sqlite3.connect)
        redirects: dict[str, Callable[..., Any]] = {
            "open": self._for_opening,
            **dict.fromkeys(("stat", "lstat", "access"), self._for_looking),
            **dict.fromkeys(("chmod", "chown", "utime", "truncate", "chdir"), self._for_changing),
            **dict.fromkeys(("remove", "unlink", "rmdir"), self._for_removing),
            "mkdir": self._for_changing,
        }
        for name in redirects.keys() & vars(os).keys():
            setattr(os, name, self._redirected(getattr(os, name), redirects[name]))
        for name in ("rename", "replace", "link", "symlink"):
            setattr(os, name, self._moving(getattr(os, name), name in ("rename", "replace")))
        self._scan, os.scandir, os.listdir = os.scandir, self._scandir, self._listdir  # type: ignore[assignment]
        sys.addaudithook(self._guard)

    def for_library(self, path: Any, writes: bool) -> Any:
        """A path for a reader or writer that may not open it through Python."""
        with self._redirecting(path) as real:
            if real is None or not os.path.isdir(real.parent):
                return path
            if not (os.path.isabs(path) or os.path.isfile(real)):
                self.mirror(real).parent.mkdir(parents=True, exist_ok=True)
                return path
            return type(path)(self._for_opening(real, "w" if writes else "r"))

    @contextmanager
    def _redirecting(self, path: Any) -> Iterator[Path | None]:
        """The real path that is meant, unless it needs no redirection. Inside, nothing has any."""
        if getattr(self._busy, "now", False) or not isinstance(path, str | bytes | os.PathLike):
            yield None
            return
        self._busy.now = True
        try:
            whole = Path(os.path.abspath(os.fsdecode(path)))
            is_own = any(whole.is_relative_to(at) for at in (str(self._folder), *_DEVICES))
            yield None if is_own and not whole.is_relative_to(self._root) else self.real(whole)
        finally:
            self._busy.now = False

    def _redirected(self, function: Callable[..., Any], place: Callable[..., Path]) -> Any:
        def redirected(*args: Any, **keywords: Any) -> Any:
            if not args:
                args = (keywords.pop("file" if "file" in keywords else "path"),)
            with self._redirecting(args[0] if keywords.get("dir_fd") is None else None) as real:
                if real is None:
                    return function(*args, **keywords)
                mode = (
                    args[1] if len(args) > 1 else keywords.get("mode", keywords.get("flags", "r"))
                )
                try:
                    return function(str(place(real, mode)), *args[1:], **keywords)
                except OSError as error:
                    error.filename = os.fspath(args[0])
                    raise

        return redirected

    def _moving(self, function: Callable[..., Any], removes: bool) -> Any:
        def moving(src: Any, dst: Any, *args: Any, **keywords: Any) -> Any:
            paths = []
            for path in (src, dst):
                with self._redirecting(path) as real:
                    place = self._for_removing if removes and path is src else self._for_changing
                    paths.append(path if real is None else place(real, None))
            return function(*paths, *args, **keywords)

        return moving

    def _connecting(self, connect: Callable[..., Any]) -> Any:
        def connecting(database: Any, *args: Any, **keywords: Any) -> Any:
            if keywords.get("uri") and str(database).startswith("file:"):
                path, mark, query = str(database).removeprefix("file:").partition("?")
                database = f"file:{self.for_library(url2pathname(path), False)}{mark}{query}"
            else:
                database = self.for_library(database, False)
            return connect(database, *args, **keywords)

        return connecting

    def _is_real(self, real: Path) -> bool:
        return os.path.exists(real) and not self._removed.intersection((real, *real.parents))

    def _for_looking(self, real: Path, _: object = None) -> Path:
        """A folder is the mirror's from the first look on, so that it keeps its identity."""
        if os.path.isdir(real) and not str(real).startswith(self._installed):
            return self._for_changing(real)
        local = self.mirror(real)
        return real if not os.path.lexists(local) and self._is_real(real) else local

    def _for_changing(self, real: Path, _: object = None) -> Path:
        local = self.mirror(real)
        if self._is_real(real.parent):
            local.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(local) or not self._is_real(real):
            return local
        if real.is_dir():
            local.mkdir(parents=True, exist_ok=True)
        elif (content := self._content(real)) is None:
            shutil.copyfile(real, local)
        else:
            local.write_bytes(content)
        return local

    def _for_removing(self, real: Path, _: object = None) -> Path:
        local = self._for_changing(real)
        self._removed.add(real)
        return local

    def _for_opening(self, real: Path, mode: str | int) -> Path:
        writes = bool(mode & _WRITING if isinstance(mode, int) else set(mode) & set("wax+"))
        if not writes and str(real).startswith(self._installed):
            return self._for_looking(real)
        self._opened(real, writes)
        return self._for_changing(real)

    def _scandir(self, path: Any = ".") -> Any:
        with self._redirecting(path) as real:
            if real is None:
                return self._scan(path)
            local = self.mirror(real)
            names = set(os.listdir(local)) if os.path.isdir(local) else set()
            if self._is_real(real):
                names |= {name for name in os.listdir(real) if self._is_real(real / name)}
            elif not os.path.isdir(local):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
        return _DirEntries(_DirEntry(os.path.join(path, name)) for name in sorted(names))

    def _listdir(self, path: Any = ".") -> list[str]:
        with self._scandir(path) as entries:
            return [entry.name for entry in entries]

    def _guard(self, event: str, args: tuple[Any, ...]) -> None:
        """For libraries that hold on to the original `open`."""
        if event == "open":
            with self._redirecting(args[0]) as real:
                if real is None:
                    return
                if Path(os.path.abspath(os.fsdecode(args[0]))) != real:
                    self._for_opening(real, args[2])
                elif args[2] & _WRITING:
                    raise PermissionError(errno.EACCES, "The audit writes no real file", str(real))


class _DirEntry:
    """Stands in for `os.DirEntry`, whose paths would lead out of the mirror."""

    def __init__(self, path: str) -> None:
        self.path, self.name = path, os.path.basename(path)

    def __fspath__(self) -> str:
        return self.path

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path)

    def is_symlink(self) -> bool:
        return os.path.islink(self.path)

    def is_junction(self) -> bool:
        return False

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path)


class _DirEntries:
    def __init__(self, entries: Iterator[_DirEntry]) -> None:
        self._entries = entries

    def __iter__(self) -> "_DirEntries":
        return self

    __enter__ = __iter__

    def __next__(self) -> _DirEntry:
        return next(self._entries)

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close
