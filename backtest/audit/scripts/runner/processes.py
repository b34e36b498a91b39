"""Give each run of a script a process of its own, and a time limit.

On Linux, where it is safe, these processes are forked, so the script's libraries are imported only
once for all runs. A run hands back its outcome as a pickle, in a file in its own folder.
"""

import gc
import importlib
import importlib.util
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

from narwhals.dependencies import is_into_dataframe

from backtest.audit.scripts.runner.run import Failure, RunResult
from backtest.errors import describe_error
from backtest.introspection.ownership import owner_of, package_of

ResultT = TypeVar("ResultT")
_FORKS = sys.platform == "linux"
# The record of a first run holds long chains of objects, which pickle follows by recursion.
_RECURSION_LIMIT_FOR_PICKLING = 20_000
# The longest that the audit may take to notice that a run has ended. Less would wake it more often.
_POLL_SECONDS = 0.2
_OUTCOME_FILE = "outcome"


class Workplace(NamedTuple):
    """What a run is told about the process that it is in."""

    audit_folder: Path
    """The temporary folder of the whole audit."""
    folder: Path
    """The run's own folder, inside the audit's."""
    is_protected: bool
    """Whether the system refuses writes outside the audit's folder."""

    def finish(self, outcome: RunResult[Any]) -> NoReturn:
        """Leave the outcome for the audit to read, and end this process."""
        sys.setrecursionlimit(_RECURSION_LIMIT_FOR_PICKLING)
        with (self.folder / _OUTCOME_FILE).open("wb") as file:
            pickle.dump(outcome, file, pickle.HIGHEST_PROTOCOL)
        os._exit(0)  # without waiting for any thread that the script has left


Job = Callable[[Workplace], RunResult[ResultT]]
"""One run. It is called in a new process."""


@dataclass(frozen=True)
class ProcessPool:
    """Runs jobs, each in a new process, `n_jobs` at a time."""

    folder: Path
    """The temporary folder of the whole audit."""
    is_protected: bool
    """Whether the system refuses writes outside that folder."""
    deadline: float
    """When the last run must have ended, by `time.monotonic`."""
    timeout: float
    """The seconds that a single run may take."""
    n_jobs: int

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def run(self, jobs: Sequence[Job[ResultT]]) -> Iterator[RunResult[ResultT]]:
        """Yield the outcome of each job, in order. One that crashes or overruns gives a failure.

        The jobs go in batches of `n_jobs`, and a batch starts only once the outcomes of the one
        before have all been taken. Closing the iterator early kills the runs that are under way.
        """
        gc.freeze()  # or each run's collector would copy all of the libraries' memory
        for first in range(0, len(jobs), self.n_jobs):
            batch = jobs[first : first + self.n_jobs]
            with tempfile.TemporaryDirectory(dir=self.folder, ignore_cleanup_errors=True) as folder:
                yield from self._run_together(batch, Path(folder))

    def _run_together(
        self, jobs: Sequence[Job[ResultT]], folder: Path
    ) -> Iterator[RunResult[ResultT]]:
        """Start all the jobs, and yield their outcomes. However this ends, each one is killed."""
        context: Any = multiprocessing.get_context("fork" if _FORKS else "spawn")
        workplaces = []
        processes = []
        for at, job in enumerate(jobs):
            workplace = Workplace(self.folder, folder / str(at), self.is_protected)
            workplaces.append(workplace)
            processes.append(context.Process(target=_do_job, args=(job, workplace)))
        deadline = min(time.monotonic() + self.timeout, self.deadline)
        try:
            for process in processes:
                process.start()
            for process, workplace in zip(processes, workplaces, strict=True):
                yield _wait_for_outcome(process, workplace, deadline)
        finally:
            for process in processes:
                _kill(process)


def preload(modules: Iterable[str], folder: Path) -> None:
    """Import the libraries among a script's modules, so that its forked runs need not.

    The user's own modules, such as those in the script's `folder`, are left to each run. So is
    a library that fails to import. Where runs are not forked, this does nothing.
    """
    if not _FORKS:
        return
    for name in modules:
        package = package_of(name)
        if (folder / f"{package}.py").exists():
            continue
        with suppress(Exception, SystemExit):  # the run will meet it again, and report it
            # It is asked of a loaded one too: each run will ask, and finds the answer cached.
            if _is_a_library(package):
                importlib.import_module(name)
    # scikit-learn calls this, and its first call looks for plugins.
    is_into_dataframe(None)
    if "matplotlib" in sys.modules:
        importlib.import_module("matplotlib.pyplot")


@cache
def _is_a_library(package: str) -> bool:
    """Return whether a top-level package can be found, and is not the user's own."""
    spec = importlib.util.find_spec(package)
    if spec is None or not spec.origin:
        return False
    return owner_of({"__name__": package, "__file__": spec.origin}) != "user"


def _do_job(job: Job[Any], workplace: Workplace) -> None:
    """Set up a run's new process, do its job, and end the process."""
    if hasattr(os, "setsid"):
        os.setsid()  # a group of its own, which can be killed with all that the script starts
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a fork has its parent's handler
    parent = multiprocessing.parent_process()
    assert parent
    pipes = [parent.sentinel]
    if _FORKS:
        pipes.append(os.dup(0))  # the standard input, which comes from the user's own process
    threading.Thread(target=_end_with_the_audit, args=(pipes,), daemon=True).start()
    temporary = workplace.folder / "tmp"
    temporary.mkdir(parents=True)
    tempfile.tempdir = str(temporary)
    os.environ["TMPDIR"] = str(temporary)
    try:
        workplace.finish(job(workplace))
    except Exception as error:  # the audit's own, since the script's are part of its outcome
        workplace.finish(RunResult(None, Failure("audit", describe_error(error))))


def _end_with_the_audit(pipes: list[int]) -> None:
    """Wait until one of the pipes closes, and then kill this run and all that it has started.

    The audit's processes hold the other ends, which close however those processes end.
    """
    wait(pipes)
    if hasattr(os, "killpg"):
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def _wait_for_outcome(
    process: BaseProcess, workplace: Workplace, deadline: float
) -> RunResult[Any]:
    """Return a run's outcome once it ends, or a failure at the deadline (by `time.monotonic`).

    A process that ends with a failing status, or leaves no outcome, gives a "crash". One that is
    still running at the deadline is left for the caller to kill.
    """
    # A worker that the script has left holds the process's pipe open, so one `join` might not
    # notice the end.
    while process.exitcode is None and time.monotonic() < deadline:
        seconds_left = max(deadline - time.monotonic(), 0)
        process.join(min(_POLL_SECONDS, seconds_left))
    if process.exitcode is None:
        return RunResult(None, Failure("time"))
    file = workplace.folder / _OUTCOME_FILE
    if process.exitcode != 0 or not file.exists():
        return RunResult(None, Failure("crash", f"status {process.exitcode}"))
    gc.disable()  # or it would search a first run's many objects over and over as they load
    try:
        with file.open("rb") as stream:
            outcome: RunResult[Any] = pickle.load(stream)
    finally:
        gc.enable()
    return outcome


def _kill(process: BaseProcess) -> None:
    """Kill a run's process, with any processes that the script has started."""
    if not process.pid:  # it was never started
        return
    with suppress(OSError, AttributeError):  # the group is gone, or this system has no groups
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.join()
