"""`compare`: forecasts by their losses, and strategies by their Sharpe ratios."""

from collections.abc import Hashable, Mapping
from typing import Any

from backtest.engine.evaluation import Evaluation
from backtest.errors import SettingsError
from backtest.portfolio.performance import Performance
from backtest.selection.compare import Comparison, compare_models
from backtest.stats.losses import LossLike
from backtest.validation.comparison import StrategyComparison, compare_strategies
from backtest.validation.result import Validation


def compare(
    evaluations: Mapping[Any, Any],
    *,
    loss: LossLike | None = None,
    baseline: Hashable = None,
    lags: int | None = None,
    seed: int = 0,
    season: int = 1,
) -> Comparison | StrategyComparison:
    """Put several results side by side, and test whether the best is really better.

    Parameters
    ----------
    evaluations
        Results by name. Those of `evaluate` give a `Comparison`, with Diebold-Mariano tests and
        the model confidence set. Those of `validate` or `simulate` give a `StrategyComparison`
        on their common dates, and take no other keyword.
    loss
        By default "mse"; for classifiers, "log_loss" or else "accuracy".
    baseline
        The name of the model that skill is measured against. By default a forecaster's is
        `Naive`, and an estimator's is its training window's mean or class shares.
    lags
        For Bartlett's variance in the Diebold-Mariano test, in place of the cosine variance.
        R's ``dm.test`` uses the horizon less one.
    season
        For "mase" and "rmsse".
    """
    results = list(evaluations.values()) if isinstance(evaluations, Mapping) else []
    if len(results) > 1 and all(isinstance(one, Evaluation) for one in results):
        return compare_models(evaluations, loss, baseline, lags, seed, season)
    if len(results) < 2 or not all(isinstance(one, Validation | Performance) for one in results):
        raise SettingsError(
            "compare takes a dict of two or more results of evaluate, or of validate, by name.",
            "Pass {name: evaluate(...), ...} or {name: validate(...), ...}.",
        )
    if (loss, baseline, lags, seed, season) != (None, None, None, 0, 1):
        raise SettingsError(
            "Strategies are compared by their Sharpe ratios, with no loss or other keyword.",
            "Leave those out.",
        )
    return compare_strategies(evaluations)
