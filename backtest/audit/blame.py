"""Where the future enters: at the first value whose past moved, on each path to a result."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

ValueT = TypeVar("ValueT", bound=Hashable)


def first_tainted(
    values: Iterable[ValueT],
    inputs_of: Callable[[ValueT], Iterable[ValueT]],
    is_tainted: Callable[[ValueT], bool],
) -> list[ValueT]:
    """The tainted values that were made from no tainted one, however indirectly.

    `values` must come in the order in which they were made.
    """
    downstream: set[ValueT] = set()
    origins = []
    for value in values:
        if any(source in downstream for source in inputs_of(value)):
            downstream.add(value)
        elif is_tainted(value):
            downstream.add(value)
            origins.append(value)
    return origins
