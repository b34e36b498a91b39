"""Times, names and counts, as they appear in messages."""

from collections.abc import Sequence

import pandas as pd

from backtest.data.types import Array, Flags, Times


def show_time(time: object) -> str:
    """A time as people write it: a date carries no 00:00:00."""
    if isinstance(time, pd.Timestamp) and time == time.normalize():
        return time.strftime("%Y-%m-%d")
    return " ".join(map(show_time, time)) if isinstance(time, tuple) else str(time)


def abbreviate(names: "Sequence[object] | Times | Array", most: int = 8) -> str:
    """The first few of many names, and a count of the rest."""
    shown = ", ".join(show_time(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def pluralise(number: int, noun: str) -> str:
    """A number with its noun, as in '1 row' and '2,500 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe_rows(index: Times, chosen: Flags) -> str:
    """Say which rows, as in '2 rows (2020-01-02, 2020-03-09)'."""
    return f"{pluralise(int(chosen.sum()), 'row')} ({abbreviate(index[chosen], 3)})"
