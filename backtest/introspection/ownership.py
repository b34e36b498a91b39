"""Whose code is this? The user's, a library's, or the platform's that both stand on."""

import functools
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

Owner = Literal["user", "library", "platform"]
Globals = Mapping[str, Any]
"""The namespace of a module, as its functions and frames hold it."""

_PLATFORM = frozenset(
    {
        *sys.stdlib_module_names,
        *("backtest", "numpy", "pandas", "polars", "pyarrow", "narwhals", "dateutil", "pytz"),
        *("scipy", "sklearn", "statsmodels", "arch", "patsy", "formulaic", "matplotlib"),
        *("xgboost", "lightgbm", "catboost", "torch", "numba", "llvmlite", "joblib"),
        *("threadpoolctl", "packaging", "typing_extensions", "_pytest", "hypothesis", "coverage"),
    }
)


def package_of(module: object) -> str:
    """The top-level package of a module's name."""
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_platform(module: Globals) -> bool:
    """Whether a module is Python's, ours or the numerical stack's. A leak is in their caller."""
    return package_of(module.get("__name__")) in _PLATFORM


def owner_of(module: Globals, passed: Collection[str] = ()) -> Owner:
    """`passed` names the packages of what the user passed, which are theirs wherever they are."""
    if is_platform(module):
        return "platform"
    is_users = package_of(module.get("__name__")) in passed or not _is_installed(module)
    return "user" if is_users else "library"


def _is_installed(module: Globals) -> bool:
    file = module.get("__file__")
    return isinstance(file, str) and _lies_among_distributions(file)


@functools.lru_cache(maxsize=4096)
def _lies_among_distributions(file: str) -> bool:
    return any(_holds_distributions(root) for root in sys.path if Path(file).is_relative_to(root))


@functools.cache
def _holds_distributions(folder: str) -> bool:
    return bool(folder) and any(Path(folder).glob("*.dist-info"))
