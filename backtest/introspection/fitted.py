"""The one test for "fitted": what has an object learned that a new one would not know?"""

import functools
import inspect
import sys
from contextlib import suppress
from types import FunctionType
from typing import Any

from backtest.introspection.bytecode import assigned_attributes
from backtest.introspection.identity import digest
from backtest.introspection.objects import attributes_of, is_dunder

_FITTING_METHODS = ("fit", "partial_fit", "fit_transform")
# Objects of these classes exist only once something has been fitted. They are listed by module.
_RESULT_CLASSES = {
    "statsmodels.base.wrapper": "ResultsWrapper",
    "statsmodels.base.model": "Results",
    "arch.univariate.base": "ARCHModelFixedResult",
    "xgboost.core": "Booster",
    "lightgbm.basic": "Booster",
}


def can_be_fitted(value: object) -> bool:
    """Return whether a value is an object, and not a class, that has a `fit` method."""
    return not isinstance(value, type) and callable(getattr(type(value), "fit", None))


def learned_state(value: object) -> list[str]:
    """Return the names of the attributes that fitting has set, or an empty list if it finds none.

    An attribute counts if a fitting method assigns it or it is named like `coef_`, and if it
    differs from that of a new object with the same settings. To see that, two new objects are
    built. If they cannot be, it counts unless `__init__` assigns it. The constructor's parameters
    and attributes that are None never count.

    For the result of a fit, such as statsmodels returns, the list holds the words "its parameters".
    """
    if isinstance(value, _loaded_result_classes()):
        return ["its parameters"]
    if not can_be_fitted(value) or _says_it_is_unfitted(value):
        return []
    kind: type = type(value)
    attributes = attributes_of(value)
    suspects = _possibly_learned(kind, attributes)
    if not suspects:
        return []
    try:
        new = _attributes_when_new(value)
        second_new = _attributes_when_new(value)
    except Exception:  # no new one can be made, so go by what __init__ assigns
        return [name for name in suspects if name not in _assigned_by(kind, "__init__")]
    learned = []
    for name in suspects:
        now = digest(attributes[name])
        at_first = digest(new.get(name))
        # If two new objects differ too, the attribute starts at random and proves nothing.
        if now != at_first and digest(second_new.get(name)) == at_first:
            learned.append(name)
    return learned


def _loaded_result_classes() -> tuple[type, ...]:
    """Return the result classes of the libraries that are loaded. None is imported for this."""
    classes = []
    for module, name in _RESULT_CLASSES.items():
        kind = getattr(sys.modules.get(module), name, None)
        if kind is not None:
            classes.append(kind)
    return tuple(classes)


def _says_it_is_unfitted(model: object) -> bool:
    """Return whether a model answers no, when it is asked whether it is fitted.

    A yes is not taken at its word, since a step that has nothing to learn always says yes.

    The result is False too if the model has no such method, or if the method raises an error.
    """
    for name in ("__sklearn_is_fitted__", "is_fitted"):
        is_fitted = inspect.getattr_static(model, name, None)
        if inspect.isfunction(is_fitted):
            with suppress(Exception):
                return not is_fitted(model)
    return False


def _possibly_learned(kind: type, attributes: dict[str, Any]) -> list[str]:
    """Return the attributes that a fitting method assigns, or that are named like `coef_`.

    Those that are None, are parameters of the constructor or start with two underscores are left
    out.
    """
    parameters = _constructor_parameters(kind)
    assigned_by_fitting: set[str] = set()
    for method in _FITTING_METHODS:
        assigned_by_fitting |= _assigned_by(kind, method)
    names = []
    for name, item in attributes.items():
        if item is None or name in parameters or is_dunder(name):
            continue
        if name in assigned_by_fitting or _is_named_as_learned(name):
            names.append(name)
    return names


def _is_named_as_learned(name: str) -> bool:
    """Return whether a name follows scikit-learn's convention for what fitting sets."""
    return name[-1] == "_" and name[0] != "_"


def _attributes_when_new(model: Any) -> dict[str, Any]:
    """Build another model with the same settings, and return its attributes."""
    kind: type = type(model)
    if hasattr(model, "get_params"):
        settings = dict(model.get_params(deep=False))
    else:
        parameters = _constructor_parameters(kind)
        settings = {name: getattr(model, name) for name in parameters if hasattr(model, name)}
    return attributes_of(kind(**settings))


@functools.lru_cache(maxsize=1024)
def _constructor_parameters(kind: type) -> tuple[str, ...]:
    try:
        return tuple(inspect.signature(kind).parameters)
    except ValueError:  # a compiled class may have no signature
        return ()


@functools.lru_cache(maxsize=1024)
def _assigned_by(kind: type, method: str) -> frozenset[str]:
    """Return the attributes that a method assigns, itself or through other methods of its class.

    It goes by the bytecode, so assignments to any object count, whether or not they are ever run. A
    method that the class lacks, or that is compiled, gives an empty set.
    """
    assigned: set[str] = set()
    untried = {name for base in kind.__mro__ for name in vars(base)}
    names_to_try = {method}
    while names_to_try:
        name = names_to_try.pop()
        untried.discard(name)
        member: Any = inspect.getattr_static(kind, name, None)
        function = inspect.unwrap(member)
        if isinstance(function, FunctionType):
            assigned |= assigned_attributes(function.__code__)
            names_to_try |= untried.intersection(function.__code__.co_names)  # other methods
    return frozenset(assigned)
