"""Find what a function keeps between calls, where no cut of the data can follow.

A mean that is cached on the first call is the same in every later run, so no run shows that it
came from all the rows. The audit therefore makes some runs as *first calls*: it takes away what
the function has kept, calls it, and puts everything back.

A *store* holds values by key: a module's globals, a closure, an object's attributes or a
container's items. A *slot* is one key of one store, and a *state* is what all the stores that some
code reaches held at one moment. A *cut* is the position of the last time that a run sees unchanged.
"""

import functools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from types import FunctionType, ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from backtest.audit.functions.diff import Reference
from backtest.audit.functions.subject import Function, Subject, TimedOutput
from backtest.audit.perturbations import DOWN, UP, perturb
from backtest.data import PANDAS, Dataset, is_foreign
from backtest.introspection.bytecode import Write, mentions, writes
from backtest.introspection.state import ABSENT, Contents, State, Store, StoreKey

# The usual ways to write "not computed yet", in the order in which they are tried.
_COMMON_BLANKS = (ABSENT, None)
# The rarer ones are tried only where the code is known to write. Zero also stands for False.
_ALL_BLANKS = (*_COMMON_BLANKS, 0, math.nan)
# Calls to spend on caches that were full before the audit: a fifth of an audit's usual number.
_MAX_TRIALS = 12
_CONSTRUCTORS = frozenset({"__init__", "__post_init__", "__new__"})
_FITTING_METHODS = frozenset({"fit", "fit_transform", "update"})


@dataclass(frozen=True, eq=False)
class Memory:
    """What a function keeps, and the state in which it has kept nothing yet."""

    blank: State
    names: list[str]
    """The names of what it keeps, without counters of its calls. If there are none, and nothing is
    `stuck`, every call counts as a first call."""
    stuck: list[str]
    """What it seems to have kept before the audit, and could not be made to compute again."""

    @classmethod
    def of(cls, code: object, before: State, midway: State, reference: Reference) -> "Memory":
        """Find what some code keeps, once an audit has called it many times.

        `before` is its state before any of those calls, and `midway` is that after the first.
        `reference` holds the function and its output on all the data.

        It may call the function up to `_MAX_TRIALS` more times, to find the caches that were full
        before the audit.
        """
        now = before.now()
        # What the audit's calls have written is kept, unless it only counts them.
        counters = _counters(midway, now)
        written = set()
        names = []
        for store, key in before.changes(now):
            slot = StoreKey.of(store, key)
            written.add(slot)
            if slot not in counters:
                names.append(store.name_of(key))
        names += _filled_caches(before)

        with before.in_place():
            first = State.of(code)  # with the modules that the calls have imported since
        names += [name for name in first.caches if name not in before.caches]
        with first.in_place():
            # A cache that is still full lies where no empty one can stand in, as in a tuple.
            stuck = _filled_caches(State.of(code)) if first.caches else []

        old = _memory_from_before_the_audit(first, written, reference)
        return cls(
            blank=old.blank,
            names=list(dict.fromkeys(names + old.names)),
            stuck=list(dict.fromkeys(stuck + old.stuck)),
        )

    def first_calls(self, subject: Subject) -> Subject:
        """Return the same subject, each of whose calls is a first call."""
        return replace(subject, fn=functools.partial(_call_in_state, self.blank, subject.fn))

    def matters(self, reference: Reference, since: int, early_output: TimedOutput | None) -> bool:
        """Whether a first call can give something else than a later call on the same data.

        `since` is the first position that is audited. `early_output` is what a first call gave at
        the `early_cut`, or None if it failed. What was kept may be a choice among a few, which one
        other input can leave as it is, so two perturbations are tried too.

        True also stands for a run that fails in only one of the two ways. False is no proof, since
        only a few inputs are tried.
        """
        subject = reference.subject
        data = subject.data
        first_call = self.first_calls(subject)
        cut = early_cut(data, since)
        differs_from_full_run = early_output is None or reference.changes(early_output, cut)
        if differs_from_full_run and _disagree(first_call, subject, cut):
            return True

        falling = Reference(first_call, reference.output).altered((cut, DOWN), seed=0)
        if falling and falling.changes:
            return True
        # From the start, so that even a statistic of the first rows is another.
        rising = perturb(data, since, UP, seed=0) or data
        return _disagree(replace(first_call, data=rising), replace(subject, data=rising), data.last)


def early_cut(data: Dataset, since: int) -> int:
    """Return the position a third of the way from `since` to the end of the data.

    That is past most warm-ups, with most of the rows still to come.
    """
    return since + (data.last - since) // 3


