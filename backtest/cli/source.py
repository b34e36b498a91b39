"""The arguments that say which data to read, and how."""

import os
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from backtest.errors import DataError
from backtest.notes import Message, Note, Option

if TYPE_CHECKING:
    import pandas as pd

    from backtest.io.options import ReadOptions

DataName = Annotated[
    str,
    Parameter(
        help="A file, or a sample: sunspots, nile, wti, macro, factors, sp500 or nasdaq.",
    ),
]


@Parameter(name="*", group="Data")
@dataclass(frozen=True, kw_only=True)
class Source:
    date_format: str | None = None
    """How the file spells dates, as in %d/%m/%Y."""
    decimal: Literal[".", ","] | None = None
    """The file's decimal mark."""
    missing: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    """A further text that stands for no value. May be repeated."""
    time_column: str | None = None
    """The column of times, by name or by position from 0."""
    id_column: str | None = None
    """The column that tells the series of a panel apart."""
    sheet: str | None = None
    """The sheet of a workbook. By default the longest."""
    encoding: str | None = None
    """The encoding of text that is neither Unicode nor Windows-1252."""

    def load(self, name: str) -> tuple["pd.Series[float] | pd.DataFrame", list[Note]]:
        """A file if there is one of that name, or else a sample; with notes on the reading."""
        from backtest.io.read import load_frame
        from backtest.io.samples import load_sample

        return (load_sample(name), []) if _is_sample(name) else load_frame(name, self._options())

    def terms(self, flag: str, name: str) -> tuple["pd.DataFrame", list[Note]]:
        """A file of costs or of members."""
        from backtest.io.lookups import load_terms

        if not os.path.exists(name):
            number = "" if flag == "universe" else "a plain number or "
            raise DataError(
                Message(Option(flag, name), " is no file."), f"Give {number}a file's path."
            )
        return load_terms(name, self._options())

    def column_of(self, name: str, column: str | None) -> tuple["pd.Series[float]", list[Note]]:
        import pandas as pd

        from backtest.io.columns import choose
        from backtest.io.read import load_series
        from backtest.io.samples import load_sample

        if not _is_sample(name):
            return load_series(name, column, self._options())
        frame = pd.DataFrame(load_sample(name))
        columns = dict(enumerate(frame.columns, start=1))  # as in a file, the times come first
        return frame[choose(["time", *frame.columns], columns, column)], []

    def _options(self) -> "ReadOptions":
        from backtest.io.options import ReadOptions

        return ReadOptions(
            **{field.name: getattr(self, field.name) for field in fields(ReadOptions)}
        )


@Parameter(name="*", group="Data")
@dataclass(frozen=True, kw_only=True)
class Target(Source):
    column: str | None = None
    """The column to model, by name or by position from 0. By default close, or the only one."""
    id: str | None = None
    """The one series of a panel to model, such as a ticker."""
    target: Literal["returns", "log-returns", "levels"] | None = None
    """What to model. By default the returns of a close column, and the levels of any other."""

    def series(self, name: str, *, single: bool = False) -> tuple["pd.Series[float]", list[Note]]:
        """The series to model, and notes that say which it is. `single` refuses a panel."""
        y, notes = self.column_of(name, self.column)
        if self.id is not None or (single and y.index.nlevels > 1):
            y = _member(y, self.id, name)
        target = self.target or ("returns" if y.name in ("close", "raw_close") else "levels")
        other = "returns" if target == "levels" else "levels"
        note = Note(
            "method" if self.target else "assumed",
            f"Modelled the {target} of {y.name}; ",
            Option("target", other),
            " is the other way.",
        )
        return y if target == "levels" else _returns(y, target), [*notes, note]


def _is_sample(name: str) -> bool:
    from backtest.io.samples import SAMPLES

    if name not in SAMPLES and not os.path.exists(name):
        raise DataError(
            f"There is no file {name}.", f"Give a path, or one of {', '.join(SAMPLES)}."
        )
    return name in SAMPLES and not os.path.isfile(name)


def _member(y: "pd.Series[float]", wanted: str | None, name: str) -> "pd.Series[float]":
    from backtest.data import abbreviate

    if y.index.nlevels == 1:
        raise DataError(
            f"{name} holds one series, not a panel.", Message("Leave out ", Option("id"), ".")
        )
    ids = y.index.get_level_values("id").astype(str)
    if wanted not in ids:
        raise DataError(
            f"{name} is a panel of {abbreviate(ids.unique())}.",
            Message("Name one with ", Option("id", ...), "."),
        )
    return y[ids == wanted].droplevel("id")


def _returns(y: "pd.Series[float]", target: str) -> "pd.Series[float]":
    import numpy as np

    from backtest.data import describe_rows, finite_values

    if (bad := finite_values(y, str(y.name)) <= 0).any():
        raise DataError(
            f"{y.name} is zero or negative at {describe_rows(y.index, bad)}, where returns are "
            "undefined.",
            Message("Use ", Option("target", "levels"), ", or drop those rows."),
        )
    previous = y.groupby(level=1).shift() if y.index.nlevels > 1 else y.shift()
    ratio = (y / previous).dropna()
    return ratio - 1 if target == "returns" else ratio.transform(np.log)
