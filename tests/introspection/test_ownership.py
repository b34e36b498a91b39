"""A module's path says whose it is. Its name does not."""

import importlib.util
import json
import os
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn.linear_model

import backtest as bt
from backtest.introspection import ownership
from backtest.introspection.ownership import is_platform, owner_of
from tests.generated import market

PRICES = market(100)
SOURCE = """
def rule(prices):
    return AHEAD.reindex(prices.index)

class Rule:
    def __call__(self, prices):
        return AHEAD.reindex(prices.index)
"""
NAMES = ["mysignals", "coverage", "arch", "arch.rules", "signal", "numba", "backtest"]


@pytest.mark.parametrize("has_a_file", [True, False])
@pytest.mark.parametrize("name", NAMES)
def test_a_modules_name_does_not_change_the_verdict(name, has_a_file, tmp_path):
    names = {"__name__": name, "AHEAD": PRICES.shift(-1)}
    if has_a_file:
        names["__file__"] = str(tmp_path / f"{name.replace('.', '/')}.py")
    exec(SOURCE, names)
    assert owner_of(names) == "user"
    for rule in (names["rule"], names["Rule"]()):
        assert "AHEAD" in bt.audit(rule, PRICES, cuts=4).reasons[0]


@pytest.mark.parametrize("module", [sys, os, json, np, pd, sklearn.linear_model, ownership])
def test_the_platform_is_known_by_its_module_and_by_its_spec(module):
    origin = importlib.util.find_spec(module.__name__).origin
    assert is_platform(vars(module))
    assert is_platform({"__name__": module.__name__, "__file__": origin})


def test_a_namesake_beside_other_distributions_is_not_the_platform(tmp_path):
    (tmp_path / "desk-1.0.dist-info").mkdir()
    (tmp_path / "scipy-1.0.dist-info").mkdir()
    assert not is_platform({"__name__": "arch", "__file__": str(tmp_path / "arch.py")})
    assert is_platform({"__name__": "scipy", "__file__": str(tmp_path / "scipy" / "__init__.py")})
