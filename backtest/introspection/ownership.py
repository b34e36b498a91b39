"""Whose code is this? The user's, a library's, or the platform's that both stand on."""

import functools
import sys
import sysconfig
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

Owner = Literal["user", "library", "platform"]
Globals = Mapping[str, Any]
"""The namespace of a module, as its functions and frames hold it."""

_STACK = frozenset(
    {
        *("numpy", "pandas", "polars", "pyarrow", "narwhals", "dateutil", "pytz"),
        *("scipy", "sklearn", "statsmodels", "arch", "patsy", "formulaic", "matplotlib"),
        *("xgboost", "lightgbm", "catboost", "torch", "numba", "llvmlite", "joblib"),
        *("threadpoolctl", "packaging", "typing_extensions", "_pytest", "hypothesis", "coverage"),
    }
)
"""The packages that belong to the platform, where an installer has put them."""
_DISTRIBUTIONS = {"sklearn": "scikit_learn", "dateutil": "python_dateutil", "_pytest": "pytest"}
"""Those that are installed under another name than they are imported by."""
_INSTALL_FOLDERS = frozenset({"site-packages", "dist-packages"})
_INSIDE_PYTHON = ("built-in", "frozen")
"""What stands for the path of a module that is compiled into the interpreter."""
_OUR_FOLDER = Path(__file__).resolve().parents[1]
_PYTHON_FOLDERS = {Path(sysconfig.get_path(part)).resolve() for part in ("stdlib", "platstdlib")}


def package_of(module: object) -> str:
    """The top-level package of a module's name."""
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_platform(module: Globals) -> bool:
    """Whether a module is Python's, ours or the numerical stack's. A leak is in their caller.

    Its path decides, since a user may call a module of their own `arch` or `signal`.
    """
    file = module.get("__file__")
    if isinstance(file, str):
        # The demo's examples lie in our folder, and are loaded as a user's files are.
        is_loaded_apart = package_of(module.get("__name__", __name__)) != package_of(__name__)
        return _is_platform_file(file) and not (is_loaded_apart and _is_ours(file))
    if getattr(module.get("__spec__"), "origin", None) in _INSIDE_PYTHON:
        return True
    if "__builtins__" in module:  # source that was run without a file, as in a notebook
        return False
    # A part of a compiled extension has no file, but its package has.
    package = sys.modules.get(package_of(module.get("__name__")))
    origin = getattr(getattr(package, "__spec__", None), "origin", None)
    return isinstance(origin, str) and _is_platform_file(origin)


def owner_of(module: Globals, passed: Collection[str] = ()) -> Owner:
    """`passed` names the packages of what the user passed, which are theirs wherever they are."""
    if is_platform(module):
        return "platform"
    is_users = package_of(module.get("__name__")) in passed or not _is_installed(module)
    return "user" if is_users else "library"


@functools.lru_cache(maxsize=4096)
def _is_platform_file(file: str) -> bool:
    if file in _INSIDE_PYTHON:
        return True
    if _is_ours(file) or _is_in_standard_library(Path(file).resolve()):
        return True
    # As it was imported, since some installers link each file to a store of their own.
    return any(map(_is_package_of_stack, [Path(file), *Path(file).parents]))


@functools.lru_cache(maxsize=4096)
def _is_ours(file: str) -> bool:
    return Path(file).resolve().is_relative_to(_OUR_FOLDER)


def _is_in_standard_library(path: Path) -> bool:
    """Installed packages may lie below Python's own folder."""
    inside = [path.relative_to(root) for root in _PYTHON_FOLDERS if path.is_relative_to(root)]
    return any(_INSTALL_FOLDERS.isdisjoint(rest.parts) for rest in inside)


def _is_package_of_stack(path: Path) -> bool:
    package = path.name.removesuffix(".py")
    if package not in _STACK:
        return False
    if path.parent.name in _INSTALL_FOLDERS:
        return True
    distribution = _DISTRIBUTIONS.get(package, package)
    return any(path.parent.glob(f"{distribution}-*.dist-info"))


def _is_installed(module: Globals) -> bool:
    file = module.get("__file__")
    return isinstance(file, str) and _lies_among_distributions(file)


@functools.lru_cache(maxsize=4096)
def _lies_among_distributions(file: str) -> bool:
    return any(_holds_distributions(root) for root in sys.path if Path(file).is_relative_to(root))


@functools.cache
def _holds_distributions(folder: str) -> bool:
    return bool(folder) and any(Path(folder).glob("*.dist-info"))
