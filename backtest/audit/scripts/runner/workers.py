"""Stand-ins for pools of workers, which do each task at once in the script's own thread.

The audit watches only that thread. Parameters keep the standard library's names, since a script
may pass them by keyword.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, Self

_Task = Callable[..., Any]


def in_this_thread(make_pool: Callable[..., Any]) -> Callable[..., Any]:
    """Return the class that stands in for an executor's class, or for `multiprocessing.Pool`."""
    is_an_executor = isinstance(make_pool, type) and issubclass(make_pool, Executor)
    return _SerialExecutor if is_an_executor else _SerialPool


class _SerialExecutor(Executor):
    """Stands in for the executors of `concurrent.futures`. Its futures are always done."""

    def __init__(self, *_: Any, initializer: Any = None, initargs: Any = (), **__: Any) -> None:
        if initializer:
            initializer(*initargs)

    def submit(self, fn: _Task, /, *args: Any, **keywords: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(fn(*args, **keywords))
        except Exception as error:
            future.set_exception(error)
        return future


class _SerialPool:
    """Stands in for `multiprocessing.Pool`. The numbers of workers and of chunks are ignored."""

    def __init__(self, _: Any = None, initializer: Any = None, initargs: Any = (), **__: Any):
        self._executor = _SerialExecutor(initializer=initializer, initargs=initargs)

    def __enter__(self) -> Self:
        return self

    def close(self, *_: object) -> None:
        """There is nothing to wait for."""

    __exit__ = join = terminate = close

    def starmap(self, func: _Task, iterable: Iterable[Any], chunksize: object = None) -> list[Any]:
        return [func(*arguments) for arguments in iterable]

    def map(self, func: _Task, iterable: Iterable[Any], chunksize: object = None) -> list[Any]:
        return [func(item) for item in iterable]

    def imap(self, func: _Task, iterable: Iterable[Any], chunksize: object = None) -> Iterator[Any]:
        return iter(self.map(func, iterable))

    imap_unordered = imap

    def apply(self, func: _Task, args: Any = (), kwds: Any = None) -> Any:
        return func(*args, **(kwds or {}))

    def apply_async(
        self, func: _Task, args: Any = (), kwds: Any = None, *hooks: Any, **named_hooks: Any
    ) -> "_FinishedResult":
        future = self._executor.submit(self.apply, func, args, kwds)
        return _FinishedResult(future, *hooks, **named_hooks)

    def map_async(
        self, func: _Task, iterable: Any, chunksize: object = None, *hooks: Any, **named_hooks: Any
    ) -> "_FinishedResult":
        future = self._executor.submit(self.map, func, iterable)
        return _FinishedResult(future, *hooks, **named_hooks)

    def starmap_async(
        self, func: _Task, iterable: Any, chunksize: object = None, *hooks: Any, **named_hooks: Any
    ) -> "_FinishedResult":
        future = self._executor.submit(self.starmap, func, iterable)
        return _FinishedResult(future, *hooks, **named_hooks)


class _FinishedResult:
    """Stands in for `multiprocessing.pool.AsyncResult`. It calls the fitting callback at once."""

    def __init__(
        self,
        future: Future[Any],
        callback: _Task | None = None,
        error_callback: _Task | None = None,
    ) -> None:
        self.get = future.result
        self.wait = future.exception  # which, unlike `result`, does not raise the task's error
        self.ready = future.done
        if callback and self.successful():
            callback(future.result())
        if error_callback and not self.successful():
            error_callback(future.exception())

    def successful(self) -> bool:
        return self.wait() is None
