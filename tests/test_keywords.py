"""The keywords that a function passes on are typed, and the types list just those there are."""

import inspect
from dataclasses import fields

import pytest

import backtest as bt
from backtest.evaluation.problem import EvaluateKeywords
from backtest.portfolio.settings import TradingSettings, VouchedKeywords
from backtest.testing import AuditKeywords, ScriptKeywords


def optional_keywords(function):
    parameters = inspect.signature(function).parameters.values()
    keywords = [one for one in parameters if one.kind is one.KEYWORD_ONLY]
    return {one.name for one in keywords if one.default is not one.empty}


@pytest.mark.parametrize(
    ("keywords", "function"),
    [
        (EvaluateKeywords, bt.evaluate),
        (VouchedKeywords, bt.simulate),
        (AuditKeywords, bt.audit),
        (ScriptKeywords, bt.audit_script),
    ],
)
def test_a_type_lists_the_keywords_of_its_function(keywords, function):
    assert keywords.__optional_keys__ == optional_keywords(function)


def test_simulate_has_the_defaults_that_validate_has():
    parameters = inspect.signature(bt.simulate).parameters
    defaults = {name: parameters[name].default for name in optional_keywords(bt.simulate)}
    assert defaults == {field.name: field.default for field in fields(TradingSettings)}


def test_importing_everything_does_not_hide_a_users_stats():
    assert bt.stats.diebold_mariano
    assert {"stats", "testing"}.isdisjoint(bt.__all__)
