"""Small files with made-up numbers, in the layouts that vendors use."""

import calendar

import numpy as np
import pandas as pd
import pytest

from backtest import DataError, read_frame, read_series

# Each holds 1210.5 on 2021-03-12 and 1234.25 on 2021-03-15, in the column that a user would mean.
DAILY = {
    "yahoo": """Date,Open,High,Low,Close,Adj Close,Volume
2021-03-11,null,null,null,null,null,null
2021-03-12,2400,2500,2300,2421,1210.5,700
2021-03-15,2400,2500,2300,2468.5,1234.25,800""",
    "yfinance": """Price,Close,High,Low,Open,Volume
Ticker,ABC,ABC,ABC,ABC,ABC
Date,,,,,
2021-03-12,1210.5,1300,1100,1200,700
2021-03-15,1234.25,1300,1100,1200,800""",
    "fred": "DATE,OIL\n2021-03-11,.\n2021-03-12,1210.5\n2021-03-15,1234.25\n2021-03-16,",
    "fred resaved": "observation_date,OIL\r\n3/12/2021,1210.5\r\n3/15/2021,1234.25\r",
    "stooq": """Data,Otwarcie,Najwyzszy,Najnizszy,Zamkniecie,Wolumen
2021-03-12,1200,1300,1100,1210.5,700
2021-03-15,1200,1300,1100,1234.25,800""",
    "stooq bulk": """<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<CLOSE>,<VOL>
ABC.US,D,20210312,000000,1200,1210.5,700
ABC.US,D,20210315,000000,1200,1234.25,800""",
    "investing": '''\ufeff"Date","Price","Open","Vol.","Change %"
"Mar 15, 2021","1,234.25","1,200.0","1.5M","1.96%"
"Mar 12, 2021","1,210.50","1,200.0","80.25K","-0.10%"''',
    "nasdaq": """Date, Close/Last, Volume, Open
03/15/2021, $1234.25, 800, $1200
03/12/2021, $1210.5, 700, $1200""",
    "metatrader 4": "".join(
        f"2021.03.{day},00:00,1200.0,1300.0,1100.0,{close},700\n"
        for day, close in [(12, 1210.5), (15, 1234.25)]
    ),
    "metatrader 5": "<DATE>\t<CLOSE>\t<VOL>\n2021.03.12\t1210.5\t0\n2021.03.15\t1234.25\t0",
    "ariva": """Datum;Erster;Schlusskurs;Stuecke;Volumen
2021-03-15;1.200,00;1.234,25;1.700;2.098.225
2021-03-12;1.200,00;1.210,50;800;968.400

""",
    "binance": "open_time,close,close_time\n1615507200000,1210.5,1615593599999\n"
    "1615766400000,1234.25,1615852799999",
    "kraken": "1615507200,1200,1300,1100,1210.5,0.5,3\n1615766400,1200,1300,1100,1234.25,7,9",
    "bundesbank": """;BB.D.X;BB.D.X_FLAGS
Dezimalstellen;2;
Stand vom;16.03.2021 08:00:00 Uhr;
2021-03-12;1210,50;
2021-03-13;.;Kein Wert vorhanden
2021-03-15;1234,25;
;Eine Bemerkung;""",
    "central bank": """Title,Level
Publication date,16-Mar-2021
12-Mar-2021,1210.5
15-Mar-2021,1234.25""",
    "ecb": "Date,ABC,OLD,\n2021-03-15,1234.25,N/A,\n2021-03-12,1210.5,N/A,",
    "bloomberg": """Security,ABC Index
Start Date,3/11/2021 0:00
,
Date,PX_LAST
3/11/2021,#N/A N/A
3/12/2021,1210.5
3/15/2021,1234.25""",
    "cboe": "No warranty, none,\nDate,ABC Open,ABC Close\n3/12/21,1,1210.5\n3/15/21,1,1234.25",
    "tiingo": "date,close,adjClose\n2021-03-12T00:00:00.000Z,5,1210.5\n"
    "2021-03-15T00:00:00.000Z,5,1234.25",
    "local midnights": "Date,Close\n2021-03-12 00:00:00-05:00,1210.5\n"
    "2021-03-15 00:00:00-04:00,1234.25",
    "pandas": ",day,level\n0,2021-03-12,1210.5\n1,2021-03-15,1234.25",
    "french excel": "sep=;\nJour;Clôture\n12 mars 2021;1\u202f210,50 €\n15 mars 2021;1 234,25 €",
    "serial days": "Date,Close\n44267,1210.5\n44270,1234.25",
    "units and total": "Tag,Wert\n,EUR\n2021-03-12,1210.5\n\n2021-03-15,1234.25\nTotal,2444.75",
    "joined downloads": "Date,Close\n2021-03-12,1210.5\nDate,Close\n2021-03-15,1234.25",
    "lines in quotes": '"Date,Close"\n"2021-03-12,""1,210.5"""\n"2021-03-15,1234.25"',
    "aligned": "            level\n20210312  1210.50\n20210315  1234.25",
}


