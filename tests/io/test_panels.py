"""Panels that several columns key, folders of files, and the choice among columns of time."""

import csv

import pandas as pd
import pytest

from backtest import DataError, as_panel, read_frame, read_series
from backtest.cli.output import write_csv

KEYED = [
    f"{land},{subject},A,{year},{year % 10}.5"
    for land in ("FRA", "NA")
    for subject in ("CPI", "GDP")
    for year in (2020, 2021)
]
IDS = ["FRA / CPI", "FRA / GDP", "NA / CPI", "NA / GDP"]


@pytest.mark.parametrize("id_column", [None, ["land", "subject"], "land,subject", (0, 1)])
def test_several_columns_key_a_panel(save, id_column):
    series = read_series(save("land,subject,freq,year,value", *KEYED), id_column=id_column)
    assert series.unstack().to_dict("list") == {name: [0.5, 1.5] for name in IDS}


def test_keys_that_would_join_to_one_id_are_refused():
    table = pd.DataFrame({"t": [1, 2], "a": ["x / y", "x"], "b": ["z", "y / z"], "y": 1.0})
    with pytest.raises(DataError, match="both get the id"):
        as_panel(table, time="t", id=["a", "b"])


def test_a_folder_is_a_panel_of_its_files(save, tmp_path):
    save("Date,Close", "2021-03-15,2", "2021-03-12,1", name="BRK.B.csv")
    save("Date;Close", "15.03.2021;3,5", name="AB.txt")
    save(b"\0", name=".DS_Store")
    closes = read_frame(tmp_path)["close"]
    assert closes.droplevel("time").reset_index().to_numpy().tolist() == [
        ["BRK.B", 1],
        ["AB", 3.5],
        ["BRK.B", 2],
    ]
    assert read_series(tmp_path).equals(closes)


@pytest.mark.parametrize(
    ("rows", "message"),
    [("About these files", r"B\.csv: It has no rows"), ("Date,Close|2021-03,1", "kinds of time")],
)
def test_a_folder_is_refused_for_one_odd_file(save, tmp_path, rows, message):
    save("Date,Close", "2021-03-15,2", name="A.csv")
    save(*rows.split("|"), name="B.csv")
    with pytest.raises(DataError, match=message):
        read_frame(tmp_path)


@pytest.mark.parametrize(
    ("header", "row", "last"),
    [
        ("LAST UPDATE,TIME_PERIOD", "17/03/25 23:00:00,202{n}", "2022"),
        ("Date,Time", "2020-01-01,2020-01-01T0{n}:00", "2020-01-01 02:00:00"),
        ("volume,window_start", "9{n},{minute}", "2024-03-04 14:32:00"),
        ("Year,Period", "2020,M0{n}", "2020-02"),
        ("month", "2015 März {n}", "2015-03-02 00:00:00"),
        ("date", "20240108 09:3{n}:00 US/Eastern", "2024-01-08 09:32:00"),
    ],
)
def test_the_time_is_found_by_what_a_column_holds(save, header, row, last):
    rows = [row.format(n=n, minute=pd.Timestamp(f"2024-03-04 14:3{n}").value) for n in (1, 2)]
    series = read_series(save(f"{header},x", *(f"{row},1.5" for row in rows)), "x")
    assert str(series.index[-1]) == last


def test_text_that_is_written_to_a_csv_is_no_formula(tmp_path):
    table = pd.DataFrame({"id": ["=1+1", "@A", "B"], "+x": [-1.5, 2, 3]})
    write_csv(table, path := tmp_path / "out.csv")
    assert list(csv.reader(path.read_text().splitlines()))[:3] == [
        ["id", "'+x"],
        ["'=1+1", "-1.5"],
        ["'@A", "2.0"],
    ]
    assert table["id"].iloc[0] == "=1+1"
