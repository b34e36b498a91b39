"""Load the user's Python file, and find the functions in it."""

import inspect
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from backtest.errors import DataError, FitError, SettingsError, describe_error

# The user's file runs as a module of this name. Since that cannot be imported, its functions are
# pickled by value, and so reach workers that do not have the file.
_MODULE_NAME = "<user>"

# What follows the colon must be an identifier, so a Windows path such as C:\rule.py does not match.
_FILE_AND_NAME = re.compile(r"(?P<file>.+):(?P<name>[^\W\d]\w*)")


def load_code(target: str) -> tuple[dict[str, Any], str | None]:
    """Run FILE.py or FILE.py:NAME as a module.

    Return its global variables, among which is ``__file__``; and NAME, or None if none was given.
    Its ``if __name__ == "__main__":`` block does not run, and its folder stays on `sys.path`.
    """
    match = _FILE_AND_NAME.fullmatch(target)
    path = Path(match["file"] if match else target)
    name = match["name"] if match else None
    namespace = _run_as_module(_compile_file(path), path)
    if name and name not in namespace:
        raise SettingsError(f"{path} does not define {name}.", "Name a function that it has.")
    return namespace, name


def _compile_file(path: Path) -> CodeType:
    try:
        return compile(path.read_bytes(), os.path.abspath(path), "exec")
    except OSError as error:
        raise DataError(
            f"Cannot read {path}: {error.strerror}.", "Give a Python file first, then the data."
        ) from error
    except (SyntaxError, ValueError) as error:
        raise DataError(
            f"{path} is not valid Python: {describe_error(error)}.",
            "Give the Python file first, and then the data. If this is it, correct it.",
        ) from error


def _run_as_module(code: CodeType, path: Path) -> dict[str, Any]:
    """Run a file's code, and return its global variables. Errors call the file by `path`."""
    from backtest.audit.functions.subject import user_code_error

    module = ModuleType(_MODULE_NAME)
    module.__file__ = code.co_filename
    sys.modules[_MODULE_NAME] = module  # only while it runs, as a dataclass looks for it there
    sys.path.insert(0, os.path.dirname(code.co_filename))  # so it can import the modules beside it
    try:
        exec(code, vars(module))
    except SystemExit as error:
        raise FitError(
            f"{path} exits while it loads.", "Put that part under `if __name__ == '__main__':`."
        ) from error
    except Exception as error:
        raise user_code_error(f"Loading {path}", error) from error
    finally:
        del sys.modules[_MODULE_NAME]
    return vars(module)


def data_functions(namespace: dict[str, Any]) -> dict[str, Callable[[Any], object]]:
    """Return, by name, the file's own public functions that can be called with just the data.

    They are in the order in which the file defines them. Only their signatures are checked: each
    can take one positional argument, and needs no other.
    """
    functions = {}
    for name, value in namespace.items():
        is_public = not name.startswith("_")
        if is_public and _is_own_function(value) and _accepts_one_argument(value):
            functions[name] = value
    return functions


def _is_own_function(value: object) -> bool:
    """Say whether this is a callable, other than a class, that the file did not just import."""
    if not callable(value) or isinstance(value, type):
        return False
    function = getattr(value, "func", value)  # a `functools.partial` counts as its function
    return getattr(function, "__module__", "") == _MODULE_NAME


def _accepts_one_argument(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    return True
