"""Draw a report's pictures with matplotlib."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates, style, ticker
from matplotlib.figure import Figure

from backtest.data import wall_clock
from backtest.report.charts import Bands, Chart, Curve, Heatmap, Picture

_INK, _GREY, _GRID = "#3d4654", "#9aa3b0", "#e6e9ee"
_COLOURS = ("#1f5fa8", "#d1603d", "#2e8b6f", "#8a5fb0", "#c79a1e", "#3fa0c4", "#b04a72", "#66702c")
_ROLES = {"train": "#a9c4e4", "gap": "#d5d9df", "test": "#d1603d"}
_MOST_POINTS, _MOST_LABELS, _HEIGHT = 1200, 14, 2.9
_STYLE: Any = {
    "text.parse_math": False,  # users' names may hold dollar signs
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "backtest",
    "font.family": "sans-serif",
    "font.size": 9,
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "axes.edgecolor": _GREY,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.formatter.useoffset": False,
    "axes.xmargin": 0.015,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "ytick.left": False,
    "grid.color": _GRID,
}


@contextmanager
def _styled() -> Iterator[None]:
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        yield


class _ShownOnce(Figure):
    """A notebook shows a cell's value, and then every figure that is still open."""

    def _repr_mimebundle_(self, **_: object) -> None:
        from matplotlib import pyplot

        if pyplot.get_backend().endswith("inline"):
            pyplot.close(self)


def as_figure(pictures: Sequence[Picture]) -> Figure:
    """All the pictures, one above the other."""
    from matplotlib import pyplot

    heights = [_height(picture) + 0.3 for picture in pictures] or [_HEIGHT]
    # The first figure starts the backend, whose settings the end of the style would undo.
    figure = pyplot.figure(
        figsize=(9, sum(heights)), layout="constrained", facecolor="white", FigureClass=_ShownOnce
    )
    with _styled():
        axes = figure.subplots(len(heights), height_ratios=heights, squeeze=False)
        for picture, ax in zip(pictures, axes[:, 0], strict=False):
            _draw(picture, ax, 9)
            ax.set_title(picture.title, loc="left", fontweight="bold", pad=22)
    return figure


def as_svg(picture: Picture, width: float) -> str:
    """One picture as an element for a page, `width` inches wide."""
    page = io.StringIO()
    with _styled():
        figure = Figure((width, _height(picture)), layout="constrained")
        _draw(picture, figure.subplots(), width)
        figure.savefig(
            page, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    attributes, _, body = page.getvalue().partition("<svg")[2].partition(">")
    [box] = re.findall(r'viewBox="[^"]*"', attributes)
    return f"<svg {box}>{body}"


def _height(picture: Picture) -> float:
    is_calendar = isinstance(picture, Heatmap) and picture.is_calendar
    return 0.35 + 0.21 * len(picture.values) if is_calendar else _HEIGHT  # type: ignore[union-attr]


def _draw(picture: Picture, ax: Any, width: float) -> None:
    if isinstance(picture, Heatmap):
        (_calendar if picture.is_calendar else _heatmap)(picture, ax, width)
        return
    legend = _bands(picture, ax) if isinstance(picture, Bands) else _chart(picture, ax, width)
    if isinstance(ax.xaxis.get_major_locator(), dates.AutoDateLocator):
        locator: Any = dates.AutoDateLocator(minticks=3, maxticks=max(int(1.4 * width), 8))  # type: ignore[no-untyped-call]
        ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    if len(legend) > 1:
        labels = [_short(label, 48) for label in legend]
        fit = sum(map(len, labels)) + 7 * len(labels) <= 14 * width
        columns = len(labels) if fit else max(int(14 * width / (max(map(len, labels)) + 7)), 1)
        place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0.1}
        ax.legend(legend.values(), labels, ncols=columns, frameon=False, columnspacing=1.2, **place)


