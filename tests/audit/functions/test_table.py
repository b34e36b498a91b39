import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import backtest as bt
from tests.generated import noise


def lags(df):
    return pd.DataFrame({"day": df["close"].pct_change(), "month": df["close"].pct_change(20)})


def barrier(df, early=0):
    """Which of two barriers is touched first within ten days, and when."""
    close, rows = df["close"].to_numpy(), {}
    for t in range(len(df)):
        moves = close[t : t + 11] / close[t] - 1
        hits = np.flatnonzero(np.abs(moves) > 0.02)
        if len(hits) or len(moves) == 11:
            end = hits[0] if len(hits) else 10
            rows[df.index[t]] = np.sign(moves[end]), df.index[t + end - early]
    return pd.DataFrame(rows.values(), index=list(rows), columns=["side", "end"])


@pytest.mark.parametrize(
    ("label", "reach"),
    [
        (lambda df: df["close"].pct_change(5).shift(-5), 5),
        (lambda df: (df["close"].shift(-5) > df["close"]).astype(int), 5),
        (lambda df: df["close"].pct_change().rolling(20).min().shift(-20) < -0.08, 20),
        (lambda df: df["close"].pct_change(), 0),
        (lambda df: df["close"].shift(-252) < df["close"], 252),
    ],
)
def test_the_reach_of_a_label_is_measured(label, reach, prices):
    table = bt.make_table(prices, features=lags, label=label)
    assert table.label_end == reach
    assert table.dropped == {"warm_up": 20, "unlabelled": reach}
    assert table.X.index.equals(prices.index[20 : 600 - reach])
    assert table.y.index.equals(table.X.index)


def test_evaluate_purges_by_the_measured_reach(prices):
    table = bt.make_table(prices, features=lags, label=lambda df: df["close"].diff(5).shift(-5))
    cv = bt.ExpandingWindow(300, 100)
    result = bt.evaluate(Ridge(), table, cv=cv)
    assert result.score() == bt.evaluate(Ridge(), table.y, table.X, cv=cv, label_end=5).score()
    assert result.folds["n_train"][0] == 296
    assert not any("taken as given" in note for note in result.notes)
    assert bt.evaluate(Ridge(), table, cv=bt.Purged(cv, 1)).folds["n_train"][0] == 296


def test_leaky_features_and_unbounded_labels_raise(prices):
    with pytest.raises(bt.LeakageError, match="reads 1 row ahead") as raised:
        bt.make_table(prices, features=lambda df: df.shift(-1), label=lambda df: df["close"])
    assert raised.value.audit.verdict == "leak"
    with pytest.raises(bt.LeakageError, match="label reads the whole sample"):
        bt.make_table(prices, features=lags, label=lambda df: df["close"] - df["close"].mean())


def test_a_label_may_give_its_own_ends_and_they_are_checked(prices):
    data = prices.iloc[:150]
    table = bt.make_table(data, features=lags, label=barrier)
    assert table.label_end.tolist() == barrier(data)["end"][table.y.index].tolist()
    with pytest.raises(bt.LeakageError, match="is said to end at"):
        bt.make_table(data, features=lags, label=lambda df: barrier(df, early=1))


def test_an_id_that_skips_times_gets_later_ends():
    wide = pd.DataFrame({"a": noise(60), "b": noise(60, 1)})
    wide.iloc[30:36, 1] = np.nan
    panel = wide.stack().dropna()
    table = bt.make_table(panel, features=lambda p: p, label=lambda p: p.groupby(level=1).shift(-1))
    assert table.label_end[wide.index[29], "b"] >= wide.index[36]


def test_late_data_is_restamped():
    quarters = pd.period_range("2020Q1", periods=2, freq="Q")
    table = pd.DataFrame({"gdp": [1.0, 2.0], "cpi": [3.0, 4.0]}, quarters)

    def days(known):
        return known.dropna().index.strftime("%m-%d").tolist()

    assert days(bt.as_known(table, "45D")) == ["05-15", "08-14"]
    known = bt.as_known(table, {"gdp": "1M"})
    assert (days(known["gdp"]), days(known["cpi"])) == (["04-30", "07-31"], ["03-31", "06-30"])
    filed = bt.as_known(table.assign(filed=["2020-09-01", "2020-08-01"]), at="filed")
    assert (days(filed), filed["gdp"].tolist()) == (["08-01", "09-01"], [2.0, 1.0])
    with pytest.raises(bt.DataError, match="before the row's own stamp"):
        bt.as_known(table.assign(filed=["2020-01-01", "2020-08-01"]), at="filed")
    with pytest.raises(bt.SettingsError, match="no column gnp"):
        bt.as_known(table, {"gnp": "1M"})


@pytest.mark.parametrize("seed", range(3))
def test_the_longest_open_label_sets_the_reach(seed, prices):
    def ever_higher(df):
        return df["close"][::-1].rolling(60, min_periods=1).max()[::-1].shift(-1) > df["close"]

    close = prices["close"].to_numpy()
    waits = [np.flatnonzero(close[t + 1 : t + 61] > close[t])[:1] + 1 for t in range(600)]
    table = bt.make_table(prices, features=lags, label=ever_higher, seed=seed)
    assert table.label_end == np.concatenate(waits).max()

    halted = pd.DataFrame(
        {"id": np.arange(800) % 2, "x": noise(800).to_numpy()}, np.arange(800) // 2
    )
    halted = halted[(halted["id"] == 0) | ~halted.index.isin(range(200, 214))]
    table = bt.make_table(
        halted, features=lambda p: p["x"], label=lambda p: p.groupby("id")["x"].shift(-3), seed=seed
    )
    assert table.label_end == 17


def test_a_delay_never_makes_data_earlier():
    ends = pd.Series(1.0, pd.to_datetime(["2023-02-28 16:00", "2023-04-30 16:00"]))
    assert bt.as_known(ends, "1M").index.day.tolist() == [31, 31]
    same_day = ends.to_frame().assign(filed=ends.index.normalize())
    assert bt.as_known(same_day, at="filed").index.equals(ends.index)
