"""The shortcuts of a validation give the answers of the plain way."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import backtest as bt
from backtest.validation.doubts import inputs
from backtest.validation.doubts.moments import medians
from backtest.validation.walk_forward import WalkForward
from tests.generated import market, seeds

PRICES = pd.DataFrame({name: market(400, seed) for seed, name in enumerate("abc")})
CV = bt.RollingOrigin(200, 50)


class Calm:
    def fit(self, returns):
        self.weights_ = 0.003 / returns.std()


@given(seeds)
def test_medians_are_those_of_each_column(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(6, 20))
    known = rng.random(values.shape) < 0.4
    columns = [column[flags] for column, flags in zip(values.T, known.T, strict=True)]
    expected = [np.median(column) if len(column) else np.inf for column in columns]
    assert medians(values, known).tolist() == expected


@given(seeds)
def test_the_screen_for_copies_passes_every_copy(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(-1, rng.integers(1, 5, 30), (8, 30)).astype(float)
    targets = np.where(rng.random(values.shape) < 0.1, 1.0, values)
    is_copy = list(map(inputs._is_a_copy, targets.T, values.T))
    assert inputs._may_be_copies(targets, values)[is_copy].all()


def test_doubts_leave_an_optimiser_the_alpha_that_running_it_again_would(monkeypatch):
    def stress():
        data = {"prices": PRICES, "ahead": PRICES.rolling(9, center=True).mean()}
        return bt.validate(bt.OptimizerStrategy(Calm()), data, cv=CV).stress.drop(columns="reading")

    quick = stress()
    monkeypatch.setattr(WalkForward, "is_fixed", False)
    pd.testing.assert_frame_equal(quick, stress())


def test_rows_that_a_strategy_has_changed_are_checked_again():
    class Backward(bt.OptimizerStrategy):
        def fit(self, history):
            history.index = history.index[::-1]
            return super().fit(history)

    with pytest.raises(bt.errors.DataError, match="fold 0"):
        bt.validate(Backward(Calm()), PRICES, cv=CV)


def test_an_error_in_an_optimisers_weights_names_their_fold():
    class Misnamed(bt.OptimizerStrategy):
        def fit(self, history):
            self.weights_ = pd.Series({"z": 1.0})

    with pytest.raises(bt.errors.DataError, match=r"in fold 0 \(train .*\): The weights name z"):
        bt.validate(Misnamed(Calm()), PRICES, cv=CV)
