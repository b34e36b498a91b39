"""What cannot be read with certainty is an error that names the line and the remedy."""

import pandas as pd
import pytest

from backtest import DataError, SettingsError, read_frame, read_series

DAYS = pd.date_range("2020-01-01", periods=300).strftime("%Y-%m-%d")


@pytest.mark.parametrize("line", [2, 100, 280])  # first, and within and beyond the rows sampled
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("{},1.5", "2 fields where the table has 3"),
        ("{},1.5,2,5", "4 fields where the table has 3"),
        ("{},1.5,about 2", "Close is 'about 2', which is not a number"),
        ("{},1.5,2$5", "which is not a number"),
        ('{},1.5,"2,5"', "which is not a number"),
        ("{},1.5,2%", "percent signs"),
        ("{},1.5,inf", "Close is 'inf'"),
        ("{},1.5,1e999", "not finite"),
        ("2020-13-01,1.5,2", "not a time"),
        ("2020-02,1.5,2", "not a time"),
        ("soon,1.5,2", "not a time"),
        (",1.5,2", "needs a time"),
        ('{},1.5,"2', "quote"),
        ("2020-10-26,1.5,7", "duplicates of the time 2020-10-26"),
    ],
)
def test_a_flawed_row_is_refused_with_its_line(save, row, message, line):
    lines = ["Date,Open,Close", *(f"{day},1.5,2.5" for day in DAYS)]
    lines[line - 1] = row.format(DAYS[line - 2])
    with pytest.raises(DataError, match=rf"(?i)data.csv: .*lines? {line}\b.*{message}"):
        read_frame(save(*lines))


@pytest.mark.parametrize(
    ("text", "message", "option", "last"),
    [
        (
            "Date,x\n01/02/2020,1\n01/03/2020,2",
            "date_format='%m/%d/%Y' or date_format='%d/%m/%Y'",
            {"date_format": "%d/%m/%Y"},
            (pd.Timestamp("2020-03-01"), 2),
        ),
        ('t,x\n1,"1,234"\n2,"2,345"', "line 2.*decimal=", {"decimal": "."}, (2, 2345)),
        ("t;x\n1;1,234\n2;2,345", "line 2.*decimal=", {"decimal": ","}, (2, 2.345)),
        ("t;x\n1;1.234\n2;2.345", "line 2.*decimal=", {"decimal": ","}, (2, 2345)),
        ("t,x\n1,1\n2,2\n3,NC", "line 4.*missing=", {"missing": ["NC"]}, (2, 2)),
        ("t,a,b\n1,2,3", r"column=.*a \(1\), b \(2\)", {"column": 2}, (1, 3)),
        ("t,k,close\n1,7,2\n1,8,3", "id_column=", {"id_column": "k"}, ((1, 8), 3)),
        ("n,time,close\n1,0.5,2\n2,0.7,3", "time_column=", {"time_column": 0}, (2, 3)),
    ],
)
def test_the_option_that_an_error_names_settles_it(save, text, message, option, last):
    with pytest.raises(DataError, match=message):
        read_series(save(text))
    assert list(read_series(save(text), **option).items())[-1] == last


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Date,x\n2020-01-02,1\nmarket closed\n2020-01-03,2", "line 3, 'market closed'"),
        ("Date,x\n2020-01-02,1,5\n2020-01-03,1,6", "needs quotes"),
        ("Date,x\n2020-01-02,null", "no value in x"),
        ("Date,note\n2020-01-02,fine", "no column of numbers"),
        ("Date,a,Date,b\n2020-01-02,1,2020-01-03,2", "do not line up"),
        ("ts,x\n1.61551E+12,1\n1.61552E+12,2", "spreadsheet has rounded"),
        ("ts,x\n1615507200000,1\n1615507260000000,2\n1615507320000000,3", "line 2.*another unit"),
        ("Date,x\n2020-01-02 09:00Z,1\n2020-01-02 10:00,2", "line 3.*no offset"),
        ("Date,x\n1/13/2020 25:00,1", "not a time of day"),
        ("Date,x\n13/01/2020,1\n01/14/2020,2\n15/01/2020,3", "line 3.*not a time"),
        ("Date,Close", "no rows"),
    ],
)
def test_a_table_that_makes_no_sense_is_refused_with_the_cause(save, text, message):
    with pytest.raises(DataError, match=message):
        read_frame(save(text))


def test_a_flaw_in_one_column_does_not_block_another(save):
    assert read_series(save("t,ret,close", "1,NC,5", "2,0.2,6")).tolist() == [5, 6]


@pytest.mark.parametrize(
    "option",
    [
        {"decimal": ";"},
        {"date_format": "dd/mm"},
        {"date_format": "%Q"},
        {"missing": "NA"},
        {"encoding": "morse"},
        {"column": 1.5},
    ],
)
def test_an_impossible_option_is_a_settings_error(save, option):
    with pytest.raises(SettingsError):
        read_series(save("Date,x", "2020-01-02,1"), **option)
