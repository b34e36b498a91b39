import numpy as np
import pytest
from arch import arch_model
from arch.univariate import HARX
from scipy import stats

import backtest as bt

RETURNS = bt.load_sample("sp500")["close"].pct_change().dropna()[:1500]


def test_garch_on_squares_is_arch_s_on_the_returns():
    fitted = arch_model(100 * RETURNS[:1400], mean="Zero").fit(disp="off")
    model = bt.GARCH().fit(RETURNS[:1400] ** 2)
    expected = fitted.forecast(horizon=5).variance.iloc[-1] / 1e4
    np.testing.assert_allclose(model.forecast(5), expected, rtol=1e-3)
    later = arch_model(100 * RETURNS, mean="Zero").fix(fitted.params).forecast().variance / 1e4
    assert model.update(RETURNS**2).forecast(1) == pytest.approx(later.iloc[-1].item(), rel=1e-3)


def test_har_is_least_squares_where_that_is_positive():
    variance = (RETURNS**2).ewm(alpha=0.5).mean() + 5e-4 * (RETURNS**2).rolling(22, 1).mean() ** 0.1
    expected = HARX(variance.to_numpy(), lags=[1, 22], rescale=False).fit(disp="off")
    model = bt.HAR([1, 22]).fit(variance)
    np.testing.assert_allclose(model.coef_, expected.params[:3], rtol=1e-6)
    np.testing.assert_allclose(model.forecast(3), expected.forecast(horizon=3).mean.iloc[-1])
    assert (bt.HAR().fit(RETURNS**2).coef_ >= 0).all()


def test_smoothing_equals_pandas_and_scales_the_quantiles():
    variance = (RETURNS**2).ewm(alpha=0.06).mean().iloc[-1]
    assert bt.EWMA().fit(RETURNS**2).forecast(1) == pytest.approx(variance)
    t = stats.t(5, scale=(variance / stats.t(5).var()) ** 0.5)
    quantile = bt.Volatility(bt.EWMA(), dof=5).fit(RETURNS).forecast_quantiles(1, [0.01])
    assert quantile.item() == pytest.approx(t.ppf(0.01))


def test_returns_are_no_variances():
    with pytest.raises(bt.DataError, match="squared returns"):
        bt.GARCH().fit(RETURNS)
