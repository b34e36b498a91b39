import numpy as np
import pandas as pd
import pytest

import backtest as bt
from backtest.data import periods_per_year
from backtest.data.calendar import frequency_of

DAYS = pd.date_range("2016", "2021-12-31")
HOURS = pd.date_range("2024-03-04", periods=24 * 30, freq="h", tz="Europe/Berlin")


@pytest.mark.parametrize(
    "times",
    [
        pd.period_range("2015", periods=40, freq="M"),
        pd.period_range("1900", periods=40, freq="Y"),
        pd.date_range("2015", periods=40, freq="ME"),
        pd.date_range("2015", periods=40, freq="QS"),
        pd.date_range("2015", periods=40, freq="W-FRI"),
        DAYS[:40],
        DAYS[:400].tz_localize("America/New_York"),
        HOURS[:200],
        HOURS,
        pd.Index(np.arange(1990, 2030)),
    ],
    ids=lambda times: f"{times.dtype}-{getattr(times, 'freqstr', '')}",
)
def test_a_missing_period_keeps_its_place(times):
    known = times.delete([20, 21, 30])
    frequency = frequency_of(known)
    assert (
        frequency.periods(known).tolist() == np.delete(np.arange(len(times)), [20, 21, 30]).tolist()
    )
    assert frequency.completed(known).tolist() == times.tolist()


@pytest.mark.parametrize(
    "times",
    [
        bt.load_sample("sp500").index,
        pd.bdate_range("2024", periods=10),
        DAYS[DAYS.day_of_week != 6],
        HOURS[(HOURS.hour > 8) & (HOURS.hour < 18)],
        HOURS[(HOURS.hour > 8) & (HOURS.hour < 18)][:18],
        HOURS[HOURS.day_of_week < 5],
        pd.Index([20241030, 20241031, 20241101, 20241102]),
    ],
)
def test_regular_closures_and_holidays_are_no_gaps(times):
    assert frequency_of(times) is None


def test_bars_a_year_are_the_observed_rate_unless_that_is_a_usual_one():
    days = pd.bdate_range("2021-03-01", periods=30)
    minutes = [
        d + pd.Timedelta(minutes=m) for at, d in enumerate(days) for m in range(300 + 2 * at)
    ]
    uneven = pd.DatetimeIndex([*minutes, "2021-03-06 00:01", "2021-03-13 00:01"]).sort_values()
    assert periods_per_year(uneven) == pytest.approx(260.9 * 329, rel=0.01)
    assert periods_per_year(DAYS[DAYS.day_of_week != 5]) == pytest.approx(365.25 * 6 / 7)
    assert periods_per_year(DAYS[DAYS.day_of_week < 4]) == pytest.approx(365.25 * 4 / 7)
    assert periods_per_year(bt.load_sample("sp500").index) == 252
    months = pd.date_range("2000", periods=121, freq="ME")
    assert periods_per_year(months[months.month != 8]) == pytest.approx(11, rel=0.01)


@pytest.mark.parametrize(
    ("freq", "released"), [("MS", "2008-03-01"), ("QS", "2008-04-30"), ("YS", "2009-01-30")]
)
def test_a_period_stamped_by_its_first_day_is_published_after_its_last(freq, released):
    figures = pd.Series(1.0, pd.date_range("2008", periods=4, freq=freq))
    assert str(bt.as_known(figures, "30D").index[0].date()) == released


def test_a_release_still_says_which_period_it_describes():
    quarters = pd.PeriodIndex(["2020Q1", "2020Q2", "2020Q1"], freq="Q")
    filed = ["2020-05-01", "2020-08-01", "2020-09-01"]
    known = bt.as_known(pd.DataFrame({"sales": [1, 2, 3], "filed": filed}, quarters), at="filed")
    assert known["period"].tolist() == quarters.tolist()
