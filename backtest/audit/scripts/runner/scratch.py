"""A scratch copy of the file system, in which a file appears when the script first uses it.

Every path is mirrored under one folder, so a script can write, move and remove files and still
change nothing real. This lets scripts finish. What keeps the user's files safe is `protection`.
"""

import builtins
import io
import os
import re
import shutil
import site
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from errno import EACCES, ENOENT
from pathlib import Path
from typing import Any
from urllib.request import url2pathname

from backtest.audit.scripts.runner.protection import state_on_disk

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_TRUNC
_DEVICES = ("/dev", "/proc", "/sys")
_QUOTED = re.compile(r"""(?<=['"])[^'"\n]+(?=['"])""")
_LONGEST_PATH = 4096
# A folder is copied anew in each run. Within these limits that takes well under a second.
_MOST_FILES_COPIED = 2_000
_MOST_BYTES_COPIED = 200_000_000


class Scratch:
    """The mirror for one run.

    Parameters
    ----------
    folder
        The audit's own folder, in which paths stay as they are.
    root
        Where the mirror goes.
    content
        Gives the bytes that a real file shall have, or None for its own.
    opened
        Hears of each path that Python opens, and whether that is for writing.
    """

    def __init__(
        self,
        folder: Path,
        root: Path,
        content: Callable[[Path], bytes | None],
        opened: Callable[[Path, bool], None],
    ) -> None:
        self._folder = folder
        self._root = root
        self._content = content
        self._opened = opened
        self._removed: set[Path] = set()
        self._busy = threading.local()
        self._named: dict[Path, object] = {}
        self._translated: dict[tuple[str, str], str] = {}
        homes = [*site.getsitepackages(), os.path.dirname(os.__file__), Path(__file__).parents[3]]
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
        self.mirror(folder).mkdir(parents=True, exist_ok=True)
        os.chdir(self.mirror(folder))
        builtins.open = io.open = self._redirected(io.open, self._for_opening)
        sqlite3.connect = sqlite3.dbapi2.connect = self._connecting(sqlite3.connect)
        redirects: dict[str, Callable[..., Any]] = {"open": self._for_opening}
        for name in ("stat", "lstat", "access"):
            redirects[name] = self._for_looking
        for name in ("chmod", "chown", "utime", "truncate", "chdir", "mkdir"):
            redirects[name] = self._for_changing
        for name in ("remove", "unlink", "rmdir"):
            redirects[name] = self._for_removing
        for name in redirects.keys() & vars(os).keys():
            setattr(os, name, self._redirected(getattr(os, name), redirects[name]))
        for name in ("rename", "replace", "link", "symlink"):
            setattr(os, name, self._moving(getattr(os, name), name in ("rename", "replace")))
        self._scan = os.scandir
        os.scandir = self._scandir
        os.listdir = self._listdir  # type: ignore[assignment]
        sys.addaudithook(self._on_event)

    def for_library(self, argument: Any) -> Any:
        """An argument for a library, which may open paths without going through Python.

        No name tells which calls read or write. So any path among the arguments is mirrored,
        and so is a quoted one inside a text such as a query.
        """
        if isinstance(argument, Path):
            return Path(self._in_mirror(str(argument)))
        if type(argument) is not str or len(argument) > _LONGEST_PATH:
            return argument
        key = (os.getcwd(), argument)
        if key not in self._translated:
            text = self._in_mirror(argument)
            if text == argument:
                text = _QUOTED.sub(lambda quoted: self._in_mirror(quoted[0]), argument)
            self._translated[key] = text
        return self._translated[key]

    def remember(self, text: str) -> None:
        """Note the state of the real file or folder, if the text names one."""
        for name in (text, *_QUOTED.findall(text)):
            with self._redirecting(name) as real:
                is_named = os.path.isabs(name) and real is not None and real.parent != real
                if real and is_named and real not in self._named and os.path.isdir(real.parent):
                    self._named[real] = state_on_disk(real)

    def changed_on_disk(self) -> list[Path]:
        """The remembered paths that are no longer as they were."""
        with self._redirecting(os.curdir):
            return [path for path, state in self._named.items() if state_on_disk(path) != state]

    def _in_mirror(self, name: str) -> str:
        if not name.strip("./\\") or "\0" in name:  # a separator, say, as in str.split("/")
            return name
        with self._redirecting(name) as real:
            if real is None or str(real).startswith(self._installed):
                return name
            local = self.mirror(real)
            known = (real.parent, real.parent.parent, local.parent)
            is_top_level = real.parent.parent == real.parent.parent.parent
            if not any(map(os.path.isdir, known[::2] if is_top_level else known)):
                return name
            if os.path.isdir(real) and not self._copy_folder(real):
                return name  # it can be read where it is, and the system refuses to change it
            self._for_changing(real)
            is_path = os.path.lexists(local) or real.parent != real.parent.parent
            return str(local) if os.path.isabs(name) and is_path else name

    def _copy_folder(self, real: Path) -> bool:
        """Mirror all that a folder holds, unless that is too much."""
        files: list[Path] = []
        for parent, folders, names in os.walk(real):
            folders[:] = [name for name in folders if not name.startswith(".")]
            files += [Path(parent, name) for name in names]
            if len(files) > _MOST_FILES_COPIED:
                return False
        files = [file for file in files if file.is_file()]
        if sum(file.stat().st_size for file in files) > _MOST_BYTES_COPIED:
            return False
        for file in files:
            self._for_changing(file)
        return True

    @contextmanager
    def _redirecting(self, path: Any) -> Iterator[Path | None]:
        """The real path that is meant, unless it needs no redirection. Inside, nothing has any."""
        if getattr(self._busy, "now", False) or not isinstance(path, str | bytes | os.PathLike):
            yield None
            return
        self._busy.now = True
        try:
            whole = Path(os.path.abspath(os.fsdecode(path)))
            is_own = any(whole.is_relative_to(home) for home in (self._folder, *_DEVICES))
            yield None if is_own and not whole.is_relative_to(self._root) else self.real(whole)
        finally:
            self._busy.now = False

    def _redirected(self, function: Callable[..., Any], place: Callable[..., Path]) -> Any:
        def redirected(*args: Any, **keywords: Any) -> Any:
            if not args:
                args = (keywords.pop("file" if "file" in keywords else "path"),)
            path = args[0] if keywords.get("dir_fd") is None else None
            with self._redirecting(path) as real:
                if real is None:
                    return function(*args, **keywords)
                mode = args[1] if args[1:] else keywords.get("mode", keywords.get("flags", "r"))
                try:
                    return function(str(place(real, mode)), *args[1:], **keywords)
                except OSError as error:
                    error.filename = os.fspath(args[0])
                    raise

        return redirected

    def _moving(self, function: Callable[..., Any], removes: bool) -> Any:
        def moving(src: Any, dst: Any, *args: Any, **keywords: Any) -> Any:
            with self._redirecting(src) as real:
                if real is not None:
                    src = self._for_removing(real) if removes else self._for_changing(real)
            with self._redirecting(dst) as real:
                if real is not None:
                    dst = self._for_changing(real)
            return function(src, dst, *args, **keywords)

        return moving

    def _connecting(self, connect: Callable[..., Any]) -> Any:
        def connecting(database: Any, *args: Any, **keywords: Any) -> Any:
            if keywords.get("uri") and str(database).startswith("file:"):
                path, mark, query = str(database).removeprefix("file:").partition("?")
                database = f"file:{self._in_mirror(url2pathname(path))}{mark}{query}"
            else:
                database = self._in_mirror(os.fsdecode(database))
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
            shutil.copy(real, local)
        else:
            local.write_bytes(content)
        return local

    def _for_removing(self, real: Path, _: object = None) -> Path:
        local = self._for_changing(real)
        self._removed.add(real)
        return local

    def _for_opening(self, real: Path, mode: str | int) -> Path:
        writes = bool(mode & _WRITING if isinstance(mode, int) else set(mode) & set("wax+"))
        is_installed = str(real).startswith(self._installed)
        if is_installed and not writes:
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
                raise FileNotFoundError(ENOENT, os.strerror(ENOENT), os.fspath(path))
        return _DirEntries(_DirEntry(os.path.join(path, name)) for name in sorted(names))

    def _listdir(self, path: Any = ".") -> list[str]:
        with self._scandir(path) as entries:
            return [entry.name for entry in entries]

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event in ("subprocess.Popen", "os.system"):
            # Another program sees the mirror as it is, so give it the working folder's files.
            with self._redirecting(os.curdir) as real:
                if real is not None:
                    self._copy_folder(real)
        elif event == "open":  # through a library that holds on to the original `open`
            with self._redirecting(args[0]) as real:
                if real is None:
                    return
                if Path(os.path.abspath(os.fsdecode(args[0]))) != real:
                    self._for_opening(real, args[2])
                elif args[2] & _WRITING:
                    raise PermissionError(EACCES, "The audit writes no real file", str(real))


class _DirEntry:
    """Stands in for `os.DirEntry`, whose paths would lead out of the mirror."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.name = os.path.basename(path)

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
    """Stands in for the iterator that `os.scandir` returns."""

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
