"""Rewrite the user's code so that it reports each operation, with its operands and its result.

A *site* is one operation in the source, and goes by its number. A *hook* is a method of the
`Watcher`, which the rewritten code calls. At site 1:

=====================  ================================================================
``a * b``              ``end(begin(1), arg(1, a) * arg(1, b))``
``f(a)``               ``end(begin(1), callee(1, f)(arg(1, a)))``
``x = a``              ``x = bind(1, a)``
``t[k] = a``           ``end(begin(1), store(1, arg(1, a), arg(1, t), arg(1, k)))``
``if a: ...``          ``if test(1, a): ...``
``for x in a: ...``    ``with loop(1): for x in each(1, a): ...``
=====================  ================================================================

The operation stays in the user's frame and is not passed to a hook, since `df.query("@x")`,
formulas and `super()` read their caller's frame.

A site's *guards* are the branches and loops that decide whether it runs.
"""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from backtest.audit.result import Location
from backtest.audit.scripts.runner.cells import CodeCell

WATCHER = "__watcher__"
"""The built-in name under which the rewritten code finds its watcher."""
# Functions under these decorators get no hooks, which a compiler such as numba's cannot handle.
_COMPILERS = {"jit", "njit", "vectorize", "guvectorize", "script", "function", "compile"}
_JUMPS = (ast.Continue, ast.Break, ast.Return)
# Operators go by their names in the module `operator`, which are also those of pandas' methods.
# For those that are not listed, that is the name of the node's class in lower case.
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
"""One execution of a site: the site, the loop pass or call that it is in, and its count there.

The second is a hash, or 0 at the top level, and the count starts at 0. The same execution has the
same place in every run, unless the runs took different branches before it in that pass or call.
"""
Span = tuple[int, int, int, int]
"""Where some code stands in its cell: its first line and column, then its last, as `ast` counts."""
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Site(NamedTuple):
    """One operation in the source."""

    cell: CodeCell
    line: int
    name: str
    """The name of its function, method, attribute or operator; or "bind", "for", "if" and so on."""
    keywords: tuple[str | None, ...] = ()
    """For each operand of a call, the keyword that it is passed under, or None."""
    variables: tuple[str | None, ...] = ()
    """For each operand, its name if it is a plain `x` or `self.x`, or else None."""
    literals: tuple[bool, ...] = ()
    """For each operand, whether it is a single constant, such as 1 or "a", but not -1 or [1]."""
    is_method: bool = False
    """Whether its first operand is the object whose method or attribute it is."""
    is_call: bool = False
    is_attribute: bool = False
    loop: int | None = None
    """The site of the innermost loop around it in the same function, or None."""
    guards: tuple[int, ...] = ()
    """The sites of the branches and loops under which it runs, outermost first."""
    last_line: int = 0
    """The line on which its expression or statement ends."""
    span: Span | None = None
    """Where it stands. For an assignment to a variable, that is where the variable does."""
    operand_spans: tuple[Span | None, ...] = ()

    @property
    def assigns(self) -> bool:
        """Whether it is an assignment or a `for`, whose targets are then `variables[1:]`."""
        return self.name in ("bind", "for") and not self.is_call and not self.is_attribute

    @property
    def location(self) -> Location:
        return self.cell.location(self.line)


