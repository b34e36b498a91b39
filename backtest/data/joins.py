"""Set frames side by side, even where their labels repeat."""

import numpy as np
import pandas as pd


def join(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Frames side by side on all their rows. Rows that share a label pair off in order."""
    if all(frame.index.equals(frames[0].index) for frame in frames):
        return pd.concat(frames, axis=1, sort=False)
    return pd.concat(map(numbered, frames), axis=1, sort=True).droplevel(-1)


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame with one more index level, which tells rows of the same label apart."""
    repeats = np.zeros(len(frame), dtype=int)
    if frame.index.has_duplicates:
        groups = frame.groupby(level=list(range(frame.index.nlevels)), dropna=False, observed=True)
        repeats = groups.cumcount().to_numpy()
    return frame.set_index(pd.Index(repeats), append=True)
