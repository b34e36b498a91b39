"""A strategy with one set of parameters."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from backtest.data import Data
from backtest.errors import BacktestError, SettingsError, cause
from backtest.leakage.subject import failure, function_name
from backtest.models.grids import Grid, expand
from backtest.models.protocol import model_name

MAX_RETURNS = 250_000_000
_TAKEN = ("candidate", "fold", "train_end", "test_start", "test_end")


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

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Say which candidate it was, whatever goes wrong inside the block."""
        try:
            yield
        except BacktestError as error:
            if self.params and self.label not in str(error):
                error.args = (f"With {self.label}: {error}",)
            raise
        except (Exception, SystemExit) as error:
            raise failure(self.name, error) from error


def strategy_name(strategy: Any) -> str:
    return model_name(strategy) if _is_fitted(strategy) else function_name(strategy)


def candidates_of(strategy: Any, grid: Grid | None, n_times: int) -> list[Candidate]:
    """A function takes the data first. A class or a factory takes just the parameters."""
    combinations, name = expand(grid), strategy_name(strategy)
    if (total := len(combinations) * n_times) > MAX_RETURNS:
        raise SettingsError(
            f"{len(combinations):,} candidates on {n_times:,} bars make {total:,} returns; the "
            f"limit is {MAX_RETURNS:,}.",
            "Use a smaller grid.",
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
            "A strategy is a function of the data, or an object with fit and weights; got a "
            f"{type(strategy).__name__}.",
            "For ready-made weights, use simulate.",
        )
    examples = {tuple(params): params for params in combinations.values()}
    is_rule = all(_takes_data(strategy, name, params) for params in examples.values())
    found = [
        Candidate(label, params, f"{name}({label})" if params else name, strategy)
        for label, params in combinations.items()
    ]
    return found if is_rule else [_made(candidate, strategy) for candidate in found]


def _is_fitted(strategy: Any) -> bool:
    return (
        not isinstance(strategy, type) and hasattr(strategy, "fit") and hasattr(strategy, "weights")
    )


def _takes_data(strategy: Any, name: str, params: dict[str, Any]) -> bool:
    try:
        signature = inspect.signature(strategy)
    except ValueError:
        return True
    problems = {}
    for data in ((None,), ()):
        try:
            signature.bind(*data, **params)
        except TypeError as error:
            problems[data] = error
    if len(problems) == 2:
        raise SettingsError(
            f"{name} cannot be called with the data and the grid ({cause(problems[None,])}). It "
            f"takes {', '.join(signature.parameters)}: give each parameter values or a default."
        )
    if problems or isinstance(strategy, type):
        return () in problems and not isinstance(strategy, type)
    with suppress(Exception):  # either call would do, so see what it makes without data
        return not _is_fitted(strategy(**params))
    return True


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
        [f"{name}_" if name in (*columns, *_TAKEN) else name for name in params.columns], dtype=str
    )
    return pd.concat([params, pd.DataFrame(columns, index=labels)], axis=1)
