"""Errors, notes and headlines carry their facts as fields, so that no code reads their text."""

import ast
import pickle
from pathlib import Path

import pytest

import backtest as bt
from tests.generated import noise

NODES = [
    (path, node)
    for path in Path(bt.__file__).parent.rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text()))
]
ERRORS = {"DataError", "FitError", "LeakageError", "SettingsError", "VaultError"}


def test_every_error_is_raised_with_a_remedy():
    calls = [(path, node) for path, node in NODES if isinstance(node, ast.Call)]
    raised = [(path, call) for path, call in calls if getattr(call.func, "id", "") in ERRORS]
    assert len(raised) > 100
    assert [f"{path.name}:{call.lineno}" for path, call in raised if len(call.args) < 2] == []


def test_a_remedy_names_a_keyword_in_python_and_a_flag_in_the_command(run):
    with pytest.raises(bt.DataError) as raised:
        bt.select_order(bt.load_sample("nile"), 60)
    assert raised.value.remedy == "Lower max_order to 47, or load more history."
    assert "Lower --max-order to 47" in run("order", "nile", "--max-order", "60")[2]


def test_errors_and_notes_keep_their_fields_between_processes():
    with pytest.raises(bt.DataError) as raised:
        bt.evaluate(bt.AR(9), noise(30), cv=bt.ExpandingWindow(10))
    error, note = pickle.loads(pickle.dumps((raised.value, bt.Note("latent", "A note."))))
    assert (error.problem, error.remedy) == (raised.value.problem, raised.value.remedy)
    assert str(error) == f"{error.problem} {error.remedy}"
    assert (note, note.kind) == ("A note.", "latent")


def test_a_full_stop_in_a_name_does_not_cut_the_headline():
    model = type("Model", (bt.Naive,), {"__repr__": lambda self: "St. Louis model"})()
    assert "Louis" in repr(bt.evaluate(model, noise(30), cv=bt.ExpandingWindow(20)))
