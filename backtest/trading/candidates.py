"""A strategy with one set of parameters."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from backtest.errors import BacktestError, SettingsError, cause
from backtest.frames import PANDAS, Data
from backtest.leakage.subject import failure, function_name
from backtest.models.grids import Grid, expand
from backtest.models.protocol import model_name

MAX_RETURNS = 250_000_000


@dataclass(frozen=True, eq=False)
class Candidate:
    label: str
    params: dict[str, Any]
    name: str
    rule: Callable[..., Any] | None
    """A function of the data and the parameters; or None, for a strategy that is fitted."""
    model: Any = None

    def weights(self, data: Data) -> Any:
        assert self.rule is not None
        return self.rule(data, **self.params)

    def comparable(self, data: Data) -> Any:
        return as_traded(self.weights(data))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Say which candidate it was, whatever goes wrong inside the block."""
        try:
            yield
        except BacktestError as error:
            if self.params and self.label not in str(error):
                error.args = (f"With {self.label}: {error}",)
            raise
        except Exception as error:
            raise failure(self.name, error) from error


def as_traded(weights: Any) -> Any:
    """Weights for the audit. To it NaN is like no row; to a trader it is flat, and no row holds."""
    if isinstance(weights, PANDAS):
        numeric = weights.ndim == 1 and weights.dtype == float
        return (
            weights
            if numeric and not np.isnan(weights.to_numpy()).any()
            else weights.astype(float).fillna(0.0)
        )
    return weights


def strategy_name(strategy: Any) -> str:
    return model_name(strategy) if _is_fitted(strategy) else function_name(strategy)


def candidates_of(strategy: Any, grid: Grid | None, n_times: int) -> list[Candidate]:
    """A function takes the data first. A class or a factory takes just the parameters."""
    combinations, name = expand(grid), strategy_name(strategy)
    if len(combinations) * n_times > MAX_RETURNS:
        raise SettingsError(
            f"{len(combinations):,} candidates on {n_times:,} bars make "
            f"{len(combinations) * n_times:,} "
            f"returns; the limit is {MAX_RETURNS:,}. Use a smaller grid."
        )
    if _is_fitted(strategy):
        if grid:
            raise SettingsError(
                "With a grid, pass the strategy's class, or a function that makes it from "
                "the parameters."
            )
        return [Candidate("default", {}, name, None, strategy)]
    if not callable(strategy):
        raise SettingsError(
            f"A strategy is a function of the data, or an object with fit and weights; got a "
            f"{type(strategy).__name__}. For ready-made weights, use simulate."
        )
    is_rule = {
        keys: _takes_data(strategy, name, keys) for keys in set(map(tuple, combinations.values()))
    }
    found = []
    for label, params in combinations.items():
        candidate = Candidate(label, params, f"{name}({label})" if params else name, strategy)
        found.append(candidate if is_rule[tuple(params)] else _made(candidate, strategy))
    return found


def _is_fitted(strategy: Any) -> bool:
    return (
        not isinstance(strategy, type) and hasattr(strategy, "fit") and hasattr(strategy, "weights")
    )


def _takes_data(strategy: Any, name: str, keys: tuple[str, ...]) -> bool:
    try:
        signature = inspect.signature(strategy)
    except ValueError:
        return True
    named = dict.fromkeys(keys)
    try:
        signature.bind(None, **named)
        return not isinstance(strategy, type)
    except TypeError as error:
        try:
            signature.bind(**named)
            return False
        except TypeError:
            raise SettingsError(
                f"{name} cannot be called with the data and the grid ({cause(error)}). It takes "
                f"{', '.join(signature.parameters)}: give each parameter values or a default."
            ) from None


def _made(candidate: Candidate, factory: Any) -> Candidate:
    with candidate.blamed():
        model = factory(**candidate.params)
    if not _is_fitted(model):
        raise SettingsError(
            f"{candidate.name} takes no data, so it must make an object with fit(history) and "
            f"weights(history); it gave a {type(model).__name__}."
        )
    return Candidate(candidate.label, candidate.params, candidate.name, None, model)


def grid_table(candidates: list[Candidate], **columns: Any) -> pd.DataFrame:
    """One row per candidate: its parameters, then the given figures."""
    labels = pd.Index([candidate.label for candidate in candidates], name="candidate")
    params = pd.DataFrame([candidate.params for candidate in candidates], index=labels)
    params.columns = pd.Index(
        [f"{name}_" if name in columns else name for name in params.columns], dtype=str
    )
    return pd.concat([params, pd.DataFrame(columns, index=labels)], axis=1)
