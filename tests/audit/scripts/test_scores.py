"""Which of the numbers that a script shows are scores."""

import pandas as pd
import pytest

from tests.audit.scripts.idioms import BARS, READ

SHOWN = """\
import numpy as np, pandas as pd
{start}slope, level = np.polyfit(ret.shift()[2:200], ret[2:200], 1)
miss = (slope * ret.shift() + level - ret)[200:]
print(ret.mean() / ret.std())
print((miss**2).mean())
"""


def test_a_squared_residual_is_a_score_and_a_statistic_of_the_data_is_none(audits):
    text = SHOWN.format(start=BARS)
    [score] = audits({"shown": text})["shown"].scores
    assert score.location.line == len(text.splitlines())
    assert score.value == pytest.approx(0.02**2, rel=0.5)  # the variance of the made-up returns
    assert score.judgement == "clean"


COUNTS = """\
import pandas as pd
close = pd.read_csv("bars.csv", index_col="date", parse_dates=True)[["close"]]
close.iloc[20] = 7.0
held, total = {"close": 7}, 0
for day in close.index[30:60]:
    if close.loc[day, "close"] > 50:
        total += held["close"] * 1.5
print(total)
"""


def test_a_count_in_a_dict_is_not_the_price_that_it_happens_to_equal(audits):
    assert audits({"counts": COUNTS})["counts"].scores == ()


def test_of_two_copies_of_the_data_the_earlier_is_the_forecast_on_either_side(audits):
    start = READ + "up = np.sign(df.close.diff())\n"
    scripts = {
        "hits": start + "print((up.shift(2) == up).mean())\n",
        "error": start + "print((df.close.shift(2) - df.close).abs().mean())\n",
    }
    assert [audit.verdict for audit in audits(scripts).values()] == ["no leak found"] * 2


@pytest.mark.thorough
def test_compiled_code_may_delay_a_position_but_not_by_a_later_row(audits):
    script = READ + "import numba\n@numba.njit\ndef earn(side, move):\n"
    script += "    return 0.5 * side[:-1] * move[1:]\n"
    script += "side = np.sign(df.close.diff()).SHIFT.fillna(0).values\n"
    script += "print(earn(side, df.close.pct_change().fillna(0).values).sum())\n"
    shifts = {"own bar": "copy()", "later": "shift(-1)"}
    found = audits({name: script.replace("SHIFT", shift) for name, shift in shifts.items()})
    assert [audit.verdict for audit in found.values()] == ["inconclusive", "leak"]


ACCOUNT = """\
import pandas as pd
df = pd.read_csv("twice.csv", index_col="date", parse_dates=True)
df["usual"] = df.close.rolling(8).mean()
cash, shares, curve = 1e4, 0, []
for bar in df.dropna().itertuples():
    if bar.close > bar.usual and not shares:
        shares = cash // bar.close
        cash -= shares * bar.close
    elif bar.close < bar.usual and shares:
        cash, shares = cash + shares * bar.close, 0
    curve.append(cash + shares * bar.close)
print(curve[-1])
"""


def test_a_price_that_recurs_is_not_dated_at_its_first_row(audits, folder):
    bars = pd.read_csv(folder / "bars.csv", index_col="date")
    bars.iloc[150:] = bars.iloc[:150].to_numpy()
    bars.to_csv(folder / "twice.csv")
    assert audits({"account": ACCOUNT})["account"].verdict == "no leak found"


def test_some_cut_falls_inside_a_week_though_the_usual_ones_all_start_one(audits, folder):
    days = pd.read_csv(folder / "bars.csv", parse_dates=["date"])
    n_outcomes = len(days) - 1
    usual_cuts = [1 + int(share * n_outcomes) for share in (0.15, 0.7, 0.95)]
    starts = (days.index % 5 == 3) | days.index.isin(usual_cuts)
    starts[usual_cuts[1] + 1] = False
    script = READ + (
        f"ret = df.close.pct_change()\nweek = ret.groupby(np.array({starts.cumsum().tolist()}))\n"
        "print((week.transform('sum').shift() * ret).sum())\n"
    )
    assert audits({"week": script})["week"].verdict == "leak"


def test_a_filter_on_a_strategy_s_earnings_is_checked_too(audits):
    script = BARS + (
        "is_up = (df.close > df.close.rolling(9).mean()){}\n"
        "profit = np.sign(df.close.diff(5)).shift() * ret\n"
        "print(profit.where(is_up, 0).sum(), (profit * is_up).mean())\n"
    )
    delays = {"late": "", "early": ".shift(fill_value=False)"}
    found = audits({name: READ + script.format(delay) for name, delay in delays.items()})
    assert [score.judgement for score in found["late"].scores] == ["unchecked", "leak"]
    assert found["early"].verdict == "no leak found"
