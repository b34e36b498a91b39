"""When each column of a file counts as known."""

import numpy as np
import pandas as pd
import pytest

from backtest.audit.scripts.runner.sources import returned_table
from backtest.audit.scripts.runner.timing import Alteration, Cut, Known, Timing
from tests.generated import market

CLOSE = market(400).rename("close")
CHANGE = CLOSE.pct_change()
RNG = np.random.default_rng(0)


def timing_of(column, outcome="close", beside=CLOSE, **named):
    table = beside.to_frame().assign(x=column) if beside.ndim == 1 else beside.assign(x=column)
    source = returned_table("data", table)
    return Timing(source, outcomes=[source.numbers.columns.get_loc(outcome)], **named)


@pytest.mark.parametrize(
    ("column", "known"),
    [
        (RNG.integers(0, 2, 400), Known.AS_A_FLAG),
        (RNG.integers(0, 6, 400), Known.AS_A_FLAG),
        (np.arange(400), Known.ALWAYS),
        (np.sin(CLOSE.index.day), Known.ALWAYS),
        (RNG.choice(["north", "south"], 400), Known.ALWAYS),
        (RNG.normal(size=400), Known.AT_THE_CLOSE),
        ((CHANGE > 0).astype(int), Known.AT_THE_CLOSE),
        ((CHANGE.abs() > 0.015).astype(int), Known.AT_THE_CLOSE),
        (pd.qcut(CHANGE, 5, labels=False), Known.AT_THE_CLOSE),
        (np.where(CHANGE > 0, "up", "down"), Known.AT_THE_CLOSE),
        (pd.qcut(CLOSE + RNG.normal(0, CLOSE.std() / 2, 400), 9, labels=False), Known.AT_THE_CLOSE),
    ],
)
def test_only_a_flag_that_follows_from_no_other_column_is_known_in_advance(column, known):
    assert timing_of(column).known[1] is known


def test_a_panels_ids_stay_and_its_counts_do_not():
    rows = pd.MultiIndex.from_product([pd.date_range("2020", periods=60), range(50)])
    panel = pd.DataFrame({"store": rows.get_level_values(1)}, rows.get_level_values(0))
    panel["sales"] = RNG.normal(800, 100, len(rows))
    for order in (slice(None), np.argsort(panel["store"].to_numpy(), kind="stable")):
        timing = timing_of(RNG.integers(10, 70, len(rows)), "sales", panel.iloc[order])
        assert timing.known == [Known.ALWAYS, Known.AT_THE_CLOSE, Known.AT_THE_CLOSE]


def test_the_column_whose_sign_is_a_later_label_is_known_no_sooner():
    ahead = CHANGE.shift(-1)
    beside = pd.DataFrame({"change": CHANGE, "up": (ahead > 0).astype(int)}).iloc[:-1]
    assert timing_of(ahead**3, "up", beside).leads == {1: 1, 2: 1}


@pytest.mark.parametrize(("lag", "leads"), [(0, {0: 1, 2: 1}), (1, {0: 1})])
def test_a_moving_average_that_takes_in_the_outcome_is_known_no_sooner(lag, leads):
    beside = pd.DataFrame({"sales": CLOSE, "before": CLOSE.shift()})
    assert timing_of(CLOSE.rolling(7).mean().shift(lag), "sales", beside).leads == leads


@pytest.mark.parametrize("direction", ["up", "down"])
def test_the_bar_at_the_cut_stays_around_its_open(direction):
    opens = CLOSE.shift().bfill()
    bars = pd.DataFrame({"open": opens, "high": opens * 1.01, "low": opens * 0.99, "close": opens})
    timing = timing_of(CHANGE, beside=bars)
    new = timing.altered(Alteration(Cut(timing.source.ticks[200]), direction, 1.0, 0))
    high, low = new[1].iloc[0], new[2].iloc[0]
    assert low <= opens.iloc[200] <= high
    assert (high, low) != tuple(bars.iloc[200, 1:3])


@pytest.mark.parametrize(
    ("column", "lead"),
    [
        (CLOSE.shift(-1), 1),
        ((100 * CLOSE.pct_change(5).shift(-5)).round(2), 5),
        ((CLOSE.shift(-3) > CLOSE).astype(int), 3),
        (CLOSE.shift(1), None),
        (CLOSE.rolling(5).mean(), None),
        (CHANGE, None),
    ],
)
def test_a_column_that_equals_a_later_price_or_return_is_known_only_then(column, lead):
    assert timing_of(column).leads.get(1) == lead


def test_a_label_that_foretells_the_features_is_known_later_without_its_price():
    feature = (CLOSE / CLOSE.rolling(20).mean()).rename("stretch")
    assert timing_of((CHANGE.shift(-1) > 0).astype(int), "x", feature).leads == {1: 1}
    assert timing_of((CHANGE > 0).astype(int), "x", feature).leads == {}


def test_the_user_has_the_last_word():
    noise = RNG.normal(size=400)
    assert timing_of(noise, known_ahead=["x"]).known[1] is Known.ALWAYS
    assert timing_of(noise, known_later=["x"]).leads == {1: 1}


def test_an_open_and_a_flag_are_known_a_little_before_the_close():
    table = pd.DataFrame({"close": CLOSE, "open": CLOSE.shift() * RNG.normal(1, 0.002, 400)})
    timing = timing_of(RNG.integers(0, 2, 400), beside=table)

    def first_altered_rows(**what):
        cut = Cut(timing.source.ticks[100], **what)
        new = timing.altered(Alteration(cut, "up", strength=1, seed=0))
        return [values.index[0] for values in new.values()]

    assert first_altered_rows() == [100, 101]
    assert first_altered_rows(includes_open=True, includes_flags=True) == [100, 100, 101]
