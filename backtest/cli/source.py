"""The arguments that say which data to read, and how.

A dataclass here is a group of flags, and the docstring under each field is that flag's help text.
A `name` is the DATA that the user typed: a file's path, or the name of a built-in sample. Each
method that reads returns the data together with notes on what it assumed or repaired.
"""

import os
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

from cyclopts import Parameter

from backtest.errors import DataError, SettingsError
from backtest.notes import FlagAdvice, Message, Note, Option

if TYPE_CHECKING:
    import pandas as pd

    from backtest.io.options import ReadOptions

_LEVELS_FLAG = FlagAdvice("target", text=" Or model its levels, with --target levels.")
_Table = TypeVar("_Table", "pd.Series[float]", "pd.DataFrame")

DataName = Annotated[
    str,
    Parameter(
        help="A file, a folder with a file for each ticker, or a sample: sunspots, nile, wti, "
        "macro, factors, sp500 or nasdaq.",
    ),
]
ReturnsKind = Annotated[
    Literal["returns", "prices"],
    Parameter(help="What the numbers are. An equity curve counts as prices."),
]


@Parameter(name="*", group="Data")
@dataclass(frozen=True, kw_only=True)
class Source:
    """The flags that say how to read a file."""

    date_format: str | None = None
    """How the file spells dates, as in %d/%m/%Y."""
    decimal: Literal[".", ","] | None = None
    """The file's decimal mark."""
    missing: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    """A further text that stands for no value. May be repeated."""
    time_column: str | None = None
    """The column of times, by name or by position from 0."""
    id_column: str | None = None
    """The column that tells the series of a panel apart, or several, as in country,subject."""
    sheet: str | None = None
    """The sheet of a workbook. By default the first full one."""
    encoding: str | None = None
    """The encoding of text that is neither Unicode nor Windows-1252."""
    percent: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    """A file whose numbers are in percent, and so are divided by 100. May be repeated."""

    def load(self, name: str) -> tuple["pd.Series[float] | pd.DataFrame", list[Note]]:
        """Read the whole of a file or a sample.

        The flags apply only to a file, and a sample comes with no notes.
        """
        from backtest.io.read import load_frame
        from backtest.io.samples import load_sample

        if _is_sample(name):
            return load_sample(name), []
        return self._as_fractions(name, *load_frame(name, self._read_options()))

    def load_terms(self, keyword: str, path: str) -> tuple["pd.DataFrame", list[Note]]:
        """Read the file that was given for a trading setting: costs, or a universe's members.

        `keyword` is that setting, such as "cost_bps", and is used only to word an error.
        """
        from backtest.io.lookups import load_terms

        if not os.path.exists(path):
            if keyword in ("universe", "income"):
                remedy = "Give a file's path."
            else:
                remedy = "Give a plain number or a file's path."
            raise DataError(
                Message(Option(keyword, path), " does not name a file that exists."), remedy
            )
        return self._as_fractions(path, *load_terms(path, self._read_options()))

    def load_groups(self, path: str) -> tuple["pd.Series[str]", list[Note]]:
        """Read a file of each asset's group, with or without dates."""
        from backtest.io.groups import load_groups

        if not os.path.exists(path):
            raise DataError(
                Message(Option("groups", path), " does not name a file that exists."),
                "Give a file's path.",
            )
        return load_groups(path, self._read_options())

    def load_column(self, name: str, column: str | None) -> tuple["pd.Series[float]", list[Note]]:
        """Read one column, given by name or by position. None means close, or the only one."""
        import pandas as pd

        from backtest.io.columns import choose
        from backtest.io.read import load_series
        from backtest.io.samples import load_sample

        if not _is_sample(name):
            return self._as_fractions(name, *load_series(name, column, self._read_options()))
        sample = pd.DataFrame(load_sample(name))
        # Positions count as they would in a file, whose column 0 holds the times.
        names_by_position = dict(enumerate(sample.columns, start=1))
        chosen = choose(["time", *sample.columns], names_by_position, column)
        return sample[chosen], []

    def load_returns(
        self, name: str, column: str | None, kind: str
    ) -> tuple["pd.Series[float]", list[Note]]:
        """Read one column of returns. If its `kind` is "prices", they are worked out from it."""
        values, notes = self.load_column(name, column)
        return (returns_of(values) if kind == "prices" else values), notes

    def _as_fractions(
        self, path: str, table: _Table, notes: list[Note]
    ) -> tuple[_Table, list[Note]]:
        """Return what was read from a file, divided by 100 if --percent names it; and the notes."""
        import pandas as pd

        for named in self.percent:
            if not os.path.exists(named):
                raise SettingsError(
                    Message(Option("percent", named), " does not name a file that exists."),
                    "Repeat the path of the file that is in percent.",
                )
        if not any(os.path.samefile(path, named) for named in self.percent):
            return table, notes
        notes = [*notes, Note("repaired", f"Divided the numbers in {path} by 100.")]
        if isinstance(table, pd.Series):
            return table / 100, notes
        fractions = table.copy()
        numeric = table.select_dtypes("number").columns
        fractions[numeric] = table[numeric] / 100
        return fractions, notes

    def _read_options(self) -> "ReadOptions":
        from backtest.io.options import ReadOptions

        values = {field.name: getattr(self, field.name) for field in fields(ReadOptions)}
        return ReadOptions(**values)


