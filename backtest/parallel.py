"""Run independent pieces of work in order, and report progress."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")
Listener = Callable[[str, int, int], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def reporting(listener: Listener | None) -> Iterator[None]:
    """Call `listener(what, done, total)` as the work inside this block advances."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def each(work: Callable[[Item], Value], items: Sequence[Item], what: str) -> list[Value]:
    """Return `work(item)` for each item. Only the outermost call reports progress."""
    listener = _listener.get()
    values = []
    with reporting(None):
        for item in items:
            values.append(work(item))
            if listener:
                listener(what, len(values), len(items))
    return values
