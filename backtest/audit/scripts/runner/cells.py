"""Read a script or a notebook as cells of Python. A script is one cell."""

import ast
import re
import tokenize
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from backtest.audit.result import Location
from backtest.errors import DataError, describe_error

NAMED_CELL_FILE = "the named forecast"
"""Stands for the file of a last cell, in which the user names a forecast and its outcome."""
SUFFIXES = (".py", ".ipynb")
# These magics only run some Python. Their code takes their place, so that it is watched.
_WRAPPER_MAGICS = ("time", "timeit", "capture", "prun")
# Their options, as in `%timeit -n 10 -q f()`.
_LEADING_OPTIONS = re.compile(r"^\s*(-[nrpsl] ?\w+\s+|-[qotc]\s+)*")
# IPython takes a line that starts with one of these for a magic, even without the percent sign.
_BARE_MAGIC = re.compile(r"(?m)^(?=(pip3?|conda|mamba|cd|ls|mkdir|run) [^\s=(]|(ls|pwd) *$)")
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)
# A file that calls nothing but these, outside its definitions, only sets constants.
_CONSTANT_BUILDERS = ("range", "list", "dict")


class CodeCell(NamedTuple):
    """A whole Python file, or one code cell of a notebook."""

    file: str
    number: int | None
    """Its place among all the cells of a notebook, from 1. None for a Python file."""
    text: str

    @property
    def name(self) -> str:
        """The file name that its code is compiled under, and that tracebacks show."""
        return self.file if self.number is None else f"{self.file}, cell {self.number}"

    def location(self, line: int) -> Location:
        """Return the location of one of its lines, counted from 1.

        The cell that names the forecast is in no file, so its location always has line 0.
        """
        if self.file == NAMED_CELL_FILE:
            return Location(NAMED_CELL_FILE, 0, self.text.removeprefix("__named__"))
        return Location.at(self.file, line, self.text, self.number)

    def tree(self) -> ast.Module:
        """Parse it. Each call gives a new tree, which the caller may change.

        Code that is not valid Python raises `DataError`.
        """
        try:
            if self.number is None:
                return ast.parse(self.text, self.name)
            return _notebook_tree(self.text)
        except (SyntaxError, ValueError) as error:
            raise DataError(
                f"{self.name} is not valid Python: {describe_error(error)}.", "Correct it."
            ) from error


def cells_of(path: Path) -> list[CodeCell]:
    """Return the code cells of a notebook, or the one cell of a Python file."""
    try:
        if path.suffix.lower() == ".ipynb":
            return _notebook_cells(path)
        with tokenize.open(path) as file:  # which heeds a declared encoding, as Python does
            return [CodeCell(str(path), None, file.read())]
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    except Exception as error:  # nbformat has many errors of its own
        raise DataError(
            f"{path} is neither Python nor a notebook ({describe_error(error)}).",
            "Save it again from its editor, as UTF-8.",
        ) from error


def _notebook_cells(path: Path) -> list[CodeCell]:
    import nbformat

    with path.open(encoding="utf-8-sig") as file:
        notebook = nbformat.convert(nbformat.reader.read(file), to_version=4)
    cells = []
    for number, cell in enumerate(notebook.cells, start=1):
        if cell.cell_type == "code":
            cells.append(CodeCell(str(path), number, cell.source))
    return cells


def _notebook_tree(text: str) -> ast.Module:
    """Parse a notebook's cell. Its magics and shell lines become calls on `get_ipython()`."""
    from IPython.core.inputtransformer2 import TransformerManager

    to_python = TransformerManager().transform_cell
    tree: ast.Module
    try:
        tree = ast.parse(to_python(text))
    except SyntaxError:
        with_percent_signs = _BARE_MAGIC.sub("%", text)
        tree = ast.parse(to_python(with_percent_signs))
    if text.strip() in ("ls", "pwd"):  # which parse, but as names
        tree.body.clear()
    _MagicUnwrapper().visit(tree)
    # IPython drops the blank lines at the top, but the user counts them.
    n_leading_spaces = len(text) - len(text.lstrip())
    n_dropped_lines = text[:n_leading_spaces].count("\n")
    ast.increment_lineno(tree, n_dropped_lines)
    return tree


class _MagicUnwrapper(ast.NodeTransformer):
    """Replaces ``%time`` and its like by the statements that they run."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | list[ast.stmt]:
        # IPython has made `%time f()` into `get_ipython().run_line_magic("time", "f()")`.
        match node.value:
            case ast.Call(
                func=ast.Attribute(attr="run_line_magic" | "run_cell_magic" as method),
                args=[ast.Constant(magic), *_, ast.Constant(str(code))],
            ) if magic in _WRAPPER_MAGICS:
                n_lines_above = node.lineno  # a cell magic's code starts on the next line
                if method == "run_line_magic":
                    code = _LEADING_OPTIONS.sub("", code)
                    n_lines_above -= 1
                body = ast.increment_lineno(_notebook_tree(code), n_lines_above).body
                if not body:
                    return ast.copy_location(ast.Pass(), node)
                if magic == "timeit":  # names that are assigned under it do not outlive it
                    return _in_own_scope(body, node)
                return body
        return self.generic_visit(node)


def _in_own_scope(body: list[ast.stmt], at: ast.stmt) -> list[ast.stmt]:
    """Return statements, on the line of `at`, that make a function of `body` and call it once."""
    wrapper = ast.parse("def __timed__(): pass\n__timed__()")
    for part in ast.walk(wrapper):
        ast.copy_location(part, at)
    function = wrapper.body[0]
    assert isinstance(function, ast.FunctionDef)
    function.body = body
    return wrapper.body


def is_a_program(cells: list[CodeCell], *, is_imported: bool) -> bool:
    """Return whether a file is meant to be run, and does not only define things for other files.

    One that another file imports is a program if it tests for "__main__". Any other is one if it
    calls something outside its functions and classes, other than `range`, `list` and `dict`. The
    test for "__main__" is loose: that string anywhere outside the functions and classes will do.
    """
    work = [
        statement for statement in _statements(cells) if not isinstance(statement, _DEFINITIONS)
    ]
    nodes = _nodes_in(work)
    if is_imported:
        return any(isinstance(node, ast.Constant) and node.value == "__main__" for node in nodes)
    return any(isinstance(node, ast.Call) and not _builds_a_constant(node) for node in nodes)


def _builds_a_constant(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Name) and call.func.id in _CONSTANT_BUILDERS


def imported_modules(cells: list[CodeCell]) -> list[str]:
    """Return the names of the modules that the cells may import, each once.

    ``from a import b`` gives both "a" and "a.b", since `b` may be a module. Relative imports are
    left out.
    """
    names = []
    for node in _nodes_in(cell.tree() for cell in cells):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return list(dict.fromkeys(names))


def _statements(cells: list[CodeCell]) -> Iterator[ast.stmt]:
    """Yield the statements at the top level of the cells."""
    for cell in cells:
        yield from cell.tree().body


def _nodes_in(trees: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for tree in trees:
        yield from ast.walk(tree)
