"""Audit large data at the cost of a few full runs, by running on just the rows before each cut.

If a function gives its last rows from a short window of the past, exactly as it did on all the
data, then those rows needed nothing later. Whatever else happens is settled on the whole past.
"""

from dataclasses import dataclass, replace

import numpy as np

from backtest.audit.functions.diff import Reference
from backtest.audit.functions.futures import with_future
from backtest.audit.functions.subject import TimedOutput
from backtest.audit.perturbations import Perturbation
from backtest.audit.tolerance import differences
from backtest.data import Dataset, any_in_row

_FEWEST_CELLS, _FEWEST_TIMES = 300_000, 1000
_COMPARED, _AHEAD, _FIRST_TRY, _LONGEST_SHARE = 24, 32, 128, 3


@dataclass(eq=False)
class Windowed:
    reference: Reference
    length: int
    """How many times a window holds: the function's warm-up, and then the rows to compare."""

    @classmethod
    def of(cls, reference: Reference) -> "Windowed | None":
        """None if the data is small, or if the function remembers too much of it."""
        data, frame = reference.subject.data, reference.output.frame
        cells = sum(table.values.size for table in data.tables.values())
        if (
            cells < _FEWEST_CELLS
            or data.last < _FEWEST_TIMES
            or set(frame.dtypes) != {np.dtype(float)}
        ):
            return None
        trial, cut = cls(reference, _FIRST_TRY), data.last - 1
        while trial.length * _LONGEST_SHARE < data.last:
            agreed = trial._agreed(data.between(cut - trial.length + 1, cut), cut, trial.length)
            if agreed >= _COMPARED and trial._varies(cut - agreed, cut):
                return cls(reference, trial.length - agreed + _COMPARED + 2)
            trial.length = trial.length * 5 // 2
        return None

    def confirms(self, cut: int, future: Perturbation | None = None, seed: int = 0) -> bool:
        """Whether the rows up to a cut come out the same from a window; with a future, on to it."""
        data = self.reference.subject.data
        if cut < 2 * self.length:
            return False
        window = data.between(cut - self.length + 1, min(cut + _AHEAD * bool(future), data.last))
        other = with_future(window, cut, future, seed) if future else window
        return other is not None and self._agreed(other, cut, _COMPARED) >= _COMPARED

    def _agreed(self, window: Dataset, cut: int, most: int) -> int:
        """For how many times up to the cut, at `most`, the output on a window is the full one's."""
        output = replace(self.reference.subject, data=window).attempt(window.last)
        if output is None or not output.frame.columns.equals(self.reference.output.frame.columns):
            return 0
        full, own = (_between(one, cut - most, cut) for one in (self.reference.output, output))
        if len(own.frame) < len(full.frame):  # it drops the rows of its warm-up
            most = cut - int(own.positions.min(initial=cut + 1)) + 1
            full = _between(full, cut - most, cut)
        if not own.frame.index.equals(full.frame.index):
            return 0
        differ = any_in_row(
            differences(full.frame.to_numpy(), own.frame.to_numpy(), self.reference.scales)
        )
        return cut - int(full.positions[differ].max(initial=cut - most))

    def _varies(self, after: int, cut: int) -> bool:
        """A flat stretch would agree with a warm-up, and so says nothing about its length."""
        return bool(np.nan_to_num(_between(self.reference.output, after, cut).frame).any())


def _between(output: TimedOutput, after: int, until: int) -> TimedOutput:
    rows = slice(*output.positions.searchsorted([after, until], side="right"))
    return output._replace(frame=output.frame.iloc[rows], positions=output.positions[rows])
