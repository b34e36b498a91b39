"""Each column is blamed on the line that feeds it."""

import pandas as pd
import polars as pl
import pytest
from sklearn.preprocessing import StandardScaler

import backtest as bt


def scaled_at_once(data):
    data["ret"] = data["close"].pct_change()
    data["dow"] = data.groupby(data.index.dayofweek)["ret"].transform("mean")  # dow
    data = data.dropna()
    scaled = StandardScaler().fit_transform(data[["ret", "dow"]])  # ret
    return pd.DataFrame(scaled, data.index, ["ret", "dow"])


def scaled_in_steps(data):
    ahead = data["close"].rank()  # ahead
    table = pd.DataFrame({"ahead": ahead, "volume": data["volume"]})
    centre = table.mean()  # volume
    return table - centre


def written_in_turn(data):
    out = pd.DataFrame(index=data.index)
    out["a"] = data["close"] / data["close"].max()  # a
    out["b"] = data["open"].to_numpy()[::-1].cumsum()[::-1]  # b
    return out.assign(c=data["low"].rank())  # c


def gathered(data):
    first = data["close"].rank()  # a
    return pd.DataFrame(
        {
            "a": first + 1,
            "b": data["open"].rank(),  # b
        }
    )


def expressions(data):
    data = data.with_columns(a=pl.col("close").shift(-1))  # a
    return data.with_columns(
        pl.col("close").diff().alias("honest"),
        (pl.col("open") / pl.col("open").mean()).alias("b"),  # b
    )


@pytest.mark.parametrize(
    "fn", [scaled_at_once, scaled_in_steps, written_in_turn, gathered, expressions]
)
def test_each_column_is_blamed_on_its_own_line(fn, sp500):
    data = sp500.iloc[:300]
    findings = bt.audit(
        fn, pl.from_pandas(data.reset_index()) if fn is expressions else data
    ).findings
    marks = [finding.locations[0].source.rpartition("# ")[2] for finding in findings]
    assert len(marks) > 1
    assert marks == [finding.column for finding in findings]
