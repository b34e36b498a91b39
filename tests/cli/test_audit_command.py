import json
from pathlib import Path

import pytest

CODE = """
import numpy as np
from pandas import to_datetime

def honest(data):
    print("working")
    return data.diff()

def peeks(data):
    return data.shift(-1)

def noisy(data):
    return data + np.random.default_rng().normal()

def needs_more(data, window):
    return data.rolling(window).mean()

def _private(data):
    return data.shift(-1)
"""


@pytest.mark.parametrize(("name", "status"), [("honest", 0), ("peeks", 1), ("noisy", 3)])
def test_the_status_tells_the_verdict(run, name, status):
    Path("f.py").write_text(CODE)
    code, out, _ = run("audit", f"f.py:{name}", "nile", "--json")
    assert (code, json.loads(out)["function"]) == (status, name)


def test_a_file_is_audited_function_by_function(run):
    Path("f.py").write_text(CODE)
    status, out, _ = run("audit", "f.py", "nile")
    assert status == 1
    assert "Leaks in 1 of 3 functions: peeks." in out
    assert "f.py:10: 'nile' reads 1 row ahead" in out


@pytest.mark.parametrize(
    ("code", "target", "message"),
    [
        ("def f(:", "f.py", "not valid Python"),
        ("import nowhere", "f.py", "f.py:1: ModuleNotFoundError"),
        ("raise SystemExit", "f.py", "exits while it loads"),
        ("x = 1", "f.py", "no public function"),
        ("x = 1", "f.py:y", "does not define y"),
        ("x = 1", "g.py", "Cannot read g.py"),
        ("def f(data): return 1", "f.py", "returned one int"),
    ],
)
def test_bad_code_gets_a_message(run, code, target, message):
    Path("f.py").write_text(code)
    status, out, err = run("audit", target, "nile")
    assert (status, out) == (2, "")
    assert message in err
