"""`compare`: forecasts by their losses, and strategies by their Sharpe ratios."""

from collections.abc import Hashable, Mapping
from typing import Any

from backtest.errors import SettingsError
from backtest.evaluation.result import Evaluation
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

    Models are compared by a loss, and strategies by their Sharpe ratios. The keywords apply to
    models only, and are refused for strategies.

    Parameters
    ----------
    evaluations
        A dict of two or more results by name. Either all come from `evaluate`, as those in
        `Selection.evaluations` do, or all come from `validate` or `simulate`.
    loss
        A name or a function, as in `Evaluation.score`. The default is "mse". For classifiers it is
        "log_loss", or "accuracy" if some have no probabilities.
    baseline
        The name of the model that skill is measured against. By default forecasters are measured
        against `Naive`, and estimators against the training mean or class shares, in the folds of
        the model that trained on most rows.
    lags
        The number of lags of a Bartlett variance in the Diebold-Mariano test. R's ``dm.test`` uses
        the horizon less one. By default the test uses the cosine variance of Lazarus and others
        (2018), which holds up better when errors persist.
    seed
        The seed of the bootstrap that finds the models that cannot be ruled out as best.
    season
        The season of "mase" and "rmsse", as in `Evaluation.score`.

    Returns
    -------
    Comparison or StrategyComparison
        A `Comparison` for models, and a `StrategyComparison` on their common dates for strategies.

    Raises
    ------
    DataError
        If the models were scored on different targets, or share fewer than 5 test
        times; or if the strategies share fewer than 20 bars, or have bars of different lengths.

    Notes
    -----
    Models are scored on the predictions that they all have, by time, origin and series, and
    "pinball" on the quantiles that they all have. Where their histories give "mase" or "rmsse"
    different scales, all get the largest. A loss function on which perfect predictions score
    highest, such as `r2_score`, is taken to be better when higher.

    Examples
    --------
    >>> import backtest as bt
    >>> y, cv = bt.load_sample("sunspots"), bt.ExpandingWindow(100)
    >>> results = {f"ar{order}": bt.evaluate(bt.AR(order), y, cv=cv) for order in (1, 9)}
    >>> bt.compare(results).table[["loss", "skill", "dm_pvalue", "in_set"]].round(3).reset_index()
      model     loss  skill  dm_pvalue  in_set
    0   ar1  570.009  0.076      0.001   False
    1   ar9  241.771  0.608      1.000    True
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
