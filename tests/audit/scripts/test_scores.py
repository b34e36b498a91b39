"""Which of the numbers that a script shows are scores."""

import pytest

from tests.audit.scripts.idioms import BARS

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
