"""The code in the README and the docs runs, and prints what they say it prints."""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import pytest

import backtest as bt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(
    r"^```(python|pycon|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.S | re.M
)


def check(expected, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(expected, printed, flags), printed


def case(page):
    """The worked examples take the longest."""
    marks = [pytest.mark.thorough] if page.parent.name == "examples" else []
    return pytest.param(page, id=page.stem, marks=marks)


@pytest.mark.parametrize("page", list(map(case, PAGES)))
def test_a_page_runs_as_written(page, run, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "96")
    shutil.copytree(ROOT / "strategies_examples", "strategies_examples")
    names, text = {}, page.read_text()
    for number, (kind, code, shown) in enumerate(BLOCK.findall(text)):
        if kind == "pycon":
            test = doctest.DocTestParser().get_doctest(code, names, page.name, None, 0)
            assert not doctest.DocTestRunner().run(test).failed
        elif kind == "console":
            for command, expected in re.findall(
                r"^\$ backtest (.*)\n((?:(?!\$ ).*\n)*)", code, re.M
            ):
                status, out, _ = run(*shlex.split(command))
                assert status in (0, 1)
                check(expected or "...", out)
        elif named := re.match(r"# (\w+\.py)\n", code):
            Path(named[1]).write_text(code)
        else:
            Path(file := f"{page.stem}_{number}.py").write_text(code)
            exec(compile(code, file, "exec"), names)
            check(shown, capsys.readouterr().out)
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()


def test_the_reference_covers_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text()
    assert [name for name in bt.__all__ if not re.search(rf"`{name}\b", reference)] == []
