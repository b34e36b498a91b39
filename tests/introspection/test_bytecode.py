"""The quick reading of bytecode gives what `dis` does, on whichever Python runs this."""

import argparse
import inspect
from types import CodeType

import pytest

from backtest.introspection import bytecode

# So many names take arguments of two bytes. The parameter is a cell, and the class has its own.
CROWDED = f"""
def outer(kept):
    late = [{", ".join(f"name{n}.part{n}" for n in range(300))}]
    class Inner:
        size = kept, elsewhere
    from os import path
    return lambda: (kept, late, path)
"""


def all_code(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from all_code(constant)


@pytest.mark.parametrize("source", [CROWDED, inspect.getsource(argparse)], ids=["crowded", "real"])
def test_the_bare_steps_are_the_instructions(source):
    named = {*bytecode._FLAG_BITS, "LOAD_DEREF"}
    for code in all_code(compile(source, "source", "exec")):
        steps = zip(bytecode._bare_steps(code), bytecode.instructions(code), strict=True)
        for (opname, name, start), step in steps:
            assert (opname, name) == (step.opname, step.argval if opname in named else "")
            assert start == bytecode._start_of(step) or step.positions.col_offset is None
