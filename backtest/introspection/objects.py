"""The one walker of objects: everything that a function or a model can reach.

The walk goes depth first, from a value to its *children*: the globals, closure and defaults of a
function, the items of a container, the attributes and methods of an object. It reads the user's
code, follows other libraries a little way, and does not read the *platform's* (Python, this
package and the numerical stack).

A module or an object may hold much that no code ever uses. So such a child has a *word*, its
attribute or key, and is visited only once some function on the walk mentions that word.

The order of the walk goes into the hashes that studies store, so it must not change.
"""

import functools
import gc
import inspect
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from importlib.util import resolve_name
from itertools import islice
from types import FunctionType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from backtest.data import PANDAS, is_foreign
from backtest.introspection.bytecode import mentions
from backtest.introspection.ownership import Globals, Owner, is_platform, owner_of, package_of

# Unless everything is asked for, only this many items of a container are visited. A longer one
# is most likely data, and would make the walk slow.
_MAX_ITEMS = 1000
# The walk follows a library this many functions deep: far enough to see what a library's function
# and its helper hold, without reading the whole library.
_MAX_LIBRARY_DEPTH = 2
# These methods count as mentioned from the start, since code that is not read calls them.
_CALLED_BY_LIBRARIES = frozenset(
    {
        *("fit", "fit_transform", "transform", "inverse_transform", "update"),
        *("predict", "predict_proba", "forecast", "weights"),
    }
)
_PLAIN = (str, bytes, int, float, NoneType)
_CODE_AND_SINGLE_VALUES = frozenset({FunctionType, ModuleType, property, bool, *_PLAIN})
# The objects of these packages hold nothing of the user's, except for what they wrap.
_OPAQUE_PACKAGES = (
    *("numpy", "pandas", "polars", "numba", "llvmlite"),
    *("logging", "unittest", "_pytest"),
)
_WRAPPED_ATTRIBUTES = ("__wrapped__", "py_func", "pyfunc", "obj")
# A static or class method, a property and a cached property keep their function in one of these.
_DESCRIPTOR_ATTRIBUTES = ("__func__", "fget", "func")


class Reached(NamedTuple):
    """A value that the walk has come to, and the way that led there."""

    name: str
    """How it is reached, as in ``settings['scaler'].mean_``."""
    value: Any
    variable: str
    """The name of the list or dict that it is in, or else its own name."""
    depth: int = 0
    """How many functions of libraries lie on the way to it."""
    passed: bool = True
    """Whether the root holds it, as opposed to naming it as a global or a part of a module."""
    cached: bool = False
    """Whether it is a result that `functools` has kept."""
    word: str | None = None
    """The attribute or key that some code must mention before it is visited, if there is one."""
    through: str = ""
    """The name of the first function on the way to it. Inside a function, names start anew."""

    def part(self, name: str, value: Any, word: str | None = None) -> "Reached":
        """Return a child that is a variable of its own, such as an attribute or a global."""
        return Reached(name, value, name, self.depth, self.passed, self.cached, word, self.through)

    def item(self, name: str, value: Any, word: str | None = None) -> "Reached":
        """Return a child that is an item of this container, and so shares its `variable`."""
        return self._replace(name=name, value=value, word=word)


def reachable(
    root: object,
    name: str = "",
    *,
    everything: bool = False,
    enters: Callable[[Reached], bool] | None = None,
) -> Iterator[Reached]:
    """Yield `root`, and then all that it holds or names. Nothing is walked until it is asked for.

    Parameters
    ----------
    name
        What to call the root in the names of its parts.
    everything
        Visit all items of containers, and also the attributes and keys that no code mentions.
        Those of modules, of functions and of what libraries hold must still be mentioned.
    enters
        If given, the walk looks only inside the values for which this returns True.
    """
    return _Walk(everything, enters).starting_at(Reached(name, root, name))


def reachable_objects(root: object, name: str = "", *, everything: bool = False) -> list[Reached]:
    """Return what is `reachable`, without the code and the single values, which are most of it.

    None of those is a table or a model.
    """
    return [
        found
        for found in reachable(root, name, everything=everything)
        if type(found.value) not in _CODE_AND_SINGLE_VALUES and not isinstance(found.value, type)
    ]


