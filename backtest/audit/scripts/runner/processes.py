"""Give each run a process and a time limit. Where it is safe they fork, and so import nothing."""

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
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

from narwhals.dependencies import is_into_dataframe

from backtest.audit.scripts.runner.run import Failure, Outcome
from backtest.errors import describe_error
from backtest.introspection.ownership import owner_of

ResultT = TypeVar("ResultT")
_FORKS = sys.platform == "linux"
# A recording refers from one pair to the next, and pickle follows that by recursion.
_DEEPEST_RESULT = 20_000


class Workplace(NamedTuple):
    """What a run is told of its process."""

    audit_folder: Path
    folder: Path
    """Its own, inside the audit's."""
    is_protected: bool

    def finish(self, outcome: Outcome[Any]) -> NoReturn:
        sys.setrecursionlimit(_DEEPEST_RESULT)
        (self.folder / "outcome").write_bytes(pickle.dumps(outcome, pickle.HIGHEST_PROTOCOL))
        os._exit(0)  # without waiting for any thread that the script has left


Job = Callable[[Workplace], Outcome[ResultT]]


@dataclass(frozen=True)
class Pool:
    folder: Path
    is_protected: bool
    deadline: float
    """On the monotonic clock."""
    timeout: float
    """For a single run."""
    n_jobs: int

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def run(self, jobs: Sequence[Job[ResultT]]) -> Iterator[Outcome[ResultT]]:
        context: Any = multiprocessing.get_context("fork" if _FORKS else "spawn")
        gc.freeze()  # or each run's collector would copy all of the libraries' memory
        for first in range(0, len(jobs), self.n_jobs):
            batch = jobs[first : first + self.n_jobs]
            with tempfile.TemporaryDirectory(dir=self.folder, ignore_cleanup_errors=True) as folder:
                places = [
                    Workplace(self.folder, Path(folder, str(at)), self.is_protected)
                    for at in range(len(batch))
                ]
                processes = [
                    context.Process(target=_work, args=job)
                    for job in zip(batch, places, strict=True)
                ]
                deadline = min(time.monotonic() + self.timeout, self.deadline)
                try:
                    for process in processes:
                        process.start()
                    for process, place in zip(processes, places, strict=True):
                        yield _outcome(process, place, deadline)
                finally:
                    for process in processes:
                        _end(process)


def preload(modules: Iterable[str], folder: Path) -> None:
    """Import the libraries among a script's modules, once for all of its runs."""
    if not _FORKS:
        return
    for name in modules:
        package = name.partition(".")[0]
        if name in sys.modules or (folder / f"{package}.py").exists():
            continue
        with suppress(Exception, SystemExit):  # the run will meet it again, and report it
            spec = importlib.util.find_spec(package)
            if (
                spec
                and spec.origin
                and owner_of({"__name__": package, "__file__": spec.origin}) != "user"
            ):
                importlib.import_module(name)
    is_into_dataframe(None)  # which looks for plugins once, and which scikit-learn calls
    if "matplotlib" in sys.modules:
        importlib.import_module("matplotlib.pyplot")


def _work(job: Job[Any], workplace: Workplace) -> None:
    if hasattr(os, "setsid"):
        os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    parent = multiprocessing.parent_process()
    assert parent
    lifelines = [parent.sentinel, os.dup(0)] if _FORKS else [parent.sentinel]
    threading.Thread(target=_end_with_the_audit, args=(lifelines,), daemon=True).start()
    temporary = workplace.folder / "tmp"
    temporary.mkdir(parents=True)
    tempfile.tempdir = os.environ["TMPDIR"] = str(temporary)
    try:
        workplace.finish(job(workplace))
    except Exception as error:  # the script's own errors are part of its outcome
        workplace.finish(Outcome(None, Failure("audit", describe_error(error))))


def _end_with_the_audit(lifelines: list[int]) -> None:
    """The audit's processes hold these pipes open, and they close however those end."""
    wait(lifelines)
    if hasattr(os, "killpg"):
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def _outcome(process: Any, workplace: Workplace, deadline: float) -> Outcome[Any]:
    # A worker that the script has left holds the process's pipe open, so ask now and then.
    while process.exitcode is None and time.monotonic() < deadline:
        process.join(min(0.2, max(deadline - time.monotonic(), 0)))
    if process.exitcode is None:
        return Outcome(None, Failure("time"))
    file = workplace.folder / "outcome"
    if process.exitcode or not file.exists():
        return Outcome(None, Failure("crash", f"status {process.exitcode}"))
    outcome: Outcome[Any] = pickle.loads(file.read_bytes())
    return outcome


def _end(process: Any) -> None:
    """With any processes that the script started."""
    if process.pid:
        with suppress(OSError, AttributeError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()