@pytest.mark.parametrize("layout", DAILY)
def test_each_layout_gives_the_same_series(save, layout):
    series = read_series(save(DAILY[layout]))
    assert series.to_dict() == {
        pd.Timestamp("2021-03-12"): 1210.5,
        pd.Timestamp("2021-03-15"): 1234.25,
    }
    assert (series.index.name, series.index.is_monotonic_increasing) == ("time", True)


def test_prices_are_scaled_to_the_adjusted_close(save):
    frame = read_frame(save(DAILY["yahoo"]))
    assert list(frame) == ["open", "high", "low", "close", "volume", "raw_close"]
    assert frame.iloc[0].tolist() == [1200, 1250, 1150, 1210.5, 700, 2421]


@pytest.mark.parametrize(
    ("column", "first"),
    [("close", 1210.5), (" ADJ close", 1210.5), (5, 1210.5), ("Close", 2421), ("open", 1200)],
)
def test_a_column_is_named_as_in_the_frame_or_the_file_or_by_position(save, column, first):
    assert read_series(save(DAILY["yahoo"]), column).iloc[0] == first


def test_units_are_applied_and_other_columns_kept(save):
    frame = read_frame(save(DAILY["investing"]))
    assert frame["volume"].tolist() == [80_250, 1_500_000]
    assert frame["Change %"].tolist() == [-0.001, 0.0196]
    assert read_frame(save(DAILY["ariva"]))["volume"].tolist() == [800, 1700]


def test_odd_names_are_kept_as_written(save):
    assert list(read_frame(save("Date,<script>,$x$", "2021-03-12,1,2"))) == ["<script>", "$x$"]


def test_unnamed_columns_are_prices_only_if_they_behave_so(save):
    assert list(read_frame(save("1615507200,9,12,10,11,500"))) == [
        f"column_{position}" for position in range(1, 6)
    ]


def test_a_factor_library_file_gives_its_first_table_without_sentinels(save, caplog):
    path = save(
        "Made from the 202112 database, by us.",
        "",
        ",Food ,Soda ",
        "196001,   1.50, -99.99",
        "196002,  -2.25,   0.75",
        "",
        "  Equal Weighted",
        ",Food ,Soda ",
        "196001,   9.00,   9.00",
        "",
        "Copyright 2021",
    )
    assert read_series(path, "soda").to_dict() == {pd.Period("1960-02"): 0.75}
    assert "Took -99.99 in Soda, on line 4, for a missing value" in caplog.text
    assert "another starts on line 7" in caplog.text
    assert read_frame(path)["Food"].tolist() == [1.5, -2.25]


def test_nines_among_like_values_are_kept_and_reported(save, caplog):
    path = save("t,pnl", "1,-1500", "2,-999", "3,40")
    assert read_series(path).tolist() == [-1500, -999, 40]
    assert "missing=['-999']" in caplog.text
    assert read_series(path, missing=["-999"]).tolist() == [-1500, 40]


