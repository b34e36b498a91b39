"""Open a file by what it holds, whatever its name: text, an archive, a workbook or Parquet."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from backtest.data import abbreviate
from backtest.errors import DataError, describe_error
from backtest.io.cells import RawTable
from backtest.io.layouts.find import read_page
from backtest.io.layouts.page import Page
from backtest.io.options import ReadOptions
from backtest.io.parquet import read_parquet, unpacked_size
from backtest.io.workbook import OLD_EXCEL, read_sheet
from backtest.notes import Message, Note, Option

MAX_BYTES = 10**9

# Each format is known by its first bytes.
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ZIP = b"PK\x03\x04"
_PARQUET = b"PAR1"
# A workbook is a zip archive with a certain member.
_XLSX_MEMBER = "[Content_Types].xml"
_ODS_OR_XLSB_MEMBERS = {"content.xml", "xl/workbook.bin"}
_JSON = re.compile(rb'\s*(\{\s*"|\[\s*[\[{])')
_MARKUP = re.compile(rb"\s*<(!doctype|html|table|\?xml)", re.IGNORECASE)

# A table of digits has too few letters to tell one code page from another.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
# No Western word has four accents or signs in a row. Chinese or Russian taken for one does.
_GARBLED = re.compile(r"[^\x00-\x7f\xa0]{4}")
_CHUNK_BYTES = 2**20

Finder = Callable[[Page, ReadOptions, list[Note]], RawTable]
"""Finds the table on a page, as `read_page` does."""


def open_table(
    path: Path, options: ReadOptions, notes: list[Note], find: Finder = read_page
) -> RawTable:
    """Return the table in a file. Whatever is passed over on the way is added to `notes`."""
    if path.is_dir():
        raise DataError("This is a folder.", "Name a file in it.")
    with _failures_explained():
        content = _unpack(path)
        if content.startswith(_PARQUET):
            _require_size(unpacked_size(content))
            return read_parquet(content)
        if content.startswith((_ZIP, OLD_EXCEL)):
            page, options = read_sheet(content, options, notes)
        else:
            text = _as_utf8(content, options.encoding, notes)
            _refuse_other_than_tables(text)
            page = Page.of(text, options.decimal)
    return find(page, options, notes)


@contextmanager
def _failures_explained() -> Iterator[None]:
    """Raise a DataError in place of the errors of the system and of each format's library."""
    try:
        yield
    except DataError:
        raise
    except ImportError as error:
        raise DataError(
            f"A library for its format is missing ({describe_error(error)}).",
            "For Excel and Parquet: pip install 'strict-backtest[files]'. Or save it as CSV.",
        ) from error
    except OSError as error:
        remedy = "Check the path." if error.filename else "Download or export it again."
        raise DataError(f"It cannot be read ({error.strerror or error}).", remedy) from error
    except Exception as error:
        raise DataError(
            f"It is damaged or locked ({describe_error(error)}).", "Download or export it again."
        ) from error


def _require_size(size: int) -> None:
    if size > MAX_BYTES:
        raise DataError(
            f"It holds more than the limit of {MAX_BYTES / 1e6:,g} MB, counted unpacked.",
            "Split it, or load it with pandas and pass the frame.",
        )


def _read_within_limit(stream: Any) -> bytes:
    content = io.BytesIO()
    with stream:
        while content.write(stream.read(_CHUNK_BYTES)):
            _require_size(content.tell())
    return content.getvalue()


def _unpack(path: Path) -> bytes:
    """Return a file's bytes, or those of the one file that it packs. A workbook stays packed."""
    _require_size(path.stat().st_size)
    # A pipe does not tell its size.
    content = path.read_bytes() if path.is_file() else _read_within_limit(path.open("rb"))
    for first_bytes, open_stream in _COMPRESSED.items():
        if content.startswith(first_bytes):
            return _read_within_limit(open_stream(io.BytesIO(content)))
    if not content.startswith(_ZIP):
        return content
    archive = zipfile.ZipFile(io.BytesIO(content))
    _require_size(sum(member.file_size for member in archive.infolist()))
    names = [name for name in archive.namelist() if not name.endswith("/")]
    names = [name for name in names if "__MACOSX/" not in name]
    if _ODS_OR_XLSB_MEMBERS & set(names):
        raise DataError("It is an OpenDocument or binary workbook.", "Save it as .xlsx or CSV.")
    if _XLSX_MEMBER in names:
        return content
    if len(names) != 1:
        raise DataError(
            f"The archive holds {abbreviate(names)}.", "Unpack it, and name one file or the folder."
        )
    return _read_within_limit(archive.open(names[0]))


def _as_utf8(content: bytes, encoding: str | None, notes: list[Note]) -> bytes:
    """Return text in UTF-8. `encoding` is the user's, if given."""
    if encoding is None and content.isascii() and b"\0" not in content:
        return content  # which is UTF-8 as it stands
    name = encoding or _detect_encoding(content)
    not_text = DataError(
        f"It is not text in {encoding or 'Unicode or Windows-1252'}, Parquet, Excel, or a gzip, "
        "bzip2, xz or zip archive.",
        Message("Save it as CSV in UTF-8, or give ", Option("encoding", ...), " to name its own."),
    )
    try:
        text = content.decode(name)
    except UnicodeError as error:
        raise not_text from error
    is_guess = encoding is None and name == "cp1252"
    if "\0" in text or (is_guess and _GARBLED.search(text)):
        raise not_text
    if is_guess:
        option = Option("encoding", ...)
        notes.append(
            Note("assumed", "Read the text as Windows-1252; give ", option, " if names look wrong.")
        )
    return text.lstrip("\ufeff").encode()


def _refuse_other_than_tables(utf8: bytes) -> None:
    if _JSON.match(utf8):
        raise DataError(
            "It is JSON, not a table.", "Load it with json or pandas, and save the table as CSV."
        )
    if _MARKUP.match(utf8):
        raise DataError(
            "It is a web page or XML, not a table.",
            "Download the data itself, or open it in a spreadsheet and save it as CSV.",
        )


def _detect_encoding(content: bytes) -> str:
    import chardet

    found = chardet.detect(
        content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1, compat_names=False
    )
    return found["encoding"] or "utf-8"
