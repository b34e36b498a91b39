"""Number the labels of a long column, and sort by those numbers.

A *code* is a label's place among the distinct labels, from 0. On millions of rows, hashing and
sorting cost more than all else, and most tables are regular enough to need little of either. Their
labels come in *runs*, as the ids do in a table that goes series by series, or in *rounds* that are
all alike, as its times do.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.types import Column, Ints, Times

# The end of the first round is looked for a few rows at a time, and not for long.
_ROWS_AT_ONCE = 5_000
_LONGEST_ROUND = 100_000
# To tick integers off in a table is quicker than to hash them, with up to this many slots for each.
_MOST_SLOTS_PER_KEY = 4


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


def codes_of_keys(keys: Ints) -> tuple[Ints, Ints]:
    """Return ``pd.factorize(keys, sort=True)``, for integers of 0 or more."""
    n_slots = int(keys.max(initial=0)) + 1
    if n_slots > _MOST_SLOTS_PER_KEY * len(keys):
        return pd.factorize(keys, sort=True)
    is_used = np.zeros(n_slots, dtype=bool)
    is_used[keys] = True
    distinct = np.flatnonzero(is_used)
    if len(distinct) == n_slots:
        return keys, distinct
    code_of_key = np.empty(n_slots, dtype=int)
    code_of_key[distinct] = np.arange(len(distinct))
    return code_of_key[keys], distinct


def groups_of(frame: pd.DataFrame, columns: Sequence[Hashable]) -> tuple[Ints, Times]:
    """Return each row's group and the groups' labels, as a sorted `groupby` has them.

    Rows that lack a label have groups too, as with ``dropna=False``.
    """
    codes, levels = zip(*(encoded(frame[name]) for name in columns), strict=True)
    shape = [len(level) + 1 for level in levels]  # the last place is for the code -1
    groups, keys = codes_of_keys(np.ravel_multi_index(codes, shape, mode="wrap"))
    places = zip(np.unravel_index(keys, shape), levels, strict=True)
    group_codes: Any = [np.where(place < len(level), place, -1) for place, level in places]
    typed_levels: Any = [level.infer_objects() for level in levels]
    labels = pd.MultiIndex(typed_levels, group_codes, names=list(columns), verify_integrity=False)
    return groups, labels if len(columns) > 1 else labels.get_level_values(0)


def _as_in_multi_index(labels: "Column | Times") -> tuple[Ints, Times]:
    """Return narrow codes, with -1 for a missing label, and the level that they point into."""
    index = pd.MultiIndex.from_arrays([labels])
    return np.asarray(index.codes[0]), index.levels[0]


def encoded(
    labels: "Column | Times", factorize: Callable[[Any], tuple[Ints, Any]] = _as_in_multi_index
) -> tuple[Ints, Times]:
    """Return the codes and the distinct labels that `factorize` would give, from fewer rows."""
    values: Any = labels.to_numpy() if labels.dtype == object else labels.array
    with suppress(TypeError, ValueError):  # pandas' NA is neither equal nor unequal
        if len(values) > 1 and values[0] == values[1]:
            differs = np.asarray(values[1:] != values[:-1], dtype=bool)
            run_starts = np.r_[0, np.flatnonzero(differs) + 1]
            codes, distinct = factorize(labels.take(run_starts))
            return codes.repeat(np.diff(np.r_[run_starts, len(values)])), distinct
        if length := _length_of_rounds(values):
            codes, distinct = factorize(labels.take(np.arange(length)))
            return np.tile(codes, len(values) // length), distinct
    return factorize(labels)


def _length_of_rounds(values: Any) -> int:
    """Return after how many values they all start over, or 0 if they do not."""
    for start in range(1, min(len(values), _LONGEST_ROUND), _ROWS_AT_ONCE):
        is_like_first = np.asarray(values[start : start + _ROWS_AT_ONCE] == values[0], dtype=bool)
        if is_like_first.any():
            length = start + int(is_like_first.argmax())
            return length if _is_in_rounds(values, length) else 0
    return 0


def _is_in_rounds(values: Any, length: int) -> bool:
    """Return whether the values are their first `length`, a whole number of times over."""
    if not length or len(values) % length:
        return False
    return bool(np.asarray(values[length:] == values[:-length], dtype=bool).all())
