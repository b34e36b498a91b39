"""Rewrite the user's code so that it reports each operation, with its operands and its result.

``a * f(b)`` becomes, roughly, ``end(begin(1), arg(1, a) * arg(1, ...))``. Every operation still
runs in its own frame, since `df.query("@x")`, formulas and `super()` read their caller's.
"""

import ast
from typing import Any, NamedTuple

from backtest.audit.scripts.watching.cells import CodeCell

WATCHER = "__watcher__"
"""The built-in name under which the rewritten code finds its watcher."""
_COMPILED = {"jit", "njit", "vectorize", "guvectorize", "script", "function", "compile"}
_JUMPS = (ast.Continue, ast.Break, ast.Return)
_OPERATORS = {"Mult": "mul", "Div": "truediv", "BitAnd": "and", "BitOr": "or", "BitXor": "xor"}
_OPERATORS |= {"MatMult": "matmul", "NotEq": "ne", "LtE": "le", "GtE": "ge", "USub": "neg"}

Place = tuple[int, int, int]
"""An operation's site, the pass of its loop or call, and its count within that pass."""


class Site(NamedTuple):
    """One operation in the source."""

    cell: CodeCell
    line: int
    op: str
    """The name of its function, method, attribute or operator."""
    keywords: tuple[str | None, ...] = ()
    """For each operand, the keyword that it is passed under."""
    variables: tuple[str | None, ...] = ()
    """For each operand, the variable that holds it, if it is just that."""
    is_method: bool = False
    """Whether its first operand is the object whose method or attribute it is."""
    is_call: bool = False
    is_attribute: bool = False
    loop: int | None = None
    """The site of the innermost loop around it."""
    guards: tuple[int, ...] = ()
    """The sites of the conditions under which it runs."""


