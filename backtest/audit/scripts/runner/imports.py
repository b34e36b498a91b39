"""Import the script's own modules as it would alone, and give their code the audit's hooks.

The audit's process has already loaded modules that the script would not have. If the user has a
module of the same name, such as `backtest.py`, the loaded one is hidden while the script runs.
"""

import builtins
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from backtest.audit.scripts.runner.cells import CodeCell, cells_of
from backtest.audit.scripts.runner.watcher import Watcher
from backtest.introspection.ownership import owner_of, package_of

_OUR_PACKAGE = package_of(__name__)
_FOLDER_ABOVE_OUR_PACKAGE = str(Path(__file__).parents[4])


class UserModules:
    """A finder for `sys.meta_path` that finds only the user's modules.

    `compiled` turns the source of such a module into code with hooks.
    """

    def __init__(self, watcher: Watcher, compiled: Callable[[CodeCell], CodeType]) -> None:
        self._watcher = watcher
        self._compiled = compiled
        self._original_import = builtins.__import__
        self._loaded_before = {name for name in sys.modules if "." not in name} - {"__main__"}
        self._hidden: dict[str, ModuleType] = {}

    def install(self) -> None:
        """Take over this process's imports."""
        sys.meta_path.insert(0, self)
        builtins.__import__ = self._import_users_first

    def withdraw(self) -> None:
        """Undo `install`, and bring back the hidden modules, which pickling the results needs."""
        builtins.__import__ = self._original_import
        sys.meta_path.remove(self)
        sys.modules.update(self._hidden)

    def _import_users_first(self, name: str, *args: Any, **keywords: Any) -> ModuleType:
        """Stand in for `__import__`, which asks no finder about a module that is loaded already.

        `args` are its `globals`, `locals`, `fromlist` and `level`, as far as they are given.
        """
        package = package_of(name)
        importer = args[0] if args and args[0] else {}
        is_from_users_code = importer.get("__name__") in self._watcher.user_modules
        level = args[3] if len(args) > 3 else 0  # the number of leading dots
        if is_from_users_code and package in self._loaded_before and not level:
            self._loaded_before.remove(package)  # so that it is looked for only once
            if self._users_spec(package, sys.path):
                self._hide(package)
        return self._original_import(name, *args, **keywords)

    def _hide(self, package: str) -> None:
        """Take a package and its submodules out of `sys.modules`, until `withdraw`."""
        loaded = [name for name in sys.modules if package_of(name) == package]
        for name in loaded:
            self._hidden[name] = sys.modules.pop(name)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return how to load a module of the user's, or None to leave it to the other finders."""
        spec = self._users_spec(name, path or sys.path)
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return spec  # without a source there is nothing to rewrite
        assert spec.origin
        file = Path(spec.origin)
        self._watcher.user_modules.add(name)
        spec.loader.get_code = lambda _: self._compiled(cells_of(file)[0])  # type: ignore[method-assign,assignment]
        # This becomes `__file__`, so that paths built from it lead into the scratch copy.
        spec.origin = str(self._watcher.scratch.mirror(file))
        return spec

    def _users_spec(self, name: str, search_path: Sequence[str]) -> ModuleSpec | None:
        """Look for a module in the real folders, and return its spec if it is the user's."""
        if name in sys.builtin_module_names:
            return None
        scratch = self._watcher.scratch
        folders = [str(scratch.real(Path(os.path.abspath(entry)))) for entry in search_path]
        if name == _OUR_PACKAGE:  # the script need not know of this package, so its own always wins
            folders = [folder for folder in folders if folder != _FOLDER_ABOVE_OUR_PACKAGE]
        spec = PathFinder.find_spec(name, folders)
        if spec is None:
            return None
        if spec.origin:
            location = spec.origin
        else:
            # A folder without an __init__.py, which is a package only if it holds some code. Its
            # folders are fixed in a list, or Python would look for them again on `sys.path`.
            package_folders = list(spec.submodule_search_locations or ())
            spec.submodule_search_locations = package_folders
            if not any(map(_holds_python_files, package_folders)):
                return None
            location = package_folders[0]
        owner = owner_of({"__name__": name, "__file__": location})
        return spec if owner == "user" else None


def _holds_python_files(folder: str) -> bool:
    return any(Path(folder).rglob("*.py"))
