"""From a strategy and a grid to candidates, and from those to a table."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pandas as pd

from backtest.audit.functions.subject import function_name, user_code_error
from backtest.errors import BacktestError, SettingsError, describe_error
from backtest.models.grids import Grid, expand_grid
from backtest.models.protocol import model_name
from backtest.validation.strategies import FittedStrategy, RuleStrategy, Strategy

MAX_RETURNS = 250_000_000
_TAKEN = ("candidate", "fold", "train_end", "test_start", "test_end")


def strategy_name(strategy: object) -> str:
    return model_name(strategy) if _can_be_fitted(strategy) else function_name(strategy)


def candidates_of(strategy: Any, grid: Grid | None, n_times: int) -> list[Strategy]:
    """A function takes the data first. A class or a factory takes just the parameters."""
    combinations, name = expand_grid(grid), strategy_name(strategy)
    if (total := len(combinations) * n_times) > MAX_RETURNS:
        raise SettingsError(
            f"{len(combinations):,} candidates on {n_times:,} bars make {total:,} returns; the "
            f"limit is {MAX_RETURNS:,}.",
            "Use a smaller grid.",
        )
    if _can_be_fitted(strategy):
        if grid:
            raise SettingsError(
                f"{name} is already made, so a grid cannot set its parameters.",
                "Pass the strategy's class, or a function that makes it from the parameters.",
            )
        return [FittedStrategy(name, "default", {}, strategy)]
    if not callable(strategy):
        raise SettingsError(
            f"A strategy is a function of the data, or an object with fit and weights; got a "
            f"{type(strategy).__name__}.",
            "For ready-made weights, use simulate. Wrap an optimiser in OptimizerStrategy.",
        )
    examples = {tuple(params): params for params in combinations.values()}
    is_rule = all(_takes_data(strategy, name, params) for params in examples.values())
    make = RuleStrategy if is_rule else _made
    return [
        make(f"{name}({label})" if params else name, label, params, strategy)
        for label, params in combinations.items()
    ]


def _can_be_fitted(strategy: object) -> bool:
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
            f"{name} cannot be called with the data and the grid "
            f"({describe_error(problems[None,])}). It takes {', '.join(signature.parameters)}.",
            "Give each parameter a default, or values in a grid, as in grid = {'days': [20, 60]}. "
            "For the command, that line goes in the strategy's file.",
        )
    if problems or isinstance(strategy, type):
        return () in problems and not isinstance(strategy, type)
    with suppress(Exception):  # either call would do, so see what it makes without data
        return not _can_be_fitted(strategy(**params))
    return True


def _made(name: str, label: str, params: dict[str, Any], factory: Any) -> Strategy:
    with blamed(name):
        model = factory(**params)
    if not _can_be_fitted(model):
        raise SettingsError(
            f"{name} takes no data, and gave a {type(model).__name__}.",
            "Let it make an object with fit(history) and weights(history).",
        )
    return FittedStrategy(name, label, params, model)


@contextmanager
def blamed(name: str) -> Iterator[None]:
    """Say which candidate it was, whatever goes wrong inside the block."""
    try:
        yield
    except BacktestError as error:
        error.within(f"{name}:")
        raise
    except (Exception, SystemExit) as error:
        raise user_code_error(name, error) from error


def grid_table(candidates: Sequence[Strategy], **columns: object) -> pd.DataFrame:
    """One row per candidate: its parameters, then the given figures."""
    labels = pd.Index([candidate.label for candidate in candidates], name="candidate")
    params = pd.DataFrame([candidate.params for candidate in candidates], index=labels)
    params.columns = pd.Index(
        [f"{name}_" if name in (*columns, *_TAKEN) else name for name in params.columns], dtype=str
    )
    return pd.concat([params, pd.DataFrame(columns, index=labels)], axis=1)
