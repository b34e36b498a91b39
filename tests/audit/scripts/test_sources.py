"""An altered file is the same file up to the cut, and has the same dates and layout after it."""

import io
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import backtest as bt
from backtest.audit.scripts.runner.parsed import parsed_file
from backtest.audit.scripts.runner.sources import TextFile, text_file
from backtest.audit.scripts.runner.timing import Alteration, Cut, Timing
from tests.generated import market

CLOSE = market(60).round(2).rename_axis("date")
BARS = pd.DataFrame({"high": CLOSE + 1, "close": CLOSE, "ret": CLOSE.pct_change().round(5)})
BARS = BARS.assign(promotion=np.arange(60) % 7 // 6, day=BARS.index.day, name="a, b")


@settings(max_examples=30)
@given(
    cut=st.integers(1, 59),
    kind=st.sampled_from(["up", "down"]),
    dialect=st.sampled_from([(",", "."), (";", ","), ("\t", ".")]),
    ending=st.sampled_from(["\n", "\r\n"]),
    order=st.sampled_from([1, -1]),
)
def test_only_the_measured_numbers_from_the_cut_on_change(cut, kind, dialect, ending, order):
    marks = {"sep": dialect[0], "decimal": dialect[1]}
    content = BARS[::order].to_csv(lineterminator=ending, **marks).encode()
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "bars.csv")).write_bytes(content)
        source = text_file(path)
        change = Alteration(Cut(np.sort(source.ticks)[cut]), kind, strength=1, seed=0)
        altered = source.content(path, Timing(source).altered(change))
    old, new = (text.splitlines(keepends=True)[1:][::order] for text in (content, altered))
    assert new[:cut] == old[:cut]
    before, after = (pd.read_csv(io.BytesIO(text), **marks)[::order] for text in (content, altered))
    fixed = ["date", "promotion", "day", "name"]
    assert after[fixed].equals(before[fixed])
    assert (after.drop(columns=fixed) != before.drop(columns=fixed))[cut:].all(axis=None)
    assert ((after["high"] > after["close"]) & ~(after["ret"] <= -1)).all()


MIXED = pd.DataFrame({"close": CLOSE, "volume": np.arange(60) ** 2 % 97, "tiny": CLOSE * 1e-8})
MIXED = MIXED.assign(gaps=MIXED["close"].where(MIXED["volume"] > 9), note=["a", "b", None] * 20)
NUMBERS = st.one_of(
    st.floats(-1e16, 1e16),
    st.floats(-2000, 2000),
    st.integers(-(10**14), 10**14).map(float),
    st.sampled_from([0.0, -0.0, -1e-13, 999.9999999999999, 1e14 - 0.01]),
)
CHANGES = st.dictionaries(
    st.integers(0, 3), st.dictionaries(st.integers(0, 59), NUMBERS, max_size=4), max_size=4
)


