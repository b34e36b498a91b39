"""Layouts of research databases, statistical offices and brokers, with made-up numbers."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from backtest import DataError, read_frame, read_series

DAYS = [f"2021-01-{day}" for day in range(13, 29)]
MONTHS = pd.period_range("1988-07", periods=20, freq="M")
LEVELS = (50 * np.exp(np.random.default_rng(0).normal(0, 0.04, 20).cumsum())).round(4)


@pytest.mark.parametrize("names", ["AAPL,HD,LOW,OPEN", "hd,open,low,aapl", "OPEN,HIGH,LOW,VOL"])
def test_tickers_named_like_prices_keep_their_names_and_places(save, names):
    frame = read_frame(save(f"date,{names}", *(f"{day},1,2,3,4" for day in DAYS)))
    assert list(frame) == names.split(",")


def test_such_tickers_over_their_fields_are_the_ids(save):
    path = save(
        "Ticker,LOW,LOW,OPEN,OPEN,HD,HD", "Price" + ",Open,Close" * 3, "2021-01-13,1,2,3,4,5,6"
    )
    assert read_series(path).droplevel("time").to_dict() == {"HD": 6, "LOW": 2, "OPEN": 4}


@given(st.text(st.characters(min_codepoint=0xA1, categories=["L", "Sc"]), min_size=1, max_size=4))
def test_valid_utf_8_is_read_as_utf_8(tmp_path_factory, name):
    path = tmp_path_factory.getbasetemp() / "short.csv"
    path.write_text(f"date,x{name}\n" + "".join(f"{day},1.5\n" for day in DAYS), "utf-8")
    assert list(read_frame(path)) == [f"x{name}"]


def test_an_escape_code_does_not_make_a_short_file_binary(save):
    assert list(read_frame(save("date,\x1b[31mé\x1b[0m", "2021-01-13,1"))) == ["\x1b[31mé\x1b[0m"]


def test_a_small_file_takes_little_memory(save):
    read_frame(path := save("date,x", "2021-01-13,1", "2021-01-14,2"))
    tracemalloc.start()
    read_frame(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


@pytest.mark.parametrize(
    ("typed", "decimal"), [("2,5", None), ("2,5", ","), (2.5, ","), (2.5, None)]
)
def test_a_workbook_s_true_numbers_have_no_decimal_mark(tmp_path, typed, decimal):
    table = pd.DataFrame({"date": DAYS[:2], "a": [1.125, 1.375], "b": typed})
    table.to_excel(tmp_path / "book.xlsx", index=False)
    frame = read_frame(tmp_path / "book.xlsx", decimal=decimal)
    assert frame.to_numpy().tolist() == [[1.125, 2.5], [1.375, 2.5]]


def test_titles_stacked_word_by_word_are_no_tickers(save):
    rows = [f"{m.year}.{m.month:02},{x},1,2,3" for m, x in zip(MONTHS, LEVELS, strict=True)]
    frame = read_frame(save(",Stock,,Price,", ",Comp.,Paid,Index,Long", "Date,P,D,CPI,Rate", *rows))
    assert (list(frame), list(frame.index)) == (["P", "D", "CPI", "Rate"], list(MONTHS))


@pytest.mark.parametrize(
    "written",
    [
        lambda m: f"{m.year + m.month / 100:g}",
        lambda m: f"{m.year + (m.month - 1) / 12:.3f}",
        lambda m: f"{m.year + (m.month - 0.5) / 12:.3f}",
        lambda m: f"{m.year};{m.month:02}",
    ],
)
def test_a_year_and_its_part_are_a_month(save, written):
    rows = [f"{written(month)};{x}" for month, x in zip(MONTHS, LEVELS, strict=True)]
    assert list(read_series(save(*rows), decimal=".").index) == list(MONTHS)


@pytest.mark.parametrize(
    ("times", "first"),
    [
        ("1990,1991,1992,1993", "1990"),
        ("1993,1992,1991,1990", "1990"),
        ("1990 [YR1990],1995 [YR1995],2000 [YR2000],2005 [YR2005]", "1990"),
        ("1/22/20,1/23/20,1/24/20,1/25/20", "2020-01-22"),
        ("2019Q3,2019Q4,2020Q1,2020Q2", "2019Q3"),
    ],
)
def test_times_across_the_top_are_the_times(save, times, first):
    rows = ["North,GDP,1.5,2.5,..,4.5,", "South,GDP,5.5,6.5,7.5,8.5,"]
    frame = read_frame(
        save("Updated,2020-03-01", "", f"Land,Series,{times},", *rows, "Source: none")
    )
    assert (list(frame), str(frame.index[0])[: len(first)]) == (["North", "South"], first)
    assert frame.sum().tolist() == [8.5, 28]


def test_years_as_names_over_dated_rows_stay_names(save):
    frame = read_frame(save("date,kind,2021,2022,2023,2024", *(f"{d},bond,1,2,3,4" for d in DAYS)))
    assert frame.shape == (16, 5)


def test_numbered_steps_across_the_top_are_the_times(save):
    rows = [f"H{n}," + ",".join(map(str, n * LEVELS[: 20 - n])) for n in (1, 2)]
    path = save(",".join(f"V{n}" for n in range(1, 21)), *rows)
    assert read_series(path, "H2").tolist() == pytest.approx(2 * LEVELS[:18])


def test_a_flaw_in_a_turned_table_is_placed_by_its_column(save):
    with pytest.raises(DataError, match="column 3, North is 'soon'"):
        read_frame(save("Land,1990,1991,1992,1993", "North,1,soon,3,4"))


@pytest.mark.parametrize(
    ("usual", "odd", "n_missing"),
    [(0.5, -9.99, 2), (0.5, -99.999, 2), (20, 999.9, 2), (-8.5, -9.99, 0), (98, 99.99, 0)],
)
def test_a_run_of_nines_is_missing_only_far_from_the_rest(save, usual, odd, n_missing):
    rows = [f"{day},1,{odd if at in (3, 4) else usual}" for at, day in enumerate(DAYS)]
    assert read_frame(save("date,a,b", *rows))["b"].isna().sum() == n_missing


def quoted(permno, split_at):
    """Monthly rows with a split, a dividend, a midpoint, and a letter for the first return."""
    returns = np.r_[np.nan, LEVELS[1:] / LEVELS[:-1] - 1]
    prices = (
        LEVELS / np.where(np.arange(20) >= split_at, 2, 1) * np.where(np.arange(20) > 4, 0.99, 1)
    )
    prices[7] *= -1
    cells = zip(MONTHS.strftime("%Y%m%d"), prices, returns, strict=True)
    return [f"{permno},{day},{p:.5f},{r:.6f}".replace("nan", "C") for day, p, r in cells]


def test_quoted_prices_are_adjusted_by_their_returns(save):
    rows = [*quoted(1, 10), *quoted(2, 15)]
    frame = read_frame(save("PERMNO,date,PRC,RET", *rows[::-1], rows[3]))
    np.testing.assert_allclose(frame["close"].unstack(), np.c_[LEVELS, LEVELS], rtol=1e-5)
    assert (frame["raw_close"] > 0).all()
    assert frame["RET"].isna().sum() == 2


def test_a_later_split_changes_no_earlier_close(save):
    whole, early = (read_series(save("PERMNO,date,PRC,RET", *quoted(1, 10)[:n])) for n in (20, 9))
    assert whole[:9].equals(early)


def test_a_factor_adjusts_the_price(save):
    path = save("date,PRC,CFACPR", "2021-01-13,50,2", "2021-01-14,-26,1")
    assert read_series(path).tolist() == [25, 26]


def test_returns_of_other_periods_cannot_adjust_a_quote(save):
    with pytest.raises(DataError, match="RET is not the return of PRC"):
        read_frame(save("PERMNO,date,PRC,RET", *quoted(1, 10)[::4]))


@pytest.mark.parametrize("shift", [0, -1])
def test_a_close_beside_returns_that_show_no_split_is_left_alone(save, shift):
    close = pd.Series(LEVELS, MONTHS)
    table = pd.DataFrame({"close": close, "return": close.pct_change().shift(shift).round(4)})
    assert read_series(save(table.to_csv().encode())).tolist() == LEVELS.tolist()


def test_codes_among_returns_are_missing(save):
    rows = (f"{day},{x}" for day, x in zip(DAYS, [-66, 0.01, -88, -0.5], strict=False))
    assert read_series(save("date,RET", *rows)).tolist() == [0.01, -0.5]


def test_flagged_values_between_tabs_are_read(save):
    path = save("unit,geo\t2010 \t2011 \t2012 \t2013 ", "PC,AT\t0.5 \t: c\t2.5 e\t3.5 p")
    assert read_series(path, "PC,AT").tolist() == [0.5, 2.5, 3.5]


def test_unnamed_days_of_one_year_are_the_time(save):
    path = save(*(f"2021  1 {day:2} -0.{day}" for day in range(4, 14)))
    assert read_series(path).index[0] == pd.Timestamp("2021-01-04")


def test_a_workbook_s_text_that_reads_both_ways_is_refused(tmp_path):
    pd.DataFrame({"date": DAYS, "a": 1.5, "b": "1,234"}).to_excel(tmp_path / "book.xlsx")
    with pytest.raises(DataError, match="either thousands or decimals"):
        read_frame(tmp_path / "book.xlsx")


def test_rows_of_codes_under_the_header_are_skipped(save):
    rows = [f"{day},50.1,19.5" for day in DAYS]
    frame = read_frame(save("sasdate,A,B", "factors,1,0", "Transform:,5,2", *rows))
    assert frame.to_dict("list") == {"A": [50.1] * 16, "B": [19.5] * 16}


@pytest.mark.parametrize(
    ("header", "stamps", "first"),
    [
        ("<DATE>;<TIME>", ["221230;000000", "230103;000000", "230104;000000"], "2022-12-30"),
        ("date", ["991230", "991231", "000103"], "1999-12-30"),
        ("<DTYYMMDD>", ["991230", "991231", "000103"], "1999-12-30"),
        ("date", ["30122022", "03012023"], "2022-12-30"),
        ("time", ["20150302 000002125", "20150302 000003500"], "2015-03-02 00:00:02.125"),
        ("time", ["2015-03-02 09:30:02:125", "2015-03-02 09:30:03:500"], "2015-03-02 09:30:02.125"),
        ("date;time", ["20150302;93002125", "20150302;103003500"], "2015-03-02 09:30:02.125"),
        ("yr;mo;dy;hr;minute", ["2015;3;2;9;5", "2015;3;2;9;10"], "2015-03-02 09:05"),
    ],
)
def test_packed_times_are_read(save, header, stamps, first):
    path = save(f"{header};x", *(f"{stamp};1" for stamp in stamps))
    assert read_series(path).index[0] == pd.Timestamp(first)


@pytest.mark.parametrize("names", ["日期,开盘,收盘", "日付,始値,終値", "날짜,시가,종가"])
def test_prices_are_known_by_their_asian_names(save, names):
    assert list(read_frame(save(names, "2021-01-13,1,2"))) == ["open", "close"]


def test_the_repeated_autumn_hour_is_named(save):
    hours = [0, 1, 1, 2, 3, 4]
    with pytest.raises(DataError, match="daylight saving"):
        read_frame(save("time,load", *(f"2019-11-03 0{h}:00,{n}" for n, h in enumerate(hours))))


@pytest.mark.parametrize(("name", "options"), [("unique_id", {}), ("shop", {"id_column": "shop"})])
def test_numbered_series_are_a_panel(save, name, options):
    path = save(f"{name},ds,y", *(f"{n},{day},{n}.5" for n in (1, 2) for day in DAYS))
    assert list(read_series(path, **options).index.unique("id").astype(str)) == ["1", "2"]


def test_ids_that_may_be_one_mistyped_are_pointed_out(save, caplog):
    read_frame(save("date,ticker,x", "2021-01-13,AB,1", "2021-01-13,CD,1", "2021-01-14,ab.,2"))
    assert "Kept AB, ab. apart" in caplog.text


def test_numbered_features_beside_a_counter_are_not_turned(save):
    header = "stock,week," + ",".join(f"x{n}" for n in range(12))
    assert (
        read_frame(save(header, *(f"AB,{week}" + ",1.5" * 12 for week in range(9)))).shape[0] == 9
    )
