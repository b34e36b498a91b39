import pytest

import backtest as bt


@pytest.mark.parametrize(
    ("name", "shape", "first"),
    [
        ("sunspots", (309,), "1700"),
        ("nile", (100,), "1871"),
        ("wti", (8321,), "1986-01-02"),
        ("macro", (203, 12), "1959Q1"),
        ("factors", (1109, 4), "1926-07"),
        ("sp500", (5031, 5), "1999-01-04"),
        ("nasdaq", (5031, 5), "1999-01-04"),
    ],
)
def test_samples_are_whole_and_sorted(name, shape, first):
    data = bt.load_sample(name)
    assert (data.shape, str(data.index[0])[:10]) == (shape, first)
    assert data.index.is_monotonic_increasing
    assert data.notna().all(axis=None)


@pytest.mark.parametrize("name", ["wti", "sp500", "nasdaq"])
def test_daily_samples_are_in_microseconds_like_files(name):
    assert bt.load_sample(name).index.dtype == "datetime64[us]"


def test_an_unknown_sample_lists_the_others():
    with pytest.raises(bt.SettingsError, match="'sunspots'"):
        bt.load_sample("sunspot")
