"""Work that is done once and not in each fold: that it is spared, and that no leak gets by."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.decomposition import NMF
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Lasso, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, RobustScaler

import backtest as bt
from backtest.evaluation.problem import Problem
from backtest.evaluation.tasks import table
from backtest.evaluation.tasks.forecaster import SeriesRunner
from backtest.models.batched import ignores_names, is_row_wise
from tests.generated import market

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(120, 2)), pd.date_range("2020", periods=120), ["a", "b"])
Y = 10 + X["a"] + RNG.normal(size=120)
INNER = bt.LastFolds(2, 5)


class Demeaned(BaseEstimator):
    """It looks across the rows that it is given, and so must never get those of later origins."""

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.asarray(X)[:, 0] - np.mean(X)


class LoopedAR(bt.AR):
    pass


def counted(monkeypatch, owner, name):
    calls = []
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or original(*given))
    return calls


@pytest.mark.parametrize(
    ("model", "n_fits"),
    [
        (bt.EWMA(), 0),
        (bt.Volatility(bt.HAR((1, 3))), 0),
        (bt.ForecastPipeline([bt.Difference()], bt.AutoAR(2)), 0),
        (bt.GARCH(), 2),
        (bt.Lagged(Lasso(0.01), 2), 2),
        (bt.Tuned({"one": bt.AR(1), "drift": bt.Drift()}, cv=INNER), 2),
    ],
)
def test_built_in_forecasters_are_not_called_fold_by_fold(model, n_fits, monkeypatch):
    calls = counted(monkeypatch, SeriesRunner, "predict")
    y = Y - 10 if isinstance(model, bt.Volatility) else Y
    assert len(bt.evaluate(model, y, cv=bt.LastFolds(20, 1), refit=10).predictions) == 20
    assert len(calls) == n_fits


def test_a_regressor_of_the_users_gets_one_origin_at_a_time():
    run = bt.evaluate(bt.Lagged(Demeaned(), 1), Y, cv=bt.LastFolds(10, 1), refit=10)
    assert (run.predictions["predicted"] == 0).all()


def test_only_estimators_of_known_classes_and_plain_settings_are_row_wise():
    replaced = Lasso()
    replaced.predict = np.cumsum
    assert is_row_wise(make_pipeline(RobustScaler(), Lasso()))
    for other in (Demeaned(), NMF(), FunctionTransformer(np.cumsum), replaced):
        assert not is_row_wise(make_pipeline(other, Lasso()))


def test_an_estimator_that_names_a_column_gets_a_frame():
    assert ignores_names(Lasso(), {"a"})
    by_name = HistGradientBoostingRegressor(monotonic_cst={"a": 1}, max_iter=2)
    assert len(bt.evaluate(by_name, Y, X, cv=INNER, label_end=0).predictions) == 10
    assert bt.select({"l": Lasso()}, Y, X, cv=INNER, label_end=0).model.feature_names_in_[0] == "a"


def test_orders_that_share_their_sums_get_what_each_gets_alone():
    y = Y.drop(Y.index[100])
    cv = bt.RollingOrigin(60, 2, step=7, gap=1)
    runs = bt.select(bt.from_grid(bt.AR, {"order": [1, 3, 8]}), y, cv=cv, refit=2).evaluations
    for order, run in zip([1, 3, 8], runs.values(), strict=True):
        alone = bt.evaluate(LoopedAR(order), y, cv=cv, refit=2)
        pd.testing.assert_frame_equal(run.predictions, alone.predictions, rtol=1e-9)


@pytest.mark.parametrize("flaw", ["none", "gap", "flat"])
def test_orders_that_hold_back_the_same_rows_get_what_each_gets_alone(flaw):
    y = {"none": Y, "gap": Y.drop(Y.index[100]), "flat": Y.mask(Y.index < Y.index[70], 1.0)}[flaw]
    cv = bt.RollingOrigin(60, 2, step=7, gap=1)
    settings = [(0, 8), (1, 8), (3, 8), (8, None), (2, 5), (3, None), (4, 4)]
    models = {at: bt.AR(*setting) for at, setting in enumerate(settings)}
    for at, run in bt.select(models, y, cv=cv, refit=2).evaluations.items():
        looped = bt.evaluate(LoopedAR(*settings[at]), y, cv=cv, refit=2)
        pd.testing.assert_frame_equal(run.predictions, looped.predictions, rtol=1e-7)
        assert run.notes == bt.evaluate(models[at], y, cv=cv, refit=2).notes


def trailing_mean(rows):
    return rows.rolling(3, min_periods=1).mean()


def test_a_candidate_is_probed_once_on_each_test_block_and_gets_its_history_in_all(monkeypatch):
    candidate = make_pipeline(FunctionTransformer(trailing_mean), Ridge())
    tuned = bt.Tuned({"only": candidate}, cv=INNER)
    probes = counted(monkeypatch, table, "probe")
    run = bt.evaluate(tuned, Y, X, cv=bt.LastFolds(6, 5), label_end=0)
    inner_probes = [model for model, *_ in probes if not isinstance(model, bt.Tuned)]
    # The six inner runs have two folds each, and each shares one with the run before. A run starts
    # again once its probe finds that history is needed: the first inner one, and the outer.
    assert 7 <= len(inner_probes) < 6 * 2
    for fold in (1, 4):
        end = len(Y) - 5 * (6 - fold)
        alone = bt.evaluate(clone(candidate), Y[:end], X[:end], cv=INNER, label_end=0)
        assert run.choices["inner_mse"][fold] == pytest.approx(alone.score())


def fill_from_the_block(rows):
    return rows.mask(rows == -99, rows[rows != -99].mean(), axis=1)


@pytest.mark.parametrize("is_tuned", [False, True])
def test_a_leak_on_a_few_rows_between_the_probed_folds_is_found(is_tuned):
    model = make_pipeline(FunctionTransformer(fill_from_the_block), Lasso(100))
    if is_tuned:
        model = bt.Tuned({"honest": Lasso(0.01), "filling": model}, cv=INNER)
    coded = X.copy()
    coded.iloc[-44] = -99.0
    with pytest.raises(bt.LeakageError):
        bt.evaluate(model, Y, coded, cv=bt.RollingOrigin(20, 5), label_end=0)


def test_a_candidate_that_never_wins_is_probed_all_the_same():
    peeking = make_pipeline(FunctionTransformer(lambda rows: rows - rows.mean()), Lasso(100))
    tuned = bt.Tuned({"honest": Lasso(0.01), "peeking": peeking}, cv=INNER)
    with pytest.raises(bt.LeakageError, match="Candidate peeking"):
        bt.evaluate(tuned, Y, X, cv=bt.LastFolds(6, 5), label_end=0)


def test_a_strategy_gets_the_same_forecasts_at_once_as_bar_by_bar():
    prices = pd.DataFrame({"a": market(60, 0), "b": market(60, 1)})
    prices.iloc[45, 0] = np.nan
    at_once = bt.ForecastStrategy(bt.AR(3)).fit(prices[:40]).weights(prices)
    looped = bt.ForecastStrategy(LoopedAR(3)).fit(prices[:40]).weights(prices)
    assert at_once.iloc[3:].notna().all(axis=None)
    pd.testing.assert_frame_equal(at_once, looped)


def long_table(has_holes):
    """Series that start and end at times of their own."""
    spans = {"a": (0, 30), "b": (4, 30), "c": (9, 21), "d": (2, 7), "e": (0, 25)}
    rows = [(name, time) for name, span in spans.items() for time in range(*span)]
    frame = pd.DataFrame(rows, columns=["unique_id", "ds"]).assign(y=np.arange(len(rows)) ** 0.5)
    return frame.drop([12, 40]) if has_holes else frame


@pytest.mark.parametrize("has_holes", [False, True])
def test_a_series_first_item_from_a_row_on_is_the_one_that_a_search_finds(has_holes):
    panel = Problem.of(long_table(has_holes)).panel
    rows = np.arange(len(panel.rows) + 1)
    for series in range(panel.n_series):
        expected = panel.edges[series] + panel.rows[panel.items(series)].searchsorted(rows)
        np.testing.assert_array_equal(panel.located(np.full(len(rows), series), rows), expected)


@pytest.mark.parametrize("cv", [bt.LastFolds(3, 4), bt.LastFolds(4, 3, step=2, train_size=5)])
def test_folds_that_are_counted_from_each_end_are_those_of_each_series_alone(cv):
    panel = Problem.of(long_table(has_holes=True)).panel
    for series, bounds in enumerate(panel.from_own_ends(cv).swapaxes(0, 1)):
        items = panel.items(series)
        np.testing.assert_array_equal(bounds, cv.bounds(panel.times(items)) + items.start)
