"""The models that can do many folds at once. Each gives the fold loop's answer, or NaN to get it.

A forecaster offers `forecast_windows`. scikit-learn's linear models are known by their exact type.
"""

import sys
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

from backtest.data import Floats
from backtest.linear.kernel import Request
from backtest.linear.ridge import Penalty
from backtest.notes import Note

_HARMLESS = {"copy", "copy_X", "n_jobs", "random_state", "with_mean"}


class Batch(NamedTuple):
    values: Floats
    notes: tuple[Note, ...] = ()


def batched_path(model: object) -> Callable[[Floats, Request], Batch | None] | None:
    """The model's `forecast_windows(y, request)`, where y has NaN for each missing period.

    A subclass does not inherit it, since it may fit in another way.
    """
    method = vars(type(model)).get("forecast_windows")
    return None if method is None else partial(method, model)


def penalty_of(estimator: Any) -> Penalty | None:
    """What a `LinearRegression` or `Ridge` is to the kernel, alone or after a `StandardScaler`."""
    *scalers, last = [estimator]
    if _is_plain(estimator, "pipeline", "Pipeline", "steps"):
        *scalers, last = (step for _, step in estimator.steps)
    if not all(_is_plain(step, "preprocessing", "StandardScaler", "with_std") for step in scalers):
        return None
    standardises = any(step.with_std for step in scalers)
    if _is_plain(last, "linear_model", "LinearRegression"):
        return Penalty(0.0, standardises)
    if _is_plain(last, "linear_model", "Ridge", "alpha") and isinstance(last.alpha, Real):
        return Penalty(float(last.alpha), standardises) if float(last.alpha) >= 0 else None
    return None


def _is_plain(model: Any, module: str, name: str, *modelled: str) -> bool:
    """Whether it is of exactly this class, with every setting that matters at its default."""
    kind = getattr(sys.modules.get(f"sklearn.{module}"), name, None)
    if kind is None or type(model) is not kind or any(map(callable, vars(model).values())):
        return False
    defaults = kind(**{name: getattr(model, name) for name in modelled}).get_params(deep=False)
    return all(
        name in (*_HARMLESS, *modelled)
        or (type(value) is type(own := getattr(model, name)) and value == own)
        for name, value in defaults.items()
    )
