import numpy as np
import pytest
import statsmodels.api as sm

from backtest.stats.serial import standard_error
from tests.generated import noise


@pytest.mark.parametrize("lags", [0, 1, 7])
def test_the_standard_error_equals_statsmodels(lags):
    x = noise(120).rolling(4, min_periods=1).mean().to_numpy() + 5
    options = {"maxlags": lags, "use_correction": True}
    expected = sm.OLS(x, np.ones(120)).fit(cov_type="HAC", cov_kwds=options).bse[0]
    assert standard_error(x, lags) == pytest.approx(expected, rel=1e-10)
