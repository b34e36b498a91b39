"""The audit on functions whose verdicts and guilty lines are known."""

import math

import pytest
import ta

import backtest as bt
from tests.audit.functions import cases, harder_cases


def named(prefix):
    modules = (cases, harder_cases)
    return [
        pytest.param(fn, id=f"{module.__name__.rpartition('.')[2]}-{name}")
        for module in modules
        for name, fn in vars(module).items()
        if name.startswith(prefix)
    ]


@pytest.mark.parametrize("fn", named("leaky_"))
def test_a_leak_is_found_at_its_line(fn, prices):
    result = bt.audit(fn, prices)
    assert result.verdict == "leak"
    assert result.findings[0].locations[0].source.endswith("# LEAK")
    assert all(len(finding.locations) <= 3 for finding in result.findings)


@pytest.mark.parametrize("fn", named("clean_"))
def test_clean_code_raises_no_alarm(fn, prices):
    result = bt.audit(fn, prices)
    assert (result.verdict, result.latent) == ("no leak found", ())


@pytest.mark.parametrize(
    ("fn", "reach", "first_row"),
    [
        (lambda df: df["close"].shift(-1), 1, 0),
        (lambda df: df["close"].shift(-7), 7, 0),
        (lambda df: df["close"].shift(-200), 200, 0),
        (cases.leaky_centered_mean, 5, 5),
        (cases.leaky_bfill_gaps, 1, 101),
        (cases.leaky_bfill_warmup, 19, 0),
        (cases.leaky_rebased_to_last, math.inf, 0),
    ],
)
def test_reach_and_first_time_are_measured(fn, reach, first_row, prices):
    [finding] = bt.audit(fn, prices).findings
    assert (finding.reach, finding.first_time) == (reach, prices.index[first_row])


def test_each_column_gets_its_own_line(prices):
    def features(df):
        ahead = df["close"].shift(-1)
        centred = df["close"] - df["close"].mean()
        return df[["open"]].assign(ahead=ahead * 2, centred=centred)

    found = {f.column: f.locations[0].source for f in bt.audit(features, prices).findings}
    assert {column: source.split()[0] for column, source in found.items()} == {
        "ahead": "ahead",
        "centred": "centred",
    }


@pytest.mark.thorough
def test_the_leaks_in_a_published_library_are_found_inside_it(prices):
    result = bt.audit(lambda df: ta.add_all_ta_features(df, *df.columns), prices.iloc[:150])
    assert {finding.column for finding in result.findings} == {
        *("trend_kst", "trend_kst_sig", "trend_kst_diff"),
        *("trend_visual_ichimoku_a", "trend_visual_ichimoku_b"),
    }
    assert all(f.locations[0].file.endswith("trend.py") for f in result.findings)
    assert result.latent == ()