PANELS = {
    "long": "Symbol,Date,Open,Close\nNA,2021-03-12,5,6\nNA,2021-03-15,7,8\n"
    "AB,2021-03-12,1,2\nAB,2021-03-15,3,4",
    "unknown name": "date,firm,open,close\n20210312,AB,1,2\n20210312,NA,5,6\n"
    "20210315,AB,3,4\n20210315,NA,7,8",
    "by field": "Price,Close,Close,Open,Open\nTicker,AB,NA,AB,NA\nDate,,,,\n"
    "2021-03-12,2,6,1,5\n2021-03-15,4,8,3,7",
    "merged cells": ",AB,,NA,\nDate,Open,Close,Open,Close\n2021-03-12,1,2,5,6\n2021-03-15,3,4,7,8",
}


@pytest.mark.parametrize("layout", PANELS)
def test_several_tickers_make_a_sorted_panel(save, layout):
    days = pd.to_datetime(["2021-03-12", "2021-03-15"]).as_unit("us")
    index = pd.MultiIndex.from_product([days, ["AB", "NA"]], names=["time", "id"])
    expected = pd.DataFrame({"open": [1.0, 5, 3, 7], "close": [2.0, 6, 4, 8]}, index)
    pd.testing.assert_frame_equal(read_frame(save(PANELS[layout])), expected)


def test_a_row_of_dates_does_not_name_the_columns(save):
    assert list(read_frame(save(DAILY["central bank"]))) == ["Level"]


def test_tickers_over_an_empty_row_name_the_columns(save):
    assert list(read_frame(save("Ticker,AB,CD", "Date,,", "2021-03-12,1,2"))) == ["AB", "CD"]


@pytest.mark.parametrize(
    ("header", "stamps", "last"),
    [
        ("year", "1999 2000", pd.Period("2000", "Y")),
        ("", "199912 200001", pd.Period("2000-01")),
        ("when", "Dec-49 Jan-50", pd.Period("1950-01")),
        ("when", "1999M12 2000M01", pd.Period("2000-01")),
        ("when", "1999Q4 2000-Q1", pd.Period("2000Q1")),
        ("Year,Month", "1999,12 2000,1", pd.Period("2000-01")),
        ("step", "7 8", 8),
        ("Date,Time", "1/13/2021,12:30AM 1/13/2021,1:05PM", pd.Timestamp("2021-01-13 13:05")),
        ("Date,Time", "2021-01-13,930 2021-01-13,1600", pd.Timestamp("2021-01-13 16:00")),
        ("when", "20210113T093000 20210113T093001", pd.Timestamp("2021-01-13 09:30:01")),
        ("ts", "1610530200000000000 1610530200000000001", pd.Timestamp(1610530200000000001)),
        (
            "when",
            "2021-03-12T09:30-05:00 2021-03-15T09:30-04:00",
            pd.Timestamp("2021-03-15 13:30Z"),
        ),
        ("Date", "11/01/2021 12/01/2021 01/02/2021", pd.Timestamp("2021-02-01")),
    ],
)
def test_times_keep_their_kind(save, header, stamps, last):
    rows = [f"{stamp},{i}.5" for i, stamp in enumerate(stamps.split())]
    series = read_series(save(f"{header},x", *rows))
    assert (series.index[-1], series.iloc[-1]) == (last, len(rows) - 0.5)


def test_month_starts_over_a_year_end_are_told_by_their_spacing(save, caplog):
    months = pd.date_range("2020-01-01", periods=15, freq="MS", unit="us")
    series = read_series(save("Date,x", *(f"{month:%d/%m/%Y},1" for month in months)))
    assert series.index.equals(months)
    assert "took %d/%m/%Y" in caplog.text


