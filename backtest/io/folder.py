"""A folder with one file for each ticker, as a panel."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from backtest.data import abbreviate, pluralise
from backtest.errors import DataError
from backtest.notes import Note

_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
# Hundreds of files have much the same repairs, so only this many of each kind are listed.
_MOST_NOTES_OF_A_KIND = 8

Loader = Callable[[Path], tuple[pd.DataFrame, list[Note]]]


def load_folder(folder: Path, load_file: Loader) -> tuple[pd.DataFrame, list[Note]]:
    """Return the folder's files as one panel, with each file's name, less its suffix, as the id.

    Hidden files and subfolders are passed over. Any other file that cannot be read is refused,
    since a panel that silently lacked a ticker would mislead.
    """
    frames: dict[str, pd.DataFrame] = {}
    files_by_note: dict[Note, list[str]] = {}
    for ticker, path in _files_by_ticker(folder).items():
        frame, file_notes = load_file(path)
        if frame.index.nlevels > 1:
            raise DataError(
                f"{path} holds several series, but a file in a folder must hold one.",
                "Name that file alone, or join the files into one.",
            )
        frames[ticker] = frame
        for note in file_notes:
            files_by_note.setdefault(note, []).append(path.name)

    _require_one_kind_of_time(folder, frames)
    text = f"Read {pluralise(len(frames), 'file')} as a panel, with their names as the ids."
    notes = [Note("assumed", text), *_gathered(files_by_note)]
    names = {tuple(frame.columns) for frame in frames.values()}
    if len(names) > 1 and all(len(columns) == 1 for columns in names):
        # FRED, for one, names each file's only column after its series.
        frames = {ticker: frame.set_axis(["value"], axis=1) for ticker, frame in frames.items()}
        notes.append(Note("repaired", "Named each file's only column value."))
    elif len({frozenset(columns) for columns in names}) > 1:
        notes.append(_note_on_differing_columns(frames))
    return pd.concat(frames, names=["id", "time"]).swaplevel().sort_index(), notes


def _files_by_ticker(folder: Path) -> dict[str, Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        problem = f"The folder {folder} cannot be read ({error.strerror})."
        raise DataError(problem, "Check the path.") from error
    files: dict[str, Path] = {}
    for path in paths:
        if path.name.startswith(".") or path.is_dir():
            continue
        unpacked = path.with_suffix("") if path.suffix in _COMPRESSION_SUFFIXES else path
        ticker = unpacked.stem
        if ticker in files:
            both = f"{files[ticker].name} and {path.name}"
            raise DataError(f"In the folder {folder}, {both} are both {ticker}.", "Keep one.")
        files[ticker] = path
    if not files:
        raise DataError(f"The folder {folder} has no files.", "Put one in it for each ticker.")
    return files


def _require_one_kind_of_time(folder: Path, frames: dict[str, pd.DataFrame]) -> None:
    ticker_of_kind = {}
    for ticker, frame in frames.items():
        index = frame.index
        kind = str(index.dtype)
        if isinstance(index, pd.DatetimeIndex):  # whose units may differ
            kind = f"datetimes in {index.tz or 'no zone'}"
        ticker_of_kind[kind] = ticker
    if len(ticker_of_kind) > 1:
        kinds = ", ".join(f"{ticker} has {kind}" for kind, ticker in ticker_of_kind.items())
        raise DataError(
            f"The files in the folder {folder} have different kinds of time: {kinds}.",
            "Keep the files of one kind.",
        )


def _note_on_differing_columns(frames: dict[str, pd.DataFrame]) -> Note:
    columns = [set(frame.columns) for frame in frames.values()]
    unshared = sorted(set.union(*columns) - set.intersection(*columns))
    text = f"Only some of the files have {abbreviate(unshared)}."
    if "raw_close" in unshared:
        text += " The close of the others may not be adjusted."
    return Note("warning", text)


def _gathered(files_by_note: dict[Note, list[str]]) -> list[Note]:
    """Return each distinct note once, with the files that it is about."""
    by_kind: dict[str, list[Note]] = {}
    for note, files in files_by_note.items():
        named = Note(note.kind, f"{abbreviate(files, most=3)}: ", note)
        by_kind.setdefault(note.kind, []).append(named)
    notes = []
    for kind, alike in by_kind.items():
        notes += alike[:_MOST_NOTES_OF_A_KIND]
        n_unlisted = len(alike) - _MOST_NOTES_OF_A_KIND
        if n_unlisted > 0:
            count = pluralise(n_unlisted, "more note")
            text = f"The files have {count} of the kind {kind!r}. Read a file alone to see its own."
            notes.append(Note(alike[0].kind, text))
    return notes