@Parameter(name="*", group="Data")
@dataclass(frozen=True, kw_only=True)
class Target(Source):
    """The flags for reading a file, and those that pick the series to model from it."""

    column: str | None = None
    """The column to model, by name or by position from 0. By default close, or the only one."""
    id: str | None = None
    """The one series of a panel to model, such as a ticker."""
    target: Literal["returns", "log-returns", "levels"] | None = None
    """What to model. By default the returns of a close column, and the levels of any other."""

    def series(self, name: str, *, single: bool = False) -> tuple["pd.Series[float]", list[Note]]:
        """Read the series or panel to model. The last note says whether it is levels or returns.

        With `single`, a panel is refused unless --id picks one of its series.
        """
        y, notes = self.load_column(name, self.column)
        is_panel = y.index.nlevels > 1
        if self.id is not None or (single and is_panel):
            y = _series_of_panel(y, self.id, name)

        default_target = "returns" if y.name in ("close", "raw_close") else "levels"
        target = self.target or default_target
        alternative = "returns" if target == "levels" else "levels"
        note = Note(
            "method" if self.target else "assumed",
            f"Modelled the {target} of {y.name}; ",
            Option("target", alternative),
            f" models its {alternative} instead.",
        )
        if target != "levels":
            y = returns_of(y, logarithmic=target == "log-returns")
        return y, [*notes, note]


def _is_sample(name: str) -> bool:
    """Say whether DATA names a sample. A file of the same name wins.

    A name that is neither a sample nor an existing path raises a `DataError`.
    """
    from backtest.io.samples import SAMPLES

    if name in SAMPLES:
        return not os.path.isfile(name)
    if not os.path.exists(name):
        raise DataError(
            f"There is no file {name}.", f"Give a path, or one of {', '.join(SAMPLES)}."
        )
    return False


def _series_of_panel(y: "pd.Series[float]", wanted: str | None, name: str) -> "pd.Series[float]":
    """Return the series whose id is `wanted`. If there is none, raise an error that lists them.

    Ids are compared as text, and None matches none. The result is indexed by time alone. Data that
    is no panel is refused, and `name` serves only to word the errors.
    """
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


def returns_of(prices: "pd.Series[float]", *, logarithmic: bool = False) -> "pd.Series[float]":
    """Return the simple or the logarithmic returns of each series, which loses its first row.

    Each return is dated at the later of its two prices. In a panel, the earlier one is that of the
    same series' previous row.
    """
    import numpy as np

    from backtest.data import describe_rows, finite_values

    is_not_positive = finite_values(prices, str(prices.name)) <= 0
    if is_not_positive.any():
        rows = describe_rows(prices.index, is_not_positive)
        raise DataError(
            f"{prices.name} is zero or negative at {rows}, where returns are undefined.",
            Message("Drop those rows.", _LEVELS_FLAG),
        )
    is_panel = prices.index.nlevels > 1  # and so indexed by (time, id)
    previous = prices.groupby(level=1).shift() if is_panel else prices.shift()
    growth = (prices / previous).dropna()
    return growth.transform(np.log) if logarithmic else growth - 1
