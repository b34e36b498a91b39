"""A new model or splitter must join the catalogue, and so come under every law."""

from types import FunctionType

import backtest as bt
from backtest import cli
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


def test_every_public_call_and_command_is_in_the_benchmark():
    from tests.benchmarks.everything import calls, commands

    names = [(bt, bt.__all__), (bt.stats, bt.stats.__all__)]
    values = [getattr(module, name) for module, listed in names for name in listed]
    functions = {value.__name__ for value in values if isinstance(value, FunctionType)}
    assert functions == {job.name for job in calls.JOBS}
    assert set(commands.COMMANDS) == set(cli._COMMANDS)