class Rewriter(ast.NodeTransformer):
    """Puts hooks into the code of one cell, and appends each site that it meets to `sites`.

    An operation gets hooks only if `wants_hooks` says so of its site's number. Loops
    and branches always do, since they tell where an execution is. Sites are numbered regardless.
    """

    def __init__(
        self, cell: CodeCell, sites: list[Site], wants_hooks: Callable[[int], bool]
    ) -> None:
        self._cell = cell
        self._sites = sites
        self._has_hooks = wants_hooks
        # The loop and the guards around the code that is being rewritten.
        self._loop: int | None = None
        self._guards: tuple[int, ...] = ()

    def rewritten(self) -> ast.Module:
        """Return the cell's syntax tree, with its hooks."""
        tree = self._cell.tree()
        # A notebook shows the value of a cell's last expression, unless a semicolon follows it.
        shows_last_value = self._cell.number and not self._cell.text.rstrip().endswith(";")
        if shows_last_value and tree.body and isinstance(tree.body[-1], ast.Expr):
            last = tree.body[-1]
            last.value = ast.copy_location(_call(_name("__shown__"), last.value), last)
            ast.fix_missing_locations(last)
        tree.body = self._block(tree.body)
        return ast.fix_missing_locations(tree)

    # Sites and their hooks

    def _new_site(
        self,
        node: ast.expr | ast.stmt,
        name: str,
        operands: Sequence[ast.AST] = (),
        *,
        line: int | None = None,
        keywords: tuple[str | None, ...] = (),
        is_method: bool = False,
        is_call: bool = False,
        is_attribute: bool = False,
    ) -> int:
        """Add a site for a node, and return its number. The operands must have no hooks yet."""
        if line is None:
            line = node.lineno
        site = Site(
            self._cell,
            line,
            name,
            keywords=keywords,
            variables=tuple(_variable_name(operand) for operand in operands),
            literals=tuple(isinstance(operand, ast.Constant) for operand in operands),
            is_method=is_method,
            is_call=is_call,
            is_attribute=is_attribute,
            loop=self._loop,
            guards=self._guards,
            last_line=node.end_lineno or line,
            span=span_of(node),
            operand_spans=tuple(map(span_of, operands)),
        )
        self._sites.append(site)
        return len(self._sites) - 1

    def _through_hook(self, hook: str, site: int, value: ast.expr) -> ast.expr:
        """Return ``hook(site, value)``, or just the value if the site gets no hooks."""
        if not self._has_hooks(site):
            return value
        return ast.copy_location(_hook(hook, site, value), value)

    def _watched(self, site: int, operation: ast.expr) -> ast.expr:
        """Return ``end(begin(site), operation)``, or just the operation if it gets no hooks."""
        if not self._has_hooks(site):
            return operation
        return ast.copy_location(_hook("end", _hook("begin", site), operation), operation)

    def _arg(self, site: int, operand: ast.expr) -> ast.expr:
        """Rewrite an operand, and pass it through the hook `arg`. A star stays outside."""
        if isinstance(operand, ast.Starred):
            return ast.Starred(self._arg(site, operand.value), ast.Load())
        return self._through_hook("arg", site, self.visit(operand))

    def _key(self, site: int, key: ast.expr) -> ast.expr:
        """Do as `_arg` does, for what stands in the brackets of a subscript."""
        if not isinstance(key, ast.Slice | ast.Tuple):
            return self._arg(site, key)
        # A slice is no expression by itself, but the watcher's `keys[...]` returns its key.
        value = ast.Subscript(_on_watcher("keys"), self.visit(key), ast.Load())
        return self._through_hook("arg", site, ast.copy_location(value, key))

    # Blocks

    @contextmanager
    def _nested(self) -> Iterator[None]:
        """Let any loop or guard that is entered inside the block end with it."""
        outer_loop = self._loop
        outer_guards = self._guards
        yield
        self._loop = outer_loop
        self._guards = outer_guards

    @contextmanager
    def _in_a_function(self) -> Iterator[None]:
        """Leave the loops and guards around a definition, under which its body does not run."""
        with self._nested():
            self._loop = None
            self._guards = ()
            yield

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        """Rewrite some statements, and return those that take their place.

        An `if` whose body ends in `continue`, `break` or `return` also guards the statements after
        it in this block.
        """
        rewritten = []
        with self._nested():
            for statement in statements:
                first_site = len(self._sites)  # for an `if`, that of its test
                may_jump = isinstance(statement, ast.If) and isinstance(statement.body[-1], _JUMPS)
                replacement = self.visit(statement)
                if isinstance(replacement, list):
                    rewritten += replacement
                else:
                    rewritten.append(replacement)
                if may_jump:
                    self._guards += (first_site,)
        return rewritten

    # Expressions

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        site = self._new_site(node, _operation_name(node.op), [node.left, node.right])
        node.left = self._arg(site, node.left)
        node.right = self._arg(site, node.right)
        return self._watched(site, node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.operand, ast.Constant):  # such as -1
            return node
        site = self._new_site(node, _operation_name(node.op), [node.operand])
        node.operand = self._arg(site, node.operand)
        return self._watched(site, node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        site = self._new_site(node, _operation_name(node.op), node.values)
        node.values = [self._arg(site, value) for value in node.values]
        return self._watched(site, node)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        """Make one site of a comparison. A chain, ``a < b <= c``, goes by its first operator."""
        site = self._new_site(node, _operation_name(node.ops[0]), [node.left, *node.comparators])
        node.left = self._arg(site, node.left)
        node.comparators = [self._arg(site, operand) for operand in node.comparators]
        return self._watched(site, node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        """Treat ``a if test else b`` as a branch, each of whose arms assigns to no variable."""
        with self._nested():
            node.test = self._enter_branch(node, node.test, "ifexp")
            node.body = self._bound([], node.body)
            node.orelse = self._bound([], node.orelse)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        """Treat an f-string as one operation on the values in its braces."""
        fields = [part for part in node.values if isinstance(part, ast.FormattedValue)]
        site = self._new_site(node, "format", [field.value for field in fields])
        for field in fields:
            field.value = self._arg(site, field.value)
        return self._watched(site, node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if not isinstance(node.ctx, ast.Load):
            return self.generic_visit(node)
        site = self._new_site(node, node.attr, [node.value], is_method=True, is_attribute=True)
        node.value = self._arg(site, node.value)
        return self._watched(site, node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if not isinstance(node.ctx, ast.Load):
            return self.generic_visit(node)
        site = self._new_site(node, "getitem", [node.value, node.slice], is_method=True)
        node.value = self._arg(site, node.value)
        node.slice = self._key(site, node.slice)
        return self._watched(site, node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        """Make one site of a call. In ``a.f(b)``, the operands are `a` and `b`."""
        site = self._new_call_site(node)
        callee = node.func
        if isinstance(callee, ast.Attribute):
            callee.value = self._arg(site, callee.value)
        else:
            callee = self.visit(callee)
        node.func = self._through_hook("callee", site, callee)
        node.args = [self._arg(site, operand) for operand in node.args]
        for keyword in node.keywords:
            keyword.value = self._arg(site, keyword.value)
        return self._watched(site, node)

    def _new_call_site(self, node: ast.Call) -> int:
        """Add a call's site. A callee without a name, as in ``fs[0](x)``, is named "call"."""
        callee = node.func
        operands = list(node.args)
        line = node.lineno
        if isinstance(callee, ast.Attribute):
            operands.insert(0, callee.value)
            line = callee.end_lineno or line  # in a chain of calls, the line of this one
        keywords: list[str | None] = [None for _ in operands]
        for keyword in node.keywords:
            operands.append(keyword.value)
            keywords.append(keyword.arg)
        return self._new_site(
            node,
            last_name(callee) or "call",
            operands,
            line=line,
            keywords=tuple(keywords),
            is_method=isinstance(callee, ast.Attribute),
            is_call=True,
        )

    def _visit_comprehension(self, node: _Comprehension) -> ast.expr:
        """Rewrite its loops and conditions. Only a list is also an operation with a result."""
        if any(loop.is_async for loop in node.generators):
            return node
        with self._nested():
            for loop in node.generators:
                self._enter_for(node, loop)
                loop.ifs = [self._enter_branch(node, test, "if") for test in loop.ifs]
            if isinstance(node, ast.DictComp):
                node.key = self.visit(node.key)
                node.value = self.visit(node.value)
            else:
                node.elt = self.visit(node.elt)
        if isinstance(node, ast.ListComp):
            return self._watched(self._new_site(node, "comprehension"), node)
        return node

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _visit_comprehension

    # Assignments

    def visit_Assign(self, node: ast.Assign) -> ast.stmt | list[ast.stmt]:
        if len(node.targets) > 1:
            return self._block(_unchained(node))
        target = node.targets[0]
        if isinstance(target, ast.Subscript):
            return self._stored(node, target, node.value)
        unpacked = target.elts if isinstance(target, ast.Tuple | ast.List) else []
        if any(isinstance(part, ast.Subscript) for part in unpacked):
            return self._block(_unpacked_first(node, unpacked))
        node.value = self._bound(_single_targets(target), node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value:
            node.value = self._bound([node.target], node.value)
        return node

    def _bound(self, targets: list[ast.expr], value: ast.expr) -> ast.expr:
        """Rewrite a value that is assigned to some targets, and pass it through the hook `bind`."""
        located_at = targets[0] if targets else value
        site = self._new_site(located_at, "bind", [value, *targets])
        return self._through_hook("bind", site, self.visit(value))

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        """Turn ``x += v`` into an operation and an assignment: ``x = in_place(site, x, v)``."""
        target = node.target
        if isinstance(target, ast.Subscript):
            return self._stored(node, target, node.value, _operation_name(node.op))
        variable = _variable_name(target)
        if variable is None:  # as in `f().x += v`, whose target must not be evaluated twice
            return self.generic_visit(node)
        site = self._new_site(node, _operation_name(node.op), [target, node.value])
        old_value = self._through_hook("arg", site, _reading_of(variable, node))
        update = _hook("in_place", site, old_value, self._arg(site, node.value))
        new_value = self._watched(site, ast.copy_location(update, node))
        bind_site = self._new_site(node, "bind", [node, target])
        assignment = ast.Assign([target], self._through_hook("bind", bind_site, new_value))
        return ast.copy_location(assignment, node)

    def _stored(
        self, node: ast.stmt, target: ast.Subscript, value: ast.expr, operator: str | None = None
    ) -> ast.stmt:
        """Turn ``a[k] = v`` into a call of `store`; or, with an `operator`, ``a[k] += v``."""
        site = self._new_site(node, "setitem", [value, target.value, target.slice])
        arguments: list[int | ast.expr] = [
            self._arg(site, value),
            self._arg(site, target.value),
            self._key(site, target.slice),
        ]
        if operator:  # reading the old value, and updating it, are sites of their own
            arguments.append(self._new_site(node, "getitem", is_method=True))
            arguments.append(self._new_site(node, operator))
        call = ast.copy_location(_hook("store", site, *arguments), node)
        return ast.copy_location(ast.Expr(self._watched(site, call)), node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        """Follow ``from m import x`` by ``x = end(begin(site), x)``.

        So a table is seen, and can be altered, even if a library loaded it as it was imported.
        """
        statements: list[ast.stmt] = [node]
        if node.module == "__future__":  # no other statement may stand between such imports
            return statements
        for alias in node.names:
            name = alias.asname or alias.name
            if name == "*":
                continue
            site = self._new_site(node, "import")
            value = self._watched(site, ast.copy_location(_name(name), node))
            assignment = ast.Assign([ast.Name(name, ast.Store())], value)
            statements.append(ast.copy_location(assignment, node))
        return statements

    # Branches and loops

    def _enter_branch(self, node: ast.expr | ast.stmt, test: ast.expr, name: str) -> ast.expr:
        """Return a branch's test, rewritten and with its hook. It guards what is rewritten next.

        `name` is the name of its site: "if", "ifexp" or "while".
        """
        site = self._new_site(node, name, [test])
        if name == "while":  # whose test is itself evaluated in each pass
            self._loop = site
        hooked = ast.copy_location(_hook("test", site, self.visit(test)), test)
        self._guards += (site,)
        return hooked

    def _enter_for(self, node: ast.expr | ast.stmt, loop: ast.For | ast.comprehension) -> None:
        """Give a loop's iterable its hook. What is rewritten next is inside that loop."""
        site = self._new_site(node, "for", [loop.iter, *_single_targets(loop.target)])
        loop.iter = ast.copy_location(_hook("each", site, self.visit(loop.iter)), loop.iter)
        self._loop = site
        self._guards += (site,)

    def visit_If(self, node: ast.If) -> ast.AST:
        with self._nested():
            node.test = self._enter_branch(node, node.test, "if")
            node.body = self._block(node.body)
            node.orelse = self._block(node.orelse)
        return node

    def _visit_loop(self, node: ast.While | ast.For) -> ast.AST:
        """Rewrite a loop, and put it inside ``with loop(site)``, which sees any way out of it."""
        site = len(self._sites)  # the number that the loop is about to get
        with self._nested():
            if isinstance(node, ast.While):
                node.test = self._enter_branch(node, node.test, "while")
            else:
                self._enter_for(node, node)
            node.body = self._block(node.body)
        node.orelse = self._block(node.orelse)
        return ast.copy_location(ast.With([ast.withitem(_hook("loop", site))], [node]), node)

    visit_While = visit_For = _visit_loop

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        """Start the handler with `recover`, since the failed operations never reached `end`."""
        recover = ast.copy_location(ast.Expr(_hook("recover")), node)
        node.body = [recover, *self._block(node.body)]
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        node.body = self._block(node.body)  # a pattern must stay as it is
        return node

    # Definitions

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        if any(_names_a_compiler(decorator) for decorator in node.decorator_list):
            return node
        with self._in_a_function():
            node.body = self._block(node.body)
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        with self._in_a_function():
            node.body = self.visit(node.body)
        return node


# Assignments with several targets


def _unchained(node: ast.Assign) -> list[ast.stmt]:
    """Turn ``a = b = value`` into ``temporary = value; a = temporary; b = temporary``."""
    temporary = "__all__targets__"
    assignments = [ast.Assign([ast.Name(temporary, ast.Store())], node.value)]
    assignments += [ast.Assign([target], _name(temporary)) for target in node.targets]
    return _located_at(assignments, node)


def _unpacked_first(node: ast.Assign, targets: list[ast.expr]) -> list[ast.stmt]:
    """Turn ``a[0], b = value`` into ``first, second = value; a[0] = first; b = second``."""
    temporaries: list[ast.expr] = []
    assignments = []
    for at, target in enumerate(targets):
        name = f"__target_{at}__"
        temporary = ast.Name(name, ast.Store())
        if isinstance(target, ast.Starred):
            temporaries.append(ast.Starred(temporary, ast.Store()))
            assignments.append(ast.Assign([target.value], _name(name)))
        else:
            temporaries.append(temporary)
            assignments.append(ast.Assign([target], _name(name)))
    unpacking = ast.Assign([ast.Tuple(temporaries, ast.Store())], node.value)
    return _located_at([unpacking, *assignments], node)


def _located_at(statements: Sequence[ast.stmt], node: ast.stmt) -> list[ast.stmt]:
    """Give new statements the lines of the one that they replace."""
    return [ast.fix_missing_locations(ast.copy_location(one, node)) for one in statements]


# Reading nodes


def span_of(node: ast.AST) -> Span | None:
    """Return where an expression or a statement stands, and None for any other node."""
    if not isinstance(node, ast.expr | ast.stmt) or node.end_lineno is None:
        return None
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset or 0


def _operation_name(operator: ast.AST) -> str:
    class_name = type(operator).__name__
    return _OPERATORS.get(class_name, class_name.lower())


def _variable_name(node: ast.AST) -> str | None:
    """Return "x" for `x`, "self.book.x" for `self.book.x`, and None for any other expression."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        owner = _variable_name(node.value)
        if owner is not None:
            return f"{owner}.{node.attr}"
    return None


def last_name(node: ast.AST) -> str | None:
    """Return "f" for `f` or for `anything.f`, and None for any other expression."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else None


def _names_a_compiler(decorator: ast.expr) -> bool:
    return any(last_name(part) in _COMPILERS for part in ast.walk(decorator))


def _single_targets(target: ast.expr) -> list[ast.expr]:
    """Return `a`, `b` and `c` for the target ``a, (b, c)``."""
    if not isinstance(target, ast.Tuple | ast.List):
        return [target]
    targets = []
    for part in target.elts:
        targets += _single_targets(part)
    return targets


# Building nodes


def _name(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _reading_of(variable: str, at: ast.stmt) -> ast.expr:
    """Return an expression that reads `x` or `self.x`, on the lines of a statement."""
    expression = ast.parse(variable, mode="eval").body
    for part in ast.walk(expression):
        ast.copy_location(part, at)
    return expression


def _on_watcher(name: str) -> ast.expr:
    return ast.Attribute(_name(WATCHER), name, ast.Load())


def _call(function: ast.expr, *args: ast.expr) -> ast.expr:
    return ast.Call(function, list(args), [])


def _hook(name: str, *args: int | ast.expr) -> ast.expr:
    """Return a call of one of the watcher's methods. An integer argument is a site's number."""
    expressions = [ast.Constant(arg) if isinstance(arg, int) else arg for arg in args]
    return _call(_on_watcher(name), *expressions)
