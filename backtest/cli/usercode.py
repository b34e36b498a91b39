"""Load the user's Python file."""

import inspect
import os
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from backtest.errors import DataError, FitError, SettingsError, describe_error


def load_code(target: str) -> tuple[dict[str, Any], str | None]:
    """Run FILE.py[:NAME] as a module. Return its names, and NAME if one was given."""
    from backtest.audit.functions.subject import failure

    match = re.fullmatch(r"(.+):([^\W\d]\w*)", target)
    path, name = (Path(match[1]), match[2]) if match else (Path(target), None)
    try:
        code = compile(path.read_bytes(), os.path.abspath(path), "exec")
    except OSError as error:
        raise DataError(
            f"Cannot read {path}: {error.strerror}.", "Give a Python file first, then the data."
        ) from error
    except (SyntaxError, ValueError) as error:
        raise DataError(
            f"{path} is not valid Python: {describe_error(error)}.",
            "Correct it, and save it as UTF-8.",
        ) from error

    # Under a name that cannot be imported, so that its functions travel to workers by value.
    module = sys.modules["<user>"] = ModuleType("<user>")
    module.__file__ = code.co_filename
    sys.path.insert(0, os.path.dirname(code.co_filename))  # for the modules beside it
    try:
        exec(code, vars(module))
    except SystemExit as error:
        raise FitError(
            f"{path} exits while it loads.", "Put that part under `if __name__ == '__main__':`."
        ) from error
    except Exception as error:
        raise failure(f"Loading {path}", error) from error
    finally:
        del sys.modules["<user>"]
    if name and name not in vars(module):
        raise SettingsError(f"{path} does not define {name}.", "Name a function that it has.")
    return vars(module), name


def data_functions(names: dict[str, Any]) -> dict[str, Any]:
    """The file's own public functions that can be called with just the data."""
    found = {}
    for name, value in names.items():
        inner = getattr(value, "func", value)  # of a partial
        own = callable(value) and getattr(inner, "__module__", "") == "<user>"
        if own and not name.startswith("_") and not isinstance(value, type):
            try:
                inspect.signature(value).bind(None)
            except TypeError:
                continue
            found[name] = value
    return found
