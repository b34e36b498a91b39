"""The altered futures of a function's audit: the shared ones, and two that push assets apart.

When all assets rise or fall together, the five largest stay the five largest. So a choice of
assets by their whole history shows only in a future that treats them differently.
"""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from backtest.audit.perturbations import Perturbation, altered
from backtest.data import Dataset, Frame, TimedTable

APART = (Perturbation("up", half=1), Perturbation("down", half=1))
"""Every second series goes this way, and the others go the opposite way."""


def with_future(data: Dataset, cut: int, future: Perturbation, seed: int) -> Dataset | None:
    """The data with another future; None if that kind of change has nothing to work on."""
    if future not in APART:
        return altered(data, cut, future, seed)
    if not any(map(_has_several_series, data.tables.values())):
        return None
    up = altered(data, cut, Perturbation("up"), seed)
    down = altered(data, cut, Perturbation("down"), seed)
    if up is None or down is None:
        return None
    odd, even = (up, down) if future.kind == "up" else (down, up)
    tables = {
        key: table.with_values(
            _interleaved(even.tables[key], odd.tables[key]), data.positions[key] > cut
        )
        for key, table in data.tables.items()
    }
    return replace(data, tables=tables)


def _has_several_series(table: TimedTable) -> bool:
    return table.axis.is_panel or table.values.shape[1:] > (1,)


def _interleaved(even: TimedTable, odd: TimedTable) -> Frame:
    """Each series from one of two tables in turn: by id in a panel, and otherwise by column."""
    direction: Literal[0, 1]
    if even.axis.is_panel:
        direction, is_odd = 0, even.axis.id_codes[0] % 2
    elif even.values.ndim == 2:
        direction, is_odd = 1, np.arange(even.values.shape[1]) % 2
    else:
        return even.values
    both: Any = pd.concat([even.values, odd.values], axis=direction)
    places = np.arange(len(is_odd)) + len(is_odd) * is_odd
    mixed: Frame = both.take(places, axis=direction)
    return mixed