class Rewriter(ast.NodeTransformer):
    def __init__(self, cell: CodeCell, sites: list[Site]) -> None:
        self._cell, self._sites = cell, sites
        self._loop: int | None = None
        self._guards: tuple[int, ...] = ()

    def rewritten(self, tree: ast.Module) -> ast.Module:
        """In a notebook, the last expression of a cell is shown."""
        last = tree.body[-1] if tree.body and self._cell.number else None
        if isinstance(last, ast.Expr) and not self._cell.text.rstrip().endswith(";"):
            last.value = ast.copy_location(_call(_name("display"), last.value), last)
            ast.fix_missing_locations(last)
        tree.body = self._block(tree.body)
        return ast.fix_missing_locations(tree)

    def _site(self, node: Any, op: str, operands: Any = (), **facts: Any) -> int:
        variables = tuple(map(_variable, operands))
        facts |= {"loop": self._loop, "guards": self._guards, "variables": variables}
        self._sites.append(Site(self._cell, node.lineno, op, **facts))
        return len(self._sites) - 1

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        """After ``if ...: continue`` or the like, the rest of a block is under that condition."""
        outer, rewritten = self._guards, []
        for statement in statements:
            site = len(self._sites)
            leaves = isinstance(statement, ast.If) and isinstance(statement.body[-1], _JUMPS)
            found = self.visit(statement)
            rewritten += found if isinstance(found, list) else [found]
            self._guards += (site,) * leaves
        self._guards = outer
        return rewritten

    def _arg(self, site: int, operand: ast.expr) -> ast.expr:
        if isinstance(operand, ast.Starred):
            return ast.Starred(_hook("arg", site, self._unpacked(operand.value)), ast.Load())
        return ast.copy_location(_hook("arg", site, self.visit(operand)), operand)

    def _unpacked(self, value: ast.expr) -> ast.expr:
        site = self._site(value, "unpack", [value])
        return self._watched(
            site, ast.copy_location(_hook("unpack", self._arg(site, value)), value)
        )

    def _watched(self, site: int, node: ast.expr) -> ast.expr:
        return ast.copy_location(_call(_on_watcher("end"), _hook("begin", site), node), node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        site = self._site(node, _operator(node.op), [node.left, node.right])
        node.left, node.right = self._arg(site, node.left), self._arg(site, node.right)
        return self._watched(site, node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.operand, ast.Constant):
            return node
        site = self._site(node, _operator(node.op), [node.operand])
        node.operand = self._arg(site, node.operand)
        return self._watched(site, node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        site = self._site(node, "either", node.values)
        node.values = [self._arg(site, value) for value in node.values]
        return self._watched(site, node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        site = self._site(node, "ifexp", [node.test])
        node.test, node.body, node.orelse = (
            self._arg(site, part) for part in (node.test, node.body, node.orelse)
        )
        return self._watched(site, node)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        site = self._site(node, _operator(node.ops[0]), [node.left, *node.comparators])
        node.left = self._arg(site, node.left)
        node.comparators = [self._arg(site, operand) for operand in node.comparators]
        return self._watched(site, node)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        site = self._site(node, "format")
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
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
        node.value, node.slice = self._arg(site, node.value), self._key(site, node.slice)
        return self._watched(site, node)

    def _key(self, site: int, key: ast.expr) -> ast.expr:
        if not isinstance(key, ast.Slice | ast.Tuple):
            return self._arg(site, key)
        return _hook("arg", site, ast.Subscript(_on_watcher("keys"), self.visit(key), ast.Load()))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        callee, values = node.func, [*node.args, *(keyword.value for keyword in node.keywords)]
        receiver = [callee.value] if isinstance(callee, ast.Attribute) else []
        keywords = (None,) * len(receiver + node.args) + tuple(k.arg for k in node.keywords)
        op = getattr(callee, "attr", getattr(callee, "id", "call"))
        facts = {"keywords": keywords, "is_method": bool(receiver)}
        site = self._site(node, op, receiver + values, is_call=True, **facts)
        if isinstance(callee, ast.Attribute):
            self._sites[site] = self._sites[site]._replace(line=callee.end_lineno or node.lineno)
            callee.value = self._arg(site, callee.value)
        else:
            callee = self.visit(callee)
        node.func = ast.copy_location(_hook("callee", site, callee), callee)
        node.args = [self._arg(site, operand) for operand in node.args]
        for keyword in node.keywords:
            keyword.value = self._arg(site, keyword.value)
        return self._watched(site, node)

    def visit_Assign(self, node: ast.Assign) -> Any:
        target, *others = node.targets
        if others or any(isinstance(part, ast.Subscript) for part in getattr(target, "elts", ())):
            return self._block(_one_by_one(node))
        if isinstance(target, ast.Subscript):
            return self._stored(node, target, node.value, None)
        names = [part for part in getattr(target, "elts", [target]) if _variable(part)]
        values = getattr(node.value, "elts", [])
        if isinstance(target, ast.Tuple) and len(names) == len(values) == len(target.elts):
            node.value.elts = list(map(self._bound, names, values))  # type: ignore[attr-defined]
        else:
            node.value = self._bound(target, node.value)
        return node

    def _bound(self, target: ast.expr, value: ast.expr) -> ast.expr:
        if isinstance(value, ast.Starred):
            return self.visit(value)  # type: ignore[no-any-return]
        site = self._site(target, "bind", [value, *_targets(target)])
        if isinstance(target, ast.Tuple | ast.List):
            return ast.copy_location(_hook("bind", site, self._unpacked(value)), value)
        return ast.copy_location(_hook("bind", site, self.visit(value)), value)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        target, op = node.target, _operator(node.op)
        if isinstance(target, ast.Subscript):
            return self._stored(node, target, node.value, op)
        if not (name := _variable(target)):
            return self.generic_visit(node)
        site, old = self._site(node, op, [target, node.value]), ast.parse(name, mode="eval").body
        operands = _hook("arg", site, old), self._arg(site, node.value)
        new = self._watched(site, _hook("in_place", site, *operands))
        bound = _hook("bind", self._site(node, "bind", [node.value, target]), new)
        return ast.copy_location(ast.Assign([target], bound), node)

    def _stored(self, node: ast.stmt, target: Any, value: ast.expr, op: str | None) -> ast.AST:
        """``a[k] = v``, or ``a[k] += v``, as a call."""
        site = self._site(node, "setitem", [value, target.value, target.slice])
        operands = [self._arg(site, part) for part in (value, target.value)]
        steps = [self._site(node, name) for name in ("getitem", op)] if op else []
        call = _hook("store", site, *operands, self._key(site, target.slice), *steps)
        return ast.copy_location(ast.Expr(self._watched(site, ast.copy_location(call, node))), node)

    def visit_If(self, node: ast.If | ast.While) -> ast.AST:
        outer, site = (self._loop, self._guards), self._site(node, _operator(node), [node.test])
        self._loop = site if isinstance(node, ast.While) else self._loop
        node.test = ast.copy_location(_hook("test", site, self.visit(node.test)), node.test)
        self._guards += (site,) * isinstance(node, ast.If)
        node.body, node.orelse = self._block(node.body), self._block(node.orelse)
        self._loop, self._guards = outer
        return node

    visit_While = visit_If

    def visit_For(self, node: ast.For) -> ast.AST:
        outer = self._loop
        self._iterated(node, node)
        node.body, node.orelse = self._block(node.body), self._block(node.orelse)
        self._loop = outer
        return node

    def _iterated(self, loop: ast.For | ast.comprehension, at: ast.AST) -> None:
        site = self._site(at, "each", [loop.iter, *_targets(loop.target)])
        loop.iter = ast.copy_location(_hook("each", site, self.visit(loop.iter)), loop.iter)
        self._loop = site

    def visit_ListComp(self, node: Any) -> ast.AST:
        outer = self._loop
        if any(loop.is_async for loop in node.generators):
            return node  # type: ignore[no-any-return]
        for loop in node.generators:
            self._iterated(loop, node)
            loop.ifs = list(map(self.visit, loop.ifs))
        if isinstance(node, ast.DictComp):
            node.key, node.value = self.visit(node.key), self._returned(node.value)
        else:
            node.elt = self._returned(node.elt)
        self._loop = outer
        is_indexed = isinstance(node, ast.ListComp | ast.DictComp)
        return self._watched(self._site(node, "listed"), node) if is_indexed else node

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def visit_List(self, node: Any) -> ast.AST:
        items = node.values if isinstance(node, ast.Dict) else node.elts
        is_plain = not any(isinstance(item, ast.Starred | ast.Slice) for item in items)
        is_fixed = all(isinstance(item, ast.Constant) for item in items)
        if is_fixed or not is_plain or isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            return self.generic_visit(node)
        site = self._site(node, "listed", items)
        if isinstance(node, ast.Dict):
            node.keys = [key and self.visit(key) for key in node.keys]
        items[:] = [self._arg(site, item) for item in items]
        return self._watched(site, node)

    visit_Tuple = visit_Dict = visit_List

    def visit_Return(self, node: ast.Return) -> ast.AST:
        node.value = node.value and self._returned(node.value)
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        node.body = self._returned(node.body)
        return node

    def _returned(self, value: ast.expr) -> ast.expr:
        site = self._site(value, "return", [value])
        return ast.copy_location(_hook("returns", site, self.visit(value)), value)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        """One that is to be compiled, or that yields inside an expression, stays as it is."""
        decorators = (part for decorator in node.decorator_list for part in ast.walk(decorator))
        is_compiled = any(getattr(d, "attr", getattr(d, "id", "")) in _COMPILED for d in decorators)
        bare = [part.value for part in ast.walk(node) if isinstance(part, ast.Expr)]
        yields = [part for part in ast.walk(node) if isinstance(part, ast.Yield | ast.YieldFrom)]
        if not is_compiled and all(part in bare for part in yields):
            outer, self._loop, self._guards = (self._loop, self._guards), None, ()
            node.body = self._block(node.body)
            self._loop, self._guards = outer
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.value = node.value and self._bound(node.target, node.value)
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        recover = ast.copy_location(ast.Expr(_hook("recover")), node)
        node.body = [recover, *self._block(node.body)]
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        node.body = self._block(node.body)
        return node

    def visit_AsyncFunctionDef(self, node: ast.AST) -> ast.AST:
        return node


def _one_by_one(node: ast.Assign) -> list[ast.stmt]:
    """``a[0], b = value`` or ``a = b = value``, through variables, with one target at a time."""
    is_chained = len(node.targets) > 1
    targets = node.targets if is_chained else getattr(node.targets[0], "elts", [])
    names = [f"__{'all' if is_chained else at}__" for at in range(len(targets))]
    stores: list[ast.expr] = [ast.Name(name, ast.Store()) for name in names]
    for at, target in enumerate(targets):
        if isinstance(target, ast.Starred):
            stores[at], targets[at] = ast.Starred(stores[at], ast.Store()), target.value
    first = ast.Assign([stores[0] if is_chained else ast.Tuple(stores, ast.Store())], node.value)
    rest = (ast.Assign([target], _name(name)) for target, name in zip(targets, names, strict=True))
    return [ast.fix_missing_locations(ast.copy_location(one, node)) for one in (first, *rest)]


def _operator(op: ast.AST) -> str:
    return _OPERATORS.get(type(op).__name__, type(op).__name__.lower())


def _variable(node: ast.AST) -> str | None:
    """The name of `x` or of `self.x`."""
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        return f"{node.value.id}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _targets(target: ast.expr) -> list[ast.expr]:
    if isinstance(target, ast.Tuple | ast.List):
        return [name for part in target.elts for name in _targets(part)]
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
