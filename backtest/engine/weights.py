"""The sample weights of a training window."""

from dataclasses import dataclass, replace

import numpy as np

from backtest.audit.functions.labels import uniqueness
from backtest.data import Floats, Ints, Rows, TimedTable, finite_values, name_rows, one_series
from backtest.errors import DataError


@dataclass(frozen=True, eq=False)
class Weighting:
    values: Floats | None
    """One for each row. None for each label's uniqueness, which later labels must not affect."""
    spans: Ints | None = None
    """For that: each row's position, its label's end, and its series."""

    @classmethod
    def given(cls, weights: object, y: TimedTable) -> "Weighting":
        table = y.beside(weights, "sample_weight")
        values = finite_values(one_series(table.values, "sample_weight"), "sample_weight")
        if (values < 0).any():
            raise DataError(
                f"sample_weight is negative at {name_rows(y.axis.index, values < 0)}.",
                "Give weights of zero or more.",
            )
        return cls(values.copy())

    def of(self, rows: Rows) -> Floats:
        at = np.asarray(rows)
        return np.asarray(self.values)[at] if self.spans is None else uniqueness(*self.spans[:, at])

    def take(self, rows: Ints) -> "Weighting":
        return replace(self, values=self.of(rows))
