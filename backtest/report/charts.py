"""What a result wants drawn, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

Style = Literal["line", "context", "dashed", "curve", "points", "ring", "area", "rug", "band"]


@dataclass(frozen=True, eq=False)
class Curve:
    label: str
    values: "pd.Series[Any]"
    """Indexed by time, by number, or by the names of categories."""
    style: Style = "line"
    spread: "pd.Series[Any] | None" = None
    """Half the height of a band around the values."""


@dataclass(frozen=True, eq=False)
class Chart:
    title: str
    traces: Sequence[Curve]
    caption: str = ""
    """How to read it, in one line."""
    x_label: str = ""
    y_label: str = ""
    scale: Literal["linear", "log", "symlog", "percent"] = "linear"
    level: float | None = None
    """The height of a reference line."""


@dataclass(frozen=True, eq=False)
class Heatmap:
    title: str
    values: pd.DataFrame
    """The names of its index and of its columns label the axes."""
    caption: str = ""
    is_calendar: bool = False
    """Whether these are returns by year and month, which read from the top and in percent."""
    is_regret: bool = False
    """Whether these are distances from the best, which read from the top and start at zero."""


@dataclass(frozen=True, eq=False)
class Bands:
    """Stretches of time, in numbered rows."""

    title: str
    stretches: pd.DataFrame
    """row, role, start and stop."""
    caption: str = ""
    y_label: str = ""


Picture = Chart | Heatmap | Bands
