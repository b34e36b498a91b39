"""One run of a script, in the world that it would have had."""

import ast
import asyncio
import builtins
import inspect
import os
import random
import sys
import threading
import traceback
import warnings
import webbrowser
from collections.abc import Callable
from pathlib import Path
from subprocess import CalledProcessError
from types import CodeType, ModuleType
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np

from backtest.audit.result import Location
from backtest.audit.scripts.runner.cells import CodeCell, cells_of
from backtest.audit.scripts.runner.imports import UserModules
from backtest.audit.scripts.runner.rewriting import WATCHER, Rewriter
from backtest.audit.scripts.runner.shell import NotebookShell
from backtest.audit.scripts.runner.watcher import Watcher
from backtest.errors import describe_error

ResultT = TypeVar("ResultT")
FailureKind = Literal[
    "error", "file", "prompt", "exit", "program", "names", "time", "crash", "audit"
]
_FAILURES: dict[type, FailureKind] = {
    FileNotFoundError: "file",
    EOFError: "prompt",
    SystemExit: "exit",
    CalledProcessError: "program",
}


class Script(NamedTuple):
    path: Path
    folder: Path
    """Where it runs."""
    seed: int = 0
    arguments: tuple[str, ...] = ()
    known_ahead: tuple[str, ...] = ()
    known_later: tuple[str, ...] = ()
    named: CodeCell | None = None
    """A last cell, which names a forecast and its outcome."""
    draws_its_data: bool = False
    """Whether its arrays of random numbers are to count as its data."""


class Failure(NamedTuple):
    kind: FailureKind
    cause: str = ""
    location: Location | None = None
    missing: str | None = None
    """The file that was not found."""

    @property
    def place(self) -> str:
        return f" at {self.location}" if self.location else ""


class Outcome(NamedTuple, Generic[ResultT]):
    result: ResultT | None
    failure: Failure | None = None
    refused: tuple[str, ...] = ()
    """The paths that the system did not let it write to; "" for one that is not known."""
    changed: tuple[Path, ...] = ()
    """Where the system refuses nothing: the real paths that it has changed."""
    skipped: tuple[Location, ...] = ()
    """The magics and shell lines that were left out, although they might matter."""


class Run:
    def __init__(self, script: Script, watcher: Watcher, *, is_rewritten: bool = True) -> None:
        self._script = script
        self._watcher = watcher
        self._is_rewritten = is_rewritten
        self._cells: dict[str, CodeCell] = {}
        self._skipped: list[Location] = []
        self._modules = UserModules(watcher, self._compiled)

    def outcome(self, result: Callable[[], ResultT]) -> Outcome[ResultT]:
        """Run the script. If it gets to its end, `result` says what came of it."""
        script = self._script
        namespace = self._prepare()
        if failure := self._execute(cells_of(script.path), namespace):
            return self.ended(lambda: None)._replace(failure=failure)  # type: ignore[return-value]
        if script.named and (failure := self._execute([script.named], namespace)):
            return self.ended(lambda: None)._replace(failure=failure._replace(kind="names"))  # type: ignore[return-value]
        return self.ended(result)

    def ended(self, result: Callable[[], ResultT]) -> Outcome[ResultT]:
        watcher = self._watcher
        watcher.stop()
        self._modules.withdraw()
        warnings.simplefilter("ignore")
        with np.errstate(all="ignore"):
            found = result()
        changed = tuple(watcher.scratch.changed_on_disk())
        return Outcome(found, None, tuple(watcher.refused), changed, tuple(self._skipped))

    def _prepare(self) -> dict[str, Any]:
        script = self._script
        watcher = self._watcher
        main = sys.modules["__main__"] = ModuleType("__main__")
        main.__file__ = str(watcher.scratch.mirror(script.path))
        sys.argv = [main.__file__, *script.arguments]
        sys.dont_write_bytecode = True
        sys.path[:0] = [str(script.path.parent), str(script.folder)]
        self._modules.install()
        vars(builtins)[WATCHER] = watcher
        vars(builtins).update(dict.fromkeys(("__shown__", "__named__"), _ignored))
        if script.path.suffix.lower() == ".ipynb":
            shell = NotebookShell(vars(main), self._run_file, self._skip)
            vars(builtins).update(get_ipython=lambda: shell, display=display)
        threading.excepthook = lambda failed: watcher.note_refusal(failed.exc_value)
        _unattended(script.seed)
        watcher.scratch.enter(script.folder)
        watcher.scratch.for_library(script.path)  # so that `__file__` is there for any reader
        return vars(main)

    def _execute(self, cells: list[CodeCell], namespace: dict[str, Any]) -> Failure | None:
        try:
            self._run_cells(cells, namespace)
        except BaseException as error:
            if isinstance(error, SystemExit) and not error.code:
                return None
            self._watcher.note_refusal(error)
            frames = [
                (frame.f_code.co_filename, line)
                for frame, line in traceback.walk_tb(error.__traceback__)
            ]
            places = [
                self._cells[name].location(line) for name, line in frames if name in self._cells
            ]
            kind = _FAILURES.get(type(error), "error")
            missing = getattr(error, "filename", None) if kind == "file" else None
            return Failure(
                kind,
                describe_error(error),
                places[-1] if places else None,
                missing and str(missing),
            )
        return None

    def _run_cells(self, cells: list[CodeCell], namespace: dict[str, Any]) -> None:
        for cell in cells:
            code = self._compiled(cell)
            if code.co_flags & inspect.CO_COROUTINE:  # a notebook may await at its top level
                asyncio.run(eval(code, namespace))
            else:
                exec(code, namespace)

    def _run_file(self, path: Path, namespace: dict[str, Any]) -> None:
        self._run_cells(cells_of(self._watcher.scratch.real(path.absolute())), namespace)

    def _compiled(self, cell: CodeCell) -> CodeType:
        self._cells[cell.name] = cell
        watcher = self._watcher
        with watcher.looking_away():
            rewriter = Rewriter(cell, watcher.sites, watcher.wanted_sites)
            tree = rewriter.rewritten() if self._is_rewritten else cell.tree()
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if cell.number else 0
        code: CodeType = compile(tree, cell.name, "exec", flags, dont_inherit=True)
        return code

    def _skip(self) -> None:
        for frame, line in traceback.walk_stack(inspect.currentframe()):
            if cell := self._cells.get(frame.f_code.co_filename):
                self._skipped.append(cell.location(line))
                return


def _ignored(*_: object, **__: object) -> None:
    return None


def display(*_: object, **__: object) -> None:
    """A notebook has this without importing it."""


def _unattended(seed: int) -> None:
    """Seed every generator, and let nothing be heard, seen or asked."""
    silence = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(silence, stream)
    webbrowser.open = _ignored  # type: ignore[assignment]
    if figures := sys.modules.get("matplotlib.figure"):  # drawing takes most of a short run
        figures.Figure.tight_layout = figures.Figure.draw = _ignored
        sys.modules["matplotlib.pyplot"].pause = _ignored  # type: ignore[attr-defined]
    seeds = random.Random(seed)
    small_seed = seeds.getrandbits(31)  # numpy's and Keras' seeds have a limit
    if keras := sys.modules.get("keras"):
        keras.utils.set_random_seed(small_seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(small_seed)
    random.seed(seed)
    np.random.seed(small_seed)  # noqa: NPY002
    np.random.bit_generator.randbits = seeds.getrandbits  # type: ignore[attr-defined]
