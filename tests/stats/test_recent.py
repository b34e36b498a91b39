"""The recent weights and the fluctuation test, each against a plain loop."""

import numpy as np
import pytest

from backtest.stats.fluctuation import STRETCH_SHARE, critical_value, fluctuation
from backtest.stats.recent import next_weights, weights_after
from backtest.stats.serial import hac_lags

LOSSES = np.random.default_rng(0).normal(size=(40, 3)) ** 2


def test_the_weights_follow_the_losses_that_are_known():
    losses = LOSSES.copy()
    losses[7, 1] = np.nan
    for n_known, weights in enumerate(weights_after(losses)):
        known = losses[:n_known]
        known = known[~np.isnan(known).any(axis=1)]
        expected = np.ones(3)
        if len(known) >= 3:
            discounts = 0.97 ** np.arange(len(known))[::-1]
            sums = discounts @ known
            variance = np.cov(known[:, sums.argmin()], aweights=discounts, ddof=0)
            expected = np.exp((sums.min() - sums) / (3 * variance**0.5))
        np.testing.assert_allclose(weights, expected / expected.sum())


def test_the_weights_ignore_the_units_and_the_zero_of_the_loss():
    np.testing.assert_allclose(next_weights(1e9 * (LOSSES - 50)), next_weights(LOSSES))
    assert next_weights(np.tile([0.0, 0.0, 1.0], (5, 1))).tolist() == [0.5, 0.5, 0]


def test_the_statistic_is_that_of_murphydiagram():
    gains = LOSSES[:, 0] - LOSSES[:, 1]
    variance = gains @ gains / 39
    for lag in (1, 2):
        variance += 2 * (1 - lag / 3) * (gains[lag:] @ gains[:-lag]) / 39
    expected = [12**0.5 * gains[end - 12 : end].mean() / variance**0.5 for end in range(12, 41)]
    np.testing.assert_allclose(fluctuation(gains, 2).statistics, expected)


def test_the_critical_value_is_the_papers():
    assert (STRETCH_SHARE, critical_value()) == (0.3, pytest.approx(2.770))


@pytest.mark.parametrize("n_rivals", [1, 8])
def test_the_size_holds_although_the_winner_was_picked(n_rivals):
    losses = np.random.default_rng(1).normal(size=(400, 1 + n_rivals, 200)) ** 2
    largest = []
    for benchmark, *rivals in losses:
        winner = min(rivals, key=np.sum)
        largest.append(fluctuation(benchmark - winner, hac_lags(200)).statistics.max())
    assert np.mean(np.array(largest) > critical_value(n_rivals)) <= 0.05