def _chart(chart: Chart, ax: Any, width: float) -> dict[str, Any]:
    traces = [trace for trace in chart.traces if len(trace.values)]
    names = traces[0].values.index if traces else pd.Index([0])
    named = names.dtype.kind == "O" and not isinstance(names, pd.PeriodIndex)
    colours, legend = iter(_COLOURS * len(traces)), {}
    for trace in traces:
        x = names.get_indexer(trace.values.index) if named else wall_clock(trace.values.index)
        fixed = {"context": _GREY, "band": _COLOURS[0]}.get(trace.style)
        legend[trace.label] = _trace(trace, x, ax, fixed or next(colours))
    if named:
        _label(ax.xaxis, names, width)
    elif names.dtype.kind in "iu":
        ax.xaxis.set_major_locator(ticker.MaxNLocator(int(1.6 * width), integer=True))
    if chart.level is not None:
        ax.axhline(chart.level, color=_INK, linewidth=1, linestyle=(0, (1.5, 2.5)))
    _scale(ax, chart.scale)
    ax.set(xlabel=chart.x_label, ylabel=chart.y_label)
    ax.grid(axis="y")
    return legend


def _trace(trace: Curve, x: Any, ax: Any, colour: str) -> Any:
    values = trace.values
    if isinstance(values.dtype, pd.CategoricalDtype):
        y = values.cat.codes.to_numpy(float)
        _label(ax.yaxis, values.cat.categories, 20)
        ax.set_ylim(-0.5, len(values.cat.categories) - 0.5)
    else:
        y = values.to_numpy(float, na_value=np.nan)
        y = np.where(np.isfinite(y), y, np.nan)
    if trace.spread is not None:
        spread, kept = trace.spread.to_numpy(float), _thinned(y)
        edges = (y - spread)[kept], (y + spread)[kept]
        shade = 0.14 + 0.08 * len(ax.collections)  # each band lies inside the one before
        band = ax.fill_between(x[kept], *edges, color=colour, alpha=min(shade, 0.5), linewidth=0)
        if trace.style == "band":
            return band
    kept = _thinned(y)
    x, y = x[kept], y[kept]
    if trace.style == "area":
        return ax.fill_between(x, y, color=colour, alpha=0.55, linewidth=0)
    if trace.style == "rug":
        along_the_foot = ax.get_xaxis_transform()
        return ax.plot(
            x, np.full(len(x), 0.04), "|", color=colour, markersize=10, transform=along_the_foot
        )[0]
    looks: dict[str, Any] = {
        "line": {"linewidth": 1.4, "zorder": 3},
        "context": {"linewidth": 0.9},
        "dashed": {"linewidth": 1.1, "linestyle": (0, (4, 2))},
        "curve": {"linewidth": 1.4, "marker": "o", "markersize": 3.5 * (len(x) <= 60)},
        "points": {"linestyle": "", "marker": "o", "markersize": 4, "zorder": 4},
        "ring": {
            "linestyle": "",
            "marker": "o",
            "markersize": 10,
            "fillstyle": "none",
            "markeredgewidth": 1.3,
            "zorder": 3,
        },
    }
    return ax.plot(x, y, color=colour, **looks[trace.style])[0]


def _thinned(y: Any) -> Any:
    """The ends, and the lowest and highest point of each short run, which draw the same line."""
    size = 2 * len(y) // _MOST_POINTS + 1
    if size <= 2:
        return np.arange(len(y))
    runs = np.r_[y, np.full(-len(y) % size, np.nan)].reshape(-1, size)
    extremes = [np.nan_to_num(sign * runs, nan=-np.inf).argmax(axis=1) for sign in (1, -1)]
    return np.unique(np.r_[0, (np.arange(len(runs)) * size + extremes).ravel(), len(y) - 1])


def _scale(ax: Any, scale: str) -> None:
    if scale == "percent":
        ax.yaxis.set_major_formatter(ticker.FuncFormatter(lambda y, _: f"{100 * y:.4g}%"))
    elif scale != "linear":
        if scale == "log":
            ax.set_yscale("log")
            low, high = ax.get_ylim()
            steps = (
                (1,) if high > 300 * low else (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 5, 7)
            )
            ax.yaxis.set_major_locator(
                ticker.LogLocator(subs=steps) if high > 2.5 * low else ticker.MaxNLocator(6)
            )
        else:
            ax.set_yscale("symlog", linthresh=10)
            ticks = [0, 2, 5, 10, 30, *(10**power for power in range(2, 9))]
            ax.yaxis.set_major_locator(ticker.FixedLocator(ticks))
            ax.set_ylim(bottom=-1)
        ax.yaxis.set(
            major_formatter=ticker.StrMethodFormatter("{x:g}"), minor_locator=ticker.NullLocator()
        )


