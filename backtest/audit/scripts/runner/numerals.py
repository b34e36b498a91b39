"""Write numbers into the cells of a text, many at once.

A cell is *plain* if it holds a number and nothing else: no currency, unit, space or quote. Texts
are handled as arrays of bytes, since a loop over a million cells would take longer than the script.
"""

from bisect import bisect_right

import numpy as np

from backtest.data import Array, Flags, Floats, Ints

# A double holds any decimal of this many digits, so every parser reads the same number from it.
_MOST_DIGITS = 15
_MOST_DECIMALS = 12
LARGEST_EXACT = 10.0 ** (_MOST_DIGITS - 1)
"""From this size on, a number with one decimal has more digits than parsers agree on."""

_SIZES_WITH_A_DECIMAL_LESS = [
    10.0**n for n in range(_MOST_DIGITS - _MOST_DECIMALS, _MOST_DIGITS - 1)
]
_POWERS_OF_TEN = 10 ** np.arange(_MOST_DIGITS + 1)
# Digits are looked up four at a time, which as one integer are quick to copy.
_GROUP = 4
_DIGIT_GROUPS = np.frombuffer(b"".join(b"%04d" % n for n in range(10**_GROUP)), dtype=np.uint32)
# What a byte says of its cell. The highest among the cell's bytes decides.
_INTEGER, _FRACTION, _NOT_PLAIN = range(3)


def decimals_for(value: float) -> int:
    """Return how many decimals a number is written with: 12, or fewer from 1,000 on."""
    return _MOST_DECIMALS - bisect_right(_SIZES_WITH_A_DECIMAL_LESS, abs(value))


def _decimals_for_each(values: Floats) -> Ints:
    decimals = np.full(values.shape, _MOST_DECIMALS)
    sizes = np.abs(values)
    for size in _SIZES_WITH_A_DECIMAL_LESS:
        is_as_large = sizes >= size
        if not is_as_large.any():
            break
        decimals -= is_as_large
    return decimals


def as_written(values: Floats) -> Floats:
    """Round numbers to the decimals that they are written with, and so to what a reader gets."""
    scales = _POWERS_OF_TEN[_decimals_for_each(values)]
    with np.errstate(over="ignore"):
        rounded = np.rint(values * scales) / scales + 0.0  # adding 0 makes -0 into 0
    return np.where(np.abs(values) < LARGEST_EXACT, rounded, values)


def line_starts(content: bytes) -> Ints:
    """Return where each line begins, as `bytes.splitlines` has them, and then the text's length."""
    text = np.frombuffer(content, dtype=np.uint8)
    ends_a_line = text == ord("\n")
    if b"\r" in content:
        ends_a_line[:-1] |= (text[:-1] == ord("\r")) & ~ends_a_line[1:]
    return np.concatenate([[0], np.flatnonzero(ends_a_line[:-1]) + 1, [len(text)]])


def overwrite_plain_cells(
    content: bytes, lines: Ints, positions: Ints, values: Floats, separator: str, decimal: str
) -> bytes | None:
    """Return a text with other values in some cells, or None unless all of those are plain.

    The cells come in the text's order. For each, `lines` has the offset at which its line begins,
    and `positions` its number within that line. The values must be `as_written`.
    """
    if len(separator) != 1 or separator == " " or not (np.abs(values) < LARGEST_EXACT).all():
        return None
    text = np.frombuffer(content + b"\n", dtype=np.uint8)  # so that every cell has an end
    cell_ends = np.flatnonzero((text == ord(separator)) | (text == ord("\n")) | (text == ord("\r")))
    if b'"' in content:
        n_quotes_before = np.flatnonzero(text == ord('"')).searchsorted(cell_ends)
        if (n_quotes_before % 2).any():  # some separator is part of a cell
            return None

    cells = cell_ends.searchsorted(lines) + positions
    starts = np.concatenate([[0], cell_ends + 1])[cells]
    ends = cell_ends[cells]
    bounds = np.column_stack([starts, ends]).ravel()
    forms = np.maximum.reduceat(_forms_of_bytes(text, decimal), bounds)[::2]
    last_bytes = text[ends - 1]
    ends_in_a_digit = (last_bytes >= ord("0")) & (last_bytes <= ord("9"))
    if (forms == _NOT_PLAIN).any() or not ends_in_a_digit.all():
        return None

    # A column of integers must still be read as one, and a column of floats too.
    is_an_integer = (forms == _INTEGER) & (values == np.floor(values))
    return _spliced(text[:-1], bounds, _numerals(values, is_an_integer, decimal))


def _forms_of_bytes(text: Array, decimal: str) -> Array:
    forms = bytearray([_NOT_PLAIN]) * 256
    for byte in b"+-0123456789":
        forms[byte] = _INTEGER
    for byte in f"eE{decimal}".encode():
        forms[byte] = _FRACTION
    return np.frombuffer(text.tobytes().translate(forms), dtype=np.uint8)


def _numerals(values: Floats, is_an_integer: Flags, decimal: str) -> Array:
    """Return a row of bytes for each number, with zero bytes where it has no character."""
    decimals = _decimals_for_each(values)
    scales = _POWERS_OF_TEN[decimals]
    wholes, fractions = np.divmod(np.rint(np.abs(values) * scales).astype(np.int64), scales)

    width = len(str(wholes.max()))
    n_whole_digits = np.maximum(_POWERS_OF_TEN.searchsorted(wholes, side="right"), 1)
    before = _digits(wholes, width)
    before *= np.arange(width, 0, -1) <= n_whole_digits[:, None]

    after = _digits(fractions * _POWERS_OF_TEN[_MOST_DECIMALS - decimals], _MOST_DECIMALS)
    n_shown = np.where(is_an_integer, 0, decimals).astype(np.uint8)
    after *= np.arange(_MOST_DECIMALS, dtype=np.uint8) < n_shown[:, None]

    signs = (values < 0) * np.uint8(ord("-"))
    marks = ~is_an_integer * np.uint8(ord(decimal))
    return np.column_stack([signs, before, marks, after])


def _digits(numbers: Ints, width: int) -> Array:
    """Return a row of `width` digits for each number, with zeros in front."""
    groups: list[Array] = []
    for _ in range(0, width, _GROUP):
        higher = numbers // 10**_GROUP
        groups.insert(0, _DIGIT_GROUPS[numbers - higher * 10**_GROUP])
        numbers = higher
    return np.column_stack(groups).view(np.uint8)[:, -width:]


def _spliced(text: Array, bounds: Ints, numerals: Array) -> bytes:
    """Return a text with a numeral in place of each cell. `bounds` are their starts and ends."""
    # The text is a row of pieces, of which every second one is a cell.
    lengths = np.diff(bounds, prepend=0, append=len(text))
    is_kept = np.arange(len(lengths)) % 2 == 0
    kept = text[is_kept.repeat(lengths)]

    is_a_character = numerals != 0
    lengths[1::2] = is_a_character.sum(axis=1)
    is_from_the_text = is_kept.repeat(lengths)
    spliced = np.empty(len(is_from_the_text), dtype=np.uint8)
    spliced[is_from_the_text] = kept
    spliced[~is_from_the_text] = numerals[is_a_character]
    return spliced.tobytes()
