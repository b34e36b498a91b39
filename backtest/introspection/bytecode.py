"""What compiled code reads, assigns and does. Unlike its source, this is always there."""

import dis
import functools
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType
from typing import Literal, NamedTuple

_LOGGING = ("append", "appendleft", "extend", "update", "clear")
_FILLING = ("append", "appendleft", "extend", "insert", "add", "update", "setdefault")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")


class Mentions(NamedTuple):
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
    """The variable, the attribute or the key, here "mean". None if it is computed."""


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """What the code does, with the names of keyword arguments, which Python 3.11 leaves out."""
    for step in dis.get_instructions(code):
        if step.opname == "KW_NAMES" and step.arg is not None:
            yield step._replace(argval=code.co_consts[step.arg])
        elif step.opname not in ("NOP", "EXTENDED_ARG"):
            yield step


@functools.lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    steps = list(instructions(code))
    stored = {_start(step) for step in steps if step.opname in ("STORE_SUBSCR", "STORE_ATTR")}
    variables, words = set(), {text for text in code.co_consts if isinstance(text, str)}
    for step, following in pairwise(steps):
        if (following.opname in _ATTRIBUTES and following.argval in _LOGGING) or (
            _start(step) in stored
        ):
            continue
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
            variables.add(step.argval)
        elif step.opname in (*_ATTRIBUTES, "IMPORT_FROM"):
            words.add(step.argval)
    if variables & {"globals", "eval"}:  # any of its strings may name a variable
        variables |= words
    modules = {
        (step.argval, dots.argval if isinstance(dots.argval, int) else 0)
        for dots, step in zip(steps, steps[2:], strict=False)
        if step.opname == "IMPORT_NAME"
    }
    for inner in (mentions(part) for part in code.co_consts if isinstance(part, CodeType)):
        variables |= inner.variables
        words |= inner.words
        modules |= inner.modules
    variables -= set(code.co_cellvars)
    return Mentions(frozenset(variables), frozenset(words), frozenset(modules))


@functools.lru_cache(maxsize=4096)
def writes(code: CodeType) -> frozenset[Write]:
    """What the code may store, other than in its own local variables."""
    steps, found = list(instructions(code)), set()
    for at, step in enumerate(steps[1:-1], start=1):
        previous, following = steps[at - 1], steps[at + 1]
        if step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            found.add(Write("variable", "", step.argval))
        elif step.opname == "STORE_ATTR":
            found.add(Write("attribute", _name(previous), step.argval))
        elif step.opname == "STORE_SUBSCR":
            target = [_name(one) for one in steps[:at] if _start(one) == _start(step)]
            holder = next(filter(None, reversed(target)), "")
            found.add(Write("item", holder, _constant(previous)))
        elif step.opname in _ATTRIBUTES and step.argval in _FILLING:
            key = _constant(following) if step.argval == "setdefault" else None
            found.add(Write("item", _name(previous), key))
    if "setattr" in code.co_names:  # any of its strings may name the attribute
        texts = [text for text in code.co_consts if isinstance(text, str)]
        found |= {Write("attribute", "", text) for text in texts}
    for part in code.co_consts:
        if isinstance(part, CodeType):
            found |= writes(part)
    is_local = {Write("variable", "", name) for name in code.co_cellvars}
    return frozenset(found - is_local)


def _name(step: dis.Instruction) -> str:
    """The variable or the attribute that a step loads, if it loads one."""
    if not step.opname.startswith("LOAD_") or step.opname == "LOAD_CONST":
        return ""
    name = step.argval[-1] if isinstance(step.argval, tuple) else step.argval  # two at once
    return name if isinstance(name, str) else ""


def _constant(step: dis.Instruction) -> object:
    return step.argval if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT") else None


def assigned_attributes(code: CodeType) -> set[str]:
    return {step.argval for step in instructions(code) if step.opname == "STORE_ATTR"}


def _start(step: dis.Instruction) -> object:
    """Where its expression starts. In ``log[key] = value``, the name and the store start alike."""
    where = step.positions
    return (where.lineno, where.col_offset) if where and where.col_offset is not None else step
