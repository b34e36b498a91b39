"""Quantiles of forecasts: their names, and whether outcomes fall below them as often as due."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Flags, Floats, Ints
from backtest.errors import SettingsError
from backtest.notes import Option, Words

Quantiles = tuple[float, ...]


def levels_of(quantiles: float | Iterable[float] | None) -> Quantiles:
    given: list[Any] = [] if quantiles is None else np.ravel(np.array(quantiles, object)).tolist()
    if not all(isinstance(level, Real) and 0 < float(level) < 1 for level in given):
        raise SettingsError(
            Words(Option("quantiles"), f" must lie between 0 and 1; got {quantiles!r}."),
            Words("For a 90% interval, give ", Option("quantiles", [0.05, 0.95]), "."),
        )
    return tuple(sorted({round(float(level), 10) for level in given}))


def column_names(levels: Quantiles) -> list[str]:
    return [f"q{level}" for level in levels]


def quantile_columns(predictions: pd.DataFrame) -> dict[str, float]:
    names = predictions.columns[predictions.columns.str.fullmatch(r"q\d[\d.e-]+")]
    return {name: float(name[1:]) for name in names}


def coverage_pvalues(hits: Flags, series: Ints, times: Ints, level: float) -> tuple[float, float]:
    """For the null that hits come at this rate (Kupiec 1995), and also each by itself.

    The second is Christoffersen's (1998) conditional coverage. Each series' hits are in time order.
    Where series share times, each ratio is divided by its design effect (Rao and Scott 1981).
    """
    from scipy.special import chdtrc, xlogy

    def likelihood(counts: Any, rates: Any) -> float:
        return float(xlogy(counts, rates).sum())

    counts = np.bincount(hits, minlength=2)
    of_rate = 2 * (likelihood(counts, counts / len(hits)) - likelihood(counts, [1 - level, level]))
    follows = series[1:] == series[:-1]
    pairs = np.bincount(2 * hits[:-1][follows] + hits[1:][follows], minlength=4).reshape(2, 2)
    free = pairs / np.maximum(pairs.sum(axis=1, keepdims=True), 1)
    of_runs = 2 * (
        likelihood(pairs, free) - likelihood(pairs, pairs.sum(axis=0) / max(pairs.sum(), 1))
    )
    centred = hits - hits.mean()
    of_rate /= _design_effect(hits - level, times)
    of_runs /= _design_effect((centred[:-1] * centred[1:])[follows], times[1:][follows])
    return float(chdtrc(1, max(of_rate, 0))), float(chdtrc(2, max(of_rate + of_runs, 0)))


def _design_effect(terms: Floats, times: Ints) -> float:
    """How many terms are worth one independent term, since those of one time move together."""
    alone, together = (np.square(one).sum() for one in (terms, np.bincount(times, terms)))
    return max(float(together / alone), 1.0) if alone else 1.0
