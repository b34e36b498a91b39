"""Each guard has a leaky control that trips it, beside an honest twin that passes."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LassoCV, Ridge
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder

import backtest as bt

CV = bt.ExpandingWindow(100, 25)


def run(model, y, X, **keywords):
    return bt.evaluate(model, y, X, **{"cv": CV, "label_end": 0} | keywords)


def after(function, model=None):
    return make_pipeline(FunctionTransformer(function), model or Ridge())


class Centre:
    """A plain object, which scikit-learn can only deep-copy."""

    def __init__(self):
        self.centre = None

    def fit(self, X, y=None):
        self._learn(X)
        return self

    def _learn(self, X):
        self.centre = np.mean(X, axis=0)

    def transform(self, X):
        return X - self.centre


@pytest.mark.parametrize(
    "cv",
    [KFold(4), ShuffleSplit(3, random_state=0), [(range(101), range(100, 120))]],
    ids=["KFold", "ShuffleSplit", "off by one"],
)
@pytest.mark.parametrize("label_end", [None, 3])
def test_training_at_or_after_a_test_time_is_refused(table, cv, label_end):
    with pytest.raises(bt.LeakageError, match=r"leaks in fold 0.*Use ExpandingWindow"):
        run(Ridge(), *table, cv=cv, label_end=label_end)


def test_a_splitter_that_cuts_through_a_date_is_refused(table):
    y, X = (part.set_axis(np.arange(200) // 7) for part in table)
    assert len(run(Ridge(), *table, cv=TimeSeriesSplit(3)).folds) == 3
    with pytest.raises(bt.LeakageError, match="TimeSeriesSplit"):
        run(Ridge(), y, X, cv=TimeSeriesSplit(3))


def test_a_subclass_that_splits_its_own_way_is_checked_too(table):
    class Greedy(bt.ExpandingWindow):
        def split(self, X, y=None, groups=None):
            return [(np.r_[train, test[0]], test) for train, test in super().split(X)]

    with pytest.raises(bt.LeakageError, match="Greedy"):
        run(Ridge(), *table, cv=Greedy(100, 25))


def test_a_model_is_not_reused_on_an_earlier_fold(table):
    backward = list(CV.split(table[1]))[::-1]
    assert len(run(Ridge(), *table, cv=backward).folds) == 4
    with pytest.raises(bt.LeakageError, match="refit=1"):
        run(Ridge(), *table, cv=backward, refit=2)


def call(scaler, X):
    return scaler.transform(X)


@pytest.mark.parametrize(
    "make",
    [
        lambda scaler, X: FrozenEstimator(scaler),
        lambda scaler, X: Centre().fit(X),
        lambda scaler, X: FunctionTransformer(scaler.transform),
        lambda scaler, X: FunctionTransformer(lambda rows: scaler.transform(rows)),
        lambda scaler, X: FunctionTransformer(partial(call, scaler)),
        lambda scaler, X: make_column_transformer((FrozenEstimator(scaler), list("abc"))),
    ],
    ids=["frozen", "plain", "method", "closure", "partial", "nested"],
)
def test_state_that_survives_cloning_is_refused(table, make):
    y, X = table
    step = make(StandardScaler().fit(X), X)
    name = type(step).__name__.lower()
    with pytest.raises(bt.LeakageError, match=rf"{name}.*fold 0 already fitted.*unfitted"):
        run(make_pipeline(step, Ridge()), y, X)


def test_state_in_a_forecast_pipeline_is_refused(table):
    y, _ = table
    frozen = FrozenEstimator(StandardScaler().fit(y.to_numpy()[:, None]))
    with pytest.raises(bt.LeakageError, match="already fitted"):
        bt.evaluate(bt.ForecastPipeline([frozen], bt.AR(1)), y, cv=CV)


def test_state_that_cloning_removes_is_fine(table):
    y, X = table
    model = make_pipeline(StandardScaler(), FunctionTransformer(np.tanh), Ridge())
    assert run(model, y, X).score() == run(model.fit(X, y), y, X).score()
    assert run(make_pipeline(Centre(), Ridge()), y, X).score() < 2
    fitted = bt.AutoAR(3).fit(y)
    assert bt.evaluate(fitted, y, cv=CV).score() == bt.evaluate(bt.AutoAR(3), y, cv=CV).score()


@pytest.mark.parametrize(
    "function",
    [
        lambda X: (X - X.mean()) / X.std(),
        lambda X: X / X.abs().max(),
        lambda X: X.shift(-1).fillna(0),
        lambda X: X.shift(-1),
        lambda X: X + 1e-6 * X.shift(-1).fillna(0),
        lambda X: X.rolling(5, center=True, min_periods=1).mean(),
    ],
)
def test_a_step_that_reads_later_test_rows_is_refused(table, function):
    with pytest.raises(bt.LeakageError, match=r"fold 0.*'functiontransformer'.*only backward"):
        run(after(function), *table)


def test_a_leak_does_not_hide_behind_a_constant_class(table):
    y, X = table
    with pytest.raises(bt.LeakageError):
        run(after(lambda X: X - X.mean(), DummyClassifier()), y > 0, X)


def test_a_backward_fill_is_found_at_the_one_gap(table):
    y, X = table
    X.iloc[137, 0] = np.nan
    cv = bt.ExpandingWindow(100, 10)
    assert run(after(lambda X: X.ffill()), y, X, cv=cv).score() < 2
    with pytest.raises(bt.LeakageError, match="fold 3"):
        run(after(lambda X: X.bfill().fillna(0)), y, X, cv=cv)


@pytest.mark.parametrize("test_size", [1, 10])
@pytest.mark.parametrize(
    "function",
    [lambda X: X.rolling(20).mean().fillna(0), lambda X: X.ewm(span=40).mean(), pd.DataFrame.ffill],
)
def test_a_causal_step_gets_its_history(table, function, test_size):
    y, X = table
    X.iloc[170, 0] = np.nan
    cv = bt.ExpandingWindow(160, test_size, gap=10 if test_size == 1 else 0)
    inside, before = run(after(function), y, X, cv=cv), run(Ridge(), y, function(X), cv=cv)
    pd.testing.assert_frame_equal(inside.predictions, before.predictions, rtol=1e-9)
    assert "uses earlier rows" in inside.notes[-1]


def test_a_cross_sectional_step_is_no_leak(table):
    panel = pd.MultiIndex.from_product([range(50), list("ABCD")])
    y, X = (part.set_axis(panel) for part in table)
    demean = after(lambda X: X - X.groupby(level=0).transform("mean"))
    result = run(demean, y, X, cv=bt.ExpandingWindow(30, 10))
    assert result.scores(by="id")["n"].tolist() == [20] * 4


@pytest.mark.parametrize("seed", [None, 0])
def test_random_predictions_are_unchecked_not_accused(table, seed):
    class Jitter(BaseEstimator):
        def fit(self, X, y):
            return self

        def predict(self, X):
            return np.random.default_rng(seed).normal(size=(5, len(X))).mean(axis=0)

    assert "Unchecked" in run(Jitter(), *table).notes[-1]


def test_rounding_is_not_a_leak(table):
    y, X = table
    forest = RandomForestClassifier(5, random_state=0)
    for result in (run(Ridge(), y, X.astype("float32")), run(forest, y > 0, X)):
        assert len(result.notes) == 1


@pytest.mark.parametrize("disguise", [lambda y: y, lambda y: (7 - 3 * y).astype("float32")])
def test_the_target_as_a_feature_is_refused(table, disguise):
    y, X = table
    with pytest.raises(bt.LeakageError, match=r"fold 0.*'copy' is the target itself.*lag it"):
        run(Ridge(), y, X.assign(copy=disguise(y)))


def test_a_target_that_is_linear_in_time_may_be_a_feature():
    t = np.arange(200.0)
    assert run(Ridge(1e-9), 2 * t + 1, t[:, None]).score() < 1e-9


def test_an_inner_search_that_ignores_time_is_stated(table):
    def stated(model):
        return any("ignores time" in note for note in run(model, *table).notes)

    grid = {"alpha": [1, 10]}
    assert stated(make_pipeline(StandardScaler(), LassoCV(alphas=3)))
    assert stated(GridSearchCV(Ridge(), grid, cv=2))
    assert not stated(GridSearchCV(Ridge(), grid, cv=bt.ExpandingWindow(80, 60)))


def test_dated_rows_inside_a_model_are_stated(table):
    y, X = table
    result = run(after(lambda rows: rows.assign(d=X["a"].loc[rows.index] ** 2)), y, X)
    assert "holds dated rows of its own" in result.notes[0]


def test_an_array_of_the_target_inside_a_model_is_stated(table):
    def stated(array):
        class Reader(bt.Naive):
            def forecast(self, steps, X=None):
                return array[:steps]

        notes = bt.evaluate(Reader(), table[0], cv=bt.LastFolds(2, 1)).notes
        return any("holds the values of y" in note for note in notes)

    assert stated(table[0].to_numpy())
    assert not stated(table[0].to_numpy() + 1)


def test_a_method_that_a_copy_would_lose_is_refused(table):
    model = bt.AR(1)
    model.forecast = lambda steps, X=None: np.zeros(steps)
    with pytest.raises(bt.SettingsError, match="forecast was replaced"):
        bt.evaluate(model, table[0], cv=bt.LastFolds(2, 1))


def test_a_step_that_peeks_on_only_a_few_rows_is_found(table):
    def peek(X):
        ahead = X[["a"]].shift(-1)
        return ahead.where(ahead.abs() > 2, 0)

    with pytest.raises(bt.LeakageError, match="reads later test rows"):
        run(after(peek), *table)


def test_fitted_models_are_found_in_containers(table):
    y, X = table
    shelf = {"scaler": StandardScaler().fit(X)}
    results = sm.OLS(y, X).fit()
    for step in (
        lambda X: shelf["scaler"].transform(X),
        lambda X: results.predict(X).to_frame("p"),
    ):
        with pytest.raises(bt.LeakageError, match="already fitted"):
            run(after(step), y, X)


def test_a_rolling_step_warms_up_before_a_rolling_window(table):
    def smooth(X):
        return X.rolling(20, min_periods=1).mean()

    (y, X), cv = table, bt.RollingOrigin(60, 20)
    inside, before = run(after(smooth), y, X, cv=cv), run(Ridge(), y, smooth(X), cv=cv)
    np.testing.assert_allclose(inside.predictions["predicted"], before.predictions["predicted"])


inner = Ridge().fit([[0], [1]], [0, 1])  # a global that shares its name with an attribute


def test_a_log_of_models_and_a_namesake_are_not_learned_state(table):
    log = []

    class Wrapper(BaseEstimator):
        def fit(self, X, y):
            self.inner = Ridge().fit(X, y)

        def predict(self, X):
            log.append(self)
            return self.inner.predict(X)

    assert run(Wrapper(), *table).score() == run(Wrapper(), *table).score()


def test_a_step_that_raises_at_the_revealing_cuts_is_refused(table):
    def peek(X):
        values = X["a"].to_numpy()
        return np.array([[values[i + 1] if x > 0 and i < 24 else 0] for i, x in enumerate(values)])

    y, X = table
    with pytest.raises(bt.LeakageError, match="reads later test rows"):
        run(after(peek), y, X.assign(a=X["a"].abs()))


@pytest.mark.parametrize("padding", [0, 8])
def test_a_cross_fitting_step_never_sees_its_own_label_however_deep_it_lies(table, padding):
    y, X = table
    X = X.assign(group=np.arange(200) % 70)
    idle = [FunctionTransformer(feature_names_out="one-to-one") for _ in range(padding)]
    encoder = make_column_transformer((TargetEncoder(target_type="continuous"), ["group"]))
    smooth = FunctionTransformer(lambda X: X.assign(a=X["a"].rolling(5, min_periods=1).mean()))
    model = make_pipeline(smooth, *idle, make_union(encoder, FunctionTransformer()), Ridge())
    result = run(model, y, X, cv=bt.RollingOrigin(80, 40))
    assert "uses earlier rows" in result.notes[-1]
    assert result.score() < 1.3 * run(Ridge(), y, X, cv=bt.RollingOrigin(80, 40)).score() + 1


def test_a_fitted_booster_inside_a_model_is_a_leak(table):
    from sklearn.ensemble import HistGradientBoostingRegressor

    class Keeping:
        def __init__(self, booster):
            self.booster = booster

        def fit(self, X, y):
            return self

        def predict(self, X):
            return self.booster.predict(X)

    y, X = table
    model = Keeping(HistGradientBoostingRegressor(max_iter=2).fit(X, y))
    with pytest.raises(bt.LeakageError, match="already fitted"):
        bt.evaluate(model, y, X, cv=bt.LastFolds(2, 5), label_end=0)
