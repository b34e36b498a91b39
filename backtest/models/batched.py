"""How a forecaster offers to do many folds of many series at once."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from backtest.data import Floats
from backtest.linear.kernel import Request
from backtest.notes import Note


class Batch(NamedTuple):
    values: Floats
    """What the fold loop would forecast. A window with NaN is left to that loop."""
    notes: tuple[Note, ...] = ()


def batched_path(model: object) -> Callable[[Floats, Request], Batch | None] | None:
    """The model's `forecast_windows(y, request)`, where y has NaN for each missing period.

    A subclass does not inherit it, since it may fit in another way.
    """
    method = vars(type(model)).get("forecast_windows")
    return None if method is None else partial(method, model)
