"""Whose code is in a file: the user's, a library's, or the platform's that both stand on."""

import functools
import os
import sysconfig
from pathlib import Path

_OURS = str(Path(__file__).parent) + os.sep
_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<frozen")
_FOLDERS = ("site-packages", "dist-packages")
_PLATFORM = {
    *("numpy", "pandas", "scipy", "sklearn", "statsmodels", "arch", "polars", "pyarrow", "numba"),
    *("joblib", "threadpoolctl", "narwhals", "dateutil", "patsy", "formulaic", "packaging"),
    *("xgboost", "lightgbm", "torch", "_pytest", "hypothesis", "coverage", "matplotlib"),
}


def _package(file: str) -> str:
    parts = Path(file).parts
    inside = [at for at, part in enumerate(parts[:-1]) if part in _FOLDERS]
    return parts[inside[-1] + 1].removesuffix(".py") if inside else ""


@functools.lru_cache(maxsize=4096)
def is_installed(file: object) -> bool:
    """Whether a file came with Python or with a package, so that the user did not write it."""
    if not isinstance(file, str):
        return True
    return file.startswith((_OURS, *_STANDARD)) or bool(_package(file))


@functools.lru_cache(maxsize=4096)
def is_platform(file: str) -> bool:
    """Whether a file is Python's, ours or the numerical stack's. A leak is in their caller."""
    if file.startswith(_OURS):
        return not file.endswith("demo_rules.py")
    package = _package(file)
    return package in _PLATFORM if package else is_installed(file)
