"""What code can keep from one call to the next, and how to put that back as it was.

A *store* is anything in which code can leave a value: a module's globals, a closure, an object's
attributes, a dict, a list, a set or a small array. A *state* is a shallow copy of every store
that some code can reach. The *platform* is Python, this package and the numerical stack; its
modules, classes and functions are never taken as stores.
"""

import functools
from collections import UserDict, deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from backtest.introspection.bytecode import mentions, writes
from backtest.introspection.fitted import can_be_fitted
from backtest.introspection.objects import Reached, is_dunder, module_of, reachable, slot_names
from backtest.introspection.ownership import Globals, is_platform, owner_of, package_of

Contents = dict[Any, Any]
"""What a store holds, by key. The values are the objects themselves, not copies."""
ABSENT: Any = object()
"""Stands for the value of a key or an attribute that is not there."""

# Other mappings may stand for a file or a server, which must not be written to.
_MAPPINGS = (dict, UserDict, WeakKeyDictionary, WeakValueDictionary)
_DESCRIPTORS = (property, staticmethod, classmethod, functools.cached_property)
# The class of a function under `functools.cache` or `lru_cache`, which has no public name.
_CACHED_FUNCTION: Any = type(functools.cache(len))
# An array is copied to be put back later. Above a megabyte it is taken for data, not for state.
_MAX_ARRAY_BYTES = 1_000_000


@dataclass(frozen=True, eq=False)
class Store:
    """Something that holds values by key.

    This class serves for a namespace: a module's globals or an object's `__dict__`. Its
    subclasses read and write the other kinds of store.
    """

    kind: Literal["variable", "attribute", "item"]
    """How code writes to it: ``x = ...``, ``owner.x = ...`` or ``owner[x] = ...``."""
    name: str
    """What the code calls the owner or the enclosing variable. Empty for a function's globals."""
    owner: Any
    """The object that the code sees."""
    holder: Any
    """Where the values lie, which for most objects is their `__dict__`."""
    only: Collection[str] | None = None
    """The keys that count. If it is None, all count but those in `skipped`."""
    skipped: Collection[str] = ()

    def name_of(self, key: Any) -> str:
        """Return what a message calls the value under a key. An item goes by its container."""
        if self.kind == "item":
            return self.name
        if self.kind == "attribute":
            return f"{self.name}.{key}"
        variable: str = key
        return variable

    def read(self) -> Contents:
        """Return a new dict of what it holds now, under just the keys that count."""
        if self.only is not None:
            return {key: self.holder[key] for key in self.only if key in self.holder}
        if not self.skipped and type(self.holder) is dict:
            return self.holder.copy()  # many times faster, since no key is hashed again
        return {key: item for key, item in self.holder.items() if key not in self.skipped}

    def write(self, contents: Contents) -> None:
        """Make it hold just these contents, which have the form that `read` gives.

        A key that counts and is not among them is deleted. Keys that do not count are left alone.
        """
        for key in self.read().keys() - contents.keys():
            del self.holder[key]
        self.holder.update(contents)


class _Items(Store):
    """A mapping. Its order is put back too, since a cache may drop its oldest entry."""

    def write(self, contents: Contents) -> None:
        self.holder.clear()
        for key, item in contents.items():
            self.holder[key] = item


class _Sequence(Store):
    """A list or a deque, whose keys are its positions."""

    def read(self) -> Contents:
        return dict(enumerate(self.holder))

    def write(self, contents: Contents) -> None:
        self.holder.clear()
        self.holder.extend(contents.values())


class _Set(Store):
    """A set, whose keys are its members."""

    def read(self) -> Contents:
        return dict.fromkeys(self.holder, True)

    def write(self, contents: Contents) -> None:
        self.holder.clear()
        self.holder.update(contents)


class _Array(Store):
    """A numpy array, whose bytes are all kept under one key."""

    def read(self) -> Contents:
        return {"bytes": self.holder.tobytes()}

    def write(self, contents: Contents) -> None:
        values = np.frombuffer(contents["bytes"], self.holder.dtype)
        self.holder[...] = values.reshape(self.holder.shape)


class _Cell(Store):
    """A variable of an enclosing function."""

    def read(self) -> Contents:
        try:
            return {self.name: self.holder.cell_contents}
        except ValueError:  # it is not set
            return {}

    def write(self, contents: Contents) -> None:
        if contents:
            self.holder.cell_contents = contents[self.name]
        else:
            del self.holder.cell_contents


class _Class(Store):
    """The attributes of a class. They are written past any `__setattr__` of its metaclass."""

    def read(self) -> Contents:
        held = vars(self.holder).items()
        return {key: item for key, item in held if not is_dunder(key) and key not in self.skipped}

    def write(self, contents: Contents) -> None:
        for key in changed_keys(self.read(), contents):
            if key in contents:
                type.__setattr__(self.holder, key, contents[key])
            else:
                type.__delattr__(self.holder, key)


