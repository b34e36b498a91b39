"""An adapter equals the library's own loop. These libraries need pandas 2."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import backtest as bt
from tests.laws.catalogue import tables

models = pytest.importorskip("statsforecast.models")
pytestmark = pytest.mark.filterwarnings("ignore")

Y, X, _ = (table.to_timestamp().asfreq("MS") for table in tables(0))
N_TRAIN = 61
CV = bt.ExpandingWindow(N_TRAIN, 3)


@pytest.mark.parametrize("refit", [1, 3])
@pytest.mark.parametrize(
    ("model", "features"),
    [
        (models.ARIMA((1, 0, 0)), ["price"]),
        (models.AutoRegressive(2), []),
        (models.AutoETS(model="ANN"), []),
        (models.Theta(), []),
    ],
    ids=str,
)
def test_statsforecast(model, features, refit):
    from statsforecast import StatsForecast

    y, table, _ = tables(0, "long")
    long = table[features].assign(y=y).rename_axis(["ds", "unique_id"]).reset_index()
    long["ds"] = long["ds"].dt.to_timestamp()
    theirs = StatsForecast([deepcopy(model)], "MS").cross_validation(
        3, long, n_windows=3, step_size=3, refit=refit
    )
    ours = bt.evaluate(model, long, cv=CV, refit=refit, known_ahead=features).predictions
    expected = theirs.sort_values(["cutoff", "ds", "unique_id"]).iloc[:, -1]
    np.testing.assert_allclose(ours["predicted"], expected, rtol=1e-6)


def sktime_models():
    from sktime.forecasting.compose import EnsembleForecaster, make_reduction
    from sktime.forecasting.ets import AutoETS
    from sktime.forecasting.exp_smoothing import ExponentialSmoothing
    from sktime.forecasting.naive import NaiveForecaster
    from sktime.forecasting.sarimax import SARIMAX
    from sktime.forecasting.theta import ThetaForecaster

    members = [("last", NaiveForecaster()), ("smooth", ExponentialSmoothing())]
    return {
        "naive": NaiveForecaster(),
        "reduction": make_reduction(Ridge(), "recursive", 3),
        "direct": make_reduction(Ridge(), "direct", 3),
        "sarimax": SARIMAX(order=(1, 1, 0), disp=False),
        "smoothing": ExponentialSmoothing(),
        "ets": AutoETS(),
        "theta": ThetaForecaster(),
        "ensemble": EnsembleForecaster(members),
    }


@pytest.mark.parametrize("name", ["naive", "reduction", "direct", "sarimax", "theta"])
def test_sktime(name):
    from sktime.forecasting.model_evaluation import evaluate
    from sktime.split import ExpandingWindowSplitter

    model = sktime_models()[name]
    splitter = ExpandingWindowSplitter(fh=[1, 2, 3], initial_window=N_TRAIN, step_length=3)
    features = X[["price"]].to_period() if name in ("reduction", "sarimax") else None
    theirs = evaluate(model, splitter, Y.to_period(), features, return_data=True)
    known_ahead = [] if features is None else ["price"]
    ours = bt.evaluate(model, Y, X, cv=CV, known_ahead=known_ahead).predictions
    np.testing.assert_allclose(ours["predicted"], pd.concat(list(theirs["y_pred"])), rtol=1e-5)


@pytest.mark.parametrize(
    "name", ["naive", "reduction", "direct", "sarimax", "smoothing", "ets", "theta", "ensemble"]
)
def test_between_fits_a_model_of_sktime_takes_the_new_rows_or_is_refused(name):
    """Each of these follows the level, so after a jump its forecasts must rise by most of it."""
    walk = pd.Series(100 + np.random.default_rng(0).normal(size=len(Y)).cumsum(), Y.index)
    jump = 50.0 * (np.arange(len(Y)) >= N_TRAIN)

    def last_forecast(y):
        result = bt.evaluate(sktime_models()[name], y, cv=CV, refit=3)
        return result.predictions["predicted"].iloc[-3]

    try:
        rise = last_forecast(walk + jump) - last_forecast(walk)
    except bt.SettingsError:
        assert name not in ("naive", "reduction", "direct", "sarimax")
    else:
        assert rise > 35


@pytest.mark.parametrize("refit", [1, 3])
@pytest.mark.parametrize("is_direct", [False, True])
def test_skforecast(is_direct, refit):
    from skforecast.direct import ForecasterDirect
    from skforecast.model_selection import TimeSeriesFold, backtesting_forecaster
    from skforecast.recursive import ForecasterRecursive

    model = ForecasterRecursive(Ridge(), lags=3)
    if is_direct:
        model = ForecasterDirect(Ridge(), lags=3, steps=3)
    folds = TimeSeriesFold(3, N_TRAIN, refit=refit == 1, fixed_train_size=False)
    _, theirs = backtesting_forecaster(
        model, Y, folds, "mean_squared_error", exog=X[["price"]], n_jobs=1, show_progress=False
    )
    ours = bt.evaluate(model, Y, X, cv=CV, known_ahead=["price"], refit=refit).predictions
    np.testing.assert_allclose(ours["predicted"], theirs["pred"])


def test_a_model_that_takes_no_features_does_not_seem_to():
    for model in (models.AutoETS(), sktime_models()["theta"]):
        with pytest.raises(bt.SettingsError, match="cannot use"):
            bt.evaluate(model, Y, X, cv=CV, known_ahead=["price"])


def test_features_reach_the_model_inside_a_decomposition():
    test_statsforecast(models.MSTL(3, trend_forecaster=models.ARIMA()), ["price"], refit=1)
