"""Render a report as one HTML file, with no scripts and nothing to fetch."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import jinja2

from backtest.report.parts import Report
from backtest.report.plots import as_svg

_PACKAGES = ("strict-backtest", "numpy", "pandas", "scipy", "scikit-learn", "statsmodels", "arch")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("backtest.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def as_html(report: Report, settings: Mapping[str, Any], *, page: bool) -> str:
    """A whole page, or just its article, for a notebook."""
    return _TEMPLATES.get_template("report.html").render(
        page=page,
        report=report,
        parts=[(type(part).__name__, part) for part in report.evidence],
        svg=as_svg,
        settings={"data fingerprint" if k == "data" else k: v for k, v in settings.items()},
        versions={"Python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
    )
