import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import KernelPCA
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import Normalizer, PowerTransformer, StandardScaler
from statsmodels.tsa.ar_model import AutoReg
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.exponential_smoothing.ets import ETSModel

import backtest as bt
from tests.generated import noise

SUNSPOTS = bt.load_sample("sunspots")
T = np.arange(100.0)


@pytest.mark.parametrize("refit", [1, 3])
@pytest.mark.parametrize(
    "model", [bt.Lagged(LinearRegression(), 3), bt.Statsmodels(AutoReg, lags=3)], ids=repr
)
def test_adapters_of_least_squares_equal_ar(model, refit):
    cv = bt.RollingOrigin(100, 4, step=30, gap=1)
    ours, theirs = (bt.evaluate(m, SUNSPOTS, cv=cv, refit=refit) for m in (bt.AR(3), model))
    pd.testing.assert_frame_equal(ours.predictions, theirs.predictions, rtol=1e-8)


def test_an_ar_with_features_equals_statsmodels():
    X = pd.DataFrame({"a": noise(90, 1), "b": noise(90, 2)})
    y = noise(90).cumsum() + 2 * X["a"]
    result = bt.evaluate(bt.AR(2), y, X, cv=bt.ExpandingWindow(85, 5), known_ahead=["a", "b"])
    fit = AutoReg(y.to_numpy()[:85], 2, exog=X.to_numpy()[:85]).fit()
    expected = fit.forecast(5, exog=X.to_numpy()[85:])
    np.testing.assert_allclose(result.predictions["predicted"], expected)


def test_statsmodels_forecasts_dates_that_have_no_frequency():
    y, X = noise(90).drop("2015-01-07"), noise(90, 1).drop("2015-01-07").to_frame("x")
    model, cv = bt.Statsmodels(ARIMA, order=(1, 0, 0)), bt.ExpandingWindow(85, 4)
    result = bt.evaluate(model, y, X.assign(hidden=y), cv=cv, known_ahead=["x"])
    fit = ARIMA(y.to_numpy()[:85], X.to_numpy()[:85], order=(1, 0, 0)).fit()
    np.testing.assert_allclose(result.predictions["predicted"], fit.forecast(4, exog=X.values[85:]))


def test_ets_takes_new_history_under_old_parameters():
    y = noise(60).cumsum()
    result = bt.evaluate(bt.Statsmodels(ETSModel), y, cv=bt.ExpandingWindow(50), refit=10)
    parameters = ETSModel(y.to_numpy()[:50]).fit(disp=False).params
    expected = ETSModel(y.to_numpy()).smooth(parameters).fittedvalues[50:]
    np.testing.assert_allclose(result.predictions["predicted"], expected)


def test_auto_ar_chooses_from_each_folds_own_rows():
    result = bt.evaluate(bt.AutoAR(12, "bic"), SUNSPOTS, cv=bt.ExpandingWindow(60, 80))
    expected = [bt.select_order(SUNSPOTS[:n]).best["bic"] for n in result.folds["n_train"]]
    assert result.choices["choice"].tolist() == expected
    assert len(set(expected)) > 1


@pytest.mark.parametrize("cv", [bt.ExpandingWindow(20, 3), bt.RollingOrigin(12, 3, step=15, gap=2)])
@pytest.mark.parametrize(
    ("steps", "forecaster", "y"),
    [
        ([StandardScaler()], bt.AR(1), T),
        ([StandardScaler()], bt.Drift(), T),
        ([bt.Detrend()], bt.Mean(), 3 * T - 7),
        ([bt.Detrend(2)], bt.Mean(), T**2),
        ([bt.Difference(), bt.Detrend()], bt.Mean(), T**2),
        ([bt.Difference(), bt.Difference()], bt.Naive(), T**2),
        ([bt.Log(), bt.Difference(), StandardScaler()], bt.Mean(), 1.02**T),
        ([bt.Difference(2)], bt.Mean(), T + 5 * (T % 2)),
        ([PowerTransformer()], bt.SeasonalNaive(4), T % 4),
    ],
)
def test_pipelines_that_describe_the_data_are_exact_between_refits(steps, forecaster, y, cv):
    assert bt.evaluate(bt.ForecastPipeline(steps, forecaster), y, cv=cv, refit=5).score() < 1e-12


def test_a_pipeline_keeps_regressors_aligned_after_differencing():
    x = noise(60)
    model = bt.ForecastPipeline([bt.Difference()], bt.Lagged(LinearRegression(), [2]))
    cv = bt.ExpandingWindow(30, 5)
    assert bt.evaluate(model, x.cumsum(), x.rename("x"), cv=cv, known_ahead="x").score() < 1e-20


def test_the_log_of_a_negative_is_an_error():
    with pytest.raises(bt.DataError, match=r"fold 0.*Log needs positive"):
        bt.evaluate(bt.ForecastPipeline([bt.Log()], bt.Naive()), noise(20), cv=bt.RollingOrigin(9))


@pytest.mark.parametrize(
    "make",
    [
        lambda: bt.AR(-1),
        lambda: bt.AR(10_000),
        lambda: bt.AR(3, hold_back=2),
        lambda: bt.AR(1).forecast(1),
        lambda: bt.AutoAR(5, "cv"),
        lambda: bt.SeasonalNaive(0),
        lambda: bt.Lagged(LinearRegression(), [0, 1]),
        lambda: bt.Lagged(LinearRegression(), []),
        lambda: bt.Statsmodels(ARIMA(T)),
        lambda: bt.ForecastPipeline([Normalizer()], bt.Naive()),
        lambda: bt.ForecastPipeline([bt.Log()], KernelPCA()),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(bt.SettingsError):
        make()
