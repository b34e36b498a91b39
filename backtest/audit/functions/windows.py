"""Audit large data at the cost of a few full runs, by running on just the rows before each cut.

A *cut* is the position, among the data's times, of the last time that a run sees unchanged. A
*window* is a short stretch of the data that ends there. If a function gives the same last rows
from a window as it did in the *full run* on all the data, then those rows needed nothing later.
A window can only clear a cut: in every other case the caller runs on the whole past.
"""

from dataclasses import dataclass, replace

import numpy as np

from backtest.audit.functions.diff import Reference
from backtest.audit.functions.subject import TimedOutput
from backtest.audit.perturbations import Perturbation, perturb
from backtest.audit.tolerance import differences
from backtest.data import Dataset, any_in_row

# On data with fewer cells or times than these, runs on the whole past are cheap enough, and they
# compare more rows.
_FEWEST_CELLS = 300_000
_FEWEST_TIMES = 1000
# The output must agree at this many times up to the cut. More would make every window longer.
_TIMES_COMPARED = 24
# A window has this many times to spare, in case the warm-up is a little longer at another cut.
_SPARE_TIMES = 2
# A perturbed window goes on for this many times after the cut, so it shows only a near look-ahead.
_TIMES_AHEAD = 32
# The first length to try, and the factor from one try to the next. Each try costs a run, so the
# lengths grow fast. The one that works is then trimmed to the function's warm-up.
_FIRST_LENGTH = 128
_LENGTH_GROWTH = 2.5
# Unless the data is more than this many windows long, they would save too little.
_FEWEST_WINDOWS = 3


@dataclass(frozen=True, eq=False)
class WindowCheck:
    """Clears cuts by running the function on windows of one length."""

    reference: Reference
    length: int
    """How many times a window holds: the function's warm-up, and then the times to compare."""

    @classmethod
    def of(cls, reference: Reference) -> "WindowCheck | None":
        """Find the length of window that a function needs, by trying some at the end of the data.

        The result is None if the data is small, if the output is not all doubles, or if the
        function needs too long a history.
        """
        data = reference.subject.data
        n_cells = sum(table.values.size for table in data.tables.values())
        if n_cells < _FEWEST_CELLS or data.last < _FEWEST_TIMES:
            return None
        if set(reference.output.frame.dtypes) != {np.dtype(float)}:
            return None
        cut = data.last - 1
        length = _FIRST_LENGTH
        while length * _FEWEST_WINDOWS < data.last:
            window = data.between(cut - length + 1, cut)
            n_agreeing = _count_agreeing_times(reference, window, cut, at_most=length)
            if n_agreeing >= _TIMES_COMPARED:
                agreeing = _rows_between(reference.output, cut - n_agreeing, cut)
                # Zeros and gaps would agree with a warm-up, and so say nothing about its length.
                if np.nan_to_num(agreeing.frame).any():
                    warm_up = length - n_agreeing
                    return cls(reference, warm_up + _TIMES_COMPARED + _SPARE_TIMES)
            length = int(length * _LENGTH_GROWTH)
        return None

    def clears(self, cut: int, perturbation: Perturbation | None = None, seed: int = 0) -> bool:
        """Whether a window gives the full run's output at the last times up to a cut.

        With a `perturbation`, the window goes on past the cut, and its rows there are perturbed.
        False is no sign of a leak, and means only that a run on the whole past is needed. It is
        also the answer for an early cut, a failed run, or a perturbation with nothing to alter.
        """
        if cut < 2 * self.length:  # the whole past is hardly longer than a window
            return False
        data = self.reference.subject.data
        last = cut + _TIMES_AHEAD if perturbation else cut
        window = data.between(cut - self.length + 1, min(last, data.last))
        if perturbation:
            perturbed = perturb(window, cut, perturbation, seed)
            if perturbed is None:
                return False
            window = perturbed
        n_agreeing = _count_agreeing_times(self.reference, window, cut, at_most=_TIMES_COMPARED)
        return n_agreeing >= _TIMES_COMPARED


def _count_agreeing_times(reference: Reference, window: Dataset, cut: int, at_most: int) -> int:
    """Run on a window, and count the times, back from the cut, until it differs from the full run.

    The count stops at `at_most`, or where the window's output begins. It is 0 if the run fails, or
    gives other columns, or other rows than by dropping those of its warm-up.
    """
    output = replace(reference.subject, data=window).attempt(window.last)
    if output is None or not output.frame.columns.equals(reference.output.frame.columns):
        return 0
    after = cut - at_most
    expected = _rows_between(reference.output, after, cut)
    actual = _rows_between(output, after, cut)
    if len(actual.frame) < len(expected.frame):  # it drops the rows of its warm-up
        after = int(actual.positions.min(initial=cut + 1)) - 1
        expected = _rows_between(expected, after, cut)
    if not actual.frame.index.equals(expected.frame.index):
        return 0
    differ = differences(expected.frame.to_numpy(), actual.frame.to_numpy(), reference.scales)
    last_difference = int(expected.positions[any_in_row(differ)].max(initial=after))
    return cut - last_difference


def _rows_between(output: TimedOutput, after: int, until: int) -> TimedOutput:
    """Return the rows whose positions are above `after`, up to and including `until`."""
    start, stop = output.positions.searchsorted([after, until], side="right")
    return output._replace(
        frame=output.frame.iloc[start:stop], positions=output.positions[start:stop]
    )
