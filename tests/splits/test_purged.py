import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from sklearn.model_selection import KFold

from backtest import DataError, ExpandingWindow, Purged, RollingOrigin, SettingsError
from tests.generated import folds_or_skip, indexes, seeds, splitters

DAYS = pd.Series(0.0, index=pd.date_range("2020-01-01", periods=10))
TWO_DAYS_ON = (DAYS.index + pd.Timedelta(days=2)).to_series(index=DAYS.index)


def training(cv, data):
    return [train.tolist() for train, _ in cv.split(data)]


@pytest.mark.parametrize("label_end", [2, "2D", TWO_DAYS_ON])
def test_labels_that_cross_a_test_block_are_purged_on_both_sides(label_end):
    assert training(Purged(KFold(2), label_end), DAYS) == [[6, 7, 8, 9], [0, 1, 2, 3]]


def test_the_embargo_follows_every_test_block():
    fold = ([3, 4, 5, 9, 10, 11], [0, 1, 2, 6, 7, 8])
    assert training(Purged([fold], 0, embargo=1), np.zeros(12)) == [[4, 5, 10, 11]]


def test_an_embargo_can_be_a_span():
    assert training(Purged(KFold(2), 0, embargo="2D"), DAYS)[0] == [7, 8, 9]


def test_a_long_label_is_purged_from_among_short_ones():
    ends = pd.Series([0, 7, 2, 3, 4, 5])
    assert training(Purged(ExpandingWindow(5), ends), pd.Series(np.zeros(6))) == [[0, 2, 3, 4]]


def test_an_emptied_fold_is_an_error_with_the_numbers():
    with pytest.raises(DataError, match=r"none of the 3 training rows of fold 0.*up to 5 times"):
        Purged(RollingOrigin(3), 5).split(DAYS)


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        (TWO_DAYS_ON - pd.Timedelta(days=3), "before the row's own time at 10 rows"),
        (TWO_DAYS_ON.shift(-1), r"missing at 1 row \(2020-01-10\)"),
        (TWO_DAYS_ON.iloc[1:], "same index"),
        (TWO_DAYS_ON.dt.tz_localize("UTC"), "same kind and time zone"),
        (DAYS + 2, "same kind and time zone"),
    ],
)
def test_unusable_label_ends_name_the_cause(ends, message):
    with pytest.raises(DataError, match=message):
        Purged(ExpandingWindow(5), ends).split(DAYS)


@pytest.mark.parametrize("arguments", [(5, 1), (KFold(2), -1), (KFold(2), 1, -1), (KFold(2), None)])
def test_bad_settings_are_refused_on_construction(arguments):
    with pytest.raises(SettingsError):
        Purged(*arguments)


@given(st.data(), indexes(), seeds, st.booleans())
def test_exactly_the_labels_that_end_in_time_are_kept(data, index, seed, fixed):
    cv, times = data.draw(splitters(index)), index.get_level_values(0)
    distinct = times.unique()
    reach = seed % 4 if fixed else np.random.default_rng(seed).integers(0, 4, len(index))
    last = distinct.get_indexer(times) + reach
    ends = distinct[np.minimum(last, len(distinct) - 1)]
    rows = pd.Series(0.0, index=index)
    purged = folds_or_skip(Purged(cv, reach if fixed else pd.Series(ends, index=index)), rows)
    for (kept, test), (train, _) in zip(purged, cv.split(rows), strict=True):
        in_time = last[train] <= distinct.get_loc(times[test[0]]) if fixed else None
        in_time = ends[train] <= times[test[0]] if in_time is None else in_time
        assert kept.tolist() == train[in_time].tolist()


def test_groups_stay_with_their_rows_in_a_table_that_is_sorted_by_id():
    from sklearn.model_selection import GroupKFold

    days = pd.date_range("2020", periods=12)
    table = pd.DataFrame({"unique_id": np.repeat(["a", "b"], 12), "ds": np.tile(days, 2), "y": 1.0})
    groups = np.tile(np.arange(12) // 3, 2)
    folds = list(Purged(GroupKFold(4), 0).split(table, groups=groups))
    assert len(folds) == 4
    for train, test in folds:
        assert len(set(groups[test])) == 1
        assert set(groups[train]).isdisjoint(groups[test])
