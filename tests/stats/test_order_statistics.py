import numpy as np
import pytest

from backtest.stats import order_statistics as module


@pytest.mark.parametrize("n_values", [1, 2, 8, 9, 500])
@pytest.mark.parametrize("stretch", [3, 6000])
def test_each_window_gets_the_value_that_sorting_it_gives(n_values, stretch, monkeypatch):
    monkeypatch.setattr(module, "_STRETCH", stretch)
    rng = np.random.default_rng(n_values)
    values = rng.normal(size=n_values).round(1)  # with ties
    starts = np.sort(rng.integers(n_values, size=60))
    stops = rng.integers(starts, n_values) + 1
    ranks = rng.integers(stops - starts, size=(3, 60))
    windows = zip(starts, stops, ranks.T, strict=True)
    expected = [np.sort(values[start:stop])[own] for start, stop, own in windows]
    np.testing.assert_array_equal(module.order_statistics(values, starts, stops, ranks).T, expected)
