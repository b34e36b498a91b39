"""What code can keep from one call to the next, and how to put that back as it was."""

import functools
from collections import UserDict, deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from types import CellType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from backtest.introspection.bytecode import mentions, writes
from backtest.introspection.fitted import can_be_fitted
from backtest.introspection.objects import Reached, module_of, reachable
from backtest.introspection.ownership import Globals, is_platform, owner_of, package_of

Contents = dict[Any, Any]
ABSENT: Any = object()
"""Stands for the value of a key or an attribute that is not there."""

# Other mappings may stand for a file or a server, which must not be written to.
_MAPPINGS = (dict, UserDict, WeakKeyDictionary, WeakValueDictionary)
_DESCRIPTORS = (property, staticmethod, classmethod, functools.cached_property)
_CACHE: Any = type(functools.cache(len))
# An array is copied to be put back later. Above a megabyte it is taken for data, not for state.
_MOST_ARRAY_BYTES = 1_000_000


@dataclass(frozen=True, eq=False)
class Store:
    """Something that holds values by key. This one is a dict, or the dict behind a namespace."""

    kind: Literal["variable", "attribute", "item"]
    name: str
    owner: Any
    """The object that the code sees."""
    holder: Any
    """Where the values lie, which for most objects is their `__dict__`."""
    only: Collection[str] | None = None
    skipped: Collection[str] = ()

    def name_of(self, key: Any) -> str:
        if self.kind == "item":
            return self.name
        return key if self.kind == "variable" else f"{self.name}.{key}"

    def read(self) -> Contents:
        if self.only is not None:
            return {key: self.holder[key] for key in self.only if key in self.holder}
        return {key: item for key, item in self.holder.items() if key not in self.skipped}

    def write(self, contents: Contents) -> None:
        for key in self.read().keys() - contents.keys():
            del self.holder[key]
        self.holder.update(contents)


class _Items(Store):
    """A mapping. Its order counts, since a cache may drop its oldest entry."""

    def write(self, contents: Contents) -> None:
        self.holder.clear()
        for key, item in contents.items():
            self.holder[key] = item


class _Sequence(Store):
    def read(self) -> Contents:
        return dict(enumerate(self.holder))

    def write(self, contents: Contents) -> None:
        self.holder.clear()
        self.holder.extend(contents.values())


class _Set(Store):
    def read(self) -> Contents:
        return dict.fromkeys(self.holder, True)

    def write(self, contents: Contents) -> None:
        self.holder.clear()
        self.holder.update(contents)


class _Array(Store):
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
    def read(self) -> Contents:
        held = vars(self.holder).items()
        return {key: item for key, item in held if key[:2] != "__" and key not in self.skipped}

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


class Slot(NamedTuple):
    """One place in a store, the same from one walk to the next."""

    holder: int
    key: Any

    @classmethod
    def of(cls, store: Store, key: Any) -> "Slot":
        return cls(id(store.holder), key)


@dataclass(frozen=True, eq=False)
class State:
    """What each store that some code reads held at one moment.

    A log or a counter that the code only adds to is no part of it.
    """

    contents: Mapping[Store, Contents]
    functions: list[FunctionType]
    """The code that was reached, without the platform's."""
    caches: Mapping[str, Any]
    """The user's functions under `functools.cache` or `lru_cache`, by name."""

    @classmethod
    def of(cls, code: object) -> "State":
        survey = _Survey(code)
        contents = {store: store.read() for store in survey.stores()}
        return cls(contents, survey.functions, survey.caches())

    def now(self) -> "State":
        """What the same stores hold now."""
        return replace(self, contents={store: store.read() for store in self.contents})

    def with_values(self, store: Store, values: Contents) -> "State":
        """This state with some other values in a store. A key that is given `ABSENT` goes."""
        contents = dict(self.contents)
        for other, held in self.contents.items():
            if other.holder is store.holder:  # functions of one module share their globals
                merged = {key: values.get(key, item) for key, item in held.items()}
                contents[other] = {key: item for key, item in merged.items() if item is not ABSENT}
        return replace(self, contents=contents)

    def changes(self, later: "State") -> Iterator[tuple[Store, Any]]:
        """The stores and keys at which a result of `now` differs."""
        for store, contents in self.contents.items():
            for key in changed_keys(contents, later.contents[store]):
                yield store, key

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Go back to this state, with empty caches. Afterwards all is as it was just before."""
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
        """A cache that is cleared cannot be filled again, so a new one stands in for it."""
        if not self.caches:
            return self
        empty = {id(cache): _empty_twin(cache) for cache in self.caches.values()}
        contents = {
            store: {key: _replaced(item, empty) for key, item in held.items()}
            for store, held in self.contents.items()
        }
        return replace(self, contents=contents)


def changed_keys(old: Contents, new: Contents) -> list[Any]:
    """The keys that have come, gone or been given another object."""
    return [key for key in old | new if not _is_same(old.get(key, ABSENT), new.get(key, ABSENT))]


def _is_same(old: object, new: object) -> bool:
    return old is new or (type(old) is bytes and type(new) is bytes and old == new)


def _empty_twin(cache: Any) -> Any:
    return functools.lru_cache(**cache.cache_parameters())(cache.__wrapped__)


def _replaced(value: Any, twins: Mapping[int, Any]) -> Any:
    """A cache's twin, under the same decorator if it has one. Any other value stays."""
    kind = type(value)
    if kind is property and id(value.fget) in twins:
        return value.getter(twins[id(value.fget)])
    if kind in (staticmethod, classmethod) and id(value.__func__) in twins:
        return kind(twins[id(value.__func__)])
    return twins.get(id(value), value)


