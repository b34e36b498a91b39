"""The arguments that say which data to read, and how."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from backtest.errors import DataError

if TYPE_CHECKING:
    from backtest.frames import Data

DataName = Annotated[
    str,
    Parameter(
        help="A file, or a sample: sunspots, nile, wti, macro, factors, sp500 or nasdaq.",
    ),
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Source:
    def load(self, name: str) -> tuple["Data", list[str]]:
        """A file if there is one of that name, and otherwise a sample; with notes on the reading."""
        from backtest.data.files import read_frame
        from backtest.data.samples import SAMPLES, load_sample

        if name in SAMPLES and not Path(name).is_file():
            return load_sample(name), []
        if not Path(name).exists():
            raise DataError(
                f"There is no file {name}. Give a path, or one of {', '.join(SAMPLES)}."
            )
        return read_frame(name), []


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Target(Source):
    column: str | None = None
    """The column to model. By default close, or the only one."""
    target: Literal["returns", "log-returns", "levels"] | None = None
    """What to model. By default the returns of a close column, and the levels of any other."""

    def series(self, name: str) -> tuple["Data", list[str]]:
        """The series to model, and notes that say which it is."""
        import numpy as np
        import pandas as pd

        from backtest.data.files import pick_column
        from backtest.frames import finite_values, name_rows

        data, notes = self.load(name)
        y = pick_column(pd.DataFrame(data), self.column)
        target = self.target or ("returns" if y.name == "close" else "levels")
        if target == "levels":
            return y, [
                *notes,
                f"Modelled the levels of {y.name}; --target returns is the other way.",
            ]
        if (bad := finite_values(y, str(y.name)) <= 0).any():
            raise DataError(
                f"{y.name} is zero or negative at {name_rows(y.index, bad)}, where returns are "
                f"undefined. Use --target levels, or drop those rows."
            )
        previous = y.groupby(level=1).shift() if y.index.nlevels > 1 else y.shift()
        ratio = (y / previous).dropna()
        returns = ratio - 1 if target == "returns" else np.log(ratio)
        return returns, [
            *notes,
            f"Modelled the {target} of {y.name}; --target levels is the other way.",
        ]