def held_by(root: object) -> Iterator[object]:
    """Yield all that an object holds, at any depth, in no set order and without reading any code.

    It follows attributes, items, closures and defaults, whether or not any code uses them. It stays
    out of classes, modules and functions' globals, which all copies of the object share, and out
    of tables and arrays. So it is far quicker than `reachable`, but gives no names.
    """
    seen: dict[int, object] = {}
    stack = [root]
    while stack:
        value = stack.pop()
        is_plain = isinstance(value, _PLAIN)
        if is_plain or id(value) in seen or isinstance(value, type | ModuleType):
            continue
        seen[id(value)] = value
        yield value
        if isinstance(value, FunctionType):
            stack += [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
        elif _is_opaque(type(value)):
            stack += map(attributes_of(value).get, _WRAPPED_ATTRIBUTES)
        else:
            stack += gc.get_referents(value)


def _is_opaque(kind: type) -> bool:
    return package_of(kind.__module__) in _OPAQUE_PACKAGES and is_platform(module_of(kind))


def are_of_the_platform(values: Collection[object]) -> bool:
    """Return whether some values' classes, and the functions among them, are the platform's."""
    modules = [module_of(kind) for kind in set(map(type, values))]
    modules += [value.__globals__ for value in values if isinstance(value, FunctionType)]
    return all(map(is_platform, modules))


def module_of(kind: type) -> Globals:
    """Return the namespace of the module in which a class was written.

    If that module is not loaded, the result holds only its `__name__`. For a class that names a
    module of the platform, it is the globals of the first function in its body, if it has one.
    """
    module = sys.modules.get(kind.__module__)
    namespace = vars(module) if module else {"__name__": kind.__module__}
    if not is_platform(namespace):
        return namespace
    # A class that `exec` made claims to be the platform's, but its methods have the true globals.
    return _globals_of_first_method(kind) or namespace


@functools.lru_cache(maxsize=4096)
def _globals_of_first_method(kind: type) -> Globals | None:
    for member in vars(kind).values():
        if isinstance(member, FunctionType):
            return member.__globals__
    return None


def attributes_of(value: object) -> dict[str, Any]:
    """Return what an object stores in its `__dict__` and its slots. No property is evaluated.

    The result is a new dict, in which a slot that is not set has the value None.
    """
    try:
        stored = object.__getattribute__(value, "__dict__")
    except AttributeError:
        stored = {}
    attributes = dict(stored) if isinstance(stored, dict) else {}
    kind: type = type(value)
    for slot in slot_names(kind):
        attributes[slot] = getattr(value, slot, None)
    return attributes


@functools.lru_cache(maxsize=4096)
def slot_names(kind: type) -> tuple[str, ...]:
    """Return the names under which a class and then its bases store their slots.

    A private slot comes mangled: `__table` in the class `Rule` is `_Rule__table`.
    """
    names = []
    for base in kind.__mro__:
        declared = vars(base).get("__slots__", ())
        if isinstance(declared, str):  # a single slot needs no tuple
            declared = [declared]
        for name in declared:
            if name in ("__dict__", "__weakref__"):
                continue
            is_private = name.startswith("__") and not name.endswith("__")
            names.append(f"_{base.__name__.lstrip('_')}{name}" if is_private else name)
    return tuple(names)


def is_dunder(name: str) -> bool:
    """Return whether a name starts with two underscores, as Python's own do, however it ends."""
    return name[:2] == "__"


class _Walk:
    """One walk. The arguments are those of `reachable`."""

    def __init__(self, everything: bool, enters: Callable[[Reached], bool] | None) -> None:
        self._everything = everything
        self._enters = enters
        self._mentioned: set[str] = set()
        self._passed_packages: set[str] = set()
        self._seen: dict[int, object] = {}

    def starting_at(self, root: Reached) -> Iterator[Reached]:
        """Yield each object once, and each string, bytes, int, float or None wherever it occurs.

        An object keeps the name of the first way that led to it. Children that wait for their word
        are taken up only when nothing else is left, and are never yielded if no code mentions it.
        """
        seen = self._seen
        stack = [root]
        waiting: list[Reached] = []  # for some code to mention their words
        while stack:
            found = stack.pop()
            if isinstance(found.value, _PLAIN):
                yield found
            elif id(found.value) not in seen:
                seen[id(found.value)] = found.value  # kept alive, or its id would be used again
                yield found
                self._push_children(found, stack, waiting)
            if not stack:
                asked_for = self._mentioned | _CALLED_BY_LIBRARIES
                stack = [child for child in waiting if child.word in asked_for]
                waiting = [child for child in waiting if child.word not in asked_for]

    def _push_children(self, parent: Reached, stack: list[Reached], waiting: list[Reached]) -> None:
        """Put each child on the stack, or among those that wait for their word to be mentioned."""
        only_mentioned = not self._everything or isinstance(parent.value, ModuleType | FunctionType)
        for child in reversed(self._children(parent)):
            is_in_a_library = child.depth > 0
            if child.word and (only_mentioned or is_in_a_library):
                waiting.append(child)
            else:
                stack.append(child)

    def _unseen(self, pairs: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
        """Leave out the named values that have been visited, as most of a library's soon are."""
        return [pair for pair in pairs if id(pair[1]) not in self._seen]

    def _owner(self, module: Globals, found: Reached) -> Owner:
        """Return whose code a module is. Code too deep in a library counts as the platform's.

        The package of anything that the user passed counts as the user's from then on.
        """
        if found.passed:
            self._passed_packages.add(package_of(module.get("__name__")))
        owner = owner_of(module, self._passed_packages)
        if owner == "library" and found.depth >= _MAX_LIBRARY_DEPTH:
            return "platform"
        return owner

    def _children(self, found: Reached) -> list[Reached]:
        """Return what a value holds or names directly, in the order in which to visit it."""
        if self._enters and not self._enters(found):
            return []
        name = found.name
        value = found.value
        if not found.through and isinstance(value, FunctionType | functools.partial):
            found = found._replace(through=name)
        if isinstance(value, FunctionType):
            return self._children_of_function(value, found)
        if isinstance(value, MethodType):
            return [found.part(name or "self", value.__self__), found.part(name, value.__func__)]
        if isinstance(value, functools.partial):
            keywords = [found.part(key, item) for key, item in value.keywords.items()]
            return [
                found.part(name, value.func),
                found.part("its arguments", value.args),
                *keywords,
            ]
        if isinstance(value, staticmethod | classmethod | property | functools.cached_property):
            return [found.part(name, getattr(value, key, None)) for key in _DESCRIPTOR_ATTRIBUTES]
        if isinstance(value, ModuleType):
            return self._children_of_module(value, found)
        if isinstance(value, Mapping):
            return self._children_of_mapping(value, found)
        if isinstance(value, list | tuple | deque):
            return self._children_of_sequence(value, found)
        return self._children_of_object(found)

    def _children_of_function(self, function: FunctionType, found: Reached) -> list[Reached]:
        """Return the variables from outside that a function reads, its defaults and attributes.

        Of a platform's function only the closure is taken, since it may wrap the user's.
        """
        owner = self._owner(function.__globals__, found)
        if owner == "platform":
            return _enclosed_variables(function, found)
        self._mentioned |= mentions(function.__code__).words
        if owner == "library":
            found = found._replace(depth=found.depth + 1)
        only_named = found._replace(passed=False) if found.passed else found
        unseen = self._unseen(_globals_read(function).items())
        children = [only_named.part(name, item) for name, item in unseen]
        children += [found.part(name, default) for name, default in _defaults(function).items()]
        for key, item in vars(function).items():
            if not is_dunder(key):
                children.append(found.part(f"{function.__name__}.{key}", item, word=key))
        return children + _enclosed_variables(function, found)

    def _children_of_module(self, module: ModuleType, found: Reached) -> list[Reached]:
        """Return a module's members, each to wait for its name. A platform's module gives none."""
        found = found._replace(passed=False)
        if self._owner(vars(module), found) == "platform":
            return []
        members = vars(module).items()
        return [found.part(f"{found.name}.{key}", item, word=key) for key, item in members]

    @property
    def _max_items(self) -> int | None:
        return None if self._everything else _MAX_ITEMS

    def _children_of_mapping(self, mapping: Mapping[Any, Any], found: Reached) -> list[Reached]:
        """Return a mapping's values, each named by its key.

        If the code seen so far mentions one of the keys, the mapping is taken to be read by literal
        keys, as settings are. A value is then visited only once its own key is mentioned, so that
        an unused table among the settings is not taken for captured data. A walk of everything, as
        for a hash, visits them all.
        """
        pairs = list(islice(mapping.items(), self._max_items))
        if not found.name:  # then the keys serve as the names
            return [found.part(str(key), item) for key, item in pairs]
        is_read_by_name = any(key in self._mentioned for key, _ in pairs)
        children = []
        for key, item in pairs:
            word = key if is_read_by_name and type(key) is str else None
            children.append(found.item(f"{found.name}[{key!r}]", item, word))
        return children

    def _children_of_sequence(self, sequence: Iterable[Any], found: Reached) -> list[Reached]:
        name = found.name
        children = []
        for at, item in enumerate(islice(sequence, self._max_items)):
            children.append(found.item(f"{name}[{at}]" if name else "", item))
        # A step of a pipeline, ("scale", scaler), is better called steps['scale'] than steps[0][1].
        if type(sequence) is tuple and len(sequence) > 1 and isinstance(sequence[0], str):
            container = name.rpartition("[")[0]
            step_name = f"{container}[{sequence[0]!r}]"
            return [children[0], *(child._replace(name=step_name) for child in children[1:])]
        return children

    def _children_of_object(self, found: Reached) -> list[Reached]:
        """Return the methods and attributes of an object or a class, or what a wrapper wraps."""
        name = found.name or "self"
        value = found.value
        is_class = isinstance(value, type)
        kind = value if is_class else type(value)
        stored = {} if is_class else attributes_of(value)
        if isinstance(value, np.ufunc):
            # One that `np.frompyfunc` made shows its function only to the garbage collector.
            functions = filter(inspect.isfunction, gc.get_referents(value))
            return [found.part(name, function) for function in functions]
        if _is_opaque(kind):
            return [found.part(name, stored[key]) for key in _WRAPPED_ATTRIBUTES if key in stored]
        if hasattr(kind, "cache_info"):  # a function under `functools.lru_cache`
            return [found.part(name, stored.get("__wrapped__")), *_cached_tables(found)]

        members = self._class_members(kind, found)
        if not is_class:
            members.pop("__init__", None)  # it has run, and what it kept is among the attributes
        # The platform's code is not read, so nothing tells which attributes its own classes use.
        is_read_by_name = bool(members) or kind is SimpleNamespace
        pairs = _members_and_attributes(members, stored)
        if not self._everything:  # a walk of everything makes hashes, which studies have stored
            pairs += self._methods_behind_super(kind, found, members)
        children = []
        for key, item in self._unseen(pairs):
            word = key if is_read_by_name and not is_dunder(key) else None
            children.append(found.part(f"{name}.{key}", item, word))
        return children

    def _class_members(self, kind: type, found: Reached) -> dict[str, Any]:
        """Return the methods and constants of a class and its bases, without the platform's."""
        members = {}
        for base in reversed(kind.__mro__):
            if self._owner(module_of(base), found) == "platform":
                continue
            for key, member in vars(base).items():
                if callable(member) or not is_dunder(key):
                    members[key] = member
        return members

    def _methods_behind_super(
        self, kind: type, found: Reached, members: dict[str, Any]
    ) -> list[tuple[str, Any]]:
        """Return the overridden methods of a class's bases, where the override calls `super`."""
        pairs = []
        for key, member in members.items():
            if not (isinstance(member, FunctionType) and "super" in member.__code__.co_names):
                continue
            for base in kind.__mro__:
                overridden = vars(base).get(key, member)
                if overridden is not member and self._owner(module_of(base), found) != "platform":
                    pairs.append((key, overridden))
        return pairs


def _members_and_attributes(
    members: dict[str, Any], stored: dict[str, Any]
) -> list[tuple[str, Any]]:
    """Return the names and values of a class's members, overridden by an object's attributes.

    A cached property's result would hide the code that made it, and so what that code read. Such
    a name is listed twice.
    """
    pairs = list((members | stored).items())
    for key, member in members.items():
        if key in stored and isinstance(member, functools.cached_property):
            pairs.append((key, member))
    return pairs


def _defaults(function: FunctionType) -> dict[str, Any]:
    """Return the default of each parameter that has one, in the parameters' order."""
    if "__signature__" in vars(function):  # a decorator has said what the parameters are
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        return {one.name: one.default for one in parameters if one.default is not one.empty}
    if not (function.__defaults__ or function.__kwdefaults__):
        return {}
    # A signature is slow to make, and the code object has the same names.
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    values = function.__defaults__ or ()
    defaults = dict(zip(reversed(names[: code.co_argcount]), reversed(values), strict=False))
    defaults |= function.__kwdefaults__ or {}
    return {name: defaults[name] for name in names if name in defaults}


def _enclosed_variables(function: FunctionType, found: Reached) -> list[Reached]:
    """Return the variables of enclosing functions that a function reads."""
    code = function.__code__
    children = []
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        # A cell whose variable is not set yet refers to nothing.
        if name in mentions(code).variables and gc.get_referents(cell):
            children.append(found.part(name, cell.cell_contents))
    return children


def _globals_read(function: FunctionType) -> dict[str, Any]:
    """Return the globals that a function reads, and the loaded modules that it imports, by name."""
    code = function.__code__
    namespace = function.__globals__
    mentioned = mentions(code)
    names = (mentioned.variables & namespace.keys()).difference(code.co_freevars)
    values = {name: namespace[name] for name in sorted(names)}
    package = namespace.get("__package__")
    for module, n_dots in sorted(mentioned.modules):
        if n_dots and not package:  # a relative import, which cannot work outside a package
            continue
        try:
            name = resolve_name("." * n_dots + module, package)
        except ImportError:  # it reaches above its top package, and the code may catch that
            continue
        if name in sys.modules:
            values[name] = sys.modules[name]
    return values


def _cached_tables(found: Reached) -> list[Reached]:
    """Return the tables and arrays among the results that a `functools` cache has kept.

    Each is marked as `cached`. Other results are left out, and a table inside one is not found.
    """
    # The cache shows them only to the garbage collector: in a dict, or else one by one.
    results: list[object] = []
    for referent in gc.get_referents(found.value):
        if type(referent) is dict:
            results.extend(referent.values())
        else:
            results.append(referent)
    cache = found._replace(cached=True)
    tables = [one for one in results if isinstance(one, (*PANDAS, np.ndarray)) or is_foreign(one)]
    return [cache.part(f"the cache of {found.name}", table) for table in tables]
