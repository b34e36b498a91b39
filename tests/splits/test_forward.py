import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score

from backtest import DataError, ExpandingWindow, Purged, RollingOrigin, SettingsError
from tests.generated import counts, folds_or_skip, indexes, splitters


def on(index):
    return pd.Series(0.0, index=index)


def blocks(cv, data):
    return [test.tolist() for _, test in cv.split(data)]


@pytest.mark.parametrize("kind", [ExpandingWindow, RollingOrigin])
@pytest.mark.parametrize(
    "bad",
    [{"gap": -1}, {"step": 0}, {"step": "0D"}]
    + [{"test_size": size} for size in (0, True, 2.5, "6m", "1.5D", "-1D", None, "99999Y")],
)
def test_bad_sizes_are_refused_on_construction(kind, bad):
    with pytest.raises(SettingsError, match=next(iter(bad))):
        kind(10, **bad)


@pytest.mark.parametrize("method", ["split", "get_n_splits"])
def test_too_few_rows_are_refused_at_the_call(method):
    with pytest.raises(DataError, match=r"5 distinct times.*min_train=10"):
        getattr(ExpandingWindow(10), method)(np.zeros(5))


def test_the_short_last_block_is_kept():
    folds = list(RollingOrigin(10, 4, gap=3).split(np.zeros(22)))
    assert [test.tolist() for _, test in folds] == [[13, 14, 15, 16], [17, 18, 19, 20], [21]]
    assert [(train[0], train[-1]) for train, _ in folds] == [(0, 9), (4, 13), (8, 17)]


def test_a_date_of_a_panel_stays_in_one_block():
    panel = pd.MultiIndex.from_product([pd.date_range("2020", periods=4), list("ABC")])
    assert blocks(ExpandingWindow(2), on(panel)) == [[6, 7, 8], [9, 10, 11]]


def test_years_of_unequal_size_stay_whole():
    years = on(np.repeat([2020, 2021, 2022], [100, 60, 90]))
    sizes = [(len(train), len(test)) for train, test in ExpandingWindow(1).split(years)]
    assert sizes == [(100, 60), (160, 90)]


def test_a_gap_counts_times_not_rows():
    panel = pd.MultiIndex.from_product([pd.date_range("2020", periods=40, freq="h"), range(8)])
    train, test = next(ExpandingWindow(5, gap=12).split(on(panel)))
    assert panel[test[0]][0] - panel[train[-1]][0] == pd.Timedelta(hours=13)


def test_a_week_of_hours_has_six_daily_folds():
    week = on(pd.date_range("2024-01-01", periods=168, freq="h"))
    assert RollingOrigin("1D", "1D").get_n_splits(week) == 6


def test_days_follow_daylight_saving():
    hours = pd.date_range("2024-03-08", "2024-03-11 23:00", freq="h", tz="America/New_York")
    assert list(map(len, blocks(RollingOrigin("1D", "1D"), on(hours)))) == [24, 23, 24]


def test_holidays_do_not_move_counted_folds():
    days, cv = pd.bdate_range("2020", periods=40).delete([3, 17, 18]), RollingOrigin(7, 3, gap=1)
    assert blocks(cv, on(days)) == blocks(cv, np.zeros(37))


def test_months_do_not_drift_from_a_month_end():
    days = pd.date_range("2023-01-31", "2023-05-05")
    starts = [str(days[block[0]].date()) for block in blocks(ExpandingWindow("1M", "1M"), on(days))]
    assert starts == ["2023-02-28", "2023-03-31", "2023-04-30"]


def test_spans_work_on_periods():
    months = on(pd.period_range("2020-01", periods=18, freq="M"))
    assert blocks(RollingOrigin("1Y", "1Q"), months) == [[12, 13, 14], [15, 16, 17]]


@pytest.mark.parametrize(
    ("cv", "index", "message"),
    [
        (ExpandingWindow("1D"), range(9), "needs a datetime or period index"),
        (ExpandingWindow(1), [1, 3, 2], r"row 2 \(2\) comes after 3. Sort it with"),
        (ExpandingWindow(1), ["2020-01-01", "2020-01-02"], "pd.to_datetime"),
        (ExpandingWindow(1), pd.to_datetime(["2020", None]), "no time at 1 row"),
        (RollingOrigin("1D"), pd.bdate_range("2020", periods=9), "no data in its training window"),
        (ExpandingWindow(1, "1s"), pd.date_range("2000", periods=3, freq="YS"), "the limit is"),
    ],
)
def test_unusable_times_name_the_cause(cv, index, message):
    with pytest.raises((DataError, SettingsError), match=message):
        cv.split(on(index))


def test_folds_equal_those_of_scikit_learn():
    ours = RollingOrigin(8, 5, gap=2).split(np.zeros(30))
    theirs = TimeSeriesSplit(4, max_train_size=8, test_size=5, gap=2).split(np.zeros(30))
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_equal(mine, other)


@pytest.mark.parametrize(
    "cv", [ExpandingWindow("3M", "2M"), RollingOrigin(80, 30), Purged(ExpandingWindow(80, 30), 5)]
)
def test_splitters_serve_as_cv_in_scikit_learn(cv, table):
    y, X = table
    assert len(cross_val_score(Ridge(), X, y, cv=cv)) == cv.get_n_splits(X) == 4
    assert GridSearchCV(Ridge(), {"alpha": [1, 1e6]}, cv=cv).fit(X, y).best_params_["alpha"] == 1


def test_many_folds_do_not_cost_an_array_each():
    tracemalloc.start()
    assert Purged(ExpandingWindow(100), 3).get_n_splits(np.zeros(100_100)) == 100_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * 100_000


@given(st.data(), indexes())
def test_no_training_time_reaches_a_test_time(data, index):
    cv, times = data.draw(splitters(index)), index.get_level_values(0)
    folds = folds_or_skip(cv, on(index))
    for train, test in folds:
        assert times[train].max() < times[test].min()
        assert times.isin(times[test]).sum() == len(test)
        if isinstance(cv.gap, int):
            assert times[train[-1] + 1 : test[0]].nunique() == cv.gap
    if cv.step is None:
        tested = np.concatenate([test for _, test in folds])
        assert tested.tolist() == list(range(tested[0], len(index)))


@given(st.data(), indexes(), counts)
def test_new_rows_move_no_earlier_complete_fold(data, index, fewer):
    cv, times = data.draw(splitters(index)), index.get_level_values(0)
    earlier = on(index[times < times.unique()[-fewer]])
    tomorrow = folds_or_skip(cv, on(index))
    for (train, test), later in zip(folds_or_skip(cv, earlier), tomorrow, strict=False):
        np.testing.assert_equal(train, later[0])
        np.testing.assert_equal(test, later[1][later[1] < len(earlier)])
