"""Many series: who is scored, fallbacks, scaled losses, pooling, and the batched path."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, strategies as st
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

import backtest as bt
from tests.generated import indexes, seeds, splitters

MONTHS = pd.date_range("2010-01-01", periods=80, freq="MS")
WIDE = pd.DataFrame(
    np.random.default_rng(0).normal(size=(80, 4)).cumsum(axis=0), MONTHS, list("abcd")
)
RAGGED = WIDE.assign(c=WIDE["c"][40:], d=WIDE["d"][66:])
HOLDOUT = bt.LastFolds(1, 6)


def long(wide):
    return wide.rename_axis(index="ds", columns="unique_id").stack().dropna().reset_index(name="y")


@given(
    st.data(),
    indexes(),
    seeds,
    st.sampled_from([bt.Naive(), bt.SeasonalNaive(3), bt.Drift(), bt.Mean(), bt.AR(2)]),
    st.integers(1, 3),
)
def test_the_batched_path_gives_the_loop_s_answer(data, index, seed, model, refit):
    y = pd.Series(np.random.default_rng(seed).normal(size=len(index)), index)
    looped = type("Looped", (type(model),), {})(**vars(model))
    cv, outcomes = data.draw(splitters(index)), []
    for one in (model, looped):
        try:
            outcomes.append(bt.evaluate(one, y, cv=cv, refit=refit).predictions)
        except bt.DataError:
            outcomes.append(None)
    assert (outcomes[0] is None) == (outcomes[1] is None)
    assume(outcomes[0] is not None)
    pd.testing.assert_frame_equal(*outcomes, rtol=1e-7)


def test_other_series_change_no_bit_of_a_batched_forecast():
    cv = bt.RollingOrigin(20, 2)
    alone, among = (
        bt.evaluate(bt.AR(2), y, cv=cv).predictions for y in (WIDE["b"], WIDE * [9e9, 1, 1, 1])
    )
    assert among.query("id == 'b'")["predicted"].tolist() == alone["predicted"].tolist()


def test_a_series_joins_once_the_model_has_enough_history():
    result = bt.evaluate(bt.SeasonalNaive(12), long(RAGGED), cv=HOLDOUT)
    assert result.left_out.tolist() == ["d"]
    assert "3 of 4 series were scored, and 1 left out" in result.headline()
    assert bt.evaluate(bt.Naive(), long(RAGGED), cv=HOLDOUT).left_out.empty


class Fussy(bt.Naive):
    def fit(self, y, X=None):
        if y.name == "b" or len(y) < 10:
            raise ArithmeticError("singular")
        return super().fit(y)


def test_a_failure_is_an_error_unless_the_series_is_the_shortest():
    assert bt.evaluate(Fussy(), RAGGED.drop(columns="b"), cv=HOLDOUT).left_out.tolist() == ["d"]
    for b in (RAGGED["b"], RAGGED["b"][5:]):
        with pytest.raises(bt.FitError, match=r"on b failed.*singular"):
            bt.evaluate(Fussy(), RAGGED.assign(b=b), cv=HOLDOUT)


def test_a_fallback_stands_in_and_is_counted():
    result = bt.evaluate(Fussy(), RAGGED, cv=HOLDOUT, fallback=bt.Mean())
    rows = result.predictions.groupby("id")[["predicted", "fallback"]].first()
    assert rows["fallback"].tolist() == [False, True, False, True]
    assert rows["predicted"]["b"] == pytest.approx(RAGGED["b"][:-6].mean())
    assert result.fallbacks["id"].tolist() == ["b", "d"]
    assert "stood in for 2 failed fits" in result.headline()
    chosen = bt.select({"fussy": Fussy()}, RAGGED, cv=HOLDOUT, fallback=bt.Mean())
    assert chosen.forecast(1)["predicted"][1] == pytest.approx(RAGGED["b"].mean())


def test_a_series_that_is_too_short_to_forecast_is_named_or_gets_the_fallback():
    for pooled in (False, True):
        models = {"lags": bt.Lagged(LinearRegression(), 20, pooled=pooled)}
        with pytest.warns(UserWarning, match="no forecast for d"):
            assert len(bt.select(models, RAGGED, cv=HOLDOUT).forecast(1)) == 3
        forecast = bt.select(models, RAGGED, cv=HOLDOUT, fallback=bt.Naive()).forecast(1)
        assert forecast["predicted"].iloc[-1] == RAGGED["d"].iloc[-1]


def test_windows_that_are_compared_share_one_scale():
    chosen = bt.select_lookback(bt.Naive(), WIDE, lookbacks=[3, 30], loss="mase", season=12)
    assert chosen.table["loss"].nunique() == 1


def test_an_estimator_has_a_fallback_too(table):
    (y, X), options = table, {"cv": bt.RollingOrigin(50, 50), "label_end": 0}
    X.iloc[10, 0] = np.nan
    result = bt.evaluate(LinearRegression(), y, X, fallback=DummyRegressor(), **options)
    assert result.fallbacks["fold"].tolist() == [0]
    assert result.predictions["predicted"][0] == pytest.approx(y[:50].mean())


def test_series_that_end_apart_are_each_held_out_at_their_own_end():
    ends = WIDE.assign(a=WIDE["a"][:30], b=WIDE["b"][:50], c=WIDE["c"][:70])
    result = bt.evaluate(bt.Naive(), long(ends), cv=bt.LastFolds(2, 6))
    assert result.predictions.groupby("id")["time"].min().tolist() == list(MONTHS[[18, 38, 58, 68]])
    assert result.folds["n_test"].tolist() == [24, 24]
    one_cutoff = bt.evaluate(bt.Lagged(LinearRegression(), 1, pooled=True), ends, cv=HOLDOUT)
    assert one_cutoff.left_out.tolist() == ["a", "b", "c"]


def test_last_folds_count_calendar_spans_from_the_end():
    for index in (MONTHS, MONTHS + pd.offsets.MonthEnd(), MONTHS.to_period()):
        folds = bt.LastFolds(3, "3M", train_size="1Y").split(index)
        assert [(len(a), b[0], len(b)) for a, b in folds] == [(12, 71, 3), (12, 74, 3), (12, 77, 3)]
    with pytest.raises(bt.DataError, match="fewer folds"):
        bt.LastFolds(8, 10).split(MONTHS)


def test_scaled_losses_equal_their_definitions_and_survive_an_idle_series():
    y = RAGGED.drop(columns="d").assign(idle=0.0)
    result = bt.evaluate(bt.AR(1), y, cv=HOLDOUT)
    rows = result.predictions.pivot(index="time", columns="id", values="predicted")
    errors, changes = rows - y[-6:], y[:-6].diff(12)
    expected = pd.DataFrame(
        {
            "mase": errors.abs().mean() / changes.abs().mean(),
            "rmsse": ((errors**2).mean() / (changes**2).mean()) ** 0.5,
            "wape": errors.abs().sum() / y[-6:].abs().sum(),
            "mape": (errors / y[-6:]).abs().mean(),
            "smape": (2 * errors.abs() / (rows.abs() + y[-6:].abs())).fillna(0).mean(),
            "bias": errors.mean(),
        }
    )
    scores = result.scores(*expected, by="id", season=12)
    np.testing.assert_allclose(scores.drop(columns="n"), expected)
    for name in ("mase", "rmsse"):
        assert result.score(name, season=12) == pytest.approx(expected[name].mean())
    assert result.scores("mae", by=["id", "horizon"]).shape == (24, 2)
    with pytest.raises(bt.SettingsError, match="only mase and rmsse"):
        result.score("mae", season=12)


@pytest.mark.parametrize("direct", [False, True])
def test_a_pooled_model_is_one_regression_on_every_series_lags(direct):
    model = bt.Lagged(LinearRegression(), [1, 3], pooled=True, direct=direct)
    rows = bt.evaluate(model, long(RAGGED), cv=bt.LastFolds(1, 2)).predictions
    train = RAGGED[:-2]

    def fitted(step):
        table = pd.concat([train.shift(k).stack() for k in (0, step, step + 2)], axis=1).dropna()
        return LinearRegression().fit(table.to_numpy()[:, 1:], table[0])

    first = fitted(1).predict(train.to_numpy()[[-1, -3]].T)
    lags = train.to_numpy()[[-1, -3]].T if direct else np.c_[first, train.iloc[-2]]
    np.testing.assert_allclose(rows["predicted"], np.r_[first, fitted(1 + direct).predict(lags)])


def test_a_pooled_model_sees_no_later_row_and_no_later_series():
    seen = []

    class Spy(bt.Lagged):
        def fit(self, y, X=None):
            seen.append((y.index[-1], y.columns.tolist()))
            return super().fit(y)

    result = bt.evaluate(Spy(LinearRegression(), 2, pooled=True), RAGGED, cv=bt.LastFolds(2, 13))
    assert seen == [(MONTHS[53], ["a", "b", "c"]), (MONTHS[66], ["a", "b", "c", "d"])]
    assert result.left_out.tolist() == ["d"]


@pytest.mark.parametrize("pooled", [False, True])
def test_calendar_and_known_columns_reach_the_folds_and_the_forecast(pooled):
    table = long(WIDE).rename(columns={"y": "price"})
    table["y"] = 3 * table["price"] + 10 * (table["ds"].dt.month == 7)
    past, future = (
        table[is_past] for is_past in (table["ds"] < "2016-06", table["ds"] >= "2016-06")
    )
    model = bt.Lagged(LinearRegression(), 1, pooled=pooled, calendar=["month"])
    chosen = bt.select({"model": model}, past, cv=HOLDOUT, known_ahead="price")
    forecast = chosen.forecast(3, future.drop(columns="y").sample(frac=1, random_state=0))
    assert chosen.loss == pytest.approx(0, abs=1e-15)
    assert (
        forecast[["time", "id"]].to_numpy().tolist()
        == future[["ds", "unique_id"]].to_numpy().tolist()
    )
    np.testing.assert_allclose(forecast["predicted"], future["y"])
    with pytest.raises(bt.DataError, match="lacks some of the 3 steps"):
        chosen.forecast(3, future.drop(columns="y")[4:])


def test_a_missing_value_of_a_pooled_series_is_itself_forecast():
    doubling = pd.DataFrame({"a": 1.5 ** np.arange(20), "b": 3 * 1.5 ** np.arange(20)}, MONTHS[:20])
    holed = long(doubling).drop([33, 35])
    model = bt.Lagged(LinearRegression(), 1, pooled=True)
    rows = bt.evaluate(model, holed, cv=bt.LastFolds(1, 2)).predictions
    np.testing.assert_allclose(rows["predicted"], rows["actual"])
    assert rows["horizon"].tolist() == [1, 3, 2, 4]


def test_a_pooled_model_can_be_tuned_inside_the_folds():
    models = {n: bt.Lagged(LinearRegression(), n, pooled=True) for n in (1, 2)}
    result = bt.evaluate(bt.Tuned(models, cv=HOLDOUT), long(RAGGED), cv=HOLDOUT)
    expected = bt.evaluate(models[result.choices["choice"][0]], RAGGED, cv=HOLDOUT)
    assert result.score() == pytest.approx(expected.score())


@pytest.mark.parametrize(
    ("levels", "message"),
    [([["a", None]], "lacks the id of 80 rows"), ([["a", "b"], [1, 2]], "3 levels.*one id")],
)
def test_an_index_that_does_not_tell_the_series_is_refused(levels, message):
    index = pd.MultiIndex.from_product([MONTHS, *levels])
    y = pd.Series(np.arange(len(index), dtype=float), index)
    with pytest.raises(bt.DataError, match=message):
        bt.evaluate(bt.Naive(), y, cv=bt.LastFolds(2, 3))