def _counters(earlier: State, later: State) -> set[StoreKey]:
    """Return the slots whose integers have risen from one state to a later one."""
    slots = set()
    for store, key in earlier.changes(later):
        old = earlier.contents[store].get(key)
        new = later.contents[store].get(key)
        if type(old) is int and type(new) is int and new > old:
            slots.add(StoreKey.of(store, key))
    return slots


def _filled_caches(state: State) -> list[str]:
    """Name those of a state's `functools` caches that hold a result now."""
    return [name for name, cache in state.caches.items() if cache.cache_info().currsize]


def _call_in_state(state: State, fn: Function, data: object) -> object:
    with state.in_place():
        return fn(data)


def _disagree(one: Subject, other: Subject, cut: int) -> bool:
    """Run two subjects at a cut, and say whether their outputs differ or just one fails.

    If both fail, they agree.
    """
    left = one.attempt(cut)
    right = other.attempt(cut)
    if left is None or right is None:
        return left is not right
    return bool(Reference(one, left).changes(right, cut))


class _Candidate(NamedTuple):
    """Some keys of a store, which the code may have filled as a cache before the audit."""

    store: Store
    keys: list[Any]
    is_written: bool
    """Whether the code writes to this very store, and not just to one with such a key."""
    is_certain: bool = False
    """Whether it also names the key, which holds a result. Then it must not go unchecked."""

    @property
    def name(self) -> str:
        return self.store.name_of(self.keys[0])


def _memory_from_before_the_audit(
    state: State, written: set[StoreKey], reference: Reference
) -> Memory:
    """Find and empty the caches that were full already, so that no call was seen to fill them.

    The code proposes them, and an experiment decides: a cache fills again once it is emptied.
    The slots that the audit's calls have `written` need no such trial.
    """
    trials = _Trials(state, written, reference)
    names = []
    undecided = []
    likeliest_first = sorted(_candidates(state), key=lambda candidate: not candidate.is_written)
    for candidate in likeliest_first:
        keys = [
            key for key in candidate.keys if StoreKey.of(candidate.store, key) not in trials.settled
        ]
        if not keys:
            continue
        candidate = candidate._replace(keys=keys)
        outcome = trials.run_without(candidate)
        if outcome == "refilled":
            names.append(candidate.name)
        elif outcome == "undecided" and candidate.is_certain:
            undecided.append(candidate)
    # One that a later trial filled again, along with the flag that guards it, is not stuck.
    stuck = [
        candidate.name
        for candidate in undecided
        if StoreKey.of(candidate.store, candidate.keys[0]) not in trials.refilled
    ]
    return Memory(trials.blank, names, stuck)


class _Trials:
    """Runs on all the data, in each of which one candidate has been emptied."""

    def __init__(self, state: State, written: set[StoreKey], reference: Reference) -> None:
        self.blank = state
        """The state without the caches that have been found so far."""
        self.settled = set(written)
        """The slots that need no trial, or have had theirs."""
        self.refilled: set[StoreKey] = set()
        """The slots that the function wrote while it filled a cache again."""
        self._reference = reference
        self._trials_left = _MAX_TRIALS

    def run_without(self, candidate: _Candidate) -> Literal["refilled", "unused", "undecided"]:
        """Empty a candidate in one way after another, until a run shows what it is.

        If the function fills it again, it is a cache, and stays out of `blank` from now on. If the
        output is the same without it, it is unused. It is undecided if every run fails or gives
        another output, or if the trials run out.
        """
        subject = self._reference.subject
        last = subject.data.last
        store = candidate.store
        slots = {StoreKey.of(store, key) for key in candidate.keys}
        if candidate.is_certain:  # the other candidates leave their keys to be tried one by one
            self.settled |= slots
        blanks = _ALL_BLANKS if candidate.is_written else _COMMON_BLANKS
        for blank in blanks:
            if self._trials_left == 0:
                break
            self._trials_left -= 1
            emptied = self.blank.with_values(store, dict.fromkeys(candidate.keys, blank))
            with emptied.in_place():
                start = emptied.now()
                output = subject.attempt(last)
                filled = {StoreKey.of(*change) for change in start.changes(start.now())}
                has_grown = len(store.read()) > len(start.contents[store])
            if output is None:
                continue
            # A cache that is keyed by its input fills again under another key.
            has_new_key = store.kind == "item" and has_grown
            if has_new_key or not filled.isdisjoint(slots):
                self.blank = emptied
                self.settled |= filled | slots
                self.refilled |= filled
                return "refilled"
            if not self._reference.changes(output, last):
                self.settled |= slots
                return "unused"
        return "undecided"


