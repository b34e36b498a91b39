"""The spelling of time does not matter."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import backtest as bt
from tests.laws.catalogue import assert_same, for_every_model, job_for

THIRD_FRIDAY = pd.offsets.WeekOfMonth(week=2, weekday=4)
MONTHS = {
    "first days": lambda months: months.to_timestamp(),
    "last days": lambda months: months.to_timestamp(how="end").normalize(),
    "last weekdays": lambda months: months.to_timestamp() + pd.offsets.BMonthEnd(),
    "third Fridays": lambda months: months.to_timestamp().map(THIRD_FRIDAY.rollforward),
    "the 30th": lambda months: months.to_timestamp().map(lambda day: day + pd.DateOffset(day=30)),
    "a zone": lambda months: months.to_timestamp().tz_localize("America/Sao_Paulo"),
    "yyyymm": lambda months: pd.Index(100 * months.year + months.month),
}
TEXTS = ["%Y-%m-%d", "%b %d, %Y", "%d %B %Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d 00:00", "%d-%b-%y"]
DAYS = pd.date_range("2022-11-01", "2024-06-30")
CALENDARS = {
    "every day": DAYS,
    "weekdays": DAYS[DAYS.day_of_week < 5],
    "closed on Sundays": DAYS[DAYS.day_of_week < 6],
    "Sunday to Thursday": DAYS[~DAYS.day_of_week.isin([4, 5])],
    "twice a week": DAYS[DAYS.day_of_week.isin([1, 4])],
    "Fridays": DAYS[DAYS.day_of_week == 4],
    "every other Monday": DAYS[DAYS.day_of_week == 0][::2],
}
SPELLINGS_OF_DAYS = {
    "dates": lambda days: days,
    "periods": lambda days: days.to_period("D"),
    "closes in New York": lambda days: (days + pd.Timedelta("16h")).tz_localize("America/New_York"),
    "Cairo": lambda days: days.tz_localize("Africa/Cairo", nonexistent="shift_forward"),
    "yyyymmdd": lambda days: pd.Index(days.strftime("%Y%m%d").astype(int)),
}


def respelled(job, spell):
    def on_other_times(table):
        if table is None:
            return None
        times = spell(table.index.get_level_values(0))
        if table.index.nlevels > 1:
            times = pd.MultiIndex.from_arrays([times, table.index.get_level_values(1)])
        return table.set_axis(times)

    y, X, weights = map(on_other_times, (job.y, job.X, job.weights))
    return replace(job, y=y, X=X, weights=weights)


def coming(times, steps):
    y = pd.Series(np.arange(len(times)) % 3, times)
    chosen = bt.select({"last": bt.Naive()}, y, cv=bt.LastFolds(2, 1))
    return chosen.forecast(steps)["time"].tolist()


@for_every_model(n_jobs=4)
def test_predictions(entry, seed):
    name = list(MONTHS)[seed % len(MONTHS)]
    if name == "yyyymm" and getattr(entry.model, "calendar", ()):
        name = "a zone"  # calendar features need dates
    splitters = [bt.RollingOrigin(40, 3, step=7), bt.LastFolds(3, 2)]
    job = job_for(entry, seed, splitters, quantiles=False)
    assert_same(respelled(job, MONTHS[name]).evaluate().predictions, job.evaluate().predictions)


@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize("name", MONTHS)
def test_the_months_that_come_next(name, step):
    months = pd.period_range("2001-01", "2019-12", freq="M")[2::step]
    for last in range(50, 62, 2):
        times = MONTHS[name](months[: last + 4].delete(20))
        assert coming(times[:-4], 4) == times[-4:].tolist()


@pytest.mark.parametrize("spelling", SPELLINGS_OF_DAYS)
@pytest.mark.parametrize("calendar", CALENDARS)
def test_the_days_that_come_next(calendar, spelling):
    """Across both changes of the clock, after a holiday."""
    for last_day in ("2023-10-25", "2024-03-07", "2024-04-23"):
        days = CALENDARS[calendar]
        n_known = days.searchsorted(last_day)
        times = SPELLINGS_OF_DAYS[spelling](days[: n_known + 8].delete(n_known - 6))
        assert coming(times[:-8], 8) == times[-8:].tolist()


def test_the_bars_that_come_next_keep_to_the_trading_hours():
    hours = pd.date_range("2024-02-05", "2024-03-13", freq="30min", tz="America/New_York")
    bars = hours[hours.day_of_week < 5].to_series().between_time("9:30", "16:00").index
    bars = bars[bars.day != 19]
    assert coming(bars[:-40], 40) == bars[-40:].tolist()


@pytest.mark.parametrize("form", TEXTS)
def test_dates_as_text_are_read_as_a_files_are(form, tmp_path):
    days = CALENDARS["weekdays"][:60]
    table = pd.DataFrame({"date": days.strftime(form), "close": np.arange(60.0) % 7 + 1})
    rows = bt.evaluate(bt.Naive(), table, cv=bt.LastFolds(2, 1)).predictions
    table.to_csv(tmp_path / "closes.csv", index=False)
    assert rows["time"].tolist() == bt.read_frame(tmp_path / "closes.csv").index[-2:].tolist()
    with pytest.raises(bt.DataError, match="not sorted"):
        bt.audit(lambda data: data["close"].rolling(5).mean(), table[::-1])
