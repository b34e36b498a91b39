"""Other libraries' forecasters give here what they give by themselves. Most need pandas 2."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, Ridge

import backtest as bt

models = pytest.importorskip("statsforecast.models")
pytestmark = pytest.mark.filterwarnings("ignore")

MONTHS = pd.date_range("2010-01-01", periods=72, freq="MS", name="ds")
RNG = np.random.default_rng(0)
SEASON = 5 * np.sin(np.arange(72) * np.pi / 6)[:, None]
WIDE = pd.DataFrame(50 + SEASON + RNG.normal(size=(72, 3)).cumsum(axis=0), MONTHS, list("abc"))
LONG = WIDE.assign(c=WIDE["c"][20:]).rename_axis(columns="unique_id").stack().reset_index(name="y")
Y, X = WIDE["a"], pd.DataFrame({"price": RNG.normal(size=72)}, MONTHS)
HOLDOUT, NINETY = bt.LastFolds(1, 6), [0.05, 0.95]


def in_our_order(theirs):
    return theirs.sort_values(["cutoff", "ds", "unique_id"])


@pytest.mark.parametrize("refit", [1, 3])
def test_statsforecast_equals_its_own_cross_validation(refit):
    from statsforecast import StatsForecast

    model = models.AutoETS(season_length=12, model="AZA", alias="m")
    theirs = StatsForecast([model], "MS").cross_validation(
        6, LONG, n_windows=3, step_size=6, level=[90], refit=refit
    )
    ours = bt.evaluate(model, LONG, cv=bt.LastFolds(3, 6), quantiles=NINETY, refit=refit)
    expected = in_our_order(theirs)[["m", "m-lo-90", "m-hi-90"]]
    np.testing.assert_allclose(
        ours.predictions[["predicted", "q0.05", "q0.95"]], expected, rtol=1e-6
    )


def test_a_model_without_intervals_gets_them_and_one_with_regressors_gets_those():
    result = bt.evaluate(models.WindowAverage(3), Y, cv=HOLDOUT, quantiles=NINETY)
    assert result.predictions.notna().all(axis=None)
    model = models.ARIMA((1, 0, 0))
    ours = bt.evaluate(model, Y, X, cv=HOLDOUT, known_ahead="price").predictions["predicted"]
    theirs = model.forecast(Y.to_numpy()[:-6], 6, X.to_numpy()[:-6], X.to_numpy()[-6:])
    np.testing.assert_allclose(ours, theirs["mean"])


@pytest.mark.parametrize("direct", [False, True])
def test_pooled_lagged_equals_mlforecast(direct):
    from mlforecast import MLForecast

    theirs = MLForecast({"m": LinearRegression()}, "MS", lags=[1, 2, 12]).cross_validation(
        LONG, 2, 6, max_horizon=6 if direct else None
    )
    model = bt.Lagged(LinearRegression(), [1, 2, 12], pooled=True, direct=direct)
    ours = bt.evaluate(model, LONG, cv=bt.LastFolds(2, 6)).predictions
    np.testing.assert_allclose(ours["predicted"], in_our_order(theirs)["m"], rtol=1e-9)


def test_sktime():
    from sktime.forecasting.compose import make_reduction
    from sktime.forecasting.naive import NaiveForecaster

    naive, direct = NaiveForecaster(sp=12), make_reduction(Ridge(), "direct", 3)
    train, ahead = Y.to_period()[:-6], range(1, 7)
    rows = bt.evaluate(naive, Y, cv=HOLDOUT, quantiles=NINETY).predictions
    expected = naive.clone().fit(train).predict_quantiles(ahead, alpha=NINETY)
    np.testing.assert_allclose(rows[["q0.05", "q0.95"]], expected)
    rows = bt.evaluate(direct, Y, cv=HOLDOUT).predictions
    np.testing.assert_allclose(rows["predicted"], direct.clone().fit_predict(train, fh=ahead))
    for y in (Y, Y.reset_index(drop=True)):
        ours, theirs = (
            bt.evaluate(one, y, cv=bt.RollingOrigin(30, 5), refit=4)
            for one in (naive, bt.SeasonalNaive(12))
        )
        assert ours.score() == theirs.score()


@pytest.mark.parametrize("frequency", ["QS", "W", "D", "h"])
def test_composites_on_any_calendar(frequency):
    from skforecast.recursive import ForecasterRecursive
    from sktime.forecasting.naive import NaiveForecaster
    from sktime.transformations.series.boxcox import LogTransformer

    y = Y.set_axis(pd.date_range("2001", periods=72, freq=frequency))
    for theirs, ours in [
        (LogTransformer() * NaiveForecaster(), bt.Naive()),
        (ForecasterRecursive(Ridge(), lags=3), bt.Lagged(Ridge(), 3)),
    ]:
        scores = [bt.evaluate(model, y, cv=HOLDOUT).score() for model in (theirs, ours)]
        assert scores[0] == pytest.approx(scores[1])


def test_skforecast():
    from skforecast.recursive import ForecasterRecursive, ForecasterRecursiveMultiSeries

    options = {"cv": bt.RollingOrigin(40, 6), "refit": 2}
    ours, theirs = (
        bt.evaluate(model, Y, X, known_ahead="price", quantiles=NINETY, **options).predictions
        for model in (bt.Lagged(Ridge(), 3), ForecasterRecursive(Ridge(), lags=3))
    )
    np.testing.assert_allclose(ours["predicted"], theirs["predicted"])
    assert (theirs["q0.05"] < theirs["q0.95"]).all()
    pooled = ForecasterRecursiveMultiSeries(Ridge(), lags=3, encoding=None, transformer_series=None)
    ours, theirs = (
        bt.evaluate(model, LONG, **options)
        for model in (bt.Lagged(Ridge(), 3, pooled=True), pooled)
    )
    assert ours.score() == pytest.approx(theirs.score())


def test_pmdarima_and_a_model_that_was_fitted_before():
    from pmdarima import ARIMA

    model = ARIMA((1, 0, 0))
    expected = ARIMA((1, 0, 0)).fit(Y[:-6]).predict(6, return_conf_int=True, alpha=0.1)
    rows = bt.evaluate(model.fit(Y), Y, cv=HOLDOUT, quantiles=NINETY).predictions
    np.testing.assert_allclose(rows[["predicted", "q0.05", "q0.95"]], np.column_stack(expected))


def test_they_go_into_pipelines_tuning_and_forecasts():
    averages = {n: models.WindowAverage(n) for n in (1, 12)}
    tuned = bt.ForecastPipeline([bt.Log()], bt.Tuned(averages, cv=HOLDOUT))
    chosen = bt.select({"tuned": tuned, **averages}, LONG, cv=HOLDOUT)
    assert chosen.forecast(2)["time"].tolist() == list(
        pd.date_range("2016", periods=2, freq="MS").repeat(3)
    )
