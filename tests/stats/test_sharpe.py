from itertools import combinations

import numpy as np
import pytest
import statsmodels.api as sm
from arch.bootstrap import SPA
from scipy.stats import rankdata

from backtest.stats.comparison import spa_sums, superior_predictive_ability
from backtest.stats.overfitting import block_sums, probability_from_sums
from backtest.stats.regression import regress
from backtest.stats.serial import hac_lags
from backtest.stats.sharpe import deflated_sharpe, expected_max_sharpe, min_track_record


def overfitting_probability(returns, blocks=16):
    return probability_from_sums(*block_sums(returns, blocks))


def test_the_published_deflated_sharpe_ratios(published):
    paper, sharpe, variance = published["deflated_sharpe"], 2.5 / 250**0.5, 0.5 / 250
    assert expected_max_sharpe(100, variance) == pytest.approx(
        paper["expected_max_sharpe_100_trials"], abs=1e-6
    )
    for case in paper["cases"]:
        found = deflated_sharpe(
            sharpe, 1250, case["trials"], variance, case["skew"], case["kurtosis"]
        )
        assert found == pytest.approx(case["dsr"], abs=1e-6)


def test_the_published_track_records(published):
    for case in published["min_track_record_years"]["cases"]:
        unit = case["per_year"] ** -0.5
        bars = min_track_record(2 * unit, case["skew"], case["kurtosis"], benchmark=unit)
        assert bars / case["per_year"] == pytest.approx(case["years"], abs=1e-4)


def test_alpha_and_its_error_equal_statsmodels():
    rng = np.random.default_rng(0)
    factors = rng.normal(0.3, 1, (300, 2))
    returns = 0.1 + factors @ [1, -2] + np.convolve(rng.normal(size=302), [1, 1, 1], "valid")
    ols = sm.OLS(returns, sm.add_constant(factors)).fit(
        cov_type="HAC", cov_kwds={"maxlags": hac_lags(300)}
    )
    fit = regress(returns, factors)
    assert (fit.alpha, fit.error) == pytest.approx((ols.params[0], ols.bse[0] * (300 / 299) ** 0.5))


@pytest.mark.parametrize("edge", [0, 0.3, 1])
def test_the_overfitting_probability_equals_the_papers_procedure(edge):
    returns = np.random.default_rng(1).normal(size=(240, 10)) + edge * (np.arange(10) == 3)
    block, logits = np.arange(240) // 30, []
    for half in combinations(range(8), 4):
        inside, outside = (
            part.mean(0) / part.std(0)
            for part in (returns[np.isin(block, half)], returns[~np.isin(block, half)])
        )
        rank = rankdata(outside)[inside.argmax()] / 11
        logits.append(np.log(rank / (1 - rank)))
    assert overfitting_probability(returns, 8) == pytest.approx(np.mean(np.array(logits) <= 0))


@pytest.mark.parametrize("edge", [0, 0.04, 0.2])
def test_spa_on_block_sums_agrees_with_spa_on_every_bar(edge):
    gains = np.random.default_rng(2).normal(size=(1500, 5)) + edge * (np.arange(5) == 0)
    full = SPA(np.zeros(1500), -gains, studentize=False, seed=0)
    full.compute()
    assert superior_predictive_ability(spa_sums(gains), len(gains), 0) == pytest.approx(
        full.pvalues["consistent"], abs=0.07
    )


def test_a_lasting_edge_is_not_overfit_and_one_that_reverses_is():
    noise = np.random.default_rng(3).normal(0, 0.01, (160, 4))
    assert overfitting_probability(noise + np.array([1, 0, 0, 0])) == 0
    by_block = noise.reshape(16, 10, 4) + 0.1 * np.random.default_rng(4).normal(size=(16, 1, 4))
    returns = by_block.reshape(160, 4)
    assert overfitting_probability(returns - returns.mean(axis=0)) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_the_spa_pvalue_is_archs_on_the_same_sums_and_seed(seed):
    sums = np.random.default_rng(seed).normal([0.1, 0, -0.5], [1, 2, 1], (200, 3))
    theirs = SPA(np.zeros(200), -sums / sums.std(axis=0), 4, 500, studentize=False, seed=seed)
    theirs.compute()
    assert superior_predictive_ability(sums, 2500, seed) == theirs.pvalues["consistent"]
