"""Rewrite the user's code so that it reports each operation, with its operands and its result.

``a * b`` becomes ``end(begin(1), arg(1, a) * arg(1, b))``, where 1 numbers the site. Every
operation still runs in its own frame, since `df.query("@x")`, formulas and `super()` read their
caller's.
"""

import ast
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from backtest.audit.result import Location
from backtest.audit.scripts.runner.cells import CodeCell

WATCHER = "__watcher__"
"""The built-in name under which the rewritten code finds its watcher."""
# A compiler such as numba's could make nothing of the hooks.
_COMPILERS = {"jit", "njit", "vectorize", "guvectorize", "script", "function", "compile"}
_JUMPS = (ast.Continue, ast.Break, ast.Return)
# Operators go by their names in the module `operator`, which are also those of pandas' methods.
_OPERATORS = {
    "Mult": "mul",
    "Div": "truediv",
    "MatMult": "matmul",
    "BitAnd": "and",
    "BitOr": "or",
    "BitXor": "xor",
    "NotEq": "ne",
    "LtE": "le",
    "GtE": "ge",
    "USub": "neg",
}

Place = tuple[int, int, int]
"""One execution of a site: the site, the loop pass or call that it is in, and its count there."""


class Site(NamedTuple):
    """One operation in the source."""

    cell: CodeCell
    line: int
    name: str
    """The name of its function, method, attribute or operator."""
    keywords: tuple[str | None, ...] = ()
    """For each operand, the keyword that it is passed under."""
    variables: tuple[str | None, ...] = ()
    """For each operand, the variable that holds it, if it is just that."""
    literals: tuple[bool, ...] = ()
    """For each operand, whether it is written out in the source."""
    is_method: bool = False
    """Whether its first operand is the object whose method or attribute it is."""
    is_call: bool = False
    is_attribute: bool = False
    loop: int | None = None
    """The site of the innermost loop around it."""
    guards: tuple[int, ...] = ()
    """The sites of the conditions under which it runs."""

    last_line: int = 0

    @property
    def assigns(self) -> bool:
        """Whether its variables after the first are those that it assigns."""
        return self.name in ("bind", "for") and not self.is_call and not self.is_attribute

    @property
    def location(self) -> Location:
        return self.cell.location(self.line)