class _Survey:
    """One walk from some code. It stays out of other people's objects, such as connections."""

    def __init__(self, code: object) -> None:
        self._packages: set[str] = set()
        self._found = list(reachable(code, enters=self._enters))
        self.functions = [
            found.value
            for found in self._found
            if isinstance(found.value, FunctionType) and not is_platform(found.value.__globals__)
        ]
        codes = [function.__code__ for function in self.functions]
        self._words = {word for one in codes for word in mentions(one).words}
        assigned = {w.key for one in codes for w in writes(one) if w.kind == "attribute"}
        self._never_read = {str(key) for key in assigned - self._words}

    def caches(self) -> dict[str, Any]:
        return {
            found.name or "its cache": found.value
            for found in self._found
            if isinstance(found.value, _CACHE)
            and self._is_users(getattr(found.value.__wrapped__, "__globals__", {}))
        }

    def stores(self) -> Iterator[Store]:
        classes: dict[type, None] = {}
        for found in self._found:
            name, value = found.name or "self", found.value
            if isinstance(value, FunctionType):
                yield from self._of_function(value)
            elif isinstance(value, ModuleType):
                if not is_platform(vars(value)):
                    yield Store("attribute", name, value, vars(value), only=self._words)
            elif isinstance(value, type):
                classes |= dict.fromkeys(value.__mro__)
            else:
                yield from _of_container(name, value)
                if self._keeps_attributes(value):
                    yield from self._of_object(name, value)
                    classes |= dict.fromkeys(type(value).__mro__)
        for kind in classes:
            if self._is_users(module_of(kind)):
                yield _Class("attribute", kind.__name__, kind, kind, skipped=self._never_read)

    def _of_function(self, function: FunctionType) -> Iterator[Store]:
        if is_platform(function.__globals__):
            return
        code = function.__code__
        read = mentions(code).variables
        names = read - set(code.co_freevars)
        yield Store("variable", "", function, function.__globals__, only=names)
        cells: tuple[CellType, ...] = function.__closure__ or ()
        for name, cell in zip(code.co_freevars, cells, strict=True):
            if name in read:
                yield _Cell("variable", name, function, cell)
        yield Store("attribute", function.__name__, function, vars(function), only=self._words)

    def _of_object(self, name: str, value: object) -> Iterator[Store]:
        with suppress(AttributeError):  # it has only slots
            held = object.__getattribute__(value, "__dict__")
            yield Store("attribute", name, value, held, skipped=self._never_read)
        slots = {
            key
            for base in type(value).__mro__
            if "__slots__" in vars(base)
            for key, member in vars(base).items()
            if isinstance(member, MemberDescriptorType)
        }
        if slots:
            yield _Slots("attribute", name, value, value, only=slots - self._never_read)

    def _enters(self, found: Reached) -> bool:
        value = found.value
        if found.passed:  # what the user passed is theirs, even if it is installed
            is_function = isinstance(value, FunctionType)
            module = value.__globals__ if is_function else module_of(type(value))
            self._packages.add(package_of(module.get("__name__")))
        is_container = isinstance(value, (list, tuple, deque, *_MAPPINGS))
        is_code = callable(value) or isinstance(value, (ModuleType, *_DESCRIPTORS))
        return is_container or is_code or self._keeps_attributes(value)

    def _keeps_attributes(self, value: object) -> bool:
        if isinstance(value, SimpleNamespace) or can_be_fitted(value):
            return True
        return self._is_users(module_of(type(value)))

    def _is_users(self, module: Globals) -> bool:
        return owner_of(module, self._packages) == "user"


def _of_container(name: str, value: Any) -> Iterator[Store]:
    if isinstance(value, _MAPPINGS):
        yield _Items("item", name, value, value)
    elif isinstance(value, list | deque):
        yield _Sequence("item", name, value, value)
    elif isinstance(value, set):
        yield _Set("item", name, value, value)
    elif type(value) is np.ndarray and value.dtype.kind in "biuf":
        is_small = 0 < value.nbytes <= _MOST_ARRAY_BYTES
        if is_small and value.flags.writeable:
            yield _Array("item", name, value, value)
