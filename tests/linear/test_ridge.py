"""The kernel for scikit-learn's linear models gives the fold loop's answer, and sees no future."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings, strategies as st
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import backtest as bt
from backtest.models.batched import penalty_of
from tests.generated import folds_or_skip, indexes, seeds, splitters


class LoopedRidge(Ridge):
    pass


class LoopedRegression(LinearRegression):
    pass


def both_ways(alpha, scaled):
    models = (
        (Ridge(alpha), LoopedRidge(alpha)) if alpha else (LinearRegression(), LoopedRegression())
    )
    return [make_pipeline(StandardScaler(), model) if scaled else model for model in models]


def awkward(rng, n, twist):
    X = rng.normal(size=(n, 3))
    y = X @ [1, -2, 0.5] + rng.normal(size=n)
    X[:, 0] = {
        "plain": X[:, 0],
        "offset": X[:, 0] + 1e6,
        "huge": X[:, 0] * 1e7,
        "twin": X[:, 1],
        "rare flag": rng.random(n) < 0.05,
        "constant": 0.1,
        "outlier": X[:, 0] + 1e9 * (np.arange(n) == 5),
    }[twist]
    return y, X


TWISTS = st.sampled_from(["plain", "offset", "huge", "twin", "rare flag", "constant", "outlier"])


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=50)
@given(
    st.data(),
    indexes(),
    seeds,
    TWISTS,
    st.sampled_from([0, 1e-3, 30]),
    st.booleans(),
    st.integers(1, 2),
)
def test_a_table_gets_the_loop_s_predictions(data, index, seed, twist, alpha, scaled, refit):
    y, X = awkward(np.random.default_rng(seed), len(index), twist)
    y, X, cv = pd.Series(y, index), pd.DataFrame(X, index), data.draw(splitters(index))
    assume(len(folds_or_skip(cv, X)) < 15)
    fast, slow = (
        bt.evaluate(model, y, X, cv=cv, label_end=0, refit=refit).predictions["predicted"]
        for model in both_ways(alpha, scaled)
    )
    np.testing.assert_allclose(fast, slow, rtol=1e-6, atol=1e-6)


@settings(max_examples=40)
@given(st.data(), indexes(), seeds, st.sampled_from([2, [1, 4]]), st.booleans(), st.integers(1, 2))
def test_lags_get_the_loop_s_forecasts(data, index, seed, lags, scaled, refit):
    y = pd.Series(np.random.default_rng(seed).normal(size=len(index)), index)
    cv, outcomes = data.draw(splitters(index)), []
    assume(len(folds_or_skip(cv, y)) < 12)
    for model in both_ways(2.0, scaled):
        try:
            outcomes.append(bt.evaluate(bt.Lagged(model, lags), y, cv=cv, refit=refit).predictions)
        except bt.DataError:
            outcomes.append(pd.DataFrame())
    pd.testing.assert_frame_equal(*outcomes, rtol=1e-7)


@pytest.mark.parametrize("cv", [bt.RollingOrigin(300), bt.ExpandingWindow(40, 900)], ids=repr)
def test_long_runs_take_no_fit_and_no_bit_of_the_future(cv, monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 30)) + 50, rng.normal(size=3000)
    expected = make_pipeline(StandardScaler(), Ridge(3))
    train, test = list(cv.split(X))[-1]
    last = expected.fit(X[train], y[train]).predict(X[test])
    monkeypatch.setattr(Ridge, "fit", lambda *_: pytest.fail("The loop was used."))

    def predicted(y, X):
        model = make_pipeline(StandardScaler(), Ridge(3))
        return bt.evaluate(model, y, X, cv=cv, label_end=0).predictions["predicted"].to_numpy()

    whole, shorter = predicted(y, X), predicted(y[:2000], X[:2000])
    X[2000:], y[2000:] = 1e3 * X[2000:], -y[2000:]
    np.testing.assert_allclose(whole[-len(last) :], last, rtol=1e-9)
    assert whole[: len(shorter)].tolist() == shorter.tolist()
    assert predicted(y, X)[: len(shorter)].tolist() == shorter.tolist()


@pytest.mark.parametrize(
    "model",
    [
        Ridge(fit_intercept=False),
        Ridge(positive=True),
        Ridge(solver="sag"),
        Ridge(np.ones(1)),
        LinearRegression(positive=True),
        LoopedRidge(),
        make_pipeline(MinMaxScaler(), Ridge()),
        make_pipeline(StandardScaler(), Ridge(), memory="cache"),
    ],
    ids=repr,
)
def test_what_the_kernel_does_not_model_goes_to_the_loop(model):
    assert penalty_of(model) is None


def test_a_later_window_that_needs_the_loop_moves_no_earlier_bit(table):
    y, X = table
    wild = X.assign(a=X["a"].where(np.arange(len(X)) < 150, X["a"] * 1e7))
    plain, moved = (
        bt.evaluate(Ridge(), y, x, cv=bt.RollingOrigin(60), label_end=0, refit=7).predictions
        for x in (X, wild)
    )
    assert plain["predicted"][:84].tolist() == moved["predicted"][:84].tolist()


def test_gaps_and_single_precision_are_the_loop_s_business(table):
    (y, X), options = table, {"cv": bt.RollingOrigin(50, 50), "label_end": 0}
    fast, slow = (bt.evaluate(one, y, X.astype("float32"), **options) for one in both_ways(1, True))
    assert fast.score() == slow.score()
    X.iloc[120, 1] = np.nan
    with pytest.raises(bt.DataError, match="X is missing"):
        bt.evaluate(Ridge(), y, X, **options)


def test_candidates_that_share_their_sums_score_as_they_do_alone(table):
    models = dict(enumerate([*both_ways(0, False), *both_ways(50, True)]))
    together = bt.select_lookback(models, *table, lookbacks=[30, 150], test_size=10, label_end=0)
    losses = together.table["loss"].to_numpy().reshape(2, 2, 2)
    np.testing.assert_allclose(losses[:, 0], losses[:, 1], rtol=1e-10)
    assert (losses[0, 0] != losses[1, 0]).all()
