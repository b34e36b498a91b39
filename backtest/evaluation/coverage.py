"""Do outcomes fall below a model's quantiles as often as they should? A *hit* is one that does."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from backtest.data import Ints
from backtest.evaluation.panel import Panel
from backtest.evaluation.problem import Problem
from backtest.stats.coverage import (
    christoffersen_statistic,
    effective_sample_size,
    hits_of,
    kupiec_statistic,
    quantile_columns,
)

_COLUMNS = ["quantile", "n", "hit_rate", "n_tested", "kupiec_pvalue", "christoffersen_pvalue"]
_MEDIAN = 0.5


def rows_with_quantiles(predictions: pd.DataFrame) -> pd.DataFrame:
    """The predictions that have all their quantiles; none if there are no quantile columns."""
    names = list(quantile_columns(predictions))
    return predictions.dropna(subset=names) if names else predictions[:0]


def coverage_table(
    predictions: pd.DataFrame, problem: Problem, overlap: int, spacing: int
) -> pd.DataFrame:
    """Return `Evaluation.coverage`: each quantile's hit rate, and two tests of it.

    Kupiec's test asks whether the rate is right, and allows for `overlap` successive times sharing
    information. Christoffersen's also asks whether hits come in runs. It looks for those among
    predictions that are `spacing` apart, at the shortest horizon.

    `spacing` counts a series' predictions, not periods. The table is indexed by the quantile's
    level, and is empty if no prediction has quantiles.
    """
    rows = rows_with_quantiles(predictions)
    if rows.empty:
        return pd.DataFrame([], columns=_COLUMNS).set_index("quantile")
    times = pd.factorize(rows["time"], sort=True)[0]
    apart, series = _without_overlap(rows, problem.panel, spacing)

    table = []
    for column, level in quantile_columns(rows).items():
        hits = hits_of(rows["actual"].to_numpy(), rows[column].to_numpy(), level)
        n_tested = effective_sample_size(hits, times, overlap, level)
        of_rate = kupiec_statistic(hits.mean(), n_tested, level)
        of_runs = _statistic_of_runs(apart, series, column, level)
        # Both are likelihood ratios, which are chi-squared with one and two degrees of freedom.
        kupiec = chdtrc(1, of_rate)
        christoffersen = chdtrc(2, of_rate + of_runs)
        table.append((level, len(rows), hits.mean(), n_tested, kupiec, christoffersen))
    return pd.DataFrame(table, columns=_COLUMNS).set_index("quantile")


def _without_overlap(rows: pd.DataFrame, panel: Panel, spacing: int) -> tuple[pd.DataFrame, Ints]:
    """Every `spacing`-th prediction at the shortest horizon, by series; and the series of each."""
    nearest = rows[rows["horizon"] == rows["horizon"].min()]
    keys = ["id", "time"] if "id" in rows else ["time"]
    nearest = nearest.sort_values(keys, kind="stable")
    series = panel.series_of(nearest)
    is_kept = nearest.groupby(series).cumcount().to_numpy() % spacing == 0
    return nearest[is_kept], series[is_kept]


def _statistic_of_runs(rows: pd.DataFrame, series: Ints, column: str, level: float) -> float:
    """How far outcomes in a quantile's tail follow one another more often than by chance."""
    # An outcome that equals its quantile is not in the tail, on either side.
    beyond = np.less if level <= _MEDIAN else np.greater
    is_in_the_tail = beyond(rows["actual"].to_numpy(), rows[column].to_numpy())
    return christoffersen_statistic(is_in_the_tail, series, pd.factorize(rows["time"])[0])
