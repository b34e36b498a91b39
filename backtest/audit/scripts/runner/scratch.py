"""A scratch copy of the file system, in which a file appears when the script first uses it.

The copy is called the *mirror*. It holds every path under one folder: the *real* path /data/a.csv
has the *local* path <root>/data/a.csv. So a script can write, move and remove files and still
change nothing real. This lets scripts finish. What keeps the user's files safe is `protection`.

Paths are led into the mirror in three ways. Python's file functions are replaced; the paths that
the script hands to a library are translated; and the script's working folder is in the mirror, so
relative paths lead there by themselves.
"""

import builtins
import io
import os
import re
import shutil
import site
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from errno import EACCES, ENOENT
from pathlib import Path
from typing import Any
from urllib.request import url2pathname

from backtest.audit.scripts.runner.protection import FileState, state_on_disk

_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_TRUNC
_WRITING_MODES = frozenset("wax+")
# What these folders hold are no ordinary files, and cannot be copied.
_DEVICES = ("/dev", "/proc", "/sys")
# Any text between quotes, such as the path in "SELECT * FROM 'bars.parquet'".
_QUOTED = re.compile(r"""(?<=['"])[^'"\n]+(?=['"])""")
# Linux takes no longer path than this, so a longer text is not searched for one.
_MAX_PATH_LENGTH = 4096
# A folder is copied anew in each run. Within these limits that takes well under a second.
_MAX_FILES_COPIED = 2_000
_MAX_BYTES_COPIED = 200_000_000

_Locator = Callable[[Path, Any], Path]
"""Takes a real path, and the mode if it is to be opened. Returns the path to use in its place."""