def new_values(source, changes):
    """Return the drawn changes as a run would give them, which leaves missing cells alone."""
    new = {at: pd.Series(cells, np.array(list(cells), int), float) for at, cells in changes.items()}
    return {at: one[source.numbers.iloc[one.index, at].notna()] for at, one in new.items()}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The same table in several dialects, each as a source with the keywords that read it."""
    folder = tmp_path_factory.mktemp("dialects")
    dialects = [({}, "\n"), ({"sep": ";", "decimal": ","}, "\r\n"), ({"sep": "\t"}, "\r")]
    found = []
    for at, (marks, ending) in enumerate(dialects):
        path = folder / f"{at}.csv"
        path.write_bytes(MIXED.to_csv(lineterminator=ending, **marks).encode().rstrip(b"\r\n"))
        found.append((path, text_file(path), marks))
    return found


@settings(max_examples=40)
@given(dialect=st.integers(0, 2), changes=CHANGES, cells_per_block=st.sampled_from([3, 1000]))
def test_a_file_is_altered_at_once_as_it_is_line_by_line(files, dialect, changes, cells_per_block):
    path, source, _ = files[dialect]
    new = new_values(source, changes)
    with mock.patch.object(TextFile, "_altered_at_once", return_value=None):
        by_line = source.content(path, new)
    with mock.patch("backtest.audit.scripts.values._CELLS_PER_BLOCK", cells_per_block):
        assert source.content(path, new) == by_line


@pytest.mark.parametrize(
    ("cells", "altered", "is_plain"),
    [
        ('"a",{}.5', '"a",-7.250000000000', True),
        ('"a,b",{}.5', '"a,b",-7.250000000000', False),
        ("a,{}.", "a,-7.250000000000", False),
        ("a,{}.5K", "a,-0.007250000000K", False),
    ],
)
def test_only_bare_numbers_are_altered_at_once(tmp_path, cells, altered, is_plain):
    lines = [f"2020-01-{day},{cells.format(day)}" for day in range(10, 30)]
    (path := tmp_path / "odd.csv").write_text("\n".join(["date,name,close", *lines]))
    by_line = TextFile._altered_by_line
    with mock.patch.object(TextFile, "_altered_by_line", autospec=True, side_effect=by_line) as spy:
        content = text_file(path).content(path, {0: pd.Series([-7.25], [19])})
    assert content.decode().splitlines()[1:] == [*lines[:-1], f"2020-01-29,{altered}"]
    assert spy.called != is_plain


READINGS = [
    {},
    {"index_col": 0, "parse_dates": True},
    {"usecols": ["date", "volume", "gaps"], "parse_dates": ["date"]},
    {"dtype": {"close": "float32", "volume": "int16", "tiny": str, "note": object}},
    {"index_col": "volume", "na_values": {"close": [0, "-1"], "gaps": "null"}},
    {"thousands": "'", "comment": "#", "na_values": "0"},
    {"header": 0, "names": ["date", "tiny", "close", "volume", "a", "b"]},
]


def n_missing_objects(table):
    return sum(cell is np.nan for _, column in table.items() for cell in column.to_numpy())


@settings(max_examples=50)
@given(dialect=st.integers(0, 2), changes=CHANGES, reading=st.sampled_from(READINGS))
def test_a_kept_table_is_what_pandas_reads_from_the_altered_file(files, dialect, changes, reading):
    path, source, marks = files[dialect]
    keywords = marks | reading
    parsed = parsed_file(source, keywords, pd.read_csv(path, **keywords))
    new = new_values(source, changes)
    table = parsed.table(new)
    if table is not None:
        expected = pd.read_csv(io.BytesIO(source.content(path, new)), **keywords)
        pd.testing.assert_frame_equal(table, expected, check_exact=True)
        assert n_missing_objects(table) == n_missing_objects(expected)


def test_a_table_is_kept_only_where_the_numbers_cannot_change_the_reading(files):
    path, source, _ = files[0]

    def kept(**keywords):
        return parsed_file(source, keywords, pd.read_csv(path, **keywords))

    assert kept().table({0: pd.Series([1.5]), 1: pd.Series([2.0])}).iloc[0, 1:3].tolist() == [
        1.5,
        2,
    ]
    assert kept().table({1: pd.Series([2.5])}) is None  # integers would become floats
    assert not kept().is_read_with({"index_col": 0})
    assert kept(converters={"close": float}) is None
    assert kept(na_values=[2]).table({0: pd.Series([2.0])}) is None
    assert kept(skiprows=[5]) is None


def test_a_flag_that_tells_the_day_s_move_is_not_known_ahead(tmp_path):
    table = bt.load_sample("sp500")[["close"]][:300]
    table.assign(up=(table["close"].diff() > 0).astype(int)).to_csv(tmp_path / "flag.csv")
    for lag, verdict in [(0, "leak"), (1, "no leak found")]:
        (tmp_path / "rule.py").write_text(
            "import pandas as pd\n"
            "bars = pd.read_csv('flag.csv', index_col=0, parse_dates=True)\n"
            f"profit = bars['up'].shift({lag}) * bars['close'].pct_change()\n"
            "print('Sharpe', profit.mean() / profit.std())\n"
        )
        assert bt.audit_script(tmp_path / "rule.py").verdict == verdict


def test_a_script_on_a_table_with_its_times_across_the_top_is_not_cleared(tmp_path):
    levels = bt.load_sample("nile").rename("flow").to_frame().T
    levels.rename_axis("river").to_csv(tmp_path / "across.csv")
    (tmp_path / "rule.py").write_text(
        "import pandas as pd\n"
        "flow = pd.read_csv('across.csv', index_col=0).T['flow']\n"
        "print('mse', ((flow.rolling(3, center=True).mean() - flow) ** 2).mean())\n"
    )
    assert bt.audit_script(tmp_path / "rule.py").verdict == "inconclusive"


@pytest.mark.thorough
def test_a_kept_table_gives_way_to_the_file_once_the_script_reads_it_otherwise(audits):
    start = "import numpy as np\nimport pandas as pd\nclose = pd.read_csv('bars.csv')['close']\n"
    end = "profit = np.sign(again.diff()).shift(LAG) * close.pct_change()\nprint(profit.sum())\n"
    readings = {
        "same": "again = pd.read_csv('bars.csv')['close']\n",
        "converted": "again = pd.read_csv('bars.csv', converters={'close': float})['close']\n",
        "opened": "again = pd.read_csv(open('bars.csv'))['close']\n",
    }
    scripts = {
        f"{name}{lag}": start + line + end.replace("LAG", str(lag))
        for name, line in readings.items()
        for lag in (0, 1)
    }
    verdicts = [audit.verdict for audit in audits(scripts).values()]
    assert verdicts == ["leak", "no leak found"] * len(readings)
