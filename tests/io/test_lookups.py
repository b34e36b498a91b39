"""Tables with a row for each asset, however their columns are ordered or spelled."""

import pandas as pd
import pytest

from backtest.io.lookups import load_terms
from backtest.io.options import ReadOptions


@pytest.mark.parametrize(
    "text",
    ["ticker,bps|A,2.5|B,11", "bps,ticker|2.5,A|11,B", "name,bps,remark|A,2.5,tight|B,11,wide"],
)
def test_a_number_for_each_asset(save, text):
    table, _ = load_terms(save(*text.split("|")), ReadOptions())
    assert table["bps"].to_dict() == {"A": 2.5, "B": 11}


@pytest.mark.parametrize(
    "text",
    [
        "ticker,start,end|A,2017-01-13,2018-10-19|B,2017-09-25,",
        "end,start,ticker|2018-10-19,2017-01-13,A|,2017-09-25,B",
        "ticker,start,end,remark|A,13 Jan 2017,19 Oct 2018,merged|B,25 Sep 2017,,listed",
        "ticker,start,end|A,20170113,20181019|B,20170925,",
        "ticker,start,end|A,42748,43392|B,43003,",
    ],
)
def test_a_first_and_a_last_day_for_each_asset(save, text):
    table, _ = load_terms(save(*text.split("|")), ReadOptions())
    assert table.to_dict("list") == {
        "ticker": ["A", "B"],
        "start": [pd.Timestamp("2017-01-13"), pd.Timestamp("2017-09-25")],
        "end": [pd.Timestamp("2018-10-19"), pd.NaT],
    }
