"""What a function reads and what it stores, going by its bytecode.

Unlike its source, a function's bytecode is always there. A *step* is one instruction of it.
"""

import dis
import functools
from collections.abc import Hashable, Iterator
from itertools import pairwise
from types import CodeType
from typing import Literal, NamedTuple

# Code that only calls these methods of a container keeps a log in it, and does not read it.
_LOGGING_METHODS = ("append", "appendleft", "extend", "update", "clear")
# These methods put something into a container.
_FILLING_METHODS = ("append", "appendleft", "extend", "insert", "add", "update", "setdefault")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")


class Mentions(NamedTuple):
    """The names by which some code can get at values from outside."""

    variables: frozenset[str]
    """The globals and enclosing variables that it reads. A log that it only fills is not one."""
    words: frozenset[str]
    """The attributes that it reads, the names that it imports, and its strings."""
    modules: frozenset[tuple[str, int]]
    """The modules that it imports as it runs, each with the number of its leading dots."""


class Write(NamedTuple):
    """A statement that stores something, such as ``memo["mean"] = ...``."""

    kind: Literal["variable", "attribute", "item"]
    holder: str
    """The last name before the attribute or the key, here "memo". Empty if there is none."""
    key: object
    """The variable, the attribute or the key, here "mean". None if it is computed, or if there
    is none, as with `append`."""


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the steps of some code, without those that do nothing.

    Python 3.11 leaves out the names of a call's keyword arguments, so they are filled in.
    """
    for step in dis.get_instructions(code):
        if step.opname == "KW_NAMES" and step.arg is not None:
            yield step._replace(argval=code.co_consts[step.arg])
        elif step.opname not in ("NOP", "EXTENDED_ARG"):
            yield step


@functools.lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    """Return the names that some code reads, with those of the functions defined inside it."""
    steps = list(instructions(code))
    variables = set()
    words = set(_strings_in(code))
    for step in _without_pure_writes(steps):
        if step.opname in _VARIABLE_LOADS:
            variables.add(step.argval)
        elif step.opname in _ATTRIBUTE_LOADS or step.opname == "IMPORT_FROM":
            words.add(step.argval)
    if "globals" in variables or "eval" in variables:  # any of its strings may name a variable
        variables |= words
    modules = _imported_modules(steps)
    for inner_code in _code_inside(code):
        inner = mentions(inner_code)
        variables |= inner.variables
        words |= inner.words
        modules |= inner.modules
    # What an inner function reads from this one is not from outside.
    variables -= set(code.co_cellvars)
    return Mentions(frozenset(variables), frozenset(words), frozenset(modules))


def _without_pure_writes(steps: list[dis.Instruction]) -> Iterator[dis.Instruction]:
    """Yield the steps, but for those that load something only to write into it.

    So `log` is left out of ``log.append(x)``, ``log[key] = x`` and ``log.last = x``.

    It goes by the method's name alone, so `model` is left out of ``model.update(x)`` too. The last
    step, which has none after it, is never yielded.
    """
    stores = [step for step in steps if step.opname in ("STORE_SUBSCR", "STORE_ATTR")]
    starts_of_stores = {_start_of(step) for step in stores}
    for step, following in pairwise(steps):
        is_logged_to = following.opname in _ATTRIBUTE_LOADS and following.argval in _LOGGING_METHODS
        if not is_logged_to and _start_of(step) not in starts_of_stores:
            yield step


def _imported_modules(steps: list[dis.Instruction]) -> set[tuple[str, int]]:
    """Return the name of each imported module, with the number of its leading dots."""
    modules = set()
    # The number of dots is loaded two steps before the import.
    for level, step in zip(steps, steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            n_dots = level.argval if isinstance(level.argval, int) else 0
            modules.add((step.argval, n_dots))
    return modules


@functools.lru_cache(maxsize=4096)
def writes(code: CodeType) -> frozenset[Write]:
    """Return what some code, or a function inside it, may store outside its local variables.

    It is a guess from the bytecode. A write to an attribute or an item counts even if its holder is
    a local variable, and so does any use of a method in `_FILLING_METHODS`.
    """
    steps = list(instructions(code))
    found = set()
    for at in range(1, len(steps) - 1):
        write = _write_at(steps, at)
        if write is not None:
            found.add(write)
    if "setattr" in code.co_names:  # any of its strings may name the attribute
        found |= {Write("attribute", "", text) for text in _strings_in(code)}
    for inner_code in _code_inside(code):
        found |= writes(inner_code)
    to_own_variables = {Write("variable", "", name) for name in code.co_cellvars}
    return frozenset(found - to_own_variables)


def _write_at(steps: list[dis.Instruction], at: int) -> Write | None:
    """Return what ``steps[at]`` stores, or None if it stores nothing or only a local variable.

    The steps on either side are read too, so `at` must be neither the first position nor the last.
    """
    step = steps[at]
    previous = steps[at - 1]
    if step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
        return Write("variable", "", step.argval)
    if step.opname == "STORE_ATTR":
        return Write("attribute", _loaded_name(previous), step.argval)
    if step.opname == "STORE_SUBSCR":
        return Write("item", _subscripted_name(steps[:at], step), _loaded_constant(previous))
    if step.opname in _ATTRIBUTE_LOADS and step.argval in _FILLING_METHODS:
        key = _loaded_constant(steps[at + 1]) if step.argval == "setdefault" else None
        return Write("item", _loaded_name(previous), key)
    return None


def _subscripted_name(earlier: list[dis.Instruction], store: dis.Instruction) -> str:
    """Return "memo" for the step that stores in ``self.memo[key] = x``, or "" if it has no name."""
    start = _start_of(store)
    for step in reversed(earlier):
        if _start_of(step) == start and _loaded_name(step):
            return _loaded_name(step)
    return ""


def assigned_attributes(code: CodeType) -> set[str]:
    """Return the attributes that some code assigns, on whichever object.

    Unlike `writes`, it does not look at `setattr`, nor into the functions that the code defines.
    """
    return {step.argval for step in instructions(code) if step.opname == "STORE_ATTR"}


def _loaded_name(step: dis.Instruction) -> str:
    """Return the variable or the attribute that a step loads, or "" if it loads neither."""
    if not step.opname.startswith("LOAD_") or step.opname == "LOAD_CONST":
        return ""
    name = step.argval
    if isinstance(name, tuple):  # from Python 3.13 on, one step can load two variables
        name = name[-1]
    return name if isinstance(name, str) else ""


def _loaded_constant(step: dis.Instruction) -> object:
    """Return the constant that a step loads, or None if it does something else."""
    return step.argval if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT") else None


def _start_of(step: dis.Instruction) -> Hashable:
    """Return the line and column at which a step's expression starts in the source.

    In ``log[key] = value``, the load of `log` and the store start at the same place. A step
    without a position is returned itself, so that it matches no other.
    """
    position = step.positions
    if position is None or position.col_offset is None:
        return step
    return position.lineno, position.col_offset


def _strings_in(code: CodeType) -> list[str]:
    return [constant for constant in code.co_consts if isinstance(constant, str)]


def _code_inside(code: CodeType) -> list[CodeType]:
    """Return the code of the functions, classes and comprehensions that some code defines."""
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]