class _Slots(Store):
    """The attributes of an object that lie in `__slots__`."""

    def read(self) -> Contents:
        contents = {}
        for key in self.only or ():
            with suppress(AttributeError):  # it is not set
                contents[key] = object.__getattribute__(self.holder, key)
        return contents

    def write(self, contents: Contents) -> None:
        for key in self.read().keys() - contents.keys():
            object.__delattr__(self.holder, key)
        for key, item in contents.items():
            object.__setattr__(self.holder, key, item)


class StoreKey(NamedTuple):
    """One key of one store. It compares equal across states, whose `Store` objects differ."""

    holder: int
    """The `id` of the store's holder."""
    key: Any

    @classmethod
    def of(cls, store: Store, key: Any) -> "StoreKey":
        return cls(id(store.holder), key)


@dataclass(frozen=True, eq=False)
class State:
    """The contents, at one moment, of every store that some code reads.

    A log or a counter that the code only adds to is no part of it.
    """

    contents: Mapping[Store, Contents]
    functions: list[FunctionType]
    """The code that was reached, without the platform's."""
    caches: Mapping[str, Any]
    """The user's functions under `functools.cache` or `lru_cache`, by name."""

    @classmethod
    def of(cls, code: object) -> "State":
        """Return the present state of a function, or of any object that can be called or fitted."""
        survey = _Survey(code)
        contents = {store: store.read() for store in survey.stores()}
        return cls(contents, survey.functions, survey.caches())

    def now(self) -> "State":
        """Return a new state with what the same stores hold now. No new stores are looked for."""
        return replace(self, contents={store: store.read() for store in self.contents})

    def with_values(self, store: Store, values: Contents) -> "State":
        """Return a copy of this state with other values under some keys of a store.

        A key whose value is `ABSENT` is removed. A key that the store lacks is not added. The real
        store is not written to until the copy is put `in_place`.
        """
        contents = dict(self.contents)
        for other, held in self.contents.items():
            if other.holder is store.holder:  # functions of one module share their globals
                merged = {key: values.get(key, item) for key, item in held.items()}
                contents[other] = {key: item for key, item in merged.items() if item is not ABSENT}
        return replace(self, contents=contents)

    def changes(self, later: "State") -> Iterator[tuple[Store, Any]]:
        """Yield each store and key that differs in `later`, which must come from `self.now()`."""
        for store, contents in self.contents.items():
            for key in changed_keys(contents, later.contents[store]):
                yield store, key

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Put this state into the real stores for the length of a ``with`` block.

        Each of its `caches` that a store holds is swapped for an empty one. On leaving, even by an
        error, the stores get back what they held on entering, so whatever the block wrote to them
        is undone too.
        """
        present = self.now()
        try:
            self._with_empty_caches()._restore()
            yield
        finally:
            present._restore()

    def _restore(self) -> None:
        for store, contents in self.contents.items():
            if changed_keys(store.read(), contents):
                store.write(contents)

    def _with_empty_caches(self) -> "State":
        """Return this state with a new, empty cache in place of each cached function.

        The real caches are not cleared, since their entries could not be put back.
        """
        if not self.caches:
            return self
        empty = {id(cache): _cached_anew(cache) for cache in self.caches.values()}
        contents = {}
        for store, held in self.contents.items():
            contents[store] = {key: _with_cache_replaced(item, empty) for key, item in held.items()}
        return replace(self, contents=contents)


def changed_keys(old: Contents, new: Contents) -> list[Any]:
    """Return the keys that have come, gone or been given another object.

    Values are compared by identity, except that bytes go by equality. So an equal copy is a change,
    and a list that was changed in place is none.
    """
    return [key for key in old | new if not _is_same(old.get(key, ABSENT), new.get(key, ABSENT))]


def _is_same(old: object, new: object) -> bool:
    if old is new:
        return True
    # An array's bytes are a new object each time that they are read.
    return type(old) is bytes and type(new) is bytes and old == new


def _cached_anew(cached_function: Any) -> Any:
    """Return the same function under an empty cache with the same settings."""
    decorator = functools.lru_cache(**cached_function.cache_parameters())
    return decorator(cached_function.__wrapped__)


def _with_cache_replaced(value: Any, replacements: Mapping[int, Any]) -> Any:
    """Return the replacement for a cached function, found by its `id`. Any other value stays.

    One that is under `property`, `staticmethod` or `classmethod` gets the same decorator.
    """
    kind = type(value)
    if kind is property and id(value.fget) in replacements:
        return value.getter(replacements[id(value.fget)])
    if kind in (staticmethod, classmethod) and id(value.__func__) in replacements:
        return kind(replacements[id(value.__func__)])
    return replacements.get(id(value), value)


class _Survey:
    """One walk from some code, which finds its stores, its functions and its caches.

    It stays out of the objects of libraries, such as connections, which must not be rolled back.
    Models are the exception.
    """

    def __init__(self, code: object) -> None:
        self._passed_packages: set[str] = set()
        self._reached = list(reachable(code, enters=self._enters))
        values = [found.value for found in self._reached]
        functions = [value for value in values if isinstance(value, FunctionType)]
        self.functions = [one for one in functions if not is_platform(one.__globals__)]

        self._read_attributes: set[str] = set()
        assigned_attributes = set()
        for function in self.functions:
            self._read_attributes |= mentions(function.__code__).words
            for write in writes(function.__code__):
                if write.kind == "attribute":
                    assigned_attributes.add(write.key)
        # What is assigned and never read cannot affect a later call.
        self._never_read = {str(key) for key in assigned_attributes - self._read_attributes}

    def caches(self) -> dict[str, Any]:
        """Return the user's functions that are under a `functools` cache, by name.

        One that the walk reached without a name, as it does the root, is called "its cache".
        """
        caches = {}
        for found in self._reached:
            if not isinstance(found.value, _CACHED_FUNCTION):
                continue
            module = getattr(found.value.__wrapped__, "__globals__", {})
            if self._is_users(module):
                caches[found.name or "its cache"] = found.value
        return caches

    def stores(self) -> Iterator[Store]:
        """Yield the stores of all that was reached, and then those of the user's classes."""
        classes: list[type] = []
        for found in self._reached:
            name = found.name or "self"
            value = found.value
            if isinstance(value, FunctionType):
                yield from self._stores_of_function(value)
            elif isinstance(value, ModuleType):
                if not is_platform(vars(value)):
                    yield Store("attribute", name, value, vars(value), only=self._read_attributes)
            elif isinstance(value, type):
                classes += value.__mro__
            else:
                items = _store_of_items(name, value)
                if items is not None:
                    yield items
                if self._has_state_in_attributes(value):
                    yield from self._stores_of_attributes(name, value)
                    classes += type(value).__mro__
        for kind in dict.fromkeys(classes):
            if self._is_users(module_of(kind)):
                yield _Class("attribute", kind.__name__, kind, kind, skipped=self._never_read)

    def _stores_of_function(self, function: FunctionType) -> Iterator[Store]:
        """Yield the globals and enclosing variables that a function reads, and its attributes."""
        if is_platform(function.__globals__):
            return
        code = function.__code__
        variables_read = mentions(code).variables
        globals_read = variables_read - set(code.co_freevars)
        yield Store("variable", "", function, function.__globals__, only=globals_read)
        cells: tuple[CellType, ...] = function.__closure__ or ()
        for name, cell in zip(code.co_freevars, cells, strict=True):
            if name in variables_read:
                yield _Cell("variable", name, function, cell)
        attributes = vars(function)
        yield Store(
            "attribute", function.__name__, function, attributes, only=self._read_attributes
        )

    def _stores_of_attributes(self, name: str, value: object) -> Iterator[Store]:
        """Yield an object's `__dict__` and its slots, as far as it has them."""
        with suppress(AttributeError):  # it has only slots
            attributes = object.__getattribute__(value, "__dict__")
            yield Store("attribute", name, value, attributes, skipped=self._never_read)
        kind: type = type(value)
        slots = set(slot_names(kind))
        if slots:
            yield _Slots("attribute", name, value, value, only=slots - self._never_read)

    def _enters(self, found: Reached) -> bool:
        """Return whether the walk is to look inside a value, and note the packages passed."""
        value = found.value
        if found.passed:  # what the user passed is theirs, even if it is installed
            is_function = isinstance(value, FunctionType)
            module = value.__globals__ if is_function else module_of(type(value))
            self._passed_packages.add(package_of(module.get("__name__")))
        is_container = isinstance(value, (list, tuple, deque, *_MAPPINGS))
        is_code = callable(value) or isinstance(value, (ModuleType, *_DESCRIPTORS))
        return is_container or is_code or self._has_state_in_attributes(value)

    def _has_state_in_attributes(self, value: object) -> bool:
        """Return whether a value is a plain namespace, a model, or an object of the user's."""
        if isinstance(value, SimpleNamespace) or can_be_fitted(value):
            return True
        return self._is_users(module_of(type(value)))

    def _is_users(self, module: Globals) -> bool:
        return owner_of(module, self._passed_packages) == "user"


def _store_of_items(name: str, value: object) -> Store | None:
    """Return the store of a container's items, or None if they cannot be put back.

    There is one for a list, a deque, a set and the mappings in `_MAPPINGS`. An array has one only
    if it is a plain, writeable array of real numbers or flags, and neither empty nor large.
    """
    if isinstance(value, _MAPPINGS):
        return _Items("item", name, value, value)
    if isinstance(value, list | deque):
        return _Sequence("item", name, value, value)
    if isinstance(value, set):
        return _Set("item", name, value, value)
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        is_small = 0 < value.nbytes <= _MAX_ARRAY_BYTES
        if is_small and value.flags.writeable:
            return _Array("item", name, value, value)
    return None
