import functools
import json
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import backtest as bt
from backtest.testing import assert_no_lookahead
from tests.audit.functions import cases
from tests.generated import calendars, noise, seeds

CAUSAL = [
    lambda x: x.shift(2),
    lambda x: x.diff(),
    lambda x: x.cumsum(),
    lambda x: x.cummax(),
    lambda x: x.rolling(4).max(),
    lambda x: x.ewm(span=3).mean(),
    lambda x: x.where(x > 0).ffill(),
    lambda x: x.clip(-1, 1),
    lambda x: np.sign(x),
    lambda x: (x > 1).astype(float),
    lambda x: x.dropna(),
    lambda x: x.expanding().rank(),
]
LEAKY = [
    lambda x: x.shift(-1),
    lambda x: x - x.mean(),
    lambda x: x.rolling(3, center=True).max(),
    lambda x: x.where(x > 0).bfill(),
    lambda x: x.where(x.shift(-2) < 1, 0.0),
    lambda x: x.rank(),
]
chains = st.lists(st.sampled_from(CAUSAL), max_size=3)


def composed(steps):
    def fn(x):
        for step in steps:
            x = step(x)
        return x

    return fn


@settings(max_examples=40)
@given(chains, chains, calendars(), seeds)
def test_causal_operations_never_alarm(first, second, index, seed):
    data = pd.Series(np.random.default_rng(seed).normal(size=len(index)), index)
    assert bt.audit(composed(first + second), data, seed=seed).verdict != "leak"


@pytest.mark.thorough
@settings(max_examples=25)
@given(chains, st.sampled_from(LEAKY), chains, seeds)
def test_a_leak_that_a_tenth_of_the_cuts_show_is_found(before, leak, after, seed):
    fn, data = composed([*before, leak, *after]), noise(150, seed)
    full = fn(data).reindex(data.index)

    def moves(t):
        futures = (data.mask(np.arange(150) >= t, far + data) for far in (-9, 9))
        pasts = (fn(other).reindex(data.index[:t]) for other in futures)
        return not all(np.allclose(past, full.iloc[:t], equal_nan=True) for past in pasts)

    assert bt.audit(fn, data).verdict == "leak" or np.mean([moves(t) for t in range(1, 150)]) < 0.1


@pytest.mark.parametrize("fn", [cases.leaky_full_scaler, cases.clean_rsi, cases.leaky_pivot_flag])
def test_a_default_audit_makes_at_most_64_calls_on_private_copies(fn, prices):
    before, calls = prices.copy(), []

    def counted(df):
        calls.append(len(df))
        result = fn(df)
        df["close"].array[:] = 0
        return result

    bt.audit(counted, prices)
    assert 34 <= len(calls) <= 64
    pd.testing.assert_frame_equal(prices, before)


def test_all_cuts_are_tried_on_request():
    result = bt.audit(lambda x: x.shift(-1), noise(70), cuts="all")
    assert (len(result.cuts), result.findings[0].rows) == (69, 69)


def test_unseeded_randomness_is_inconclusive():
    result = bt.audit(lambda x: x + np.random.default_rng().normal(size=len(x)), noise(50))
    assert result.verdict == "inconclusive"
    assert "Seed the randomness" in result.headline()


@pytest.mark.parametrize("fn", [lambda x: x if len(x) == 50 else None, lambda x: x * np.nan])
def test_nothing_to_compare_is_inconclusive(fn):
    assert bt.audit(fn, noise(50)).verdict == "inconclusive"


def test_a_backward_fill_on_complete_data_is_latent(prices):
    def tidy(df):
        filled = df["close"].bfill()
        return filled.pct_change()

    result = bt.audit(tidy, prices)
    assert result.verdict == "no leak found"
    assert "bfill" in result.latent[0].locations[0].source


