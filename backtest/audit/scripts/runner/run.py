"""One run of a script, as `python script.py` or a notebook would run it, but watched.

A run takes over its process: it replaces `__main__`, the working folder, the standard streams and
more, and puts none of them back. So each run needs a process of its own.
"""

import ast
import asyncio
import builtins
import gc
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
"""Why a run did not finish.

The script raised an "error", missed a "file", waited at a "prompt", called "exit" with a failing
status, or started a "program" that failed. The "names" that the user gave for the forecast and its
outcome could not be evaluated. Or the run was out of "time", its process ended in a "crash", or the
"audit" itself raised an error.
"""
_FAILURE_KINDS: dict[type, FailureKind] = {
    FileNotFoundError: "file",
    EOFError: "prompt",
    SystemExit: "exit",
    CalledProcessError: "program",
}
# The seeds of numpy and Keras have a limit, and the user's seed may be larger.
_SMALL_SEED_BITS = 31


class Script(NamedTuple):
    """A script or a notebook, with all that the user has said about how to run it."""

    path: Path
    folder: Path
    """Its working folder."""
    seed: int = 0
    arguments: tuple[str, ...] = ()
    known_ahead: tuple[str, ...] = ()
    """The columns of its data that are known in advance."""
    known_later: tuple[str, ...] = ()
    """The columns of its data that are known only at the next row."""
    named: CodeCell | None = None
    """A last cell, which names a forecast and its outcome."""
    draws_its_data: bool = False
    """Whether its arrays of random numbers are to count as its data."""
    edited: tuple[CodeCell, ...] = ()
    """Cells, of its own or of its modules, that are to run in place of those on the disk."""

    def version_of(self, cell: CodeCell) -> CodeCell:
        """Return the edited form of a cell, or the cell itself if it has none."""
        return next((other for other in self.edited if other.name == cell.name), cell)


class Failure(NamedTuple):
    """Why a run did not get to the end of the script."""

    kind: FailureKind
    cause: str = ""
    """The error, or the process's status, in words."""
    location: Location | None = None
    """The innermost line of the user's code that the error passed through."""
    missing: str | None = None
    """The file that was not found. None for any other failure, or if the error names no file."""

    @property
    def place(self) -> str:
        """The words " at file:line" for a message, or "" if there is no location."""
        return f" at {self.location}" if self.location else ""


class RunResult(NamedTuple, Generic[ResultT]):
    """What came of a run."""

    result: ResultT | None
    """What the caller made of the run. `Run.outcome` leaves it None if the script failed."""
    failure: Failure | None = None
    """None if the script got to its end, exited with success, or was ended early by the audit."""
    refused: tuple[str, ...] = ()
    """The paths that the system did not let it write to; "" for one that is not known."""
    changed: tuple[Path, ...] = ()
    """The real paths that it has changed. Noted only where the system cannot refuse writes."""
    skipped: tuple[Location, ...] = ()
    """The magics and shell lines that were left out, although they might matter."""


