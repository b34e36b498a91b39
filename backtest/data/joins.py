"""Set frames side by side, even where their row labels repeat."""

import numpy as np
import pandas as pd


def join(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Return the outer join of frames on their indexes.

    Where a label repeats, its first row in one frame goes with its first row in the others, and so
    on. The rows are sorted, unless all the frames have the same index.
    """
    if all(frame.index.equals(frames[0].index) for frame in frames):
        return pd.concat(frames, axis=1, sort=False)
    joined = pd.concat(map(number_repeats, frames), axis=1, sort=True)
    return joined.droplevel(-1)


def number_repeats(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with one more index level, which numbers the rows of each label from 0."""
    if frame.index.has_duplicates:
        all_levels = list(range(frame.index.nlevels))
        rows_by_label = frame.groupby(level=all_levels, dropna=False, observed=True)
        numbers = rows_by_label.cumcount().to_numpy()
    else:
        numbers = np.zeros(len(frame), dtype=int)
    return frame.set_index(pd.Index(numbers), append=True)