@pytest.mark.parametrize("lines", [["1.5", "-2", "3"], ["level", "1,5", "-2,0", "3,0"]])
def test_a_bare_column_of_numbers_is_numbered(save, lines):
    assert read_series(save(*lines)).to_dict() == {0: 1.5, 1: -2, 2: 3}


def test_each_repair_is_logged_in_one_line_and_a_clean_file_logs_nothing(save, caplog):
    read_frame(save("Date,Close", "2021-03-12,1", "2021-03-15,2"))
    assert caplog.messages == []
    rows = ["2021-03-12,1", "2021-03-16,3", "2021-03-16,3", "2021-03-15,2", "2021-03-17,"]
    path = save("Date,Close", *rows)
    assert read_series(path).tolist() == [1, 2, 3]
    assert [message.removeprefix(f"{path}: ") for message in caplog.messages] == [
        "Left out 1 row where close is missing, on line 6.",
        "Left out 1 repeated row, on line 4.",
        "Sorted the rows by time, which is out of order on line 5.",
    ]


def test_stacked_titles_are_no_tickers_though_a_field_recurs(save):
    lines = ",,,Real,Total,Real,Scaled|Date,P,D,Price,Price,Earnings,Earnings|1871.01,4,1,9,8,7,6"
    later = [f"1871.0{month},4,1,9,8,7,6" for month in range(2, 6)]
    frame = read_frame(save(*lines.split("|"), *later))
    assert frame.index.nlevels == 1
    assert frame.iloc[0].tolist() == [4, 1, 9, 8, 7, 6]


def test_of_one_series_at_several_frequencies_the_finest_is_read(save):
    details = ["Title,Jobless rate", "CDID,MGSX", "Source dataset ID,LMS", "Unit,%"]
    rows = ["1971,4.1", "1972,4.3", "1971 Q1,3.8", "1971 Q2,4.2", "1971 FEB,3.7", "1971 MAR,3.9"]
    series = read_series(save(*details, *rows))
    assert series.name == "MGSX"
    assert series.to_dict() == {pd.Period("1971-02"): 3.7, pd.Period("1971-03"): 3.9}
    with pytest.raises(DataError):  # these years are not among the months
        read_series(save("date,x", "1969,4.0", "1970,4.2", *rows[4:]))


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ",")])
def test_a_row_for_each_year_and_a_column_for_each_month_is_one_series(save, separator, mark):
    values = np.arange(24).reshape(2, 12) + 0.25
    table = pd.DataFrame(values, pd.Index([2020, 2021], name="Year"), calendar.month_abbr[1:])
    table.loc[2021, "Dec"] = np.nan
    text = table.assign(YTD=9.5).to_csv(sep=separator, decimal=mark, na_rep="n.a.")
    series = read_series(save(text))
    assert series.tolist() == values.ravel()[:-1].tolist()
    assert series.index.equals(pd.period_range("2020-01", "2021-11", freq="M"))
    assert read_frame(save(text), time_column=0).shape == (2, 13)


@pytest.mark.parametrize(
    "lines",
    [
        "Date,Hour,load|2020-01-13,23,5.5|2020-01-13,24,6.5",
        "Time,load|13.01.2020 22:00 - 13.01.2020 23:00,5.5|13.01.2020 23:00 - 14.01.2020 00:00,6.5",
        'Date,load|"2020-01-13 23:00,""5.5"""|"2020-01-14 00:00,""6.5"""',
    ],
)
def test_hours_may_be_numbered_or_be_spans(save, lines):
    series = read_series(save(*lines.split("|")))
    assert series.to_dict() == {
        pd.Timestamp("2020-01-13 23:00"): 5.5,
        pd.Timestamp("2020-01-14"): 6.5,
    }


def test_a_high_below_its_low_is_kept_with_a_warning(save, caplog):
    frame = read_frame(save("Date,High,Low,Close", "2020-01-13,1.5,2.5,2", "2020-01-14,2.5,1.5,2"))
    assert frame["high"].tolist() == [1.5, 2.5]
    assert "high is below the low on 1 row" in caplog.text
