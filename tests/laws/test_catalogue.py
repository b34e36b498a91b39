"""A new model or splitter must join the catalogue, and so come under every law."""

import backtest as bt
from backtest.introspection.objects import reachable
from backtest.models.protocol import Model
from backtest.splits.splitter import Splitter
from tests.laws.catalogue import FORWARD_SPLITTERS, MODELS, OTHER_SPLITTERS

STRATEGIES = {bt.EstimatorStrategy, bt.ForecastStrategy, bt.OptimizerStrategy}


def public(base):
    values = (getattr(bt, name) for name in bt.__all__)
    return {value for value in values if isinstance(value, type) and issubclass(value, base)}


def test_every_public_model_is_listed():
    models = [entry.model for entry in MODELS.values()]
    listed = {type(found.value) for found in reachable(models, everything=True)}
    assert public(Model) - STRATEGIES - listed == set()


def test_every_public_splitter_is_listed():
    assert public(Splitter) - set(map(type, FORWARD_SPLITTERS + OTHER_SPLITTERS)) == set()
