import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, settings

import backtest as bt
from backtest.cli import main

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests already run one process per core
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    phases=[Phase.explicit, Phase.generate],  # shrinking a whole backtest takes minutes
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.filter_too_much],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def r():
    """Figures computed with R; the file's "meta" entry gives the versions."""
    return json.loads((Path(__file__).parent / "reference" / "r.json").read_text())


@pytest.fixture(scope="session")
def published():
    """Figures from books and papers; each entry names its source."""
    return json.loads((Path(__file__).parent / "reference" / "published.json").read_text())


@pytest.fixture(scope="session")
def sp500():
    return bt.load_sample("sp500")


@pytest.fixture
def table():
    """A target and three features on 200 business days."""
    rng = np.random.default_rng(0)
    days = pd.bdate_range("2020-01-01", periods=200)
    X = pd.DataFrame(rng.normal(size=(200, 3)), index=days, columns=list("abc"))
    return X["a"] - X["b"] + rng.normal(size=200), X


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run the command in an empty folder. Gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def call(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call
