"""Archives, workbooks, Parquet and encodings."""

import gzip
import sys
import zipfile

import pandas as pd
import pytest

from backtest import DataError, read_frame, read_series
from backtest.io import opening

DAYS = pd.DatetimeIndex(["2021-03-12", "2021-03-15"], name="time").as_unit("us")
PRICES = pd.DataFrame({"open": [1.125, 2.125], "close": [1.625, 2.625]}, DAYS)
PANEL = pd.concat({"AB": PRICES, "CD": 2 * PRICES}, names=["id"]).swaplevel().sort_index()
TEXT = PRICES.to_csv().encode()


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_an_archive_is_known_by_its_content(tmp_path, suffix):
    PRICES.to_csv(path := tmp_path / f"prices.csv.{suffix}")
    pd.testing.assert_frame_equal(read_frame(path.rename(tmp_path / "download")), PRICES)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (PRICES, PRICES),
        (PRICES.rename_axis(None), PRICES),
        (PRICES.reset_index(), PRICES),
        (PANEL.reset_index(), PANEL),
        (PANEL.unstack(), PANEL),
    ],
)
@pytest.mark.parametrize("writer", ["to_csv", "to_excel", "to_parquet"])
def test_what_pandas_writes_is_read_back(tmp_path, writer, written, expected):
    getattr(written, writer)(path := tmp_path / "prices.xlsx")
    pd.testing.assert_frame_equal(read_frame(path), expected)


def test_parquet_keeps_periods_and_time_zones(tmp_path):
    months = pd.period_range("2021-01", periods=2, freq="M", name="time")
    for index in (months, DAYS.tz_localize("Asia/Tokyo")):
        PRICES.set_axis(index).to_parquet(path := tmp_path / "prices.parquet")
        pd.testing.assert_index_equal(read_frame(path).index, index)


def test_a_workbook_gives_a_sheet_of_numbers_and_counts_lines_as_rows(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["Prices"]}).to_excel(book, sheet_name="Notes")
        PRICES.to_excel(book, sheet_name="Good", startrow=5, startcol=1)
        PRICES.assign(close=[1, "x"]).to_excel(book, sheet_name="Bad", startrow=2)
    pd.testing.assert_frame_equal(read_frame(path), PRICES)
    with pytest.raises(DataError, match="line 5, close is 'x'"):
        read_frame(path, sheet="Bad")
    with pytest.raises(DataError, match="Notes, Good, Bad"):
        read_frame(path, sheet="Other")


def test_another_code_page_is_read_when_named(save):
    path = save("Дата;Цена\n13.01.2021;1,5\n14.01.2021;2,5\n".encode("cp1251"))
    assert read_series(path, "Цена", encoding="cp1251").tolist() == [1.5, 2.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (bytes(range(256)) * 4, "not text"),
        (gzip.compress(TEXT)[:-12], "damaged"),
        (b"PK\x03\x04 cut short", "damaged"),
        (b"PAR1 cut short", "damaged"),
        (b"\xd0\xcf\x11\xe0 cut short", "damaged"),
        (b"<html>Not found</html>", "a web page"),
        (b"Not found", "begins 'Not found"),
        (b'{\n "bars": {"2021-01-13": 1.5}}', "It is JSON"),
    ],
    ids=range(9),
)
def test_a_file_that_is_no_table_exits_with_the_cause(run, save, content, message):
    status, out, err = run("order", save(content))
    assert (status, out) == (2, "")
    assert message in err


def test_a_wrong_path_is_a_data_error(tmp_path):
    with pytest.raises(DataError, match="folder"):
        read_frame(tmp_path)
    with pytest.raises(DataError, match="Check the path"):
        read_frame(tmp_path / "absent.csv")


def test_an_archive_of_several_files_lists_them(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "all.zip", "w") as archive:
        archive.writestr("a.csv", TEXT)
        archive.writestr("b.csv", TEXT)
    with pytest.raises(DataError, match=r"a\.csv, b\.csv"):
        read_frame(path)


@pytest.mark.parametrize("name", ["big.csv", "big.csv.gz", "big.zip"])
def test_the_size_limit_counts_unpacked_bytes(tmp_path, monkeypatch, name):
    monkeypatch.setattr(opening, "MAX_BYTES", 1000)
    pd.DataFrame({"x": [1.5] * 1000}).to_csv(tmp_path / name, index=False)
    with pytest.raises(DataError, match="more than the limit"):
        read_frame(tmp_path / name)


def test_a_missing_extra_says_how_to_install_it(tmp_path, monkeypatch):
    PRICES.to_excel(path := tmp_path / "prices.xlsx")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(DataError, match=r"strict-backtest\[files\]"):
        read_frame(path)


def test_a_workbook_leads_with_its_subject_though_a_later_sheet_is_a_little_fuller(tmp_path):
    table = pd.DataFrame({"x": range(20)}, pd.date_range("2021-03-01", periods=20, name="date"))
    with pd.ExcelWriter(path := tmp_path / "factors.xlsx") as book:
        for name, n_rows in {"Summary": 3, "Factor": 15, "Sizes": 20}.items():
            table.head(n_rows).to_excel(book, sheet_name=name)
    assert len(read_frame(path)) == 15
