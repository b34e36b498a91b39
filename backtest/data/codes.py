"""Number the labels of a long column, and sort by those numbers.

A *code* is a label's place among the distinct labels, from 0. On millions of rows, hashing and
sorting cost more than all else, and most tables are regular enough to need little of either. Their
labels come in *runs*, as the ids do in a table that goes series by series, or in *rounds* that are
all alike, as its times do.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.types import Column, Ints, Times

# The end of the first round is looked for in this many rows, so that a search in vain is cheap.
_LONGEST_ROUND = 100_000


def narrowed(codes: Ints, largest: int) -> Ints:
    """Return codes in the smallest unsigned type that holds `largest`.

    They take less memory, and NumPy sorts those of up to 16 bits by radix. Sums may overflow.
    """
    return codes.astype(np.min_scalar_type(largest), copy=False)


def stable_order(codes: Ints, n_codes: int) -> Ints:
    """Return ``codes.argsort(kind="stable")``, for codes below `n_codes`."""
    first_round = codes[:n_codes]
    has_each_once = np.array_equal(np.sort(first_round), np.arange(n_codes))
    if has_each_once and _is_in_rounds(codes, n_codes):
        round_starts = np.arange(0, len(codes), n_codes)
        return np.add.outer(first_round.argsort(), round_starts).ravel()
    return narrowed(codes, n_codes).argsort(kind="stable")


def pairs_rise(first: Ints, second: Ints) -> bool:
    """Return whether rows are sorted by their first code and then their second, with no repeats."""
    if (first[1:] < first[:-1]).any():
        return False
    rises = second[1:] > second[:-1]
    rises |= first[1:] > first[:-1]
    return bool(rises.all())


def level_and_codes(labels: "Column | Times") -> tuple[Times, Ints]:
    """Return the level and the codes that a MultiIndex would make of a column.

    The codes have the smallest signed type that holds them, and a missing label gets -1.
    """
    values: Any = labels.to_numpy() if labels.dtype == object else labels.array
    with suppress(TypeError, ValueError):  # pandas' NA is neither equal nor unequal
        if len(values) > 1 and values[0] == values[1]:
            differs = np.asarray(values[1:] != values[:-1], dtype=bool)
            run_starts = np.r_[0, np.flatnonzero(differs) + 1]
            level, codes = _hashed(labels.take(run_starts))
            return level, codes.repeat(np.diff(np.r_[run_starts, len(values)]))
        if length := _length_of_rounds(values):
            level, codes = _hashed(labels.take(np.arange(length)))
            return level, np.tile(codes, len(values) // length)
    return _hashed(labels)


def _hashed(labels: "Column | Times") -> tuple[Times, Ints]:
    index = pd.MultiIndex.from_arrays([labels])
    return index.levels[0], np.asarray(index.codes[0])


def _length_of_rounds(values: Any) -> int:
    """Return after how many values they all start over, or 0 if they do not."""
    if len(values) < 2:
        return 0
    is_like_first = np.asarray(values[1 : _LONGEST_ROUND + 1] == values[0], dtype=bool)
    length = int(is_like_first.argmax()) + 1
    return length if is_like_first.any() and _is_in_rounds(values, length) else 0


def _is_in_rounds(values: Any, length: int) -> bool:
    """Return whether the values are their first `length`, a whole number of times over."""
    if not length or len(values) % length:
        return False
    return bool(np.asarray(values[length:] == values[:-length], dtype=bool).all())
