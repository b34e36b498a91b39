"""From a strategy and a grid to candidates, and from those to a table.

A *candidate* is a strategy with one combination of the grid's parameters. The user passes a *rule*,
which is a function of the data and the parameters; an object with `fit` and `weights`; or a
*factory*, which is a class or a function that makes such an object from the parameters alone.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeGuard

import pandas as pd

from backtest.audit.functions.subject import function_name, user_code_error
from backtest.errors import BacktestError, SettingsError, describe_error
from backtest.models.grids import Grid, expand_grid
from backtest.models.protocol import model_name
from backtest.validation.strategies import Fittable, FittedStrategy, RuleStrategy, Strategy

# Every candidate's return on every bar is kept, and this many floats take 2 GB.
MAX_RETURNS = 250_000_000
# The columns that a validation's table of choices sets beside the parameters.
_RESERVED_COLUMNS = ("candidate", "fold", "train_end", "test_start", "test_end")


def strategy_name(strategy: object) -> str:
    """Return the name to show for a rule, a factory or an object with `fit` and `weights`."""
    return model_name(strategy) if _is_fittable(strategy) else function_name(strategy)


def candidates_of(strategy: object, grid: Grid | None, n_times: int) -> list[Strategy]:
    """Return a candidate for each combination in the grid, in its order. With no grid, one.

    `n_times` is the number of bars, and serves only to refuse a grid that would fill the memory.
    """
    combinations = expand_grid(grid)
    name = strategy_name(strategy)
    _require_room(len(combinations), n_times)
    if _is_fittable(strategy):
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

    # Combinations that name the same parameters are called alike, so one stands for them all.
    examples = {tuple(params): params for params in combinations.values()}
    is_rule = all(_is_rule(strategy, name, params) for params in examples.values())
    make = RuleStrategy if is_rule else _from_factory
    candidates: list[Strategy] = []
    for label, params in combinations.items():
        full_name = f"{name}({label})" if params else name
        candidates.append(make(full_name, label, params, strategy))
    return candidates


def _require_room(n_candidates: int, n_times: int) -> None:
    n_returns = n_candidates * n_times
    if n_returns > MAX_RETURNS:
        raise SettingsError(
            f"{n_candidates:,} candidates on {n_times:,} bars make {n_returns:,} returns; the "
            f"limit is {MAX_RETURNS:,}.",
            "Use a smaller grid.",
        )


def _is_fittable(strategy: object) -> TypeGuard[Fittable]:
    """Whether this is an object with `fit` and `weights`. Its class is not."""
    if isinstance(strategy, type):
        return False
    return hasattr(strategy, "fit") and hasattr(strategy, "weights")


def _is_rule(strategy: Callable[..., object], name: str, params: dict[str, Any]) -> bool:
    """Whether a callable is a rule and not a factory. Raise if `params` suit it as neither.

    A class is always a factory. A function that can be called in both ways is called once without
    data, to see what it makes.
    """
    try:
        signature = inspect.signature(strategy)
    except ValueError:  # some built-in functions have none
        return True
    error_as_rule = _binding_error(signature, (None,), params)
    error_as_factory = _binding_error(signature, (), params)
    if error_as_rule and error_as_factory:
        raise SettingsError(
            f"{name} cannot be called with the data and the grid "
            f"({describe_error(error_as_rule)}). It takes {', '.join(signature.parameters)}.",
            "Give each parameter a default, or values in a grid, as in grid = {'days': [20, 60]}. "
            "For the command, that line goes in the strategy's file.",
        )
    if isinstance(strategy, type) or error_as_rule:
        return False
    if error_as_factory:
        return True
    try:
        return not _is_fittable(strategy(**params))
    except Exception:  # it needs the data after all
        return True


def _binding_error(
    signature: inspect.Signature, arguments: tuple[object, ...], params: dict[str, Any]
) -> TypeError | None:
    """Return why a function cannot be called with these arguments, or None if it can."""
    try:
        signature.bind(*arguments, **params)
    except TypeError as error:
        return error
    return None


def _from_factory(
    name: str, label: str, params: dict[str, Any], factory: Callable[..., object]
) -> Strategy:
    """Call a factory with one combination of parameters, and return what it made as a candidate."""
    with blamed(name):
        model = factory(**params)
    if not _is_fittable(model):
        raise SettingsError(
            f"{name} takes no data, and gave a {type(model).__name__}.",
            "Let it make an object with fit(history) and weights(history).",
        )
    return FittedStrategy(name, label, params, model)


@contextmanager
def blamed(culprit: object) -> Iterator[None]:
    """Put a candidate's name, or a rule as text, on any error inside the block.

    One of this library's errors keeps its type. Any other becomes a `FitError`.
    """
    try:
        yield
    except BacktestError as error:
        error.within(f"{culprit}:")
        raise
    except (Exception, SystemExit) as error:
        raise user_code_error(str(culprit), error) from error


def grid_table(candidates: Sequence[Strategy], **columns: object) -> pd.DataFrame:
    """Return a row for each candidate, by label: its parameters, and then the given columns.

    A parameter that is named like one of those columns, or like a reserved one, gets a trailing
    underscore.
    """
    labels = pd.Index([candidate.label for candidate in candidates], name="candidate")
    params = pd.DataFrame([candidate.params for candidate in candidates], index=labels)
    taken = {*columns, *_RESERVED_COLUMNS}
    names = [f"{name}_" if name in taken else name for name in params.columns]
    params.columns = pd.Index(names, dtype=str)
    return pd.concat([params, pd.DataFrame(columns, index=labels)], axis=1)
