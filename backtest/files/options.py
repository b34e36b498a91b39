"""What a user may say about a file, where the file does not say it."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from backtest.errors import SettingsError, require_choice


class Keywords(TypedDict, total=False):
    """The fields of `Options`, as keywords."""

    date_format: str | None
    decimal: str | None
    missing: Sequence[str]
    time_column: str | int | None
    id_column: str | int | None
    sheet: str | None
    encoding: str | None


@dataclass(frozen=True, kw_only=True)
class Options:
    date_format: str | None = None
    decimal: str | None = None
    missing: Sequence[str] = ()
    time_column: str | int | None = None
    id_column: str | int | None = None
    sheet: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.decimal is not None:
            require_choice((".", ","), decimal=self.decimal)
        if self.date_format is not None and "%" not in str(self.date_format):
            raise SettingsError(
                f"date_format takes strftime codes, as in '%d/%m/%Y'; got {self.date_format!r}."
            )
        if not isinstance(self.missing, list | tuple) or {*map(type, self.missing)} - {str}:
            raise SettingsError(
                f"missing must be a list of texts, as in ['C', '-1']; got {self.missing!r}."
            )
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise SettingsError(
                f"encoding must be a name such as 'cp1251' or 'gbk'; got {self.encoding!r}."
            ) from None