def test_data_from_outside_is_named(prices, tmp_path):
    tomorrow, cache = prices["close"].shift(-1), {}
    tomorrow.to_pickle(tmp_path / "ahead.pkl")

    def helper(df):
        return tomorrow.reindex(df.index)

    class Holder:
        def __init__(self, kept):
            self.kept = kept

        def __call__(self, df):
            return self.kept.reindex(df.index)

    for fn, name in [
        (helper, "tomorrow"),
        (lambda df: helper(df) * 2, "tomorrow"),
        (lambda df, extra=tomorrow: extra.reindex(df.index), "extra"),
        (Holder(tomorrow), "self.kept"),
        (lambda df: cache.setdefault("x", df["close"].shift(-1)), "cache['x']"),
        (lambda df: pd.read_pickle(tmp_path / "ahead.pkl").reindex(df.index), "loaded at"),
    ]:
        result = bt.audit(fn, prices)
        assert result.verdict == "inconclusive"
        assert name in result.reasons[0]
        assert "Pass it in" in result.reasons[0]


def test_a_model_fitted_beforehand_is_stated(prices):
    scaler = StandardScaler().fit(prices)
    assert "scaler was fitted before" in bt.audit(lambda df: scaler.transform(df), prices).notes[0]


def test_a_panel_is_cut_at_one_time(prices):
    panel = prices[["open", "close"]].iloc[:80].stack().rename("price").drop(prices.index[3])
    assert_no_lookahead(lambda p: p.groupby(level=0).rank(), panel)
    assert_no_lookahead(lambda p: p.groupby(level=1).diff(), panel)
    assert_no_lookahead(lambda p: p.unstack().diff(), panel)
    assert_no_lookahead(lambda p: p - p.groupby(level=0).transform("mean"), panel.droplevel(1))
    [finding] = bt.audit(lambda p: p.groupby(level=1).shift(-2), panel).findings
    assert finding.reach == 2


def test_tables_in_a_dict_are_cut_at_one_time(prices):
    quarters = prices["volume"].groupby(prices.index.to_period("Q")).mean()
    data = {"prices": prices, "sales": quarters, "sector": pd.Series({"spx": "all"})}

    def joined(how):
        def fn(data):
            sales = data["sales"].to_timestamp(how=how)
            return sales.reindex(data["prices"].index, method="ffill")

        return fn

    assert bt.audit(joined("end"), data).verdict == "no leak found"
    assert bt.audit(joined("start"), data).verdict == "leak"


def test_plain_arrays_are_audited():
    values = noise(60).to_numpy()
    assert bt.audit(np.cumsum, values).verdict == "no leak found"
    assert bt.audit(lambda x: x / x.max(), values).verdict == "leak"
    with pytest.raises(bt.DataError, match="59 rows without times"):
        bt.audit(np.diff, values)


def test_screening_leaks_before_the_folds_and_not_inside_them():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 30)), noise(90).index)
    cv = bt.ExpandingWindow(50, 20)

    def predicted(model, y, X):
        rows = bt.evaluate(model, y, X, cv=cv, label_end=0).predictions
        return rows.set_index("time")["predicted"]

    def before(df):
        X = SelectKBest(f_regression, k=3).fit_transform(df.iloc[:, 1:], df[0])
        return predicted(Ridge(), df[0], X)

    def inside(df):
        return predicted(
            make_pipeline(SelectKBest(f_regression, k=3), Ridge()), df[0], df.iloc[:, 1:]
        )

    assert "SelectKBest" in bt.audit(before, data, cuts=12).findings[0].locations[0].source
    assert bt.audit(inside, data, cuts=12).verdict == "no leak found"


def test_another_trace_function_is_left_in_place():
    def debugger(frame, event, value):
        return None

    previous = sys.gettrace()
    sys.settrace(debugger)
    try:
        result = bt.audit(lambda x: x.shift(-1), noise(30))
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(previous)
    assert result.findings[0].locations


def test_the_assertion_fails_with_the_line(prices):
    with pytest.raises(AssertionError, match=r"(?s)cases.py:\d+.*shift\(-1\).*negative shift"):
        assert_no_lookahead(cases.leaky_next_return, prices)
    with pytest.raises(AssertionError, match="inconclusive"):
        assert_no_lookahead(lambda x: x * np.nan, prices)


def test_a_function_that_fails_is_an_error_with_its_line(prices):
    with pytest.raises(bt.FitError, match=r"test_audit.py:\d+: KeyError: 'Close'"):
        bt.audit(lambda df: df["Close"], prices)


