"""What a user may say about a file, where the file does not say it."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from backtest.data.dates import DATE_FORMAT_ADVICE
from backtest.errors import SettingsError, require_choice
from backtest.notes import Message, Option


class Keywords(TypedDict, total=False):
    """The fields of `ReadOptions`, as keywords."""

    date_format: str | None
    decimal: str | None
    missing: Sequence[str]
    time_column: str | int | None
    id_column: str | int | Sequence[str | int] | None
    sheet: str | None
    encoding: str | None


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The options of `read_frame`, which describes them."""

    date_format: str | None = None
    decimal: str | None = None
    missing: Sequence[str] = ()
    time_column: str | int | None = None
    id_column: str | int | Sequence[str | int] | None = None
    sheet: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.decimal is not None:
            require_choice((".", ","), decimal=self.decimal)
        if self.date_format is not None and "%" not in str(self.date_format):
            raise SettingsError(
                Message(Option("date_format", self.date_format), " has no % codes."),
                DATE_FORMAT_ADVICE,
            )
        is_list = isinstance(self.missing, list | tuple)
        if not is_list or not all(isinstance(marker, str) for marker in self.missing):
            raise SettingsError(
                Message(Option("missing"), f" must be a list of texts; got {self.missing!r}."),
                Message("Write it as in ", Option("missing", ["C", "-1"]), "."),
            )
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise SettingsError(
                Message(Option("encoding", self.encoding), " is not a known encoding."),
                "Give a name such as 'cp1251' or 'gbk'.",
            ) from None
