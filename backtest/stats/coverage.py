"""Quantiles of forecasts: their names, and whether outcomes fall below them as often as due."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Flags, Floats, Ints
from backtest.errors import SettingsError
from backtest.notes import Message, Option

Quantiles = tuple[float, ...]


def levels_of(quantiles: float | Iterable[float] | None) -> Quantiles:
    given: list[Any] = [] if quantiles is None else np.ravel(np.array(quantiles, object)).tolist()
    if not all(isinstance(level, Real) and 0 < float(level) < 1 for level in given):
        raise SettingsError(
            Message(Option("quantiles"), f" must lie between 0 and 1; got {quantiles!r}."),
            Message("For a 90% interval, give ", Option("quantiles", [0.05, 0.95]), "."),
        )
    return tuple(sorted({round(float(level), 10) for level in given}))


def column_names(levels: Quantiles) -> list[str]:
    return [f"q{level}" for level in levels]


def quantile_columns(predictions: pd.DataFrame) -> dict[str, float]:
    names = predictions.columns[predictions.columns.str.fullmatch(r"q\d[\d.e-]+")]
    return {name: float(name[1:]) for name in names}


def hits_of(actual: Floats, quantile: Floats, level: float) -> Floats:
    """1 for an outcome below its quantile, and 0 for one above.

    A true quantile of counts has fewer outcomes below it than its level says, and more at or below
    it. So an outcome that equals its quantile counts as that part of a hit which suits the level.
    """
    is_below = actual < quantile
    is_equal = actual == quantile
    lacking = level * len(actual) - is_below.sum()
    part = np.clip(lacking / max(is_equal.sum(), 1), 0, 1)
    return np.asarray(is_below + part * is_equal)


def independent_rows(hits: Floats, times: Ints, overlap: int, level: float) -> int:
    """How many independent predictions these are worth.

    Those for one time move together, and so do those for times less than `overlap` apart.
    """
    return max(round(len(hits) / _design_effect(hits - level, times, overlap)), 1)


def rate_statistic(hit_rate: float, n: int, level: float) -> float:
    """Kupiec's (1995) likelihood ratio, for the null that hits come at this level's rate."""
    counts = n * np.array([1 - hit_rate, hit_rate])
    return max(2 * (_likelihood(counts, counts / n) - _likelihood(counts, [1 - level, level])), 0)


def runs_statistic(hits: Flags, series: Ints, times: Ints) -> float:
    """Christoffersen's (1998) likelihood ratio, for the null that a hit makes no other likelier.

    Each series' hits are in time order, and do not overlap.
    """
    follows = series[1:] == series[:-1]
    pairs = np.bincount(2 * hits[:-1][follows] + hits[1:][follows], minlength=4).reshape(2, 2)
    by_last_outcome = pairs / np.maximum(pairs.sum(axis=1, keepdims=True), 1)
    overall = pairs.sum(axis=0) / max(pairs.sum(), 1)
    ratio = 2 * (_likelihood(pairs, by_last_outcome) - _likelihood(pairs, overall))
    centred = hits - hits.mean()
    products = (centred[:-1] * centred[1:])[follows]
    return max(ratio / _design_effect(products, times[1:][follows]), 0)


def _likelihood(counts: Any, rates: Any) -> float:
    from scipy.special import xlogy

    return float(xlogy(counts, rates).sum())


def _design_effect(terms: Floats, times: Ints, overlap: int = 1) -> float:
    """How many terms are worth one independent term (Rao and Scott 1981)."""
    alone = np.square(terms).sum()
    if not alone:
        return 1.0
    by_time = np.bincount(times, terms)
    same_time = by_time @ by_time
    lags = range(1, min(overlap, len(by_time)))
    across_times = 2 * sum(by_time[lag:] @ by_time[:-lag] for lag in lags)
    return max(float(same_time + max(across_times, 0)) / float(alone), 1.0)
