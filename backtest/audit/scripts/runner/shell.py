"""What a notebook's magics and shell lines do under the audit.

The few magics that affect what the Python code sees, such as ``%run`` and ``%cd``, are carried
out. All others, and all shell lines, are left out. That is reported, unless the line is *harmless*:
it only installs, lists, or sets how things are displayed, and so can change no result.
"""

import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

_INSTALLERS = {"pip", "pip3", "conda", "mamba", "micromamba", "uv", "apt", "apt-get", "brew"}
_LISTINGS = {
    *("ls", "dir", "pwd", "cat", "head", "tail", "wc", "tree", "echo", "which", "du", "df"),
    *("nvidia-smi", "free", "lscpu", "uname", "date", "who", "whos", "history", "lsmagic"),
    *("pinfo", "pinfo2", "watermark"),
}
_DISPLAY_SETTINGS = {
    *("matplotlib", "config", "load_ext", "reload_ext", "autoreload", "aimport", "precision"),
    *("autosave", "xmode", "pdb", "pprint", "tensorflow_version", "tensorboard"),
    *("html", "HTML", "markdown", "latex", "javascript", "js", "svg"),
}
_HARMLESS_LINE_MAGICS = _INSTALLERS | _LISTINGS | _DISPLAY_SETTINGS
_HARMLESS_PROGRAMS = _INSTALLERS | _LISTINGS | {"grep"}
_COMMAND_SEPARATORS = re.compile(r"&&|\|\||[;|\n]")
# This matches `> out.csv`, but not `> /dev/null`, `2>&1` or `pandas >= 2`.
_REDIRECTION_TO_A_FILE = re.compile(r"\s\d?>>?\s*(?!/dev/null|&|=)\S")


class NotebookShell:
    """Stands in for `get_ipython()`. It never runs a shell line.

    Its public names are IPython's: ``!ls`` calls `system`, ``%cd`` calls `run_line_magic`, and
    ``%%bash`` calls `run_cell_magic`.

    Parameters
    ----------
    namespace
        The notebook's variables.
    run_file
        Runs a script or a notebook in a namespace.
    skip
        Is called for each line that is left out although it is not harmless.
    """

    def __init__(
        self,
        namespace: dict[str, Any],
        run_file: Callable[[Path, dict[str, Any]], None],
        skip: Callable[[], None],
    ) -> None:
        self.user_ns = namespace
        self._run_file = run_file
        self._skip = skip

    def system(self, line: str) -> list[str]:
        """Leave out a shell line, and return its lines of output, which are none.

        A line that is not harmless is reported through `skip`.
        """
        if not _is_harmless(line):
            self._skip()
        return []

    getoutput = system

    def magic(self, line: str) -> None:
        name, _, rest = line.removeprefix("%").partition(" ")
        self.run_line_magic(name, rest)

    def run_line_magic(self, name: str, line: str) -> None:
        """Carry out ``%name line``, or leave it out."""
        if name == "run":
            self._run(shlex.split(line))
        elif name == "cd":
            folder = line.strip().strip("'\"") or "~"
            os.chdir(Path(folder).expanduser())
        elif name == "mkdir":
            os.makedirs(shlex.split(line)[-1], exist_ok=True)
        elif name in ("env", "set_env"):
            _set_environment_variable(line)
        elif name == "pylab":
            exec("import numpy, matplotlib, pylab\nfrom pylab import *", self.user_ns)
        elif name not in _HARMLESS_LINE_MAGICS:
            self._skip()

    def run_cell_magic(self, name: str, line: str, cell: str) -> None:
        """Carry out ``%%name line``, with the rest of its `cell`, or leave it out."""
        if name in ("writefile", "file"):
            *options, path = shlex.split(line)
            mode = "a" if options else "w"  # its only option is to append
            with open(path, mode, encoding="utf-8") as file:
                file.write(cell)
        elif name in ("bash", "sh"):
            self.system(cell)
        elif name not in _DISPLAY_SETTINGS:
            self._skip()

    def _run(self, words: list[str]) -> None:
        """Carry out ``%run``, given the words after it. With an option other than -i, skip it.

        A script sees the notebook's variables only with -i, and another notebook always does.
        Afterwards, the notebook has the variables that the file has set.
        """
        options = []
        while words[0].startswith("-"):
            options.append(words.pop(0))
        if any(option != "-i" for option in options):
            self._skip()
            return
        path = Path(words[0])
        if not path.suffix:
            path = path.with_suffix(".py")
        shares_variables = "-i" in options or path.suffix == ".ipynb"
        namespace = self.user_ns if shares_variables else {"__name__": "__main__"}
        namespace["__file__"] = str(path.absolute())
        outer_arguments = sys.argv
        sys.argv = words
        try:
            self._run_file(path, namespace)
        finally:
            sys.argv = outer_arguments
        self.user_ns.update(namespace)


def _set_environment_variable(line: str) -> None:
    """Carry out ``%env NAME=value`` or ``%env NAME value``. Without a value, do nothing."""
    separator = "=" if "=" in line else " "
    variable, _, value = line.strip().partition(separator)
    if value:
        os.environ[variable.strip()] = value.strip()


def _is_harmless(line: str) -> bool:
    """Return whether a shell line writes to no file, and all of its commands are harmless."""
    if _REDIRECTION_TO_A_FILE.search(line):
        return False
    commands = _COMMAND_SEPARATORS.split(line)
    return all(_is_harmless_command(command.split()) for command in commands)


def _is_harmless_command(words: list[str]) -> bool:
    if not words or words[0].startswith("#"):
        return True
    if words[1:] in (["--version"], ["-V"]):
        return True
    if words[0] == "sudo":
        words = words[1:]
    elif words[1:2] == ["-m"]:  # as in `python -m pip`
        words = words[2:]
    if not words:
        return True
    runs_another_program = words[1:2] == ["run"]  # as in `uv run`
    return words[0] in _HARMLESS_PROGRAMS and not runs_another_program
