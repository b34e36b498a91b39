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
from pathlib import Path
from typing import Any, TypeVar

from narwhals.dependencies import is_into_dataframe

from backtest.audit.scripts.running import Failure
from backtest.introspection.ownership import owner_of

ResultT = TypeVar("ResultT")
_FORKS = sys.platform == "linux"


def preload(modules: Iterable[str], folder: Path) -> None:
    """Import the libraries among a script's modules, once for all of its runs."""
    for name in modules if _FORKS else ():
        package = name.partition(".")[0]
        if (folder / package).exists() or (folder / f"{package}.py").exists():
            continue
        with suppress(Exception, SystemExit):  # the run will meet it again, and report it
            spec = importlib.util.find_spec(package)
            if spec and owner_of({"__name__": package, "__file__": spec.origin}) != "user":
                importlib.import_module(name)
    is_into_dataframe(None)  # which looks for plugins once, and which scikit-learn calls
    if "matplotlib" in sys.modules:
        importlib.import_module("matplotlib.pyplot")


def run_each(
    runs: Sequence[Callable[[Path], ResultT]], timeout: float, n_jobs: int
) -> Iterator[ResultT | Failure]:
    """Call each with a scratch folder of its own."""
    context: Any = multiprocessing.get_context("fork" if _FORKS else "spawn")
    gc.freeze()  # or each run's collector would copy all of the libraries' memory
    for first in range(0, len(runs), n_jobs):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            batch = {Path(folder, str(at)): run for at, run in enumerate(runs[first:][:n_jobs])}
            processes = [context.Process(target=_work, args=job) for job in batch.items()]
            deadline = time.monotonic() + timeout
            try:
                for process in processes:
                    process.start()
                for process, scratch in zip(processes, batch, strict=True):
                    process.join(max(deadline - time.monotonic(), 0))
                    yield _result(process, scratch)
            finally:
                for process in processes:
                    _end(process)


def _work(scratch: Path, run: Callable[[Path], object]) -> None:
    if hasattr(os, "setsid"):
        os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_the_audit, args=(os.dup(0),), daemon=True).start()
    (scratch / "tmp").mkdir(parents=True)
    tempfile.tempdir = os.environ["TMPDIR"] = str(scratch / "tmp")
    (scratch / "result").write_bytes(pickle.dumps(run(scratch), pickle.HIGHEST_PROTOCOL))
    os._exit(0)  # without waiting for any thread that the script has left


def _end_with_the_audit(lifeline: int) -> None:
    """The audit's process holds the pipe open, and it closes however that process ends."""
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def _result(process: Any, scratch: Path) -> Any:
    if process.exitcode is None:
        return Failure("time")
    if process.exitcode or not (scratch / "result").exists():
        return Failure("crash", f"status {process.exitcode}")
    return pickle.loads((scratch / "result").read_bytes())


def _end(process: Any) -> None:
    """With any processes that the script started."""
    if process.pid:
        with suppress(OSError, AttributeError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()
