"""An altered file is the same file up to the cut, and has the same dates and layout after it."""

import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given, settings, strategies as st

import backtest as bt
from backtest.audit.scripts.runner.sources import text_file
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
