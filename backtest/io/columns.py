"""Find the column that a user means, by its name or its position."""

from collections.abc import Collection, Sequence
from numbers import Integral

from backtest.data import abbreviate
from backtest.errors import DataError, SettingsError
from backtest.io.cells import RawTable
from backtest.notes import Message, Option

# A message that asks for a column lists this many.
_MOST_LISTED = 60


def find(names: Sequence[str], wanted: object) -> int | None:
    """Return the position of a column that is given by name, in any case, or by position."""
    if isinstance(wanted, bool) or not isinstance(wanted, str | Integral):
        raise SettingsError(
            f"{wanted!r} cannot stand for a column.", "Give a name, or a position from 0."
        )
    if isinstance(wanted, str):
        text = " ".join(wanted.split())
        exact = [at for at, name in enumerate(names) if name == text]
        found = exact or [at for at, name in enumerate(names) if name.casefold() == text.casefold()]
        if found:
            return found[0] if len(found) == 1 else None
        if not wanted.isdecimal():
            return None
    return int(wanted) if 0 <= int(wanted) < len(names) else None


def locate(raw: RawTable, wanted: str | int, option: str) -> int:
    """Return the position of the column that an option names, or refuse the option."""
    position = find(raw.names, wanted)
    if position is None or position not in raw.cells:
        raise DataError(
            Message(Option(option, wanted), " is not one of the columns."),
            f"Give one of these names or positions: {_listing(raw.names, raw.positions)}.",
        )
    return position


def locate_several(
    raw: RawTable, wanted: str | int | Sequence[str | int], option: str
) -> list[int]:
    """Return the positions of one column or several: in a list, or in a text with commas."""
    if isinstance(wanted, str):
        wanted = wanted.split(",") if find(raw.names, wanted) is None else [wanted]
    elif not isinstance(wanted, Sequence):
        wanted = [wanted]
    return [locate(raw, one, option) for one in wanted]


def choose(names: Sequence[str], numeric: dict[int, str], wanted: str | int | None) -> str:
    """Return the column meant: the one asked for, else close, else the only one with numbers.

    `names` are as the file has them, and `numeric` gives each candidate's name in the frame.
    """
    if not numeric:
        raise DataError("There is no column of numbers beside the times.", "Export it again.")
    labels = list(numeric.values())
    if wanted is None:
        if "close" in labels:
            return "close"
        if len(set(labels)) == 1:
            return labels[0]
        problem = "No column is plainly the one to use."
    else:
        if wanted in labels:
            return str(wanted)
        position = find(names, wanted)
        if position is not None and position in numeric:
            return numeric[position]
        if isinstance(wanted, str) and wanted.casefold() in labels:
            return wanted.casefold()
        problem = f"There is no single column of numbers named {wanted!r}."
    choices = f" by name or by position: {_listing(names, sorted(numeric))}."
    raise DataError(problem, Message("Choose one with ", Option("column", ...), choices))


def _listing(names: Sequence[str], positions: Collection[int]) -> str:
    entries = [f"{names[at]} ({at})" if names[at] else f"no name ({at})" for at in positions]
    return abbreviate(entries, _MOST_LISTED)
