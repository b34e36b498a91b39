"""Import the script's own modules as it would, ahead of any that the audit has loaded."""

import builtins
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from backtest.audit.scripts.runner.cells import CodeCell, cells_of
from backtest.audit.scripts.runner.watcher import Watcher
from backtest.introspection.ownership import owner_of, package_of

_OURS = package_of(__name__)


class UserModules:
    """A finder for `sys.meta_path`. `compiled` gives a module's code its hooks."""

    def __init__(self, watcher: Watcher, compiled: Callable[[CodeCell], CodeType]) -> None:
        self._watcher = watcher
        self._compiled = compiled
        self._import = builtins.__import__
        self._loaded_before = {name for name in sys.modules if "." not in name} - {"__main__"}
        self._hidden: dict[str, ModuleType] = {}

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        builtins.__import__ = self._import_users_first

    def withdraw(self) -> None:
        """The audit's results are pickled by the names of its own modules."""
        builtins.__import__ = self._import
        sys.meta_path.remove(self)
        sys.modules.update(self._hidden)

    def _import_users_first(self, name: str, *args: Any, **keywords: Any) -> Any:
        package = package_of(name)
        importer = (args[0] if args else None) or {}
        is_relative = bool(args[3:] and args[3])
        is_users = importer.get("__name__") in self._watcher.user_modules
        if is_users and package in self._loaded_before and not is_relative:
            self._loaded_before.remove(package)
            if self._users_spec(package, sys.path):
                for loaded in [one for one in sys.modules if package_of(one) == package]:
                    self._hidden[loaded] = sys.modules.pop(loaded)
        return self._import(name, *args, **keywords)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = self._users_spec(name, path or sys.path)
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return spec
        assert spec.origin
        file = Path(spec.origin)
        self._watcher.user_modules.add(name)
        spec.loader.get_code = lambda _: self._compiled(cells_of(file)[0])  # type: ignore[method-assign,assignment]
        spec.origin = str(self._watcher.scratch.mirror(file))
        return spec

    def _users_spec(self, name: str, path: list[str]) -> ModuleSpec | None:
        if name in sys.builtin_module_names:
            return None
        scratch = self._watcher.scratch
        folders = [str(scratch.real(Path(os.path.abspath(entry)))) for entry in path]
        if name == _OURS:  # the script need not know of this package, so its own always wins
            home = str(Path(__file__).parents[4])
            folders = [folder for folder in folders if folder != home]
        spec = PathFinder.find_spec(name, folders)
        if spec is None:
            return None
        if not spec.origin:  # a folder without an __init__.py
            parts = spec.submodule_search_locations = list(spec.submodule_search_locations or ())
            if not any(any(Path(part).rglob("*.py")) for part in parts):
                return None
        file = spec.origin or parts[0]
        return spec if owner_of({"__name__": name, "__file__": file}) == "user" else None
