"""Find where the future enters a computation.

A value is *tainted* if its past changed when the later rows were altered. Whatever is made from a
tainted value inherits the fault, so only the first tainted value on each path is to blame.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

ValueT = TypeVar("ValueT", bound=Hashable)


def first_tainted(
    values: Iterable[ValueT],
    inputs_of: Callable[[ValueT], Iterable[ValueT]],
    is_tainted: Callable[[ValueT], bool],
) -> list[ValueT]:
    """Return the tainted values that were made from no tainted one, directly or indirectly.

    `values` must come in the order in which they were made, and the result keeps that order.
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
