"""Work out from its syntax what each statement of a source file reads and writes."""

import ast
import functools
import linecache
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

# The fields of a syntax node that hold the statements nested in it.
_BODIES = ("body", "orelse", "finalbody", "handlers", "cases")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# An audit traces the same few files many times, so this many are kept parsed.
_FILES_CACHED = 64


class Formula(NamedTuple):
    """The expression from which a statement makes one named column."""

    line: int
    reads: frozenset[str]
    """The variables in it."""
    mentions: frozenset[str]
    """The strings and attribute names in it, some of which pick columns."""


@dataclass(frozen=True, eq=False)
class Statement:
    """A simple statement, or the header of a compound one without its body."""

    line: int
    """Its first line."""
    reads: frozenset[str]
    """The variables that it reads."""
    mentions: frozenset[str] = frozenset()
    """The keys and attributes that it reads, some of which pick columns."""
    binds: frozenset[str] = frozenset()
    """The variables that it assigns to."""
    changes: frozenset[str] = frozenset()
    """The variables whose objects it writes into, as ``df["a"] = x`` and ``rows.append(x)`` do."""
    calls_on: frozenset[str] = frozenset()
    """The variables whose methods it calls. Fitting changes a model in this way."""
    header: "Statement | None" = None
    """The `if`, `for` or `while` that decides whether it runs."""
    is_loop: bool = False
    formulas: Mapping[Hashable, Formula] = field(default_factory=dict)
    """The columns that it makes, by name."""


class StatementFinder:
    """Finds the statement at a line of running code, and gives the same object for it each time."""

    def __init__(self) -> None:
        self._by_file: dict[str, dict[int, Statement]] = {}
        self._guessed: dict[tuple[CodeType, int], Statement] = {}

    def find(self, code: CodeType, line: int) -> Statement:
        """Return the statement that a line of some code is part of.

        In a lambda, a comprehension or code without usable source, it is a guess that reads all the
        code's variables.
        """
        file = code.co_filename
        if file not in self._by_file:
            linecache.checkcache(file)
            self._by_file[file] = _statements_by_line("".join(linecache.getlines(file)))
        statement = self._by_file[file].get(line)
        is_expression = code.co_name.startswith("<")  # a lambda or a comprehension
        if statement and not is_expression:
            return statement
        if (code, line) not in self._guessed:
            self._guessed[code, line] = _guessed_statement(code, line, is_expression)
        return self._guessed[code, line]


def _guessed_statement(code: CodeType, line: int, is_expression: bool) -> Statement:
    """Describe a line of a lambda, of a comprehension or of code without source.

    It is taken to read all the variables of its code, and unless it is an expression, to bind them.
    """
    variables = frozenset(code.co_varnames + code.co_freevars + code.co_cellvars)
    words = frozenset(word for word in code.co_consts + code.co_names if type(word) is str)
    binds = frozenset() if is_expression else variables
    return Statement(line, reads=variables, mentions=words, binds=binds)


@functools.lru_cache(maxsize=_FILES_CACHED)
def _statements_by_line(source: str) -> dict[int, Statement]:
    """Map each line of some source, counted from 1, to the statement that it is part of.

    The result is empty if the source is not valid Python.
    """
    try:
        tree = ast.parse(source)
    except SyntaxError:  # a notebook cell with magics, or a file edited since it was imported
        return {}
    by_line: dict[int, Statement] = {}
    _add_statements(tree, None, by_line)
    return by_line


def _add_statements(node: ast.AST, header: Statement | None, by_line: dict[int, Statement]) -> None:
    """Enter a node, if it is a statement, and all the statements in its bodies into `by_line`."""
    if isinstance(node, ast.stmt):
        parts = _own_parts(node)
        statement = _describe(node, parts, header)
        for line in range(node.lineno, _last_line(node, parts) + 1):
            by_line[line] = statement
        if isinstance(node, ast.If | ast.For | ast.While):
            header = statement
        elif isinstance(node, _DEFINITIONS):  # its body runs when it is called, wherever it stands
            header = None
    for name in _BODIES:
        for child in getattr(node, name, ()):
            _add_statements(child, header, by_line)


