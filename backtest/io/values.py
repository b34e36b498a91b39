"""Turn a table's columns of values into floats, all at once, or refuse the cell that is none."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from backtest.data import Flags, Floats, abbreviate
from backtest.data.cells import LONGEST_QUOTE, name_lines, refuse_cells
from backtest.data.dtypes import TEXT
from backtest.io.cells import RawTable
from backtest.io.parse.numbers import FLAG, WHICH_MARK, is_missing, number, numbers
from backtest.notes import Message, Note, Option

# SAS, Stata and CRSP write a letter to say why a value is missing: C, .A or .a
_LETTER_CODE = re.compile(r"\.?[A-Z]|\.[a-z]")


def to_numbers(
    raw: RawTable, positions: list[int], markers: Sequence[str], notes: list[Note]
) -> Floats:
    """Return a new array with a column for each position, and NaN where a value is missing.

    `markers` are the user's further texts for no value.
    """
    is_converted = np.array([position in raw.converted for position in positions], dtype=bool)
    if is_converted.all():
        values = raw.cells[positions].to_numpy(float, copy=True)
    else:
        chosen = np.array(positions)
        values = np.empty((len(raw.cells), len(positions)), order="F")
        values[:, is_converted] = raw.cells[chosen[is_converted]].to_numpy(float)
        values[:, ~is_converted] = _parse(raw, chosen[~is_converted].tolist(), markers, notes)
    for marker in markers:
        values[values == number(marker, raw.decimal or ".")] = np.nan
    remedy = "Correct it, or leave the cell empty."
    _refuse(raw, positions, np.isinf(values), "which is not finite.", remedy)
    return values


def place_of(raw: RawTable, positions: Sequence[int], flagged: Flags) -> str:
    """Say where the flagged cells are, as in 'in Soda, Beer, on lines 4, 5'."""
    columns = np.flatnonzero(flagged.any(axis=0)).tolist()
    names = list(dict.fromkeys(raw.label(positions[column]) for column in columns))
    lines = raw.cells.index.take(np.flatnonzero(flagged.any(axis=1)))
    return f"in {abbreviate(names)}, on {name_lines(lines)}"


def _parse(
    raw: RawTable, positions: list[int], markers: Sequence[str], notes: list[Note]
) -> Floats:
    """Parse columns of text. Each distinct text is looked at once, and `codes` spreads it out."""
    stacked = pd.concat([raw.cells[at].astype(TEXT) for at in positions], ignore_index=True)
    flat_codes, distinct = pd.factorize(stacked.fillna(""))
    codes = flat_codes.reshape((len(raw.cells), len(positions)), order="F")
    texts = pd.Series(distinct).str.strip()
    parsed = numbers(texts, raw.decimal or ".")
    parsed[texts.isin(markers)] = np.nan
    values: Floats = parsed[codes]

    is_word = np.isnan(parsed)
    is_letter = np.zeros(len(texts), dtype=bool)
    for at, text in zip(np.flatnonzero(is_word), texts[is_word].tolist(), strict=True):
        is_word[at] = not is_missing(text, markers)
        is_letter[at] = is_word[at] and bool(_LETTER_CODE.fullmatch(text))
    letters = is_letter[codes]
    letters &= 2 * letters.sum(axis=0) <= len(letters)  # a column of mostly letters is no numbers
    if letters.any():
        shown = abbreviate(texts.take(np.unique(codes[letters])).tolist())
        text = f"Took {shown} {place_of(raw, positions, letters)}, for a missing value."
        notes.append(Note("repaired", text))
    unread = is_word[codes] & ~letters
    if unread.any():
        first = texts.iloc[codes.T[unread.T][0]]
        problem = f"which is not a number with the decimal mark '{raw.decimal or '.'}'."
        _refuse(raw, positions, unread, problem, _remedy_for_text(first, raw.decimal, texts))

    is_value = ~np.isnan(parsed)
    if raw.decimal is None:
        is_unclear = is_value & (parsed != numbers(texts, ","))
        problem = "where the mark may set off either thousands or decimals."
        _refuse(raw, positions, is_unclear[codes], problem, WHICH_MARK)
    has_percent_sign = is_value & texts.str.contains("%", regex=False).to_numpy(bool)
    if has_percent_sign.any():
        _check_percentages(raw, positions, values, has_percent_sign[codes], notes)
    has_flag = is_value & texts.str.contains(" ", regex=False).to_numpy(bool)
    has_flag[has_flag] = [bool(FLAG.search(text)) for text in texts[has_flag].tolist()]
    if has_flag.any():
        where = place_of(raw, positions, has_flag[codes])
        notes.append(Note("repaired", f"Left out the letters that flag values {where}."))
    return values


def _check_percentages(
    raw: RawTable, positions: list[int], values: Floats, has_sign: Flags, notes: list[Note]
) -> None:
    """Refuse a column in which only some numbers have a percent sign. A zero needs none."""
    is_in_percent = has_sign.any(axis=0)
    is_bare = ~has_sign & (np.abs(values) > 0) & is_in_percent
    odd_ones = np.where(has_sign.sum(axis=0) <= is_bare.sum(axis=0), has_sign, is_bare)
    problem = "but only part of the column has percent signs."
    _refuse(raw, positions, odd_ones, problem, "Write all of it one way.")
    names = [raw.label(positions[column]) for column in np.flatnonzero(is_in_percent)]
    notes.append(Note("repaired", f"Read the percentages in {abbreviate(names)} as fractions."))


def _refuse(raw: RawTable, positions: list[int], bad: Flags, problem: str, remedy: str) -> None:
    """Raise a DataError for the first column that has a cell flagged `bad`, if one has."""
    if bad.any():
        column = int(np.argmax(bad.any(axis=0)))
        refuse_cells(raw.column(positions[column]), bad[:, column], problem, remedy)


def _remedy_for_text(cell: str, decimal: str | None, all_texts: "pd.Series[str]") -> Message:
    """Return what may be done about a cell that is no number."""
    other_ways: list[str | Option] = [Option("decimal", "." if decimal == "," else ",")]
    if not all(text.isascii() for text in all_texts):
        other_ways += [" or ", Option("encoding", ...)]
    marker = [cell] if len(cell) <= LONGEST_QUOTE else ...
    return Message(
        "Correct it, give ",
        *other_ways,
        " if the file is written another way, or give ",
        Option("missing", marker),
        " if it stands for no value.",
    )