class Rewriter(ast.NodeTransformer):
    """Adds each site that it meets to `sites`.

    If `wanted` is given, other sites get no hooks, apart from calls, loops and branches. These
    tell where in the script an execution is.
    """

    def __init__(self, cell: CodeCell, sites: list[Site], wanted: Container[int] | None) -> None:
        self._cell = cell
        self._sites = sites
        self._wanted = wanted
        self._loop: int | None = None
        self._guards: tuple[int, ...] = ()

    def rewritten(self) -> ast.Module:
        tree = self._cell.tree()
        if self._cell.number and tree.body and not self._cell.text.rstrip().endswith(";"):
            last = tree.body[-1]
            if isinstance(last, ast.Expr):  # which a notebook shows
                last.value = ast.copy_location(_call(_name("__shown__"), last.value), last)
                ast.fix_missing_locations(last)
        tree.body = self._block(tree.body)
        return ast.fix_missing_locations(tree)

    def _site(self, node: Any, name: str, operands: Sequence[ast.AST] = (), **facts: Any) -> int:
        facts["variables"] = tuple(map(_variable, operands))
        facts["literals"] = tuple(isinstance(operand, ast.Constant) for operand in operands)
        line = facts.pop("line", node.lineno)
        facts["last_line"] = node.end_lineno or line
        site = Site(self._cell, line, name, loop=self._loop, guards=self._guards, **facts)
        self._sites.append(site)
        return len(self._sites) - 1

    def _has_hooks(self, site: int) -> bool:
        return self._wanted is None or site in self._wanted or self._sites[site].is_call

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        """After ``if ...: continue`` or the like, the rest of a block is under that condition."""
        outer_guards = self._guards
        rewritten = []
        for statement in statements:
            first_site = len(self._sites)
            leaves = isinstance(statement, ast.If) and isinstance(statement.body[-1], _JUMPS)
            new = self.visit(statement)
            rewritten += new if isinstance(new, list) else [new]
            if leaves:
                self._guards += (first_site,)
        self._guards = outer_guards
        return rewritten

    def _arg(self, site: int, operand: ast.expr) -> ast.expr:
        if isinstance(operand, ast.Starred):
            return ast.Starred(self._arg(site, operand.value), ast.Load())
        return self._passed("arg", site, self.visit(operand))

    def _passed(self, hook: str, site: int, value: ast.expr) -> ast.expr:
        if not self._has_hooks(site):
            return value
        return ast.copy_location(_hook(hook, site, value), value)

    def _watched(self, site: int, node: ast.expr) -> ast.expr:
        if not self._has_hooks(site):
            return node
        return ast.copy_location(_hook("end", _hook("begin", site), node), node)

    # Expressions

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        site = self._site(node, _operator(node.op), [node.left, node.right])
        node.left = self._arg(site, node.left)
        node.right = self._arg(site, node.right)
        return self._watched(site, node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.operand, ast.Constant):
            return node
        site = self._site(node, _operator(node.op), [node.operand])
        node.operand = self._arg(site, node.operand)
        return self._watched(site, node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        site = self._site(node, _operator(node.op), node.values)
        node.values = [self._arg(site, value) for value in node.values]
        return self._watched(site, node)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        site = self._site(node, _operator(node.ops[0]), [node.left, *node.comparators])
        node.left = self._arg(site, node.left)
        node.comparators = [self._arg(site, operand) for operand in node.comparators]
        return self._watched(site, node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        outer_guards = self._guards
        node.test = self._condition(node)
        node.body = self._bound([], node.body)
        node.orelse = self._bound([], node.orelse)
        self._guards = outer_guards
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        parts = [part for part in node.values if isinstance(part, ast.FormattedValue)]
        site = self._site(node, "format", [part.value for part in parts])
        for part in parts:
            part.value = self._arg(site, part.value)
        return self._watched(site, node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if not isinstance(node.ctx, ast.Load):
            return self.generic_visit(node)
        site = self._site(node, node.attr, [node.value], is_method=True, is_attribute=True)
        node.value = self._arg(site, node.value)
        return self._watched(site, node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if not isinstance(node.ctx, ast.Load):
            return self.generic_visit(node)
        site = self._site(node, "getitem", [node.value, node.slice], is_method=True)
        node.value = self._arg(site, node.value)
        node.slice = self._key(site, node.slice)
        return self._watched(site, node)

    def _key(self, site: int, key: ast.expr) -> ast.expr:
        if not isinstance(key, ast.Slice | ast.Tuple):
            return self._arg(site, key)
        # A slice is no expression by itself, but numpy's `s_` returns whatever it is indexed with.
        value = ast.Subscript(_on_watcher("keys"), self.visit(key), ast.Load())
        return self._passed("arg", site, ast.copy_location(value, key))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        callee = node.func
        positional = list(node.args)
        line = node.lineno
        if isinstance(callee, ast.Attribute):
            positional.insert(0, callee.value)
            line = callee.end_lineno or line  # in a chain of calls, the line of this one
        site = self._site(
            node,
            getattr(callee, "attr", getattr(callee, "id", "call")),
            [*positional, *(keyword.value for keyword in node.keywords)],
            line=line,
            keywords=(*(None for _ in positional), *(keyword.arg for keyword in node.keywords)),
            is_method=isinstance(callee, ast.Attribute),
            is_call=True,
        )
        if isinstance(callee, ast.Attribute):
            callee.value = self._arg(site, callee.value)
        else:
            callee = self.visit(callee)
        node.func = self._passed("callee", site, callee)
        node.args = [self._arg(site, operand) for operand in node.args]
        for keyword in node.keywords:
            keyword.value = self._arg(site, keyword.value)
        return self._watched(site, node)

    def visit_ListComp(self, node: Any) -> ast.AST:
        if any(loop.is_async for loop in node.generators):
            return node  # type: ignore[no-any-return]
        outer = self._loop, self._guards
        for loop in node.generators:
            self._iterate(loop, node)
            loop.ifs = [self._condition(ast.If(test, [], []), node) for test in loop.ifs]
        if isinstance(node, ast.DictComp):
            node.key = self.visit(node.key)
            node.value = self.visit(node.value)
        else:
            node.elt = self.visit(node.elt)
        self._loop, self._guards = outer
        if isinstance(node, ast.ListComp):
            return self._watched(self._site(node, "comprehension"), node)
        return node  # type: ignore[no-any-return]

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    # Assignments

    def visit_Assign(self, node: ast.Assign) -> Any:
        target, *others = node.targets
        if others or any(isinstance(part, ast.Subscript) for part in getattr(target, "elts", ())):
            return self._block(_one_target_at_a_time(node))
        if isinstance(target, ast.Subscript):
            return self._stored(node, target, node.value)
        node.value = self._bound(_names_in(target), node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value:
            node.value = self._bound([node.target], node.value)
        return node

    def _bound(self, targets: list[ast.expr], value: ast.expr) -> ast.expr:
        site = self._site(targets[0] if targets else value, "bind", [value, *targets])
        return self._passed("bind", site, self.visit(value))

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        target = node.target
        if isinstance(target, ast.Subscript):
            return self._stored(node, target, node.value, _operator(node.op))
        if not (variable := _variable(target)):
            return self.generic_visit(node)
        site = self._site(node, _operator(node.op), [target, node.value])
        old = ast.parse(variable, mode="eval").body
        for part in ast.walk(old):
            ast.copy_location(part, node)
        operands = self._passed("arg", site, old), self._arg(site, node.value)
        new = self._watched(site, ast.copy_location(_hook("in_place", site, *operands), node))
        bound = self._passed("bind", self._site(node, "bind", [node, target]), new)
        return ast.copy_location(ast.Assign([target], bound), node)

    def _stored(
        self, node: ast.stmt, target: ast.Subscript, value: ast.expr, update: str | None = None
    ) -> ast.AST:
        """``a[k] = v``, or with an `update` such as "add", ``a[k] += v``."""
        site = self._site(node, "setitem", [value, target.value, target.slice])
        operands = [self._arg(site, value), self._arg(site, target.value)]
        operands.append(self._key(site, target.slice))
        steps = []
        if update:
            steps = [self._site(node, "getitem", is_method=True), self._site(node, update)]
        call = ast.copy_location(_hook("store", site, *operands, *steps), node)
        return ast.copy_location(ast.Expr(self._watched(site, call)), node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        """A library may hand over a table that it loaded when it was imported."""
        statements: list[ast.stmt] = [node]
        if node.module != "__future__":
            for alias in node.names:
                if (name := alias.asname or alias.name) != "*":
                    site = self._site(node, "import")
                    value = self._watched(site, ast.copy_location(_name(name), node))
                    assignment = ast.Assign([ast.Name(name, ast.Store())], value)
                    statements.append(ast.copy_location(assignment, node))
        return statements

    # Branches and loops

    def _condition(self, branch: ast.If | ast.IfExp | ast.While, at: Any = None) -> ast.expr:
        """The test of a branch. What is rewritten next is under its guard."""
        site = self._site(at or branch, _operator(branch), [branch.test])
        if isinstance(branch, ast.While):
            self._loop = site
        test = ast.copy_location(_hook("test", site, self.visit(branch.test)), branch.test)
        self._guards += (site,)
        return test

    def visit_If(self, node: ast.If) -> ast.AST:
        outer_guards = self._guards
        node.test = self._condition(node)
        node.body = self._block(node.body)
        node.orelse = self._block(node.orelse)
        self._guards = outer_guards
        return node

    def visit_While(self, node: ast.While | ast.For) -> ast.AST:
        outer = self._loop, self._guards
        site = len(self._sites)
        if isinstance(node, ast.While):
            node.test = self._condition(node)
        else:
            self._iterate(node, node)
        node.body = self._block(node.body)
        self._loop, self._guards = outer
        node.orelse = self._block(node.orelse)
        return ast.copy_location(ast.With([ast.withitem(_hook("loop", site))], [node]), node)

    visit_For = visit_While

    def _iterate(self, loop: ast.For | ast.comprehension, at: ast.AST) -> None:
        site = self._site(at, "for", [loop.iter, *_names_in(loop.target)])
        loop.iter = ast.copy_location(_hook("each", site, self.visit(loop.iter)), loop.iter)
        self._loop = site
        self._guards += (site,)

    # Definitions

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        decorators = [part for decorator in node.decorator_list for part in ast.walk(decorator)]
        names = {getattr(part, "attr", getattr(part, "id", "")) for part in decorators}
        if names & _COMPILERS:
            return node
        outer = self._loop, self._guards
        self._loop, self._guards = None, ()
        node.body = self._block(node.body)
        self._loop, self._guards = outer
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        outer = self._loop, self._guards
        self._loop, self._guards = None, ()
        node.body = self.visit(node.body)
        self._loop, self._guards = outer
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        recover = ast.copy_location(ast.Expr(_hook("recover")), node)
        node.body = [recover, *self._block(node.body)]
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        node.body = self._block(node.body)  # a pattern must stay as it is
        return node


def _one_target_at_a_time(node: ast.Assign) -> list[ast.stmt]:
    """``a = b = value`` or ``a[0], b = value``, as simple assignments through variables."""
    stores: list[ast.expr] = []
    rest = []
    is_chained = len(node.targets) > 1
    targets = node.targets if is_chained else getattr(node.targets[0], "elts", [])
    for at, target in enumerate(targets):
        variable = "__all__targets__" if is_chained else f"__target_{at}__"
        store: ast.expr = ast.Name(variable, ast.Store())
        if isinstance(target, ast.Starred):
            store = ast.Starred(store, ast.Store())
            target = target.value
        stores.append(store)
        rest.append(ast.Assign([target], _name(variable)))
    first = ast.Assign([stores[0] if is_chained else ast.Tuple(stores, ast.Store())], node.value)
    return [ast.fix_missing_locations(ast.copy_location(one, node)) for one in (first, *rest)]


def _operator(node: ast.AST) -> str:
    return _OPERATORS.get(type(node).__name__, type(node).__name__.lower())


def _variable(node: ast.AST) -> str | None:
    """The name of `x`, or of `self.book.x`."""
    if isinstance(node, ast.Attribute):
        owner = _variable(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _names_in(target: ast.expr) -> list[ast.expr]:
    if isinstance(target, ast.Tuple | ast.List):
        return [name for part in target.elts for name in _names_in(part)]
    return [target]


def _name(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _on_watcher(name: str) -> ast.expr:
    return ast.Attribute(_name(WATCHER), name, ast.Load())


def _call(function: ast.expr, *args: ast.expr) -> ast.expr:
    return ast.Call(function, list(args), [])


def _hook(name: str, *args: int | ast.expr) -> ast.expr:
    parts = (ast.Constant(arg) if isinstance(arg, int) else arg for arg in args)
    return _call(_on_watcher(name), *parts)
