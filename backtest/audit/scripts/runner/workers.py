"""Pools of workers that do their work at once, in the script's own thread, where it is watched."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, Self


def in_this_thread(make_pool: Callable[..., Any]) -> Callable[..., Any]:
    """A stand-in for an executor's class, or for `multiprocessing.Pool`."""
    is_an_executor = isinstance(make_pool, type) and issubclass(make_pool, Executor)
    return _SerialExecutor if is_an_executor else _SerialPool


class _SerialExecutor(Executor):
    def __init__(self, *_: Any, initializer: Any = None, initargs: Any = (), **__: Any) -> None:
        if initializer:
            initializer(*initargs)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **keywords: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(fn(*args, **keywords))
        except Exception as error:
            future.set_exception(error)
        return future


class _SerialPool:
    def __init__(self, _: Any = None, initializer: Any = None, initargs: Any = (), **__: Any):
        self._executor = _SerialExecutor(initializer=initializer, initargs=initargs)

    def __enter__(self) -> Self:
        return self

    def close(self, *_: object) -> None:
        """There is nothing to wait for."""

    __exit__ = join = terminate = close

    def starmap(self, func: Any, iterable: Iterable[Any], chunksize: Any = None) -> list[Any]:
        return [func(*arguments) for arguments in iterable]

    def map(self, func: Any, iterable: Iterable[Any], chunksize: Any = None) -> list[Any]:
        return self.starmap(func, zip(iterable))

    def imap(self, func: Any, iterable: Iterable[Any], chunksize: Any = None) -> Iterator[Any]:
        return iter(self.map(func, iterable))

    imap_unordered = imap

    def apply(self, func: Any, args: Any = (), kwds: Any = None) -> Any:
        return func(*args, **(kwds or {}))

    def apply_async(
        self, func: Any, args: Any = (), kwds: Any = None, callback: Any = None
    ) -> "_Done":
        done = _Done(self._executor.submit(self.apply, func, args, kwds))
        if callback and done.successful():
            callback(done.get())
        return done

    def map_async(self, *args: Any, **keywords: Any) -> "_Done":
        return _Done(self._executor.submit(self.map, *args, **keywords))

    def starmap_async(self, *args: Any, **keywords: Any) -> "_Done":
        return _Done(self._executor.submit(self.starmap, *args, **keywords))


class _Done:
    """Stands in for `multiprocessing.pool.AsyncResult`."""

    def __init__(self, future: Future[Any]) -> None:
        self.get = future.result
        self.wait = future.exception
        self.ready = future.done

    def successful(self) -> bool:
        return self.wait() is None
