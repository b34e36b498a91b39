"""An outside array that was made from the data is never cleared, and any other is."""

import numpy as np
import pandas as pd
import pytest

import backtest as bt
from backtest.audit.functions.arrays import made_from
from backtest.data import Dataset


def walks(n_times, n_assets, seed=0):
    moves = np.random.default_rng(seed).normal(0, 0.01, (n_times, n_assets))
    days = pd.bdate_range("2000", periods=n_times, name="date")
    return pd.DataFrame(100 * np.exp(moves.cumsum(axis=0)), days).add_prefix("s")


WIDE = walks(900, 12)
LONG = WIDE.rename_axis(columns="ticker").stack().rename("close")
BY_ASSET = LONG.rename_axis(["ds", "unique_id"]).reset_index().sort_values(["unique_id", "ds"])
AHEAD = np.sign(WIDE.diff(5).shift(-5))
RNG = np.random.default_rng(99)


def is_doubted(value, data):
    return made_from([("value", value)], Dataset.of(data)) == ["value"]


MADE = {
    "a far move": WIDE["s11"].diff().shift(-200).to_numpy(),
    "a far price": WIDE["s9"].shift(-40).to_numpy(),
    "the sign of a month": np.sign(WIDE["s7"].diff(21).shift(-21)).to_numpy(),
    "the sign of half a year": (WIDE["s7"].diff(120).shift(-120) > 0).to_numpy(),
    "the sign of a year": np.sign(WIDE["s4"].diff(250).shift(-250)).to_numpy(),
    "volatility": WIDE["s8"].pct_change().rolling(20).std().shift(-20).to_numpy(),
    "the market": np.sign(WIDE.pct_change().mean(axis=1).shift(-1)).to_numpy(),
    "the last third": AHEAD["s7"].to_numpy()[600:],
    "a list": AHEAD["s7"].tolist(),
    "a dict by row": dict(enumerate(AHEAD["s7"])),
    "words": ["buy" if sign > 0 else "sell" for sign in AHEAD["s7"]],
    "rows": AHEAD.to_numpy().tolist(),
    "turned": AHEAD.to_numpy().T,
    "flattened": AHEAD.to_numpy().ravel(),
    "flattened by asset": AHEAD.to_numpy().T.ravel(),
    "one column among draws": np.c_[RNG.normal(size=(900, 20)), AHEAD["s10"]],
}
NOT_MADE = {
    "draws": RNG.normal(size=900),
    "a table of draws": RNG.normal(size=(900, 12)),
    "draws for each row": RNG.normal(size=900 * 12),
    "another walk": walks(900, 3, seed=5).to_numpy(),
    "rare flags": RNG.random(900) < 0.01,
    "regimes": np.repeat(RNG.random(30) < 0.5, 30),
    "a ramp": np.linspace(0, 1, 900),
    "a wave": np.sin(np.arange(900) / 20),
    "weekdays": WIDE.index.day_of_week.to_numpy(),
    "a constant": np.ones(900),
}


@pytest.mark.parametrize("data", [WIDE, LONG, BY_ASSET], ids=["wide", "long", "by asset"])
def test_only_the_arrays_that_were_made_from_the_data_are_doubted(data):
    assert [name for name, value in MADE.items() if not is_doubted(value, data)] == []
    assert [name for name, value in NOT_MADE.items() if is_doubted(value, data)] == []


def test_a_calendar_is_not_doubted_although_volume_follows_it(sp500):
    days = sp500.index
    for part in (days.day_of_week, days.month, days.day_of_year):
        assert not is_doubted(part.to_numpy(), sp500)


def test_late_rows_other_tables_and_longer_histories_count():
    close = walks(8000, 1)["s0"]
    late = np.where(np.arange(8000) > 6000, close.diff().shift(-1), 0)
    assert is_doubted(late, close)
    assert is_doubted(close.diff().shift(-1).to_numpy(), close.iloc[5000:5600])
    assert is_doubted(AHEAD["s7"].to_numpy(), {"prices": WIDE[["s0"]], "other": WIDE[["s7"]]})


def test_one_column_is_found_in_a_large_universe():
    wide, weights = walks(1500, 150), RNG.normal(size=(1500, 150))
    assert not is_doubted(weights, wide)
    weights[:, 140] = np.sign(wide["s97"].diff().shift(-30))
    assert is_doubted(weights, wide)


@pytest.mark.parametrize(
    ("values", "verdict"),
    [(AHEAD["s7"].to_numpy(), "inconclusive"), (NOT_MADE["draws"], "no leak found")],
)
def test_the_audit_names_the_array(values, verdict, tmp_path):
    np.save(tmp_path / "kept.npy", values)

    def on_wide(wide):
        return pd.DataFrame({"s7": values[: len(wide)]}, wide.index)

    def on_long(long):
        return on_wide(long.unstack())

    def from_a_file(long):
        kept = np.load(tmp_path / "kept.npy")
        return pd.Series(kept[: len(long) // 12], long.unstack().index)

    for fn, data in [(on_wide, WIDE), (on_long, LONG), (from_a_file, LONG)]:
        assert bt.audit(fn, data, cuts=8).verdict == verdict
    [audit] = bt.validate(lambda wide: np.sign(on_wide(wide)), WIDE).audits
    assert audit.verdict == verdict
    assert "values" in (*audit.reasons, *audit.notes)[0]
