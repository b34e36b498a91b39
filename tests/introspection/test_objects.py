"""What code can reach, whose it is, and whether it has been fitted."""

import functools
import importlib
import pickle
import sys

import catboost
import numba
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

import backtest as bt
from backtest.introspection.fitted import learned_state
from backtest.introspection.identity import digest
from backtest.introspection.ownership import owner_of
from tests.generated import market, momentum

PRICES = market(300)
AHEAD = np.sign(PRICES.diff().shift(-1))


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Install the package desk, with these modules."""
    for folder in ("desk", "desk-1.0.dist-info"):
        (tmp_path / folder).mkdir()
    monkeypatch.syspath_prepend(tmp_path)

    def load(**modules):
        for name, source in modules.items():
            (tmp_path / "desk" / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        return [importlib.import_module(f"desk.{name}") for name in modules]

    yield load
    for name in [name for name in sys.modules if name.partition(".")[0] == "desk"]:
        del sys.modules[name]


def test_an_installed_strategy_is_checked_like_any_other(install):
    _, rules = install(
        store="from tests.introspection.test_objects import AHEAD\ndef load():\n    return AHEAD",
        rules="def strategy(p):\n    from .store import load\n    return load().reindex(p.index)",
    )
    assert (owner_of(vars(rules)), owner_of(vars(rules), {"desk"})) == ("library", "user")
    for strategy in (rules.strategy, lambda prices: rules.strategy(prices)):
        result = bt.validate(strategy, PRICES)
        assert result.verdict != "pass"
        assert "AHEAD" in result.audits[0].reasons[0]


def test_installed_code_is_part_of_a_trial(install):
    source = "def strategy(p):\n    return p.diff({})"
    assert len({digest(m.strategy) for m in install(a=source.format(1), b=source.format(2))}) == 2


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (lambda p: p.clip(lower=0), lambda p: p.clip(upper=0)),
        (functools.partial(np.clip, a_min=0), functools.partial(np.clip, a_max=0)),
        (np.vectorize(lambda x: x + 1), np.vectorize(lambda x: x + 2)),
        (numba.njit(lambda x: x + 1), numba.njit(lambda x: x + 2)),
        (pl.col("a").shift(1), pl.col("a").shift(2)),
        (pd.Timedelta("1D"), pd.Timedelta("2D")),
        ([0] * 2000, [0] * 1999 + [1]),
        (catboost.CatBoostRegressor(depth=2), catboost.CatBoostRegressor(depth=3)),
        (Ridge(alpha=np.r_[np.ones(2000)]), Ridge(alpha=np.r_[np.ones(999), 2, np.ones(1000)])),
    ],
)
def test_different_code_or_settings_have_different_digests(a, b):
    assert digest(a) == digest(a) != digest(b)


def test_a_compiled_helper_is_audited_and_its_compiling_is_no_new_trial():
    @numba.njit
    def shifted(values, steps):
        return np.roll(values, steps)

    def rule(steps):
        return lambda p: pd.Series(shifted(p.to_numpy(), steps), p.index).iloc[1:]

    before = digest(rule(1))
    assert [bt.audit(rule(k), PRICES).verdict for k in (1, -1)] == ["no leak found", "leak"]
    assert digest(rule(1)) == before


def test_data_from_outside_is_found_in_other_libraries_wrappings(tmp_path):
    frame = pl.from_pandas(AHEAD.rename("w").rename_axis("date").reset_index())
    by_text = dict(zip(AHEAD.index.strftime("%Y-%m-%d"), AHEAD, strict=True))
    records, look_up = list(AHEAD.items()), np.vectorize(lambda at: AHEAD.iloc[at])
    AHEAD.to_pickle(tmp_path / "kept")

    def unpickled(p):
        kept = pickle.loads((tmp_path / "kept").read_bytes())
        return kept.reindex(p.index)

    for fn in [
        lambda p: frame["w"].to_numpy()[: len(p)],
        lambda p: [by_text[f"{day:%Y-%m-%d}"] for day in p.index],
        lambda p: [weight for _, weight in records[: len(p)]],
        lambda p: look_up(np.arange(len(p))),
        lambda p: globals()["AHEAD"].reindex(p.index),
        unpickled,
    ]:
        assert bt.audit(fn, PRICES).verdict == "inconclusive"


def test_a_model_fitted_beforehand_is_not_cleared_unless_it_is_fitted_again():
    scaler = StandardScaler().fit(PRICES.to_frame())

    def refitted(p):
        return scaler.fit(p[:1].to_frame()).transform(p.to_frame())

    assert bt.audit(lambda p: scaler.transform(p.to_frame()), PRICES).verdict == "inconclusive"
    assert bt.audit(refitted, PRICES).verdict == "no leak found"


def test_settings_are_not_learned_state_wherever_a_library_keeps_them():
    model = catboost.CatBoostRegressor(iterations=3, verbose=0, allow_writing_files=False)
    y, X = momentum(PRICES).dropna(), PRICES[20:].to_frame("price")
    result = bt.evaluate(model, y, X, cv=bt.ExpandingWindow(200, 40), label_end=0)
    assert (len(result.predictions), learned_state(model)) == (80, [])
    assert learned_state(model.fit(X, y))


class Private:
    __slots__ = ("__table",)

    def __init__(self, table):
        self.__table = table

    def __call__(self, close):
        return self.__table.reindex(close.index)


class Single:
    __slots__ = "table"

    def __init__(self, table):
        self.table = table

    def __call__(self, close):
        return self.table.reindex(close.index)


def among_settings(table):
    settings = {"weights": 1.0, "prices": table}
    return lambda close: [*settings.values()][1].reindex(close.index)


@pytest.mark.parametrize("holding", [Private, Single, among_settings])
def test_tomorrows_prices_are_not_cleared_wherever_they_are_held(holding, sp500):
    close = sp500["close"][:200]
    assert bt.audit(holding(close.shift(-1)), close).verdict != "no leak found"
