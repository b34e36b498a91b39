import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, LeaveOneOut, PredefinedSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import backtest as bt
from backtest.stats import linear_smoother
from tests.generated import noise, seeds


class Polynomial:
    def __init__(self, degree):
        self.degree = degree

    def fit(self, X, y):
        self.fitted = np.polynomial.Polynomial.fit(X[:, 0], y, self.degree)

    def predict(self, X):
        return self.fitted(X[:, 0])


class Screen(TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        self.kept_ = np.argsort((X - X.mean(0)).T @ (y - y.mean()) / X.std(0))[-100:]
        return self

    def transform(self, X):
        return X[:, self.kept_]


def test_the_published_polynomial_example(published):
    case, x = published["polynomial_three_fold"], np.linspace(-1, 1, 12)
    y, candidates = 1 + x / 2 + 2 * x**2 + case["e"], {d: Polynomial(d) for d in case["degrees"]}
    result = bt.select(candidates, y, x, cv=PredefinedSplit(np.arange(12) % 3), allow_future=True)
    assert result.table["loss"].tolist() == pytest.approx(case["cv_mse"], abs=1e-6)
    assert result.best == case["selected"]
    assert np.mean((result.model.predict(x[:, None]) - y) ** 2) == pytest.approx(
        case["train_mse"][1], abs=1e-6
    )
    assert "allow_future=True" in result.summary()


@pytest.mark.thorough
def test_the_published_u_curve(published):
    """Its draws come from one stream: 600 for each of six degrees, and then 200 for the curve."""
    case, stream = published["u_curve"], random.Random(29)

    def draw(n, deviation):
        x = np.array([stream.uniform(-1, 1) for _ in range(n)])
        return 0.75 * (x + 1) + [stream.gauss(0, deviation) for _ in range(n)], x

    def process(_):
        y, x = draw(25, 0.7)
        return np.r_[y, 0.975], np.r_[x, 0.3], 0.975

    first = bt.bias_variance({1: Polynomial(1)}, process, draws=600).table["variance"][1]
    assert first == pytest.approx(case["variance_by_degree"]["1"], abs=1e-6)
    for _ in range(5 * 600):
        draw(25, 0.7)
    losses, degrees = [], (1, 4, 10)
    for _ in range(200):
        (y, x), order = draw(40, 0.5), list(range(40))
        stream.shuffle(order)
        cv, candidates = PredefinedSplit(np.argsort(order) % 5), {d: Polynomial(d) for d in degrees}
        losses.append(bt.select(candidates, y, x, cv=cv, allow_future=True).table["loss"])
    assert np.mean(losses, axis=0) == pytest.approx(
        [case["cv_mse"][d - 1] for d in degrees], rel=1e-5
    )


def test_screening_before_the_folds_fakes_skill(published):
    case, errors = published["wrong_way_cv"], []
    y, options = np.arange(50) % 2, {"cv": KFold(5), "allow_future": True}
    for seed in range(6):
        X, neighbour = np.random.default_rng(seed).normal(size=(50, 5000)), KNeighborsClassifier(1)
        before = bt.evaluate(neighbour, y, Screen().fit_transform(X, y), **options)
        inside = bt.evaluate(make_pipeline(Screen(), neighbour), y, X, **options)
        errors.append([1 - run.score("accuracy") for run in (before, inside)])
    expected = [case["screened_before_folds"], case["screened_inside_folds"]]
    assert (
        np.abs(np.mean(errors, axis=0) - expected) < 3 * np.array(case["sd_of_one_run"]) / 6**0.5
    ).all()


def test_leave_one_out_in_the_loop_equals_the_shortcut(table):
    y, X = (part.iloc[:40] for part in table)
    result = bt.evaluate(Ridge(3), y, X, cv=LeaveOneOut(), allow_future=True)
    assert result.score() == pytest.approx(linear_smoother(X, y, 3).loo)


def test_allow_future_still_refuses_a_test_row_in_training(table):
    with pytest.raises(bt.LeakageError, match="trains on test rows"):
        bt.evaluate(Ridge(), *table, cv=[(range(100), range(90, 120))], allow_future=True)
    with pytest.raises(bt.SettingsError, match="A forecaster continues"):
        bt.evaluate(bt.Naive(), table[0], cv=KFold(3), allow_future=True)


@settings(max_examples=20)
@given(seeds)
def test_one_standard_error_never_picks_a_more_complex_model(seed):
    y, candidates = noise(80, seed).rolling(2, min_periods=1).sum(), {p: bt.AR(p) for p in range(4)}
    least, simple = (
        bt.select(candidates, y, cv=bt.ExpandingWindow(30), rule=r) for r in ("min", "one_se")
    )
    table = least.table
    assert simple.best == (table["loss"] <= table["loss"].min() + table["se"][least.best]).idxmax()
    assert simple.best <= least.best == table["loss"].idxmin()


def test_accuracy_is_maximised_and_grids_make_candidates(table):
    y, X = table
    candidates = bt.from_grid(LogisticRegression(), {"C": [1e-9, 1.0]})
    result = bt.select(
        candidates, y > 0, X, cv=bt.ExpandingWindow(100, 50), label_end=0, loss="accuracy"
    )
    assert (result.best, result.model.C, result.model.coef_.shape) == ("C=1.0", 1.0, (1, 3))


def test_rows_that_share_a_time_count_once():
    y, cv = noise(60), bt.ExpandingWindow(20)
    one, nine = (
        bt.select({"mean": bt.Mean()}, data, cv=cv) for data in (y, pd.concat([y] * 9, axis=1))
    )
    assert nine.table["se"].item() == pytest.approx(one.table["se"].item())
    assert list(nine.model) == list(range(9))


def test_lookbacks_share_their_test_dates():
    y = noise(300)
    result = bt.select_lookback(bt.AR(1), y, lookbacks=[20, "3M", 100, "expanding"], rule="one_se")
    for run in result.evaluations.values():
        assert run.predictions["time"].tolist() == y.index[100:].tolist()
    assert result.table["loss"][20] == pytest.approx(
        bt.evaluate(bt.AR(1), y.iloc[80:], cv=bt.RollingOrigin(20)).score()
    )
    months = result.evaluations["3M"].folds
    assert (months["train_start"] >= months["test_start"] - pd.DateOffset(months=3)).all()
    assert months["n_train"].between(62, 67).all()
    assert result.best == "expanding"


def test_a_short_lookback_wins_after_breaks_and_is_refitted_on_its_window():
    y = noise(400) + 5 * (np.arange(400) // 50 % 2)
    result = bt.select_lookback(bt.Mean(), y, lookbacks=[5, 100, "expanding"])
    assert (result.best, result.model.mean_) == (5, pytest.approx(y.iloc[-5:].mean()))


@settings(max_examples=15)
@given(st.integers(0, 6), st.integers(0, 3), st.booleans(), st.booleans())
def test_inner_folds_stay_inside_the_outer_training_rows(reach, gap, panel, arrays):
    index = pd.MultiIndex.from_product([range(70), list("ab")]) if panel else pd.RangeIndex(70)
    X = pd.DataFrame({"time": index.get_level_values(0)}, index)
    y, log = pd.Series(noise(len(X)).to_numpy(), index), []

    class Spy(BaseEstimator):
        def fit(self, X, y):
            self.last_ = np.max(X)
            return self

        def predict(self, X):
            if (np.diff(np.ravel(X)) >= 0).all():  # and so not the probe's shuffled rows
                log.append((self.last_, np.min(X), np.max(X)))
            return np.zeros(len(X))

    data = (y.to_numpy(), X.to_numpy()) if arrays and not panel else (y, X)
    tuned = bt.Tuned({"spy": Spy()}, cv=bt.ExpandingWindow(20, 10))
    bt.evaluate(tuned, *data, cv=bt.ExpandingWindow(50, 20, gap=gap), label_end=reach)
    inner = [(trained, first, last) for trained, first, last in log if trained < 40 and first > 0]
    assert inner
    assert all(trained + max(reach, 1) <= first and last < 50 for trained, first, last in inner)


def test_an_outlier_in_an_inner_test_block_does_not_move_its_scaler(table):
    (y, X), means = table, []

    class Spy(StandardScaler):
        def fit(self, X, y=None):
            means.append(super().fit(X).mean_[0])
            return self

    for spike in (0, 1e6):
        X.iloc[120, 0] += spike
        tuned = bt.Tuned({"ridge": make_pipeline(Spy(), Ridge())}, cv=bt.ExpandingWindow(100, 50))
        bt.evaluate(tuned, y, X, cv=bt.ExpandingWindow(150, 50), label_end=0)
    assert means[0] == means[2]
    assert means[1] != means[3]


def test_nested_runs_show_each_choice_and_both_scores():
    y = bt.load_sample("sunspots")
    tuned = bt.Tuned({p: bt.AR(p) for p in (0, 2)}, cv=bt.ExpandingWindow(40))
    result = bt.evaluate(tuned, y, cv=bt.ExpandingWindow(250), refit=20)
    assert set(result.choices["choice"]) == {2}
    assert result.score() == pytest.approx(
        bt.evaluate(bt.AR(2), y, cv=bt.ExpandingWindow(250), refit=20).score()
    )
    assert "inner_mse" in result.summary()
    assert "outer_mse" in result.summary()


def test_a_tuned_classifier_works_inside_a_pipeline(table):
    y, X = table
    tuned = bt.Tuned(
        bt.from_grid(LogisticRegression, {"C": [1e-9, 1]}),
        cv=bt.ExpandingWindow(50, 50),
        loss="log_loss",
    )
    result = bt.evaluate(
        make_pipeline(StandardScaler(), tuned),
        y > 0,
        X,
        cv=bt.ExpandingWindow(150, 50),
        label_end=1,
        method="predict_proba",
    )
    assert result.score("accuracy") > 0.7


def test_bias_and_variance_of_a_mean_are_the_textbook_ones():
    def process(rng):
        return np.arange(11) / 10 + rng.normal(size=11), 1.0

    table = bt.bias_variance({"mean": bt.Mean(), "last": bt.Naive()}, process, draws=400).table
    assert table.loc["mean"].tolist()[:3] == pytest.approx([0.55**2, 0.1, 1], rel=0.2)
    assert table.loc["last", "variance"] == pytest.approx(1, rel=0.2)
