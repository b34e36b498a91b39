"""Whose code a module is: the user's, a library's, or the platform's.

The *platform* is Python itself, this package, and the numerical stack (numpy, pandas and so on).
It is trusted: a leak is always blamed on the code that calls it. Any other installed package is
a *library*. Everything else is the *user's*.

The owner also decides how far code is read, whose state is put back between runs, and which modules
are sent to workers or loaded afresh.
"""

import functools
import os
import sys
import sysconfig
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

Owner = Literal["user", "library", "platform"]
Globals = Mapping[str, Any]
"""The namespace of a module, as its functions and frames hold it."""

# These packages belong to the platform, but only where an installer has put them.
_STACK = frozenset(
    {
        *("numpy", "pandas", "polars", "pyarrow", "narwhals", "dateutil", "pytz"),
        *("scipy", "sklearn", "statsmodels", "arch", "patsy", "formulaic", "matplotlib"),
        *("xgboost", "lightgbm", "catboost", "torch", "numba", "llvmlite", "joblib"),
        *("threadpoolctl", "packaging", "typing_extensions", "_pytest", "hypothesis", "coverage"),
        *("cvxpy", "skfolio", "lazy_loader"),
    }
)
# Some of them are installed under another name than they are imported by.
_DISTRIBUTIONS = {"sklearn": "scikit_learn", "dateutil": "python_dateutil", "_pytest": "pytest"}
_INSTALL_FOLDERS = frozenset({"site-packages", "dist-packages"})
# A module that is compiled into the interpreter has one of these words in place of a path.
_INSIDE_PYTHON = ("built-in", "frozen")
_OUR_FOLDER = str(Path(__file__).resolve().parents[1])
_PYTHON_FOLDERS = {sysconfig.get_path(part) for part in ("stdlib", "platstdlib")}


def package_of(module: object) -> str:
    """Return the top-level package in a module's name, or "" if the name is not a string."""
    return module.partition(".")[0] if isinstance(module, str) else ""


def owner_of(module: Globals, passed: Collection[str] = ()) -> Owner:
    """Return whose code a module is.

    `passed` names the packages of the objects that the user passed in. Those count as the user's
    even if they are installed, unless they are the platform's.
    """
    if is_platform(module):
        return "platform"
    if package_of(module.get("__name__")) in passed:
        return "user"
    return "library" if _is_installed(module) else "user"


def is_platform(module: Globals) -> bool:
    """Return whether a module is Python's, this package's or the numerical stack's.

    `module` is its namespace. Its path decides and not its name, since a user may call a module
    `arch` or `signal`. The name counts only in this package's folder, and for a module without a
    file, which goes by the path of its package.
    """
    file = module.get("__file__")
    if isinstance(file, str):
        if not _is_platform_file(file):
            return False
        # The demo's examples lie in our folder, but are loaded under other names, as a user's
        # files are.
        has_our_name = package_of(module.get("__name__", __name__)) == package_of(__name__)
        return has_our_name or not _is_in_our_folder(file)
    if getattr(module.get("__spec__"), "origin", None) in _INSIDE_PYTHON:
        return True
    if "__builtins__" in module:  # source that was run without a file, as in a notebook
        return False
    # A part of a compiled extension has no file, but its package has.
    package = sys.modules.get(package_of(module.get("__name__")))
    package_spec = getattr(package, "__spec__", None)
    origin = getattr(package_spec, "origin", None)
    return isinstance(origin, str) and _is_platform_file(origin)


@functools.lru_cache(maxsize=4096)
def _is_platform_file(file: str) -> bool:
    if file in _INSIDE_PYTHON:
        return True
    # Links are not resolved here, since some installers link each file to a store of their own.
    if _is_in_stack(Path(file)):
        return True
    return _is_in_our_folder(file) or _is_in_standard_library(file)


@functools.lru_cache(maxsize=4096)
def _true_parts(path: str) -> tuple[str, ...]:
    """Return the names along a path, with links resolved. They compare far quicker than paths."""
    return Path(os.path.normcase(os.path.realpath(path))).parts


def _parts_below(file: str, folder: str) -> tuple[str, ...]:
    """Return the names that lead from a folder to a file, or none if the file is not in it."""
    parts = _true_parts(file)
    root = _true_parts(folder)
    return parts[len(root) :] if parts[: len(root)] == root else ()


@functools.lru_cache(maxsize=4096)
def _is_in_our_folder(file: str) -> bool:
    return bool(_parts_below(file, _OUR_FOLDER))


def _is_in_standard_library(file: str) -> bool:
    """Return whether a file is in Python's own folder, but not among the packages there."""
    below = [_parts_below(file, folder) for folder in _PYTHON_FOLDERS]
    return any(parts and _INSTALL_FOLDERS.isdisjoint(parts) for parts in below)


@functools.lru_cache(maxsize=4096)
def _is_in_stack(path: Path) -> bool:
    """Return whether a path is a package of the numerical stack, or lies inside one."""
    return _is_package_of_stack(path) or (path.parent != path and _is_in_stack(path.parent))


def _is_package_of_stack(path: Path) -> bool:
    """Return whether a file or a folder is an installed package of the numerical stack.

    It must be the package itself, and not a file inside it. It counts as installed if it lies
    directly in a folder such as site-packages, or beside its own dist-info folder.
    """
    package = path.name.removesuffix(".py")
    if package not in _STACK:
        return False
    if path.parent.name in _INSTALL_FOLDERS:
        return True
    distribution = _DISTRIBUTIONS.get(package, package)
    return any(path.parent.glob(f"{distribution}-*.dist-info"))


def _is_installed(module: Globals) -> bool:
    """Return whether a module's file lies among installed packages. Without a file it does not."""
    file = module.get("__file__")
    return isinstance(file, str) and _lies_among_distributions(file)


@functools.lru_cache(maxsize=4096)
def _lies_among_distributions(file: str) -> bool:
    """Return whether a file is below a folder of `sys.path` that an installer has written to."""
    return any(_holds_distributions(root) for root in sys.path if Path(file).is_relative_to(root))


@functools.cache
def _holds_distributions(folder: str) -> bool:
    if not folder:  # on `sys.path`, "" is the working folder
        return False
    return any(Path(folder).glob("*.dist-info"))
