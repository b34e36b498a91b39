"""Times and text come out the same under pandas 2 and 3."""

import numpy as np
import pandas as pd
import pytest

from backtest import DataError, read_frame, read_series


@pytest.mark.parametrize(
    ("stamp", "date_format", "time"),
    [
        ("2021-03-15", None, "2021-03-15"),
        ("2021-03-15 09:30:00.5", None, "2021-03-15T09:30:00.5"),
        ("15.03.2021 09:30", None, "2021-03-15T09:30"),
        ("44270", None, "2021-03-15"),
        ("1615766400", None, "2021-03-15"),
        ("1615766400.25", None, "2021-03-15T00:00:00.25"),
        ("1659-01-31", None, "1659-01-31"),
        ("1677-01-31", None, "1677-01-31"),
        ("2262-12-31", None, "2262-12-31"),
        ("9999-12-31 23:59", None, "9999-12-31T23:59"),
        ("31 Jan 1500", None, "1500-01-31"),
        ("16590131", None, "1659-01-31"),
        ("31011659", "%d%m%Y", "1659-01-31"),
        ("1659-01-31T09:00+01:00", None, "1659-01-31T08:00"),
        ("1659-01-31 09:00+0100", "%Y-%m-%d %H:%M%z", "1659-01-31T08:00"),
        ("9900000000", None, "2283-09-20T08:00"),
    ],
)
def test_times_of_any_year_are_in_microseconds(save, stamp, date_format, time):
    index = read_series(save("Date,x", f"{stamp},1.5"), date_format=date_format).index
    assert index.unit == "us"
    assert index.tz_localize(None).to_numpy()[0] == np.datetime64(time)


@pytest.mark.parametrize("period", ["1659", "1659-01", "1659Q2", "2300-01"])
def test_periods_may_be_of_any_year(save, period):
    assert str(read_series(save("when,x", f"{period},1.5"), time_column=0).index[0]) == period


def test_a_distant_date_may_follow_the_rows_that_are_sampled(save):
    days = pd.date_range("2020-01-01", periods=300).strftime("%Y-%m-%d")
    index = read_series(save("Date,x", *(f"{day},1.5" for day in [*days, "9999-12-31"]))).index
    assert (index[0].year, index[-1].year) == (2020, 9999)


def test_a_wrong_date_among_distant_ones_is_the_one_named(save):
    with pytest.raises(DataError, match="On line 3, Date is '1659-02-30'"):
        read_series(save("Date,x", "1659-01-31,1", "1659-02-30,2", "1659-03-31,3"))


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet"])
def test_missing_text_stays_missing(tmp_path, writer):
    days = pd.date_range("2021-03-12", periods=2, name="time", unit="us")
    frame = pd.DataFrame({"x": [1.5, 2.5], "remark": ["split", np.nan]}, days)
    getattr(frame, writer)(path := tmp_path / "data")
    pd.testing.assert_frame_equal(read_frame(path), frame, check_freq=False)
