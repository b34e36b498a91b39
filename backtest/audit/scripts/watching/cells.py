"""A script or a notebook, as cells of Python."""

import ast
import tokenize
from pathlib import Path
from typing import NamedTuple

from backtest.audit.result import Location
from backtest.errors import DataError, cause

NAMED = "the named forecast"
"""Stands for the file of a last cell, in which the user names a forecast and its outcome."""
SUFFIXES = (".py", ".ipynb")
_WRAPPERS = ("time", "timeit", "capture", "prun")
"""The magics that just run some Python, which is then run without them."""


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
            return _without_magics(self.text)
        except (SyntaxError, ValueError) as error:
            raise DataError(
                f"{self.name} is not valid Python: {cause(error)}.", "Correct it."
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
            f"{path} is neither Python nor a notebook ({cause(error)}).",
            "Save it again from its editor, as UTF-8.",
        ) from error


def _without_magics(text: str) -> ast.Module:
    """IPython turns magics and shell lines into calls on `get_ipython()`."""
    from IPython.core.inputtransformer2 import TransformerManager

    blank = len(text[: len(text) - len(text.lstrip())].split("\n")) - 1  # which IPython drops
    tree: ast.Module = _Unwrapping().visit(ast.parse(TransformerManager().transform_cell(text)))
    return ast.increment_lineno(tree, blank)


class _Unwrapping(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | list[ast.stmt]:
        match node.value:
            case ast.Call(
                ast.Attribute(_, kind), [ast.Constant(magic), *_, ast.Constant(str(code))]
            ):
                if kind.endswith("_magic") and magic in _WRAPPERS and code.lstrip()[:1] != "-":
                    first = node.lineno - (kind == "run_line_magic")
                    return ast.increment_lineno(_without_magics(code), first).body or node
        return self.generic_visit(node)


def is_a_program(cells: list[CodeCell], *, is_imported: bool) -> bool:
    """Whether running it does anything that defining its names, or importing it, does not."""
    definitions = ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef
    work = [
        node for cell in cells for node in cell.tree().body if not isinstance(node, definitions)
    ]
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