class Scratch:
    """The mirror for one run.

    Parameters
    ----------
    folder
        The audit's own folder, in which paths stay as they are.
    root
        Where the mirror goes.
    content
        Returns the bytes that a real file's copy shall have, or None to copy it as it is.
    opened
        Is called with each real path that Python opens, and whether that is for writing.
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
        """The real paths that the script has removed or moved away, as far as it can tell."""
        self._busy = threading.local()
        """Its `now` is true while a thread is inside `_redirecting`."""
        self._remembered: dict[Path, list[FileState]] = {}
        self._translated: dict[tuple[str, str], str] = {}
        """What `for_library` has returned, by the working folder and the text that it was given."""
        standard_library = os.path.dirname(os.__file__)
        this_package = Path(__file__).parents[3]
        code_folders = [*site.getsitepackages(), standard_library, this_package]
        self._installed = tuple(f"{code_folder}{os.sep}" for code_folder in code_folders)
        """How the paths of installed code start. It is read where it is, and not copied."""

    def mirror(self, real: Path) -> Path:
        """Return the local path for an absolute real one. A Windows drive becomes a folder.

        This only works out the path. Nothing is copied, and nothing need be there.
        """
        return self._root.joinpath(real.drive.strip(":\\/"), *real.parts[1:])

    def real(self, path: Path) -> Path:
        """Return the real path for a local one. A path outside the mirror is returned as it is."""
        if not path.is_relative_to(self._root):
            return path
        parts = path.relative_to(self._root).parts
        if path.drive:
            return Path(f"{parts[0]}:", os.sep, *parts[1:])
        return Path(os.sep, *parts)

    def untouched(self, path: object) -> Path | None:
        """Return the real file that a path stands for, unless this run has used or removed it."""
        with self._redirecting(path) as real:
            if real is None or os.path.lexists(self.mirror(real)) or not self._still_exists(real):
                return None
            return real

    def enter(self, folder: Path) -> None:
        """Work in the mirror of a folder, and replace Python's file functions, for good."""
        self.mirror(folder).mkdir(parents=True, exist_ok=True)
        os.chdir(self.mirror(folder))
        builtins.open = io.open = self._redirected(io.open, self._for_opening)
        sqlite3.connect = sqlite3.dbapi2.connect = self._redirected_connect(sqlite3.connect)
        self._replace_os_functions()

    def _replace_os_functions(self) -> None:
        """Replace the functions of `os` that take paths. `pathlib` and `shutil` call them too."""
        locators: dict[str, _Locator] = {"open": self._for_opening}
        for name in ("stat", "lstat", "access"):
            locators[name] = self._for_looking
        for name in ("chmod", "chown", "utime", "truncate", "chdir", "mkdir"):
            locators[name] = self._for_changing
        for name in ("remove", "unlink", "rmdir"):
            locators[name] = self._for_removing
        for name, locator in locators.items():
            if hasattr(os, name):  # Windows lacks some
                setattr(os, name, self._redirected(getattr(os, name), locator))
        for name in ("rename", "replace"):
            setattr(os, name, self._redirected_move(getattr(os, name), self._for_removing))
        for name in ("link", "symlink"):
            setattr(os, name, self._redirected_move(getattr(os, name), self._for_changing))
        self._original_scandir = os.scandir
        os.scandir = self._scandir
        os.listdir = self._listdir  # type: ignore[assignment]

    # Paths that are handed to libraries

    def for_library(self, argument: Any) -> Any:
        """Return an argument for a library, with any path in it led into the mirror.

        A library may open paths without going through Python, and no name tells which of its calls
        read or write. So any path among the arguments is mirrored, and so is a quoted one inside a
        text such as a query. Only a `Path` or a plain `str` is looked at: any other argument, even
        a list of paths, is returned as it is.
        """
        if isinstance(argument, Path):
            return Path(self._in_mirror(str(argument)))
        if type(argument) is not str or len(argument) > _MAX_PATH_LENGTH:
            return argument
        key = (os.getcwd(), argument)
        if key not in self._translated:
            text = self._in_mirror(argument)
            if text == argument:
                text = _QUOTED.sub(lambda quoted: self._in_mirror(quoted[0]), argument)
            self._translated[key] = text
        return self._translated[key]

    def _in_mirror(self, text: str) -> str:
        """Copy what a text names into the mirror, and return the text to use in its place.

        That is the local path, for an absolute one. A relative path leads there already, and so is
        returned as it is, like any text that does not seem to be a path. Also returned as
        they are, and not copied, are the paths of installed code and of folders too large to copy.
        """
        is_only_separators = not text.strip("./\\")  # as in str.split("/")
        if is_only_separators or "\0" in text:
            return text
        with self._redirecting(text) as real:
            if real is None or self._is_installed(real) or not self._may_be_a_path(real):
                return text
            if os.path.isdir(real) and not self._copy_folder(real):
                return text  # it can be read where it is, and the system refuses to change it
            local = self._for_changing(real)
            # A text such as "/day" is taken for a path only if there is such a file.
            is_a_path = os.path.lexists(local) or not _is_root(real.parent)
            return str(local) if os.path.isabs(text) and is_a_path else text

    def _may_be_a_path(self, real: Path) -> bool:
        """Return whether a path's folder exists, on disk or in the mirror, or the one above it."""
        if os.path.isdir(real.parent) or os.path.isdir(self.mirror(real).parent):
            return True
        # A writer may make the last folder itself. The root always exists, and so proves nothing.
        grandparent = real.parent.parent
        return not _is_root(grandparent) and os.path.isdir(grandparent)

    def _copy_folder(self, real: Path) -> bool:
        """Mirror the files under a folder, but for hidden subfolders, and return True.

        If they are too many or too large, copy none and return False.
        """
        paths: list[Path] = []
        for parent, folders, names in os.walk(real):
            folders[:] = [name for name in folders if not name.startswith(".")]
            paths += [Path(parent, name) for name in names]
            if len(paths) > _MAX_FILES_COPIED:
                return False
        files = [path for path in paths if path.is_file()]
        if sum(file.stat().st_size for file in files) > _MAX_BYTES_COPIED:
            return False
        for file in files:
            self._for_changing(file)
        return True

    # Noticing the writes that got past the mirror, where the system cannot refuse them

    def remember(self, text: str) -> None:
        """Note the present state of each real file or folder that a text names by absolute path."""
        for name in (text, *_QUOTED.findall(text)):
            with self._redirecting(name) as real:
                if real is None or not os.path.isabs(name) or _is_root(real):
                    continue
                if real not in self._remembered and os.path.isdir(real.parent):
                    self._remembered[real] = state_on_disk(real)

    def changed_on_disk(self) -> list[Path]:
        """Return the remembered paths that are no longer as they were."""
        with self._redirecting(os.curdir):  # only so as to see the real disk
            states = self._remembered.items()
            return [path for path, state in states if state_on_disk(path) != state]

    # The replacements of Python's file functions

    @contextmanager
    def _redirecting(self, path: object) -> Iterator[Path | None]:
        """Yield the real path that `path` stands for, or None if it is to be left as it is.

        Left alone are file descriptors, devices, and the audit's folder outside the mirror. Inside
        the block so is every path, which lets this class use the replaced functions on the real
        disk.
        """
        is_nested = getattr(self._busy, "now", False)
        if is_nested or not isinstance(path, str | bytes | os.PathLike):
            yield None
            return
        self._busy.now = True
        try:
            absolute = _absolute(path)
            is_exempt = any(absolute.is_relative_to(top) for top in (self._folder, *_DEVICES))
            if is_exempt and not absolute.is_relative_to(self._root):
                yield None
            else:
                yield self.real(absolute)
        finally:
            self._busy.now = False

    def _redirected(self, function: Callable[..., Any], locator: _Locator) -> Any:
        """Wrap a function whose first argument is a path, so that it gets the locator's instead."""

        def redirected(*args: Any, **keywords: Any) -> Any:
            if not args:
                args = (keywords.pop("file" if "file" in keywords else "path"),)
            # With `dir_fd`, the path is relative to a folder that was redirected as it was opened.
            path = args[0] if keywords.get("dir_fd") is None else None
            with self._redirecting(path) as real:
                if real is None:
                    return function(*args, **keywords)
                if len(args) > 1:
                    mode = args[1]
                else:
                    # To `os.open`, the keyword mode means the new file's permissions.
                    mode = keywords.get("flags", keywords.get("mode", "r"))
                try:
                    return function(str(locator(real, mode)), *args[1:], **keywords)
                except OSError as error:
                    error.filename = os.fspath(args[0])  # as the script knows it
                    raise

        return redirected

    def _redirected_move(
        self, function: Callable[..., Any], source_locator: Callable[[Path], Path]
    ) -> Any:
        """Wrap a function that moves or links one path to another, so that both are local."""

        def moving(src: Any, dst: Any, *args: Any, **keywords: Any) -> Any:
            with self._redirecting(src) as real:
                if real is not None:
                    src = source_locator(real)
            with self._redirecting(dst) as real:
                if real is not None:
                    dst = self._for_changing(real)
            return function(src, dst, *args, **keywords)

        return moving

    def _redirected_connect(self, connect: Callable[..., Any]) -> Any:
        """Wrap `sqlite3.connect`, which opens its file in C, from a path or from a URI."""

        def connecting(database: Any, *args: Any, **keywords: Any) -> Any:
            if keywords.get("uri") and str(database).startswith("file:"):
                path, question_mark, query = str(database).removeprefix("file:").partition("?")
                database = f"file:{self._in_mirror(url2pathname(path))}{question_mark}{query}"
            else:
                database = self._in_mirror(os.fsdecode(database))
            return connect(database, *args, **keywords)

        return connecting

    def _scandir(self, path: Any = ".") -> Any:
        """Stand in for `os.scandir`: list what is in the mirror, and what could be copied there."""
        with self._redirecting(path) as real:
            if real is None:
                return self._original_scandir(path)
            local = self.mirror(real)
            names = set(os.listdir(local)) if os.path.isdir(local) else set()
            if self._still_exists(real):
                names |= {name for name in os.listdir(real) if self._still_exists(real / name)}
            elif not os.path.isdir(local):
                raise FileNotFoundError(ENOENT, os.strerror(ENOENT), os.fspath(path))
        return _DirEntries(_DirEntry(os.path.join(path, name)) for name in sorted(names))

    def _listdir(self, path: Any = ".") -> list[str]:
        with self._scandir(path) as entries:
            return [entry.name for entry in entries]

    def before_program(self) -> None:
        """Give another program the working folder's files, since it sees the mirror as it is."""
        with self._redirecting(os.curdir) as real:
            if real is not None:
                self._copy_folder(real)

    def before_unredirected_open(self, path: Any, flags: int) -> None:
        """Prepare for an `open` whose path can no longer be changed, or refuse it."""
        with self._redirecting(path) as real:
            if real is None:
                return
            leads_into_the_mirror = _absolute(path) != real
            if leads_into_the_mirror:
                self._for_opening(real, flags)
            elif flags & _WRITING_FLAGS:
                raise PermissionError(EACCES, "The audit writes no real file", str(real))

    # The locators. All from here on must be called inside `_redirecting`.

    def _for_looking(self, real: Path, _mode: object = None) -> Path:
        """Return the path whose status to ask for. A file is not copied just for that.

        A folder is mirrored at the first look, so that it keeps its identity when it is written to.
        """
        if os.path.isdir(real) and not self._is_installed(real):
            return self._for_changing(real)
        local = self.mirror(real)
        if not os.path.lexists(local) and self._still_exists(real):
            return real
        return local

    def _for_changing(self, real: Path, _mode: object = None) -> Path:
        """Return the local path, after copying the real file there if that is yet to be done.

        A folder is made without its files, which come as they are used. If the real path does not
        exist, or the script has removed it, nothing is copied and the local one may not exist.
        """
        local = self.mirror(real)
        if self._still_exists(real.parent):
            local.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(local) or not self._still_exists(real):
            return local
        if real.is_dir():
            local.mkdir(parents=True, exist_ok=True)
            return local
        content = self._content(real)
        if content is None:
            shutil.copy(real, local)
        else:
            local.write_bytes(content)
        return local

    def _for_removing(self, real: Path, _mode: object = None) -> Path:
        """Return the local path, and from now on take the real one to be gone."""
        local = self._for_changing(real)
        self._removed.add(real)
        return local

    def _for_opening(self, real: Path, mode: str | int) -> Path:
        """Return the path to open. `mode` is that of `open`, or the flags of `os.open`.

        A file is copied even to be read, since the copy is what holds the altered data.
        """
        writes = _is_for_writing(mode)
        if self._is_installed(real) and not writes:
            return self._for_looking(real)
        self._opened(real, writes)
        return self._for_changing(real)

    def _still_exists(self, real: Path) -> bool:
        """Return whether a real path exists, and the script has removed neither it nor a parent."""
        return os.path.exists(real) and self._removed.isdisjoint((real, *real.parents))

    def _is_installed(self, real: Path) -> bool:
        return str(real).startswith(self._installed)


def _absolute(path: "str | bytes | os.PathLike[Any]") -> Path:
    return Path(os.path.abspath(os.fsdecode(path)))


def _is_root(path: Path) -> bool:
    return path.parent == path


def _is_for_writing(mode: str | int) -> bool:
    if isinstance(mode, int):
        return bool(mode & _WRITING_FLAGS)
    return not _WRITING_MODES.isdisjoint(mode)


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
