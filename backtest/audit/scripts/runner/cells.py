"""A script or a notebook, as cells of Python."""

import ast
import re
import tokenize
from pathlib import Path
from typing import NamedTuple

from backtest.audit.result import Location
from backtest.errors import DataError, describe_error

NAMED = "the named forecast"
"""Stands for the file of a last cell, in which the user names a forecast and its outcome."""
SUFFIXES = (".py", ".ipynb")
# The magics that only run some Python. Their code takes their place, so that it is watched.
_WRAPPERS = ("time", "timeit", "capture", "prun")
_LEADING_OPTIONS = re.compile(r"^\s*(-[nrpsl] ?\w+\s+|-[qotc]\s+)*")
# IPython takes a line that starts with one of these for a magic, even without the percent sign.
_BARE_MAGIC = re.compile(r"(?m)^(?=(pip3?|conda|mamba|cd|ls|mkdir|run) [^\s=(]|(ls|pwd) *$)")


class CodeCell(NamedTuple):
    file: str
    number: int | None
    """Its place among all the cells of a notebook, from 1. None for a Python file."""
    text: str

    @property
    def name(self) -> str:
        """What its code is compiled under."""
        return self.file if self.number is None else f"{self.file}, cell {self.number}"

    def location(self, line: int) -> Location:
        if self.file == NAMED:
            return Location(NAMED, 0, self.text.removeprefix("__named__"))
        return Location.at(self.file, line, self.text, self.number)

    def tree(self) -> ast.Module:
        try:
            if self.number is None:
                return ast.parse(self.text, self.name)
            return _notebook_tree(self.text)
        except (SyntaxError, ValueError) as error:
            raise DataError(
                f"{self.name} is not valid Python: {describe_error(error)}.", "Correct it."
            ) from error


def cells_of(path: Path) -> list[CodeCell]:
    try:
        if path.suffix.lower() != ".ipynb":
            with tokenize.open(path) as file:
                return [CodeCell(str(path), None, file.read())]
        import nbformat

        with path.open(encoding="utf-8-sig") as file:
            cells = nbformat.convert(nbformat.reader.read(file), 4).cells
        numbered = enumerate(cells, start=1)
        return [CodeCell(str(path), at, c.source) for at, c in numbered if c.cell_type == "code"]
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    except Exception as error:  # nbformat has many errors of its own
        raise DataError(
            f"{path} is neither Python nor a notebook ({describe_error(error)}).",
            "Save it again from its editor, as UTF-8.",
        ) from error


def _notebook_tree(text: str) -> ast.Module:
    """IPython turns magics and shell lines into calls on `get_ipython()`."""
    from IPython.core.inputtransformer2 import TransformerManager

    transform = TransformerManager().transform_cell
    tree: ast.Module
    try:
        tree = ast.parse(transform(text))
    except SyntaxError:
        tree = ast.parse(transform(_BARE_MAGIC.sub("%", text)))
    if text.strip() in ("ls", "pwd"):  # which parse, but as names
        tree.body.clear()
    _WrapperMagics().visit(tree)
    dropped_lines = text[: len(text) - len(text.lstrip())].count("\n")
    ast.increment_lineno(tree, dropped_lines)
    return tree


class _WrapperMagics(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | list[ast.stmt]:
        match node.value:
            case ast.Call(
                ast.Attribute(_, "run_line_magic" | "run_cell_magic" as method),
                [ast.Constant(magic), *_, ast.Constant(str(code))],
            ) if magic in _WRAPPERS:
                lines_above = node.lineno
                if method == "run_line_magic":
                    code = _LEADING_OPTIONS.sub("", code)
                    lines_above -= 1
                body = ast.increment_lineno(_notebook_tree(code), lines_above).body
                if not body:
                    return ast.copy_location(ast.Pass(), node)
                return _in_own_scope(body, node) if magic == "timeit" else body
        return self.generic_visit(node)


def _in_own_scope(body: list[ast.stmt], at: ast.stmt) -> list[ast.stmt]:
    """Names that are assigned under %timeit do not outlive it."""
    wrapper = ast.parse("def __timed__(): pass\n__timed__()")
    for part in ast.walk(wrapper):
        ast.copy_location(part, at)
    function = wrapper.body[0]
    assert isinstance(function, ast.FunctionDef)
    function.body = body
    return wrapper.body


def is_a_program(cells: list[CodeCell], *, is_imported: bool) -> bool:
    """Whether running it does anything that defining its names, or importing it, does not."""
    definitions = ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef
    statements = [node for cell in cells for node in cell.tree().body]
    work = [node for node in statements if not isinstance(node, definitions)]
    parts = [part for node in work for part in ast.walk(node)]
    if is_imported:
        return any(isinstance(part, ast.Constant) and part.value == "__main__" for part in parts)
    calls = (part.func for part in parts if isinstance(part, ast.Call))
    return any(getattr(callee, "id", "") not in ("range", "list", "dict") for callee in calls)


def imported_by(cells: list[CodeCell]) -> list[str]:
    """The modules that the cells may import."""
    names = []
    for node in (node for cell in cells for node in ast.walk(cell.tree())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return list(dict.fromkeys(names))