def _own_parts(node: ast.stmt) -> list[ast.AST]:
    """Return all the nodes within a statement, except those in its bodies."""
    parts: list[ast.AST] = []
    for name, value in ast.iter_fields(node):
        if name in _BODIES:
            continue
        children = value if isinstance(value, list) else [value]
        for child in children:
            if isinstance(child, ast.AST):
                parts += ast.walk(child)
    return parts


def _last_line(node: ast.stmt, parts: list[ast.AST]) -> int:
    """Return the last line of a simple statement, or of the header of a compound one."""
    is_compound = any(hasattr(node, name) for name in _BODIES)
    spanned = parts if is_compound else [node, *parts]
    ends = [getattr(part, "end_lineno", None) or 0 for part in spanned]
    return max([node.lineno, *ends])


def _describe(node: ast.stmt, parts: list[ast.AST], header: Statement | None) -> Statement:
    """Say what a statement reads and writes. `parts` are the nodes within it."""
    names = [part for part in parts if isinstance(part, ast.Name)]
    binds = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    reads = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    targets = [part for part in parts if _is_written_into(part)]

    # What `df["a"] = x` only writes to is no mention, but `df["a"] += x` reads its target too.
    only_written: set[ast.AST] = set()
    if isinstance(node, ast.AugAssign):
        reads |= binds
    else:
        for target in targets:
            only_written.update(ast.walk(target))
    mentions = _keys_and_attributes([part for part in parts if part not in only_written])

    callees = [part.func for part in parts if isinstance(part, ast.Call)]
    calls_on = {_root_variable(callee) for callee in callees if isinstance(callee, ast.Attribute)}
    changes = {_root_variable(target) for target in targets}
    if isinstance(node, ast.Expr):  # a method whose result is dropped is called for its effect
        changes |= calls_on

    return Statement(
        line=node.lineno,
        reads=frozenset(reads),
        mentions=frozenset(mentions),
        binds=frozenset(binds),
        changes=frozenset(changes),
        calls_on=frozenset(calls_on),
        header=header,
        is_loop=isinstance(node, ast.For | ast.While),
        formulas={name: _formula(value) for name, value in _named_columns([node, *parts])},
    )


def _is_written_into(node: ast.AST) -> bool:
    """Whether a node is an item or an attribute that is assigned to, or deleted."""
    return isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load)


def _keys_and_attributes(nodes: list[ast.AST]) -> set[str]:
    """Return the attribute names among some nodes, and the strings within their subscripts."""
    words = _attribute_names(nodes)
    for node in nodes:
        if isinstance(node, ast.Subscript):
            words |= _strings(ast.walk(node.slice))
    return words


def _attribute_names(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.attr for node in nodes if isinstance(node, ast.Attribute)}


def _strings(nodes: Iterable[ast.AST]) -> set[str]:
    constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
    return {constant for constant in constants if isinstance(constant, str)}


def _named_columns(nodes: list[ast.AST]) -> Iterator[tuple[Hashable, ast.expr]]:
    """Yield the name and the expression of each column that some nodes make.

    The forms are ``df["a"] = x``, ``{"a": x}``, ``assign(a=x)`` and polars' ``x.alias("a")``.
    """
    for node in nodes:
        match node:
            case ast.Assign(targets=[ast.Subscript(slice=ast.Constant(name))], value=value):
                yield name, value
            case ast.Dict(keys=keys, values=values):
                for key, value in zip(keys, values, strict=True):
                    if isinstance(key, ast.Constant):
                        yield key.value, value
            case ast.Call(func=ast.Attribute(value, "alias"), args=[ast.Constant(name)]):
                yield name, value
            case ast.Call(func=ast.Attribute(attr="assign" | "with_columns" | "select")):
                for keyword in node.keywords:
                    yield keyword.arg, keyword.value


def _formula(expression: ast.expr) -> Formula:
    nodes = list(ast.walk(expression))
    return Formula(
        line=expression.lineno,
        reads=frozenset(node.id for node in nodes if isinstance(node, ast.Name)),
        mentions=frozenset(_strings(nodes) | _attribute_names(nodes)),
    )


def _root_variable(node: ast.AST) -> str:
    """Return "df" for ``df.loc["a"].b``, and "" for a chain that starts with no variable."""
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
