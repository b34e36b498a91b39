"""On large data the audit runs on windows, and must find all that it finds on the whole past."""

import numpy as np
import pandas as pd
import pytest

import backtest as bt
from backtest.audit.functions import windows
from backtest.audit.functions.audit import examine
from backtest.audit.functions.subject import Subject
from tests.audit.functions.conftest import prices  # noqa: F401
from tests.audit.functions.test_cases import named

RETURNS = np.random.default_rng(0).normal(0, 0.01, (2000, 160))
WIDE = pd.DataFrame(100 * np.cumprod(1 + RETURNS, axis=0), pd.bdate_range("2010", periods=2000))
WIDE = WIDE.add_prefix("s")


def trend(closes):
    return np.sign(closes.diff(20)) / 160


def in_one_asset(closes):
    return trend(closes).assign(s137=np.sign(closes["s137"].diff(-1)) / -160)


def on_a_few_days(closes):
    is_crash = closes.pct_change(fill_method=None).mean(axis=1) < -0.002
    return trend(closes).mask(is_crash.shift(-1, fill_value=False), 0.0, axis=0)


def only_in_a_boom(closes):
    return trend(closes) * (1 - (closes.shift(-1) > 2 * closes))


@pytest.mark.thorough
@pytest.mark.parametrize("is_panel", [False, True])
@pytest.mark.parametrize("rule", [in_one_asset, on_a_few_days, only_in_a_boom])
def test_a_leak_in_a_large_universe_is_found(rule, is_panel):
    def strategy(data):
        return rule(data.unstack()).stack() if is_panel else rule(data)

    with pytest.raises(bt.LeakageError):
        bt.validate(strategy, WIDE.stack() if is_panel else WIDE)


@pytest.mark.parametrize("is_panel", [False, True])
@pytest.mark.parametrize("others_have_gaps", [False, True])
def test_a_fill_in_one_asset_s_few_gaps_is_found(is_panel, others_have_gaps):
    closes = WIDE.copy()
    closes.iloc[[700, 1234, 1600], 40] = np.nan
    for asset in range(50, 160):  # late listings compete for the cuts
        closes.iloc[: 9 * asset, asset] = np.nan
        if others_have_gaps and asset < 80:
            closes.iloc[20 * asset, asset] = np.nan

    def strategy(data):
        wide = data.unstack() if is_panel else data
        weights = trend(wide).assign(s41=wide["s40"].bfill().diff() / 1e4)
        return weights.stack() if is_panel else weights

    with pytest.raises(bt.LeakageError):
        bt.validate(strategy, closes.stack().dropna() if is_panel else closes)


@pytest.mark.parametrize(
    ("rule", "most"), [(trend, 9), (lambda c: trend(c.expanding().mean()), 50)]
)
def test_a_short_memory_is_audited_on_a_few_times_the_rows(rule, most):
    rows = []

    def strategy(closes):
        rows.append(len(closes))
        return rule(closes)

    [audit] = bt.validate(strategy, WIDE).audits
    assert (audit.verdict, audit.n_cuts) == ("no leak found", 52)
    assert most / 3 < sum(rows) / len(WIDE) < most


@pytest.mark.thorough
@pytest.mark.parametrize("fn", named("leaky_") + named("clean_"))
def test_windows_change_the_verdict_on_no_known_case(fn, prices, monkeypatch):  # noqa: F811
    monkeypatch.setattr(windows, "_FEWEST_CELLS", 0)
    monkeypatch.setattr(windows, "_FEWEST_TIMES", 0)
    subject = Subject.of(fn, prices)
    result = examine(subject, 32, 0, output=subject.run(subject.data.last))
    assert result.verdict == ("leak" if fn.__name__.startswith("leaky") else "no leak found")
