import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

from backtest.study.significance import charge
from tests.benchmarks.searching import any_passes, hurdles


@pytest.mark.parametrize("rho", [-0.5, 0, 0.5, 0.8])
def test_a_second_run_adds_its_budget_to_the_chance_of_a_false_pass(rho):
    level = charge(np.array([rho]), np.array([0.05]), np.ones(1)).level
    neither = multivariate_normal.cdf(norm.isf([0.05, level]), cov=[[1, rho], [rho, 1]])
    assert 1 - neither == pytest.approx(0.05 + 0.019 / 2, abs=1e-4)


def test_unrelated_runs_and_chains_of_tweaks_seldom_pass_by_luck():
    tweaks = 0.95 ** np.abs(np.subtract.outer(np.arange(60), np.arange(60)))
    assert 0.08 < any_passes(np.eye(20)) < 0.10
    assert 0.06 < any_passes(tweaks) < 0.12


def test_a_good_edge_can_still_pass_as_run_50():
    assert norm.sf(hurdles(np.eye(50))[-1] - 0.75 * 18**0.5) > 0.4
