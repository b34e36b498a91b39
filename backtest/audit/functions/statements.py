"""What each statement of a source file reads and writes, from its syntax."""

import ast
import functools
import linecache
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

_BODIES = ("body", "orelse", "finalbody", "handlers", "cases")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Formula(NamedTuple):
    """The expression from which a statement makes one named column."""

    line: int
    reads: frozenset[str]
    mentions: frozenset[str]


@dataclass(frozen=True, eq=False)
class Statement:
    """A simple statement, or the header of a compound one."""

    line: int
    reads: frozenset[str]
    mentions: frozenset[str] = frozenset()
    """The keys and attributes that it reads, some of which pick columns."""
    binds: frozenset[str] = frozenset()
    changes: frozenset[str] = frozenset()
    """The names whose objects it writes into."""
    calls_on: frozenset[str] = frozenset()
    """The names whose methods it calls. Fitting changes a model in this way."""
    header: "Statement | None" = None
    """The `if`, `for` or `while` that decides whether it runs."""
    loops: bool = False
    formulas: Mapping[Hashable, Formula] = field(default_factory=dict)


class Statements:
    """The statements of the code that one trace meets."""

    def __init__(self) -> None:
        self._files: dict[str, dict[int, Statement]] = {}
        self._guessed: dict[tuple[CodeType, int], Statement] = {}

    def statement(self, code: CodeType, line: int) -> Statement:
        file = code.co_filename
        if file not in self._files:
            linecache.checkcache(file)
            self._files[file] = _parse("".join(linecache.getlines(file)))
        found = self._files[file].get(line)
        if found and not code.co_name.startswith("<"):
            return found
        # A lambda, a comprehension, or code without source: it may touch any of its names.
        if (code, line) not in self._guessed:
            names = frozenset(code.co_varnames + code.co_freevars + code.co_cellvars)
            words = frozenset(word for word in code.co_consts + code.co_names if type(word) is str)
            binds = frozenset() if code.co_name.startswith("<") else names
            self._guessed[code, line] = Statement(line, names, words, binds)
        return self._guessed[code, line]


@functools.lru_cache(maxsize=64)
def _parse(text: str) -> dict[int, Statement]:
    by_line: dict[int, Statement] = {}

    def visit(node: ast.AST, header: Statement | None) -> None:
        if isinstance(node, ast.stmt):
            own = [
                part
                for name, value in ast.iter_fields(node)
                if name not in _BODIES
                for part in _nodes(value)
            ]
            statement = _describe(node, own, header)
            simple = not any(hasattr(node, name) for name in _BODIES)
            lines = [getattr(part, "end_lineno", 0) or 0 for part in [node] * simple + own]
            by_line.update(
                dict.fromkeys(range(node.lineno, max([node.lineno, *lines]) + 1), statement)
            )
            header = statement if isinstance(node, ast.If | ast.For | ast.While) else header
        for name in _BODIES:
            for child in getattr(node, name, ()):
                visit(child, None if isinstance(node, _DEFINITIONS) else header)

    try:
        visit(ast.parse(text), None)
    except SyntaxError:  # a notebook cell with magics, or a file edited since it was imported
        return {}
    return by_line


def _nodes(value: object) -> Iterator[ast.AST]:
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, ast.AST):
            yield from ast.walk(item)


def _describe(node: ast.stmt, parts: list[ast.AST], header: Statement | None) -> Statement:
    names = [part for part in parts if isinstance(part, ast.Name)]
    binds = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    reads = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    stores = [
        part
        for part in parts
        if isinstance(part, ast.Subscript | ast.Attribute) and not isinstance(part.ctx, ast.Load)
    ]
    written = set() if isinstance(node, ast.AugAssign) else {p for s in stores for p in ast.walk(s)}
    read = [part for part in parts if part not in written]
    keys = [key for p in read if isinstance(p, ast.Subscript) for key in ast.walk(p.slice)]
    words = {k.value for k in keys if isinstance(k, ast.Constant) and isinstance(k.value, str)}
    methods = [
        p.func for p in parts if isinstance(p, ast.Call) and isinstance(p.func, ast.Attribute)
    ]
    calls_on = set(map(_root, methods))
    changes = set(map(_root, stores)) | (calls_on if isinstance(node, ast.Expr) else set())
    return Statement(
        node.lineno,
        frozenset(reads | binds if isinstance(node, ast.AugAssign) else reads),
        frozenset(words | {part.attr for part in read if isinstance(part, ast.Attribute)}),
        frozenset(binds),
        frozenset(changes),
        frozenset(calls_on),
        header,
        isinstance(node, ast.For | ast.While),
        {label: _formula(value) for label, value in _named_columns([node, *parts])},
    )


def _named_columns(parts: list[ast.AST]) -> Iterator[tuple[Hashable, ast.expr]]:
    """As in ``df["a"] = x``, ``{"a": x}``, ``assign(a=x)`` and polars' ``x.alias("a")``."""
    for part in parts:
        match part:
            case ast.Assign(targets=[ast.Subscript(slice=ast.Constant(label))], value=value):
                yield label, value
            case ast.Dict(keys=keys, values=values):
                pairs = zip(keys, values, strict=True)
                yield from ((k.value, v) for k, v in pairs if isinstance(k, ast.Constant))
            case ast.Call(func=ast.Attribute(value, "alias"), args=[ast.Constant(label)]):
                yield label, value
            case ast.Call(func=ast.Attribute(attr="assign" | "with_columns" | "select")):
                yield from ((keyword.arg, keyword.value) for keyword in part.keywords)


def _formula(value: ast.expr) -> Formula:
    parts = list(ast.walk(value))
    words = {p.value for p in parts if isinstance(p, ast.Constant) and isinstance(p.value, str)}
    return Formula(
        value.lineno,
        frozenset(part.id for part in parts if isinstance(part, ast.Name)),
        frozenset(words | {part.attr for part in parts if isinstance(part, ast.Attribute)}),
    )


def _root(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
