"""The base of every result."""

import dataclasses
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from backtest.notes import Note, printable
from backtest.report.charts import Picture
from backtest.report.parts import Headline, Report
from backtest.report.saving import save

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SAID = ("title", "text", "caption", "frame", "lines", "remarks", "traces", "values", "stretches")


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """A frozen result, which gets every rendering from its `report`."""

    notes: tuple[Note, ...] = ()
    """What was assumed, repaired or left unchecked. Each is text, with a `kind`."""
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """What is needed to reproduce it."""

    def report(self) -> Report:
        raise NotImplementedError

    def headline(self) -> Headline:
        """The finding, in a plain sentence."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return printable(f"<{type(self).__name__}: {self.headline().finding.removesuffix('.')}>")

    def summary(self) -> str:
        """The finding and its evidence, as plain text."""
        from backtest.report.terminal import as_text

        return as_text(self.report())

    def plot(self) -> "Figure":
        """The result's charts, as one matplotlib figure."""
        from backtest.report.plots import as_figure

        return as_figure([part for part in self.report().evidence if isinstance(part, Picture)])

    def to_html(self, path: str | os.PathLike[str]) -> Path:
        """Write the report as one self-contained file, and return its path.

        An older file of that name is replaced only once the new one is whole.
        """
        from backtest.report.html import as_html

        file, page = Path(path).expanduser(), as_html(self.report(), self.settings, page=True)
        save(file, page)
        return file

    def _repr_html_(self) -> str:
        from backtest.report.html import as_html

        return as_html(self.report(), self.settings, page=False)

    def to_dict(self) -> dict[str, Any]:
        """All that the result holds and shows, as values that strict JSON can hold.

        Tables become lists of rows, times ISO text, and NaN and the infinities None. Under
        "report" are the headline, and the numbers behind each table and chart.
        """
        report = self.report()
        shown = [_contents(part) for part in report.evidence]
        return _held(self) | {"report": {"headline": jsonable(report.headline), "parts": shown}}

    def _derived(self) -> dict[str, Any]:
        """What it shows besides its fields, and works out only when asked."""
        return {}


def _held(result: Result) -> dict[str, Any]:
    return _fields(result) | {name: jsonable(value) for name, value in result._derived().items()}


def _contents(part: object) -> dict[str, Any]:
    """What a part of a report says, without how it is laid out."""
    said = {name: jsonable(getattr(part, name)) for name in _SAID if hasattr(part, name)}
    return {"kind": type(part).__name__.lower(), **said}


def _fields(value: Any) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(value))
    return {name: jsonable(getattr(value, name)) for name in names if not name.startswith("_")}


def jsonable(value: Any) -> Any:
    """Times become ISO text, and NaN and the infinities become None."""
    if value is None or value is pd.NaT or value is pd.NA:
        return None
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, str | int):
        return str(value) if isinstance(value, str) else value
    if isinstance(value, pd.Series):
        value = value.rename("value").rename_axis([n or "time" for n in value.index.names])
        return jsonable(value.to_frame())
    if isinstance(value, pd.DataFrame):
        rows = value.reset_index(allow_duplicates=True) if any(value.index.names) else value
        names = [str(name) for name in rows.columns]
        columns = [[jsonable(cell) for cell in column.tolist()] for _, column in rows.items()]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(value, np.ndarray | np.generic | pd.Index):
        return jsonable(value.tolist()) if not isinstance(value, np.longdouble) else float(value)
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [jsonable(item) for item in value]
    if dataclasses.is_dataclass(value) and not hasattr(value, "fit"):
        return _held(value) if isinstance(value, Result) else _fields(value)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
