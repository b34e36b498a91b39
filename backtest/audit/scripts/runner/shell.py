"""What a notebook's magics and shell lines do under the audit."""

import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

# These install, list or set how things are displayed. None can change a result.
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
_SEPARATORS = re.compile(r"&&|\|\||[;|\n]")
_REDIRECTION_TO_A_FILE = re.compile(r"\s\d?>>?\s*(?!/dev/null|&|=)\S")


class NotebookShell:
    """Stands in for `get_ipython()`. It never runs a shell line.

    Parameters
    ----------
    namespace
        The notebook's variables.
    run_file
        Runs a script or a notebook in a namespace.
    skip
        Hears of each line that was left out although it might matter.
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
        if not _is_harmless(line):
            self._skip()
        return []

    getoutput = system

    def magic(self, line: str) -> None:
        name, _, rest = line.removeprefix("%").partition(" ")
        self.run_line_magic(name, rest)

    def run_line_magic(self, name: str, line: str) -> None:
        if name == "run":
            self._run(shlex.split(line))
        elif name == "cd":
            os.chdir(Path(line.strip().strip("'\"") or "~").expanduser())
        elif name == "mkdir":
            os.makedirs(shlex.split(line)[-1], exist_ok=True)
        elif name in ("env", "set_env"):
            variable, _, value = line.strip().replace(" ", "=", "=" not in line).partition("=")
            if value:
                os.environ[variable.strip()] = value.strip()
        elif name == "pylab":
            exec("import numpy, matplotlib, pylab\nfrom pylab import *", self.user_ns)
        elif name not in _INSTALLERS | _LISTINGS | _DISPLAY_SETTINGS:
            self._skip()

    def run_cell_magic(self, name: str, line: str, cell: str) -> None:
        if name in ("writefile", "file"):
            *options, path = shlex.split(line)
            with open(path, "a" if options else "w", encoding="utf-8") as file:
                file.write(cell)
        elif name in ("bash", "sh"):
            self.system(cell)
        elif name not in _DISPLAY_SETTINGS:
            self._skip()

    def _run(self, words: list[str]) -> None:
        """Without -i a script starts with no variables. Either way, the notebook gets its own."""
        options = []
        while words[0].startswith("-"):
            options.append(words.pop(0))
        if set(options) - {"-i"}:
            self._skip()
            return
        path = Path(words[0])
        if not path.suffix:
            path = path.with_suffix(".py")
        shares_variables = bool(options) or path.suffix == ".ipynb"
        namespace = self.user_ns if shares_variables else {"__name__": "__main__"}
        namespace["__file__"] = str(path.absolute())
        outer_arguments = sys.argv
        sys.argv = words
        try:
            self._run_file(path, namespace)
        finally:
            sys.argv = outer_arguments
        self.user_ns.update(namespace)


def _is_harmless(line: str) -> bool:
    if _REDIRECTION_TO_A_FILE.search(line):
        return False
    commands = [part.split() for part in _SEPARATORS.split(line)]
    for words in commands:
        if not words or words[0].startswith("#") or words[1:] in (["--version"], ["-V"]):
            continue
        if words[0] == "sudo":
            words = words[1:]
        elif "-m" in words[1:2]:  # as in `python -m pip`
            words = words[2:]
        if words and words[0] not in _INSTALLERS | _LISTINGS | {"grep"}:
            return False
        if words[1:2] == ["run"]:  # as in `uv run`
            return False
    return True
