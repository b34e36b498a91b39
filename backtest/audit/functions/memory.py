"""What a function keeps between calls, where no cut can follow.

A mean that is cached on the first call is the same in every later run, so no run shows that it
came from all the rows. The audit therefore makes some runs as *first calls*: it takes away what
the function has kept, calls it, and puts everything back.
"""

import functools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from backtest.audit.functions.diff import Reference
from backtest.audit.functions.subject import Function, Subject, TimedOutput
from backtest.audit.perturbations import Perturbation, altered
from backtest.data import PANDAS, Dataset, is_foreign
from backtest.introspection.bytecode import Write, mentions, writes
from backtest.introspection.state import ABSENT, Slot, State, Store

# The usual ways to write "not computed yet". Zero also stands for False.
_BLANKS = (ABSENT, None, 0, math.nan)
# Calls to spend on caches that were full before the audit: a fifth of an audit's usual number.
_MOST_TRIALS = 12
_CONSTRUCTORS = frozenset({"__init__", "__post_init__", "__new__"})
_FITTING = frozenset({"fit", "fit_transform", "update"})


@dataclass(frozen=True, eq=False)
class Memory:
    """What a function keeps, and the state in which it has kept nothing yet."""

    blank: State
    names: list[str]
    """What it keeps. If there is nothing, every call is a first call."""
    stuck: list[str]
    """What it seems to have kept before the audit, and could not be made to compute again."""

    @classmethod
    def of(cls, code: object, before: State, midway: State, reference: Reference) -> "Memory":
        """`before` is from before any call, and `midway` from after the first calls."""
        now = before.now()
        counters = {
            Slot.of(store, key)
            for store, key in midway.changes(now)
            if _has_counted(midway.contents[store].get(key), now.contents[store].get(key))
        }
        changes = list(before.changes(now))
        names = [
            store.name_of(key) for store, key in changes if Slot.of(store, key) not in counters
        ]
        names += [name for name, cache in before.caches.items() if cache.cache_info().currsize]
        with before.in_place():
            first = State.of(code)  # with the modules that the calls have imported since
        names += [name for name in first.caches if name not in before.caches]
        rewritten = {Slot.of(store, key) for store, key in changes}
        # A cache that is still full lies where no empty one can stand in, as in a tuple.
        with first.in_place():
            caches = State.of(code).caches if first.caches else {}
        stuck = [name for name, cache in caches.items() if cache.cache_info().currsize]
        return cls(first, names, stuck)._without_old_entries(rewritten, reference)

    def first_calls(self, subject: Subject) -> Subject:
        """The same subject, each of whose calls is a first call."""
        return replace(subject, fn=functools.partial(_call_in, self.blank, subject.fn))

    def matters(self, reference: Reference, since: int, short: TimedOutput | None) -> bool:
        """Whether a first call can give something else than a later call on the same data.

        `short` is what a first call gave at the `early_cut`. What was kept may be a choice among
        a few, which one other input can leave as it is, so two altered futures are tried too.
        """
        subject = reference.subject
        data, first = subject.data, self.first_calls(subject)
        cut = early_cut(data, since)
        if (short is None or reference.changes(short, cut)) and _disagree(first, subject, cut):
            return True
        falling = Reference(first, reference.output).altered((cut, Perturbation("down")), 0)
        if falling and falling.changes:
            return True
        # From the start, so that even a statistic of the first rows is another.
        rising = altered(data, since, Perturbation("up"), 0) or data
        return _disagree(replace(first, data=rising), replace(subject, data=rising), data.last)

    def _without_old_entries(self, rewritten: set[Slot], reference: Reference) -> "Memory":
        """Empty the caches that were full before the audit.

        The code proposes them, and an experiment decides: a cache fills again once it is emptied.
        """
        blank, names, stuck = self.blank, list(self.names), []
        trials = _Trials(reference, rewritten)
        for entry in sorted(_entries(blank), key=lambda entry: not entry.is_named):
            keys = [key for key in entry.keys if Slot.of(entry.store, key) not in trials.settled]
            if not keys:
                continue
            entry = entry._replace(keys=keys)
            emptied = trials.empty(blank, entry)
            if emptied is None:
                stuck += [entry] if entry.is_certain else []
            elif emptied is not blank:
                blank = emptied
                names.append(entry.name)
        # One that a later trial filled again, along with the flag that guards it, is not stuck.
        left = [one.name for one in stuck if Slot.of(one.store, one.keys[0]) not in trials.refilled]
        return Memory(blank, list(dict.fromkeys(names)), list(dict.fromkeys(self.stuck + left)))


def early_cut(data: Dataset, since: int) -> int:
    """A third of the way: past most warm-ups, with most of the rows still to come."""
    return since + (data.last - since) // 3


def _has_counted(earlier: object, later: object) -> bool:
    return type(earlier) is int and type(later) is int and later > earlier


def _call_in(state: State, fn: Function, data: object) -> object:
    with state.in_place():
        return fn(data)


def _disagree(one: Subject, other: Subject, cut: int) -> bool:
    left, right = one.attempt(cut), other.attempt(cut)
    if left is None or right is None:
        return left is not right
    return bool(Reference(one, left).changes(right, cut))


