import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from scipy.signal import lfilter

from backtest import AR, ExpandingWindow, RollingOrigin, evaluate, select_order
from tests.generated import noise, seeds


class SlowAR(AR):
    """A subclass, so `evaluate` gives it to the loop and not to the kernel."""


def careful_forecast(window, order, hold_back, steps=1):
    centre = np.median(window)
    z = list(window - centre)
    rows = range(hold_back, len(z))
    design = np.array([[1.0, *z[t - order : t][::-1]] for t in rows])
    norms = np.linalg.norm(design, axis=0)
    coef = np.linalg.lstsq(design / norms, z[hold_back:])[0] / norms
    for _ in range(steps):
        z.append(coef @ [1.0, *z[len(z) - order :][::-1]])
    return z[-1] + centre


def process(n, seed):
    return lfilter([1], [1, -0.6, 0.2], np.random.default_rng(seed).normal(size=n))


@st.composite
def runs(draw):
    order, spare = draw(st.integers(0, 6)), draw(st.integers(0, 3))
    kind = draw(st.sampled_from([ExpandingWindow, RollingOrigin]))
    sizes = st.integers(1, 5)
    window = 2 * order + spare + draw(st.integers(6, 70))
    cv = kind(window, draw(sizes), draw(sizes), draw(sizes) - 1)
    return AR(order, order + spare), cv, draw(st.integers(1, 4))


@given(runs(), seeds)
def test_the_kernel_equals_the_loop(run, seed):
    model, cv, refit = run
    y = process(130, seed)
    fast = evaluate(model, y, cv=cv, refit=refit).predictions
    slow = evaluate(SlowAR(model.order, model.hold_back), y, cv=cv, refit=refit).predictions
    pd.testing.assert_frame_equal(fast, slow, rtol=1e-8, atol=1e-9)


@given(runs(), seeds)
def test_every_order_equals_a_plain_fit_on_the_common_sample(run, seed):
    model, cv, _ = run
    y = process(100, seed)
    train, test = list(cv.split(y))[-1]
    errors = select_order(y, model.order, cv=cv).errors.iloc[-1]
    for order, error in errors.items():
        expected = careful_forecast(y[train], order, model.order, test[-1] - train[-1])
        assert y[test[-1]] - error == pytest.approx(expected, rel=1e-7, abs=1e-9)


@given(runs(), seeds, st.integers(100, 290), st.sampled_from([0.0, 1e8]), st.booleans())
def test_the_future_changes_no_earlier_forecast_bit_for_bit(run, seed, cut, outlier, walk):
    model, cv, refit = run
    y = 1e4 * process(300, seed).cumsum().cumsum() if walk else process(300, seed)
    y[seed % 100] += outlier
    replaced = np.r_[y[:cut], 1e6 * process(300 - cut, seed + 1) + 1e9]
    forecasts = [
        evaluate(model, series, cv=cv, refit=refit).predictions.query(f"time < {cut}")["predicted"]
        for series in (y, replaced, y[:cut])
    ]
    assert len(forecasts[0])
    assert forecasts[0].tolist() == forecasts[1].tolist() == forecasts[2].tolist()


@pytest.mark.parametrize("cv", [RollingOrigin(200), RollingOrigin(700), ExpandingWindow(200)])
@pytest.mark.parametrize("case", ["prices", "outlier", "level shift", "twice integrated"])
def test_hard_data_matches_a_careful_fit(case, cv):
    y = process(1500, 1)
    y = {
        "prices": 10_000 + y.cumsum(),
        "outlier": np.where(np.arange(1500) == 250, 1e8, y),
        "level shift": y + 1e6 * (np.arange(1500) < 300),
        "twice integrated": y.cumsum().cumsum(),
    }[case]
    predicted = evaluate(AR(5), y, cv=cv).predictions["predicted"]
    for (train, _), forecast in list(zip(cv.split(y), predicted, strict=True))[260::23]:
        # While a huge value is in the window, rounding scales with it.
        assert abs(forecast - careful_forecast(y[train], 5, 5)) < 1e-6 + 1e-12 * np.ptp(y[train])


def test_dependent_lags_are_dropped_and_reported():
    result = evaluate(AR(3), np.arange(100.0), cv=RollingOrigin(20, 4))
    assert result.score("mae") < 1e-9
    assert "in 20, lags that repeat earlier ones were dropped" in result.notes[0]


def test_a_flat_stretch_forecasts_its_level():
    y = np.r_[process(30, 0), np.full(60, 7.0)]
    assert evaluate(AR(2), y, cv=RollingOrigin(15)).predictions["predicted"].iloc[-1] == (
        pytest.approx(7)
    )


def test_windows_of_unequal_length_match_the_loop():
    days = pd.date_range("2020", periods=900)[np.random.default_rng(0).random(900) < 0.6]
    y, cv = pd.Series(process(len(days), 2), index=days), RollingOrigin("4M", "1W", gap="2D")
    fast, slow = (evaluate(kind(3), y, cv=cv).predictions for kind in (AR, SlowAR))
    pd.testing.assert_frame_equal(fast, slow, rtol=1e-9)


def test_a_gap_before_a_window_does_not_make_it_ill_conditioned():
    y = noise(120)
    y.index = pd.date_range("2020", periods=120)
    result = evaluate(AR(1), y.drop(y.index[10]), cv=RollingOrigin(10))
    assert [note.kind for note in result.notes] == ["assumed"]
