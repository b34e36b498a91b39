"""Files as the commands take them."""

import json

import pytest

from backtest import DataError, load_sample
from backtest.cli.source import Target

PANEL = [
    "date,ticker,close",
    "2021-03-12,A,1",
    "2021-03-12,B,4",
    "2021-03-15,A,2",
    "2021-03-15,B,5",
]


def test_order_gives_one_answer_for_a_file_and_its_resaving_and_reports_repairs(run, caplog):
    prices = load_sample("sp500")[:60].round(2)
    prices.to_csv("clean.csv")
    prices[::-1].to_csv("saved.csv", sep=";", decimal=",", date_format="%d.%m.%Y")
    flags = ["--max-order", 2, "--json"]
    clean = json.loads(run("order", "clean.csv", *flags)[1])
    told = ["--date-format", "%d.%m.%Y", "--decimal", ",", "--column", 4, "--missing=-1"]
    for options in ([], told):
        saved = json.loads(run("order", "saved.csv", *flags, *options)[1])
        assert saved["table"] == clean["table"]
        assert saved["notes"][0] == "Reversed the 60 rows, which came newest first."
    assert caplog.messages == []


def test_returns_span_a_missing_price(save):
    y, notes = Target().series(str(save("t,close", "1,10", "2,null", "3,15")))
    assert y.to_dict() == {3: 0.5}
    assert notes[0] == "Left out 1 row where close is missing, on line 3."


def test_returns_stay_within_each_member_of_a_panel(save):
    assert Target().series(str(save(*PANEL)))[0].tolist() == [1, 0.25]


def test_one_series_of_a_panel_must_be_named(save):
    name = str(save(*PANEL))
    with pytest.raises(DataError, match=r"panel of A, B\. Name one with id="):
        Target().series(name, single=True)
    assert Target(id="B").series(name, single=True)[0].tolist() == [0.25]


def test_a_samples_column_is_named_in_any_case():
    assert Target(column="smb").series("factors")[0].name == "SMB"