_FunctionWrite = tuple[FunctionType, Write]
"""A statement that stores something, with the function in which it stands."""


def _candidates(state: State) -> Iterator[_Candidate]:
    """Yield the places where the code may have stored a result, going by its statements."""
    all_writes = _writes_during_calls(state.functions)
    for store, contents in state.contents.items():
        if isinstance(store.owner, np.ndarray):  # it has no keys that could be emptied
            continue
        of_this_kind = [(fn, write) for fn, write in all_writes if write.kind == store.kind]
        yield from _candidates_in(store, contents, of_this_kind)


def _candidates_in(
    store: Store, contents: Contents, statements: list[_FunctionWrite]
) -> Iterator[_Candidate]:
    """Yield the candidates in one store, given the statements that write to stores of its kind.

    Among the keys that statements write, None stands for one that is computed.
    """
    keys_written_here = {write.key for fn, write in statements if _writes_to(store, write, fn)}
    if store.kind == "attribute":
        keys_written_here |= {key for key in contents if _is_cached_property(store.owner, key)}
    keys_written_anywhere = {write.key for _, write in statements}
    if not keys_written_here and not keys_written_anywhere:
        return

    held = {key: value for key, value in contents.items() if _may_be_kept(store, value)}
    for key, value in held.items():
        if key in keys_written_here:
            yield _Candidate(store, [key], is_written=True, is_certain=_is_a_result(value))
        elif key in keys_written_anywhere and isinstance(key, str) and _is_a_result(value):
            yield _Candidate(store, [key], is_written=False)
    if store.kind != "item":
        return

    has_computed_keys = None in keys_written_here
    if has_computed_keys:
        yield _Candidate(store, list(held), is_written=True)
    # A helper may fill a dict under a local name. Settings that are no results stay in it.
    may_be_aliased = any(
        write.key is None and write.holder in fn.__code__.co_varnames for fn, write in statements
    )
    if isinstance(store.owner, dict) and (has_computed_keys or may_be_aliased):
        results = [key for key, value in held.items() if _is_a_result(value)]
        yield _Candidate(store, results, is_written=False)


def _writes_during_calls(functions: Collection[FunctionType]) -> list[_FunctionWrite]:
    """Return the writes that a call may make.

    Those that set an object up are left out: in a constructor, or in a fitting method that none of
    the functions mentions.
    """
    mentioned: set[str] = set()
    for function in functions:
        mentioned.update(mentions(function.__code__).words)
    set_up = _CONSTRUCTORS | (_FITTING_METHODS - mentioned)
    found = []
    for function in functions:
        if function.__name__ not in set_up:
            found += [(function, write) for write in writes(function.__code__)]
    return found


def _writes_to(store: Store, write: Write, function: FunctionType) -> bool:
    """Whether a write in a function is to this store, as far as their names tell."""
    if store.kind == "variable":
        is_its_cell = any(store.holder is cell for cell in function.__closure__ or ())
        return is_its_cell or store.holder is function.__globals__
    # Every object is "self" in its own methods, so that name tells nothing.
    last_name = store.name.rpartition(".")[2]
    if write.holder == last_name and last_name not in ("", "self"):
        return True
    if store.kind != "attribute":
        return False
    # Otherwise it must be a method of the store's owner that writes to its own object or class.
    owner_class = store.owner if isinstance(store.owner, type) else type(store.owner)
    classes = owner_class.__mro__[:-1]  # without `object`
    is_method = any(function.__name__ in vars(base) for base in classes)
    names_for_itself = ("", "__class__", *function.__code__.co_varnames[:1])
    return is_method and write.holder in names_for_itself


def _is_cached_property(owner: object, key: str) -> bool:
    members = (vars(base).get(key) for base in type(owner).__mro__)
    return any(isinstance(member, functools.cached_property) for member in members)


def _may_be_kept(store: Store, value: object) -> bool:
    """Whether a store's value could be a cache: it is no blank, method, class or module."""
    is_blank = value is None or value is False
    is_method = isinstance(store.owner, type) and hasattr(type(value), "__get__")
    return not (is_blank or is_method or isinstance(value, type | ModuleType))


def _is_a_result(value: object) -> bool:
    """Whether a value looks computed from data. Whole numbers and text are more often settings."""
    if isinstance(value, tuple | list):
        return len(value) > 0 and _is_a_result(value[0])
    return isinstance(value, (float, np.generic, np.ndarray, *PANDAS)) or is_foreign(value)
