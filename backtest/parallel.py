"""Run independent pieces of work here, on several cores or on a cluster, and report progress."""

import os
import sys
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from contextvars import ContextVar
from importlib import import_module
from numbers import Integral
from typing import Any, TypeVar

from backtest.errors import BacktestError, FitError, SettingsError, describe_error
from backtest.introspection.ownership import owner_of
from backtest.notes import Message, Option

Item = TypeVar("Item")
Value = TypeVar("Value")
Listener = Callable[[str, int, int], None]

_CHUNKS_PER_WORKER = 8
_FEW_ITEMS = 3
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_in_worker: ContextVar[bool] = ContextVar("in_worker", default=False)
_unpacked: dict[str, Any] = {}


@contextmanager
def reporting(listener: Listener | None) -> Iterator[None]:
    """Call `listener(what, done, total)` as the work inside this block advances."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report_progress(what: str, done: int, total: int) -> None:
    """Report on work that does not go through `parallel_map`."""
    if listener := _listener.get():
        listener(what, done, total)


def require_jobs(n_jobs: int) -> None:
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise SettingsError(
            Message(Option("n_jobs"), f" must be a number of workers; got {n_jobs!r}."),
            Message("Give ", Option("n_jobs", -1), " for one on each core."),
        )


def jobs_for(n_items: int, n_jobs: int) -> int:
    """A few items are done one by one, which leaves the workers to the work inside each."""
    return n_jobs if n_items > _FEW_ITEMS else 1


def parallel_map(
    work: Callable[[Item], Value], items: Sequence[Item], what: str, n_jobs: int = 1
) -> list[Value]:
    """Return `work(item)` for each item, in order. The first item that fails raises.

    Only the outermost call reports progress, and a worker never starts workers of its own.
    """
    require_jobs(n_jobs)
    spread = len(items) > 1 and not _in_worker.get() and (n_jobs != 1 or _cluster() is not None)
    listener, values = _listener.get(), []
    source: Any = _spread(work, items, n_jobs) if spread else (work(item) for item in items)
    with reporting(None), closing(source):
        for value in source:
            values.append(value)
            if listener:
                listener(what, len(values), len(items))
    return values


def _cluster() -> Any:
    """The Dask client, inside ``joblib.parallel_config(backend="dask")``; otherwise None."""
    if "distributed" not in sys.modules:
        return None
    from joblib.parallel import get_active_backend

    return getattr(get_active_backend()[0], "client", None)


def _spread(work: Callable[[Item], Value], items: Sequence[Item], n_jobs: int) -> Iterator[Value]:
    import joblib

    workers = joblib.effective_n_jobs(min(n_jobs, joblib.cpu_count()))
    size = -(-len(items) // (_CHUNKS_PER_WORKER * max(workers, 1)))
    config = sys.modules["sklearn"].get_config() if "sklearn" in sys.modules else None
    key, parcel = uuid.uuid4().hex, _parcel((work, items, config))
    chunks = [range(at, min(at + size, len(items))) for at in range(0, len(items), size)]
    watch = {} if _cluster() else {"initializer": _end_with, "initargs": (os.getpid(),)}
    pool = joblib.Parallel(
        max(workers, 2), return_as="generator", batch_size=1, max_nbytes="16K", **watch
    )
    results = pool(joblib.delayed(_run)((key, parcel), chunk) for chunk in chunks)
    try:
        for values in results:
            if isinstance(values, BacktestError):
                raise values
            yield from values
    except BacktestError:
        raise
    except Exception as error:
        raise FitError(
            f"A worker was lost, or could not run the job ({describe_error(error)}).",
            Message("Check its memory and its packages, or run with ", Option("n_jobs", 1), "."),
        ) from error
    finally:
        with warnings.catch_warnings(action="ignore"):  # joblib warns of the chunks it cancels
            results.close()


def _end_with(parent: int) -> None:
    """A worker would outlive a parent that is killed, and keep a core busy."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.getppid() in (parent, 1):  # and not a launcher or a fork server that stands between
        threading.Thread(target=watch, daemon=True).start()


def _parcel(job: object) -> Any:
    """The job, pickled once, in the form that the workers share among all their chunks."""
    import numpy as np

    if (client := _cluster()) is None:
        return np.frombuffer(_pickled(job, with_own_modules=False), dtype=np.uint8)
    # The result of a task, and not scattered data, which would be lost along with a worker.
    with warnings.catch_warnings(action="ignore"):  # of a large task
        return client.submit(bytes, _pickled(job, with_own_modules=True), pure=False)


def _pickled(job: object, *, with_own_modules: bool) -> bytes:
    """A cluster's workers have only the installed packages, so the user's modules go along."""
    import cloudpickle

    modules = list(sys.modules.items()) if with_own_modules else []
    own = [
        module
        for name, module in modules
        if getattr(module, "__name__", "") == name
        and name not in cloudpickle.list_registry_pickle_by_value()
        and getattr(module, "__file__", None)
        and owner_of(vars(module)) == "user"
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(job))
    except Exception as error:
        raise SettingsError(
            f"The model or function cannot be sent to workers ({describe_error(error)}).",
            Message("Open files and connections inside it, or run with ", Option("n_jobs", 1), "."),
        ) from error
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def _run(sent: tuple[str, Any], chunk: range) -> list[Any] | BacktestError:
    """Run a chunk in a worker. An error returns as a value, so that the earliest one wins."""
    import pickle

    key, parcel = sent  # in a tuple, which joblib does not try to scatter
    if (job := _unpacked.get(key)) is None:
        _unpacked.clear()
        # On a cluster of one, joblib runs the chunks here, and the parcel is still a future.
        job = _unpacked[key] = pickle.loads(
            parcel.result() if hasattr(parcel, "result") else parcel
        )
    work, items, config = job
    token = _in_worker.set(True)
    try:
        with import_module("sklearn").config_context(**config) if config else nullcontext():
            return [work(items[at]) for at in chunk]
    except BacktestError as error:
        return error
    finally:
        _in_worker.reset(token)
