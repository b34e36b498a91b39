"""Grids of parameters, and the candidates that they make."""

import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from backtest.errors import SettingsError, describe_error
from backtest.models.protocol import clone_model, model_name

MAX_CANDIDATES = 100_000

Grid = Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Iterable[Any]]]


def expand(grid: Grid | None) -> dict[str, dict[str, Any]]:
    """Each combination under a label such as "fast=5, slow=20". A list of grids is their union."""
    grids = [grid or {}] if isinstance(grid, Mapping | None) else grid
    if not (isinstance(grids, Sequence) and grids and all(isinstance(g, Mapping) for g in grids)):
        raise SettingsError(
            f"grid must map each parameter to its values; got {grid!r}.",
            "Write it as in {'window': [20, 60]}.",
        )
    axes = [{name: _values(name, values) for name, values in one.items()} for one in grids]
    if (size := sum(math.prod(map(len, one.values())) for one in axes)) > MAX_CANDIDATES:
        raise SettingsError(
            f"The grid has {size:,} candidates; the limit is {MAX_CANDIDATES:,}.",
            "Try fewer values.",
        )
    found: dict[str, dict[str, Any]] = {}
    for one in axes:
        for values in itertools.product(*one.values()):
            params = {
                k: v.item() if isinstance(v, np.generic) else v
                for k, v in zip(one, values, strict=True)
            }
            label = ", ".join(f"{name}={_shown(value)}" for name, value in params.items())
            if label in found and not all(map(_is_same, found[label].values(), params.values())):
                label += f" ({len(found)})"
            found[label or "default"] = params
    return found


def _is_same(a: object, b: object) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, Hashable) and a == b)


def _values(name: str, values: Any) -> Any:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise SettingsError(
            f"The grid needs a list of values for {name!r}.",
            f"For just this one, write [{values!r}].",
        )
    if not hasattr(values, "__len__"):
        values = list(itertools.islice(values, MAX_CANDIDATES + 1))
    if not len(values):
        raise SettingsError(f"The grid has no values for {name!r}.", "Give at least one.")
    return values


def _shown(value: Any) -> str:
    return (
        value if isinstance(value, str) else getattr(value, "__name__", None) or model_name(value)
    )


def from_grid(model: Any, grid: Grid) -> dict[str, Any]:
    """Make one model for each combination of parameter values, for `select` or `Tuned`.

    Parameters
    ----------
    model
        A class or a function that takes the parameters as keywords; or a scikit-learn estimator,
        which is copied with each combination set on it.
    grid
        A dict from each parameter's name to its values, or a list of such dicts to join several
        grids. List the simplest values first, because the rules of `select` rely on that order.

    Returns
    -------
    dict
        The unfitted models in the grid's order, under labels such as "order=2". The last parameter
        varies fastest.

    Notes
    -----
    A grid may have at most 100,000 combinations.

    Examples
    --------
    >>> import backtest as bt
    >>> bt.from_grid(bt.AR, {"order": [1, 2]})
    {'order=1': AR(1), 'order=2': AR(2)}
    >>> list(bt.from_grid(bt.AutoAR, {"max_order": [4], "criterion": ["bic", "aic"]}))
    ['max_order=4, criterion=bic', 'max_order=4, criterion=aic']
    """
    is_instance = hasattr(model, "set_params") and not isinstance(model, type)
    combinations = expand(grid)
    try:
        return {
            label: clone_model(model).set_params(**params) if is_instance else model(**params)
            for label, params in combinations.items()
        }
    except (TypeError, ValueError) as error:
        raise SettingsError(
            f"The grid does not fit {model_name(model)} ({describe_error(error)}).",
            "Pass a class or an estimator, and name its parameters.",
        ) from error