class _Entry(NamedTuple):
    """Some keys of a store, which the code may have filled before the audit."""

    store: Store
    keys: list[Any]
    is_named: bool
    """Whether the code writes to this very store, and not just to one with such a key."""
    is_certain: bool = False
    """Whether it also names the key, which holds a result. Then it must not go unchecked."""

    @property
    def name(self) -> str:
        return self.store.name_of(self.keys[0])


class _Trials:
    """Runs that each lack one entry."""

    def __init__(self, reference: Reference, rewritten: set[Slot]) -> None:
        self._reference, self._left = reference, _MOST_TRIALS
        self.settled = set(rewritten)
        """The slots that need no trial, or have had theirs."""
        self.refilled: set[Slot] = set()

    def empty(self, state: State, entry: _Entry) -> State | None:
        """The state without the entry, if the function then fills it again.

        Otherwise it is the same state, if the entry is of no use to the function; or None.
        """
        subject, store = self._reference.subject, entry.store
        slots = {Slot.of(store, key) for key in entry.keys}
        if entry.is_certain:  # the other entries leave their keys to be tried one by one
            self.settled |= slots
        for blank in _BLANKS if entry.is_named else _BLANKS[:2]:
            if not self._left:
                break
            self._left -= 1
            emptied = state.with_values(store, dict.fromkeys(entry.keys, blank))
            with emptied.in_place():
                start = emptied.now()
                output = subject.attempt(subject.data.last)
                filled = {Slot.of(*change) for change in start.changes(start.now())}
                has_grown = len(store.read()) > len(start.contents[store])
            if output is None:
                continue
            # A cache that is keyed by its input fills again under another key.
            if filled & slots or (store.kind == "item" and has_grown):
                self.settled |= filled | slots
                self.refilled |= filled
                return emptied
            if not self._reference.changes(output, subject.data.last):
                self.settled |= slots
                return state
        return None


def _entries(state: State) -> Iterator[_Entry]:
    """Where the code may have stored a result, going by its statements."""
    statements = list(_statements(state.functions))
    for store, contents in state.contents.items():
        own = [(fn, write) for fn, write in statements if write.kind == store.kind]
        named = {write.key for fn, write in own if _is_to(store, write, fn)}
        anywhere = {write.key for _, write in own}
        if store.kind == "attribute":
            named |= {key for key in contents if _is_cached_property(store.owner, key)}
        if isinstance(store.owner, np.ndarray) or not (named or anywhere):
            continue
        held = {key: item for key, item in contents.items() if _may_be_kept(store, item)}
        for key, item in held.items():
            if key in named:
                yield _Entry(store, [key], is_named=True, is_certain=_is_a_result(item))
            elif key in anywhere and isinstance(key, str) and _is_a_result(item):
                yield _Entry(store, [key], is_named=False)
        if store.kind != "item":
            continue
        if None in named:  # under a key that it computes
            yield _Entry(store, list(held), is_named=True)
        # A helper may fill a dict under another name. Settings that are no results stay in it.
        is_aliased = any(w.key is None and w.holder in fn.__code__.co_varnames for fn, w in own)
        if isinstance(store.owner, dict) and (is_aliased or None in named):
            results = [key for key, item in held.items() if _is_a_result(item)]
            yield _Entry(store, results, is_named=False)


def _statements(functions: Collection[FunctionType]) -> Iterator[tuple[FunctionType, Write]]:
    """The writes that a call may make. Those that set an object up are not among them."""
    words = {word for function in functions for word in mentions(function.__code__).words}
    for function in functions:
        if function.__name__ not in _CONSTRUCTORS | (_FITTING - words):
            yield from ((function, write) for write in writes(function.__code__))


def _is_to(store: Store, write: Write, function: FunctionType) -> bool:
    """Whether a write in a function is to this store, as far as their names tell."""
    if store.kind == "variable":
        cells = map(id, function.__closure__ or ())
        return store.holder is function.__globals__ or id(store.holder) in cells
    if write.holder and write.holder == store.name.rpartition(".")[2] != "self":
        return True
    kind = store.owner if isinstance(store.owner, type) else type(store.owner)
    is_method = any(function.__name__ in vars(base) for base in kind.__mro__[:-1])
    is_on_itself = write.holder in ("", "__class__", *function.__code__.co_varnames[:1])
    return store.kind == "attribute" and is_method and is_on_itself


def _is_cached_property(owner: object, key: str) -> bool:
    members = (vars(base).get(key) for base in type(owner).__mro__)
    return any(isinstance(member, functools.cached_property) for member in members)


def _may_be_kept(store: Store, value: object) -> bool:
    is_blank = value is None or value is False
    is_method = isinstance(store.owner, type) and hasattr(type(value), "__get__")
    return not (is_blank or is_method or isinstance(value, type | ModuleType))


def _is_a_result(value: object) -> bool:
    """Whether it looks computed from data. Whole numbers and text are more often settings."""
    if isinstance(value, tuple | list):
        return any(map(_is_a_result, value[:1]))
    return isinstance(value, (float, np.generic, np.ndarray, *PANDAS)) or is_foreign(value)
