"""Generated tables, written in generated dialects, read back as they were."""

import csv
import io

import numpy as np
import pandas as pd
from hypothesis import given, settings, strategies as st

from backtest import DataError, read_frame

DATES = "%Y-%m-%d|%d/%m/%Y|%m/%d/%Y|%d.%m.%Y|%Y%m%d|%b %d, %Y|%d-%b-%y|%Y/%m/%d %H:%M|%A %d %B %Y"
MARKS = [("", "."), (",", "."), ("'", "."), ("", ","), (".", ","), ("\xa0", ",")]

dialects = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "newline": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "dates": st.sampled_from(DATES.split("|")),
        "marks": st.sampled_from(MARKS),
        "money": st.sampled_from(["{}", "${}", "{} €", " {} "]),
        "missing": st.sampled_from(["", "null", ".", "#N/A", "-"]),
        "case": st.sampled_from([str.lower, str.upper, " {} ".format]),
        "above": st.sampled_from([[], [["Prices, daily"], []], [["Exported", "2024-01-31"]]]),
        "below": st.sampled_from([[], [[], ["Source: us"]], [["", "", ""]]]),
        "row_step": st.sampled_from([1, -1]),
        "column_step": st.sampled_from([1, -1]),
    }
)


@st.composite
def tables(draw):
    """Enough days to include a 13th, and at times more rows than the reader samples."""
    rng, n = np.random.default_rng(draw(st.integers(0, 99))), draw(st.sampled_from([25, 230]))
    start = pd.Timestamp("1995-01-01") + pd.Timedelta(days=rng.integers(9000))
    values = rng.normal(0, 10.0 ** draw(st.integers(0, 6)), (n, 2)).round(2)
    values[rng.random(n) < draw(st.sampled_from([0, 0.1])), 1] = np.nan
    days = pd.bdate_range(start, periods=n, name="time").as_unit("us")
    return pd.DataFrame(values, days, ["open", "close"])


def written(table, dialect):
    marks = str.maketrans(dict(zip(",.", dialect["marks"], strict=True)))

    def spell(value):
        text = dialect["money"].format(f"{value:,.2f}".translate(marks))
        return dialect["missing"] if np.isnan(value) else text

    header = [dialect["case"](name) for name in ("Date", "Open", "Close")]
    body = [[day.strftime(dialect["dates"]), *map(spell, row)] for day, *row in table.itertuples()]
    rows = [row[:: dialect["column_step"]] for row in (header, *body[:: dialect["row_step"]])]
    csv.writer(
        text := io.StringIO(),
        delimiter=dialect["separator"],
        quoting=dialect["quoting"],
        lineterminator=dialect["newline"],
    ).writerows([*dialect["above"], *rows, *dialect["below"]])
    return text.getvalue().encode(dialect["encoding"])


@given(table=tables(), dialect=dialects)
def test_a_table_reads_the_same_in_every_dialect(tmp_path_factory, table, dialect):
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    path.write_bytes(written(table, dialect))
    pd.testing.assert_frame_equal(read_frame(path), table, check_freq=False, rtol=1e-14)


PIECES = ["Date", "Close", "Time", "Year", "Ticker", "2020-01-02", "1/2/20", "9:30", "1.5", "7"]
cells = st.sampled_from([*PIECES, "1,234", "2020", "1600000000", "", "null", '"', " ", "é", "5%"])


@settings(max_examples=150)
@given(rows=st.lists(st.lists(cells, max_size=4), max_size=6), separator=st.sampled_from(",;\t "))
def test_a_jumble_gives_a_sorted_frame_or_a_data_error(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "jumble.csv"
    path.write_text("\n".join(map(separator.join, rows)), encoding="utf-8")
    try:
        index = read_frame(path).index
    except DataError:
        return
    assert index.is_monotonic_increasing
    assert index.is_unique