def _bands(bands: Bands, ax: Any) -> dict[str, Any]:
    rows, legend = pd.Index(bands.stretches["row"].unique()), {}
    for role, colour in _ROLES.items():
        part = bands.stretches[bands.stretches["role"] == role]
        if len(part):
            start, stop = (wall_clock(pd.Index(part[edge])) for edge in ("start", "stop"))
            height = min(120 / len(rows), 14)
            ax.plot(start[:1], [0], alpha=0)  # tells the axis what kind of times these are
            legend[role] = ax.hlines(
                rows.get_indexer(pd.Index(part["row"])), start, stop, colour, linewidth=height
            )
            if role == "test":  # a block of one row would be too thin to see
                ax.plot(
                    start,
                    rows.get_indexer(pd.Index(part["row"])),
                    "|",
                    color=colour,
                    markersize=height,
                )
    _label(ax.yaxis, rows, 20)
    ax.set(ylim=(len(rows) - 0.4, -0.6), ylabel=bands.y_label)
    return legend


def _heatmap(heatmap: Heatmap, ax: Any, width: float) -> None:
    table = heatmap.values
    has_room = len(table) <= 10 and table.shape[1] <= 1.6 * width
    mesh = _cells(table.to_numpy(float), ax, 100, ".2f" * has_room, 9)
    if heatmap.is_regret:
        mesh.set(cmap="Reds", clim=(0, mesh.norm.vmax))
        ax.invert_yaxis()
    ax.figure.colorbar(mesh, ax=ax).outline.set_visible(False)
    _label(ax.xaxis, table.columns, width, 0.5)
    _label(ax.yaxis, table.index, 20, 0.5)
    ax.set(xlabel=table.columns.name, ylabel=table.index.name)


def _calendar(heatmap: Heatmap, ax: Any, width: float) -> None:
    table = heatmap.values
    _cells(100 * table.to_numpy(float), ax, 98, "z.1f", 8.5 if width > 6 else 7)
    for axis, names in ((ax.xaxis, table.columns), (ax.yaxis, table.index)):
        axis.set_ticks(np.arange(len(names)) + 0.5, list(map(str, names)))
    ax.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=9 if width > 6 else 8)
    ax.spines["bottom"].set_visible(False)
    ax.invert_yaxis()


def _cells(values: Any, ax: Any, darkest: float, spec: str, size: float) -> Any:
    """Red below zero and blue above, darkest from a percentile of the sizes on."""
    limit = max(np.nanpercentile(np.abs(np.r_[values.ravel(), 0]), darkest), 1e-9)
    mesh = ax.pcolormesh(values, cmap="RdBu", vmin=-limit, vmax=limit, rasterized=values.size > 400)
    for (row, column), value in np.ndenumerate(values) if spec else ():
        if not np.isnan(value):
            colour = "white" if abs(value) > 0.6 * limit else _INK
            looks = {"ha": "center", "va": "center", "size": size, "in_layout": False}
            ax.text(column + 0.5, row + 0.5, format(value, spec), color=colour, **looks)
    return mesh


def _label(axis: Any, names: Any, inches: float, offset: float = 0) -> None:
    """Name as many of the positions as have room."""
    labels = [_short(str(name), 26) for name in names]
    room = min(int(11 * inches / (max(map(len, labels)) + 2)), _MOST_LABELS + 2)
    shown = np.arange(0, len(labels), -(-len(labels) // max(room, 2)))
    axis.set_ticks(shown + offset, [labels[at] for at in shown], parse_math=False)


def _short(text: str, most: int) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= most else f"{text[: most - 1]}…"
