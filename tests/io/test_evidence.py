"""A guess that changes or drops a value needs evidence. Without it, the file is refused."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from backtest import DataError, read_frame, read_series
from backtest.io.layouts import body
from backtest.io.parse import numbers

DAYS = pd.bdate_range("2021-03-01", periods=40, name="time").as_unit("us")
TICKERS = ["PRC", "RET", "LAST", "LOW", "OPEN", "PRICE", "VOL", "T", "MO", "TIME", "ID", "NA"]
DATE_FORMATS = ["%Y-%m-%d", "%y-%m-%d", "%d/%m/%y", "%m/%d/%y", "%d.%m.%Y", "%y%m%d"]
NOISE = np.random.default_rng(0).normal(size=40)
CLOSES = (100 * np.exp(0.01 * NOISE.cumsum())).round(2)


@st.composite
def true_tables(draw):
    """Tables in which every value is true, though names and values look like something else."""
    names = ["AAPL", *draw(st.lists(st.sampled_from(TICKERS), min_size=1, max_size=3, unique=True))]
    names.append("MSFT")
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    n_rows = draw(st.sampled_from([3, 12, 40]))
    moves = rng.normal(0, 1.5, (n_rows, len(names)))
    if draw(st.booleans()):
        values = 100 * np.exp(moves.cumsum(axis=0) / 100)
        lookalike = 99.99
    else:
        values = moves
        values[-1] = 2.5  # a column of three tiny moves would put any fall out of scale
        lookalike = draw(st.sampled_from([-9.99, -1, 0]))
    values[rng.choice(n_rows - 1, draw(st.integers(0, 2)), replace=False), 1] = lookalike
    values[: draw(st.integers(0, n_rows - 1)), 0] = np.nan  # the first is listed late
    days = DAYS + np.timedelta64(draw(st.integers(-600, 100)), "W")
    return pd.DataFrame(values.round(2), days[:n_rows], names)


@settings(max_examples=40)
@given(table=true_tables(), date_format=st.sampled_from(DATE_FORMATS), newest_first=st.booleans())
def test_a_true_table_comes_back_unchanged_or_is_refused_with_the_option_that_reads_it(
    tmp_path_factory, table, date_format, newest_first
):
    path = tmp_path_factory.getbasetemp() / "true.csv"
    written = table[::-1] if newest_first else table
    written.to_csv(path, date_format=date_format, index_label="date")
    try:
        frame = read_frame(path)
    except DataError as error:
        remedy = error.remedy
    else:
        remedy = None
    if remedy is not None:
        assert "date_format=" in remedy
        frame = read_frame(path, date_format=date_format)
    pd.testing.assert_frame_equal(frame, table, check_freq=False)


@settings(max_examples=20)
@given(
    row=st.sampled_from([0, 1, 11]),
    flaw=st.sampled_from(["soon", "", "2021-13-45", "O3/O1/2O21", "2021W09"]),
    header=st.sampled_from([[], ["Date,a,b"], ["Prices", "", "Date,a,b"]]),
)
def test_a_row_with_a_flawed_time_is_refused_wherever_it_stands(
    tmp_path_factory, row, flaw, header
):
    times = DAYS[:12].strftime("%Y-%m-%d").tolist()
    times[row] = flaw
    rows = [f"{time},{close},{close / 2}" for time, close in zip(times, CLOSES, strict=False)]
    path = tmp_path_factory.getbasetemp() / "flawed.csv"
    path.write_text("\n".join([*header, *rows]))
    with pytest.raises(DataError, match=rf"line {len(header) + row + 1}\b"):
        read_frame(path)


def saved(save, **columns):
    return save(pd.DataFrame(columns, DAYS).to_csv().encode())


def with_value(column, value, rows):
    return np.where(np.isin(np.arange(len(column)), rows), value, column)


@pytest.mark.parametrize(
    ("name", "column", "value", "rows", "is_missing"),
    [
        ("close", CLOSES, -1, [7], True),
        ("AAPL", CLOSES, -5, [7, 20], True),
        ("close", CLOSES, 0, [7], True),
        ("close", CLOSES, 0, [39], False),
        ("sales", CLOSES, 0, [7, 14], False),
        ("close", CLOSES, -36.98, [7], False),
        ("signal", np.ones(40), -1, [7, 20], False),
        ("change", NOISE, -9.99, [7, 8, 20], False),
        ("change", NOISE, -9.99, range(34, 40), True),
        ("change", 20 * NOISE, -99.99, [7, 20], True),
        ("rate", np.geomspace(4, 0.02, 40), -0.01, [38, 39], False),
        ("pnl", 200 * NOISE, -999, [7], False),
        ("volume", 40 * CLOSES, 9999, [7, 20], False),
    ],
)
def test_a_sentinel_is_missing_only_if_its_column_shows_it(
    save, name, column, value, rows, is_missing
):
    series = read_series(saved(save, **{name: with_value(column, value, rows)}))
    assert len(series) == 40 - is_missing * len(rows)


def test_a_fall_that_the_price_bears_out_is_kept_however_large(save):
    change = with_value(NOISE / 10, -9.99, [7, 20])
    path = saved(save, close=100 * np.cumprod(1 + change / 100), change=change)
    assert len(read_series(path, "change")) == 40


def test_a_lone_prc_loses_its_signs_only_if_its_size_goes_on(save):
    assert read_series(saved(save, PRC=CLOSES * np.sign(NOISE))).tolist() == CLOSES.tolist()
    assert read_series(saved(save, PRC=NOISE.round(3))).tolist() == NOISE.round(3).tolist()


def test_rising_values_are_not_taken_for_times(save):
    frame = read_frame(save("people,output", "310,5", "322,6", "347,8", "351,7"))
    assert list(frame) == ["people", "output"]


@pytest.mark.parametrize("last", ["Total,30", ",30", "Average,10", "\nDownloads,7"])
def test_a_row_that_is_shown_to_be_a_footer_is_skipped(save, last):
    path = save("Date,x", "2021-03-01,5", "2021-03-02,10", "2021-03-03,15", last)
    assert read_series(path).tolist() == [5, 10, 15]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("Date,x|2021-03-01,abc|2021-03-02,1.5|2021-03-03,2.5", "line 2, x is 'abc'"),
        ("Date,x|2021-03-01,1.5|today,2.5|2021-03-03,3.5", "line 3, Date is 'today'"),
        ("Date,x|2021-03-01,1.5||Page 2|Date,x|2021-03-02,2.5", "line 4"),
        (",a,b|2015W02,1.5,2.5|2015W01,,3.5", "not a time"),
        ("Date,x|Jan-30,1.5|Jan-31,2.5|Feb-01,3.5|Feb-02,4.5", "a year or a day"),
        ("Date,Time,x|2021-03-01,22:00-23:00,1|2021-03-01,21:00-22:00,2", "span of time"),
        ("date,x|180910,1.5|180911,2.5", "a month or a day"),
        ("Year,x|2000-01,1.5|2001-02,2.5", "fiscal years"),
        ("Date,a,Date.1,b|2021-03-01,1,2021-03-02,2", "do not line up"),
        ("Land,2018,2019,2020,2021*|North,1,2,3,4|South,5,6,7,8", r"2021\*"),
    ],
)
def test_rows_that_may_be_data_are_refused_and_not_dropped(save, rows, message):
    with pytest.raises(DataError, match=message):
        read_frame(save(*rows.split("|")))


def test_short_years_may_span_more_than_the_usual_century(save):
    months = pd.period_range("1926-01", "2020-01", freq="M")[::60]
    path = save("Date,x", *(f"{month.strftime('%b-%y')},1.5" for month in months))
    assert read_series(path).index.equals(months)


@pytest.mark.parametrize("form", ["{}-{}", "{}0{}"])
def test_periods_that_only_count_to_four_are_quarters(save, form):
    rows = [f"{form.format(year, n)},1.5" for year in (2020, 2021) for n in range(1, 5)]
    assert str(read_series(save("when,x", *rows)).index[-1]) == "2021Q4"


def test_whole_numbers_beside_many_groups_of_three_show_the_thousands_mark(save):
    counts = range(950, 3000, 50)
    path = save("t,n", *(f'{t},"{count:,}"' for t, count in enumerate(counts)))
    assert read_series(path).tolist() == list(counts)


def test_text_that_is_garbled_as_windows_1252_is_refused(save):
    with pytest.raises(DataError, match="encoding="):
        read_frame(save("日期,收盘价\n2021-03-01,1.5\n".encode("gbk")))


def test_the_quick_parser_of_numbers_agrees_with_the_full_one():
    groups = ["", ".5", ",5", ".250", ",250"]
    signs = ["", "-", "$", "-$"]
    cells = ["".join(parts) for parts in product(signs, ["0", "12", "1234"], groups, groups)]
    for mark in ".,":
        full = [numbers._number_in_any_spelling(cell, mark) for cell in cells]
        assert [numbers.number(cell, mark) for cell in cells] == full
        np.testing.assert_equal(numbers.numbers(pd.Series(cells), mark), np.array(full, float))


@pytest.mark.parametrize(
    "rows",
    [
        "Date,firm,x|2021-03-01,NA,|2021-03-01,TRUE,null|2021-03-02,NA,1.5|Source: us",
        'Date,x,|2021-03-01 09:30,"1,234.5",|2021-03-01 09:31,,|2021-03-01 09:32,2,',
    ],
)
def test_reading_at_once_agrees_with_reading_row_by_row(save, monkeypatch, rows):
    path = save(*rows.split("|"))
    at_once = read_frame(path)
    monkeypatch.setattr(body, "_read_at_once", lambda *_: None)
    pd.testing.assert_frame_equal(read_frame(path), at_once)
