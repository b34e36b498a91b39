import numpy as np
import pytest
import statsmodels.api as sm
from scipy.signal import lfilter

from backtest.stats.comparison import spa_sums, superior_predictive_ability
from backtest.stats.serial import cosine_error, standard_error
from backtest.stats.sharpe import sharpe_margin, sharpe_ratio
from tests.generated import noise


@pytest.mark.parametrize("lags", [0, 1, 7])
def test_the_standard_error_equals_statsmodels(lags):
    x = noise(120).rolling(4, min_periods=1).mean().to_numpy() + 5
    options = {"maxlags": lags, "use_correction": True}
    expected = sm.OLS(x, np.ones(120)).fit(cov_type="HAC", cov_kwds=options).bse[0]
    assert standard_error(x, lags) == pytest.approx(expected, rel=1e-10)


def test_the_cosine_error_equals_the_papers_sum():
    x, t = noise(200).rolling(4, min_periods=1).mean().to_numpy(), np.arange(1, 201)
    weights = [(2 / 200) ** 0.5 * np.cos(np.pi * j * (t - 0.5) / 200) @ x for j in range(1, 14)]
    assert cosine_error(x) == pytest.approx(((np.mean(np.square(weights)) / 200) ** 0.5, 13))


def test_the_sharpe_interval_covers_on_smoothed_returns():
    shocks = np.random.default_rng(0).normal(0.1, 1, (1000, 1000))
    smoothed, truth = lfilter([0.4], [1, -0.6], shocks), 0.1 / (0.4 / 0.8)
    covered = [abs(sharpe_ratio(x) - truth) < sharpe_margin(x) for x in smoothed]
    assert 0.93 < np.mean(covered) < 0.97


def test_spa_finds_a_quiet_candidate_among_loud_ones():
    gains = np.random.default_rng(0).normal(size=(1000, 6)) * [0.01, 1, 1, 1, 1, 1]
    gains -= gains.mean(axis=0)
    gains[:, 0] += 4 * 0.01 / 1000**0.5
    assert superior_predictive_ability(spa_sums(gains), len(gains), 0) < 0.01