class Run:
    """Runs a script once, in this process.

    The script's code is rewritten to call the `watcher`'s hooks, unless `is_rewritten` is False.
    Either way, it works in the watcher's scratch copy of the disk.
    """

    def __init__(self, script: Script, watcher: Watcher, *, is_rewritten: bool = True) -> None:
        self._script = script
        self._watcher = watcher
        self._is_rewritten = is_rewritten
        self._cells: dict[str, CodeCell] = {}
        """All of the user's code that has been compiled, by the file name that its frames show."""
        self._skipped: list[Location] = []
        self._modules = UserModules(watcher, self._compiled)

    def outcome(self, result: Callable[[], ResultT]) -> RunResult[ResultT]:
        """Run the script. If it gets to its end, `result` is called to say what came of it."""
        namespace = self._prepare()
        failure = self._execute(cells_of(self._script.path), namespace)
        if failure is None and self._script.named:
            failure = self._execute([self._script.named], namespace)
            if failure is not None:
                failure = failure._replace(kind="names")
        if failure is None:
            return self.ended(result)
        return self.ended(lambda: None)._replace(failure=failure)  # type: ignore[return-value]

    def ended(self, result: Callable[[], ResultT]) -> RunResult[ResultT]:
        """Stop watching, and return the outcome. This may come before the script's own end."""
        watcher = self._watcher
        watcher.stop()
        gc.disable()  # the process is about to end, and its record is a great many objects
        self._modules.withdraw()
        # The script may have turned warnings into errors, which must not hit the audit's own work.
        warnings.simplefilter("ignore")
        with np.errstate(all="ignore"):
            found = result()
        changed = tuple(watcher.scratch.changed_on_disk())
        return RunResult(
            found, refused=tuple(watcher.refused), changed=changed, skipped=tuple(self._skipped)
        )

    def _prepare(self) -> dict[str, Any]:
        """Make this process the script's, and return the namespace that it is to run in."""
        script = self._script
        watcher = self._watcher
        main = ModuleType("__main__")
        sys.modules["__main__"] = main
        main.__file__ = str(watcher.scratch.mirror(script.path))
        sys.argv = [main.__file__, *script.arguments]
        sys.dont_write_bytecode = True
        sys.path[:0] = [str(script.path.parent), str(script.folder)]
        self._modules.install()
        self._add_builtins(vars(main))
        threading.excepthook = lambda failed: watcher.note_refusal(failed.exc_value)
        _silence()
        _seed_generators(script.seed)
        watcher.scratch.enter(script.folder)
        watcher.listen()
        watcher.scratch.for_library(script.path)  # so that `__file__` is there for any reader
        return vars(main)

    def _add_builtins(self, namespace: dict[str, Any]) -> None:
        """Add the names that rewritten code calls, and those that a notebook need not import."""
        names = vars(builtins)
        names[WATCHER] = self._watcher
        # These two do nothing. They are called so that the watcher sees their arguments: the last
        # value of a notebook's cell, and the forecast and the outcome that the user has named.
        names["__shown__"] = _ignored
        names["__named__"] = _ignored
        if self._script.path.suffix.lower() == ".ipynb":
            shell = NotebookShell(namespace, self._run_file, self._note_skipped_line)
            names["get_ipython"] = lambda: shell
            names["display"] = display

    def _execute(self, cells: list[CodeCell], namespace: dict[str, Any]) -> Failure | None:
        """Run some cells, and return why they failed. None means that they did not.

        An exit with a status of 0 or None is no failure, although it leaves out the later cells.
        """
        try:
            self._run_cells(cells, namespace)
        except BaseException as error:
            if isinstance(error, SystemExit) and not error.code:
                return None
            self._watcher.note_refusal(error)
            return self._failure_from(error)
        return None

    def _failure_from(self, error: BaseException) -> Failure:
        location = None
        for frame, line in traceback.walk_tb(error.__traceback__):  # the innermost comes last
            cell = self._cells.get(frame.f_code.co_filename)
            if cell is not None:
                location = cell.location(line)
        kind = _FAILURE_KINDS.get(type(error), "error")
        filename = getattr(error, "filename", None) if kind == "file" else None
        missing = None if filename is None else str(filename)
        return Failure(kind, describe_error(error), location, missing)

    def _run_cells(self, cells: list[CodeCell], namespace: dict[str, Any]) -> None:
        for cell in cells:
            code = self._compiled(cell)
            if code.co_flags & inspect.CO_COROUTINE:  # a notebook may await at its top level
                asyncio.run(eval(code, namespace))
            else:
                exec(code, namespace)

    def _run_file(self, path: Path, namespace: dict[str, Any]) -> None:
        """Run another script or notebook, for ``%run``. Locations in it name the real file."""
        real_path = self._watcher.scratch.real(path.absolute())
        self._run_cells(cells_of(real_path), namespace)

    def _compiled(self, cell: CodeCell) -> CodeType:
        """Compile a cell, with hooks if this run has them, and note it as the user's code."""
        cell = self._script.version_of(cell)
        self._cells[cell.name] = cell
        watcher = self._watcher
        with watcher.looking_away():
            rewriter = Rewriter(cell, watcher.sites, watcher.wants_hooks)
            tree = rewriter.rewritten() if self._is_rewritten else cell.tree()
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if cell.number else 0
        code: CodeType = compile(tree, cell.name, "exec", flags, dont_inherit=True)
        return code

    def _note_skipped_line(self) -> None:
        """Note the line of the user's code that is running now, as one that was left out."""
        for frame, line in traceback.walk_stack(inspect.currentframe()):
            cell = self._cells.get(frame.f_code.co_filename)
            if cell is not None:
                self._skipped.append(cell.location(line))
                return


def _ignored(*_: object, **__: object) -> None:
    return None


def display(*_: object, **__: object) -> None:
    """Stand in for IPython's `display`. It needs that name, by which the watcher knows it."""


def _silence() -> None:
    """Let the script print nothing, read no answer, open no browser and draw no chart.

    Only matplotlib's drawing is turned off, and only if it has been imported already.
    """
    null_device = os.open(os.devnull, os.O_RDWR)
    for standard_stream in (0, 1, 2):
        os.dup2(null_device, standard_stream)
    webbrowser.open = _ignored  # type: ignore[assignment]
    figures = sys.modules.get("matplotlib.figure")
    if figures:  # drawing takes most of a short run
        figures.Figure.tight_layout = _ignored
        figures.Figure.draw = _ignored
        sys.modules["matplotlib.pyplot"].pause = _ignored  # type: ignore[attr-defined]


def _seed_generators(seed: int) -> None:
    """Seed the usual generators, so that an unseeded script draws the same in each run.

    Those are the global ones of Python and numpy, any that numpy later makes without a seed, and
    those of Keras and PyTorch if they have been imported already.
    """
    seeds = random.Random(seed)
    small_seed = seeds.getrandbits(_SMALL_SEED_BITS)
    keras = sys.modules.get("keras")
    if keras:
        keras.utils.set_random_seed(small_seed)
    torch = sys.modules.get("torch")
    if torch:
        torch.manual_seed(small_seed)
    random.seed(seed)
    np.random.seed(small_seed)  # noqa: NPY002
    # This is where `np.random.default_rng()` gets its entropy when it is given no seed.
    np.random.bit_generator.randbits = seeds.getrandbits  # type: ignore[attr-defined]