def test_an_audit_is_strict_json(prices):
    result = bt.audit(cases.leaky_global_zscore, prices).to_dict()
    assert json.loads(json.dumps(result, allow_nan=False))["findings"][0]["locations"][0]["line"]


def test_replay_gives_the_honest_series():
    data = noise(40)
    honest = bt.point_in_time(lambda x: x - x.mean(), data)
    pd.testing.assert_series_equal(honest, data - data.expanding().mean(), check_freq=False)
    late = bt.point_in_time(lambda x: x.cumsum() if len(x) > 5 else None, data)
    assert late.isna().tolist() == [True] * 5 + [False] * 35
    with pytest.raises(bt.FitError, match="On the data up to 2015-01-14"):
        bt.point_in_time(lambda x: x + 1 / (len(x) - 10), data)


@pytest.mark.parametrize(
    ("fn", "verdict"),
    [
        (lambda x: x.asfreq("D").bfill(), "leak"),
        (lambda x: x.shift(-1).to_period("D"), "leak"),
        (lambda x: x.resample("12h").interpolate(), "leak"),
        (lambda x: x.asfreq("D").ffill(), "no leak found"),
        (lambda x: x.resample("ME").mean(), "no leak found"),
    ],
)
def test_a_row_between_two_input_times_cannot_read_the_later(fn, verdict):
    result = bt.audit(fn, noise(90))
    assert result.verdict == verdict
    assert all("lambda x: x." in finding.locations[0].source for finding in result.findings)


def test_replay_never_fills_from_the_next_row():
    data = pd.Series([0.0, 4.0], pd.to_datetime(["2020-01-01", "2020-01-03"]))
    replayed = bt.point_in_time(lambda x: x.resample("D").interpolate(), data)
    np.testing.assert_array_equal(replayed, [0, np.nan, 4])


def test_data_from_outside_is_found_in_any_wrapping():
    data = noise(100)
    ahead = data.shift(-1).fillna(0)
    by_time, flags, listed = ahead.to_dict(), (ahead > 0).to_numpy(), ahead.tolist()
    window = ahead.rolling(2)
    cached = functools.cache(lambda: noise(100).shift(-1))
    for fn in [
        lambda x: x.index.to_series().map(by_time),
        lambda x: flags[: len(x)],
        lambda x: listed[: len(x)],
        lambda x: window.mean().reindex(x.index),
        lambda x: cached().reindex(x.index),
    ]:
        assert bt.audit(fn, data).verdict == "inconclusive"
    uncut = {"prices": data, "more": {"ahead": ahead}}
    assert "data['more']['ahead']" in bt.audit(lambda d: d["prices"], uncut).reasons[0]
    holidays = pd.Series(1.0, data.index[[3, 40]])
    assert_no_lookahead(lambda x: x * holidays.reindex(x.index), data)


def test_renumbering_or_reordering_rows_is_no_leak():
    assert_no_lookahead(
        lambda x: x.cumsum().reset_index(drop=True), noise(50).set_axis(range(1, 51))
    )
    panel = pd.DataFrame(
        {"id": np.arange(300) % 3, "x": noise(300).to_numpy()}, np.arange(300) // 3
    )
    assert_no_lookahead(lambda p: p.sort_values("id", kind="stable").sort_index(), panel)


diff = noise(60)  # a global that shares its name with a method


def test_logs_namesakes_and_unread_settings_are_not_outside_data():
    data, log, latest, draws = noise(60), [], {}, np.random.default_rng(1).normal(size=60)
    settings = {"data": data, "window": 3}

    class Spy:
        def __init__(self):
            self.data = data

        def __call__(self, x):
            self.last = latest[x.index[-1]] = x
            log.append(x)
            return x.diff(settings["window"]) * draws[: len(x)]

    spy = Spy()
    for _ in range(2):
        result = assert_no_lookahead(spy, data)
    assert "draws has about one value a row" in result.notes[0]


def test_a_computation_that_fails_on_text_names_that_column():
    prices = pd.DataFrame({"a": np.arange(1.0, 60), "remark": "fine"})
    with pytest.raises(bt.FitError, match="holds text in remark"):
        bt.audit(lambda data: data.pct_change(), prices)
