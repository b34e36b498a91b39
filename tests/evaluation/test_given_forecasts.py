"""A table of forecasts gets the scores and the tests that `evaluate` gives the same forecasts."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal

import backtest as bt

N = 60
TIMES = {
    "days": pd.date_range("2020-01-01", periods=N),
    "month ends": pd.date_range("2015-01-31", periods=N, freq="ME"),
    "business days": pd.bdate_range("2020-01-01", periods=N),
    "holidays": pd.bdate_range("2020-01-01", periods=N + 2).delete([43, 51]),
    "missing days": pd.date_range("2020-01-01", periods=N + 2).delete([20, 47]),
    "zoned hours": pd.date_range("2020-03-27", periods=N, freq="h", tz="Europe/Paris"),
    "quarters": pd.period_range("2000Q1", periods=N, freq="Q"),
    "integers": pd.RangeIndex(N),
}
OVERLAPPING = bt.ExpandingWindow(40, test_size=3, step=1)
MODELS = {"mean": bt.Mean(), "drift": bt.Drift()}
NIXTLA = {"id": "unique_id", "origin": "cutoff", "time": "ds", "actual": "y"}


def walks(times=TIMES["days"]):
    steps = np.random.default_rng(0).normal(size=(len(times), 3))
    return pd.DataFrame(50 + steps.cumsum(axis=0), times, list("abc"))


def evaluated(y, cv=OVERLAPPING, **keywords):
    return {name: bt.evaluate(model, y, cv=cv, **keywords) for name, model in MODELS.items()}


def as_table(results):
    """The forecasts as Nixtla's libraries give them, but shuffled."""
    table = results["mean"].predictions.filter(list(NIXTLA)).rename(columns=NIXTLA)
    for name, result in results.items():
        names = {"predicted": name, "q0.1": f"{name}-lo-80", "q0.9": f"{name}-hi-80"}
        table = table.join(result.predictions.filter(list(names)).rename(columns=names))
    return table.sample(frac=1, random_state=0)


def assert_same(given, expected, *losses):
    for name, result in expected.items():
        assert_frame_equal(given[name].predictions, result.predictions)
        assert given[name].overlap == result.overlap
    for loss in losses:
        assert_frame_equal(given["mean"].scores(loss), expected["mean"].scores(loss))
        ours = bt.compare(given, loss=loss).table
        assert_frame_equal(ours, bt.compare(expected, loss=loss).table)


@pytest.fixture(scope="module")
def results():
    return evaluated(walks(), quantiles=[0.1, 0.9])


@pytest.fixture
def table(results):
    return as_table(results)


@pytest.mark.parametrize("times", TIMES)
@pytest.mark.parametrize("is_panel", [False, True])
def test_any_calendar_gives_the_result_of_evaluate(times, is_panel):
    y = walks(TIMES[times]) if is_panel else walks(TIMES[times])["a"]
    losses = ["mase"] if is_panel else []
    expected = evaluated(y)
    assert_same(bt.evaluate_forecasts(as_table(expected), history=y), expected, *losses)
    assert_same(bt.evaluate_forecasts(as_table(expected)), expected)


@pytest.mark.parametrize("times", ["days", "month ends", "business days", "integers"])
@pytest.mark.parametrize(("step", "gap"), [(3, 2), (7, 2), (7, 0)])
def test_horizons_count_the_periods_that_no_row_of_the_table_has(times, step, gap):
    expected = evaluated(walks(TIMES[times])["a"], bt.ExpandingWindow(30, 3, step=step, gap=gap))
    assert_same(bt.evaluate_forecasts(as_table(expected)), expected)


def test_quantiles_get_the_same_coverage_and_tests(results, table):
    given = bt.evaluate_forecasts(table, history=walks())
    assert_same(given, results, "pinball", "rmsse")
    assert_frame_equal(given["drift"].coverage, results["drift"].coverage)


@pytest.mark.parametrize("cv", [bt.LastFolds(3, 4, per_series=True), bt.ExpandingWindow(40, 4)])
def test_series_may_start_late_end_early_and_have_gaps(cv):
    y = walks()
    y.iloc[:45, 0] = y.iloc[52:, 1] = y.iloc[[10, 49], 2] = np.nan
    y = y.stack().dropna()
    expected = evaluated(y, cv)
    given = bt.evaluate_forecasts(as_table(expected), history=y)
    assert_same(given, expected, "mase")
    assert (
        given["mean"].folds["n_test"].tolist() == expected["mean"].scores(by="fold")["n"].tolist()
    )


def test_a_night_is_not_counted_in_the_horizon():
    hours = pd.date_range("2020-01-06", periods=96, freq="h")
    y = walks(hours[(hours.hour >= 9) & (hours.hour < 17)])
    expected = evaluated(y, bt.ExpandingWindow(8, 8))
    assert_same(bt.evaluate_forecasts(as_table(expected)), expected)


def test_a_cutoff_between_two_values_counts_from_the_earlier():
    y = walks(TIMES["month ends"])
    expected = evaluated(y)
    table = as_table(expected)
    table["cutoff"] += pd.Timedelta(days=10)
    given = bt.evaluate_forecasts(table, history=y)
    assert_same(given, expected, "mase")
    assert "no value at the cutoff itself" in given["mean"].notes[1]


def test_the_history_may_be_long_short_or_the_only_source_of_outcomes(results, table):
    long = walks().rename_axis(index="ds", columns="unique_id").stack().rename("y").reset_index()
    for history in (long[::-1], long.set_index("unique_id"), pl.from_pandas(long), walks()[:40]):
        given = bt.evaluate_forecasts(table, history=history)
        assert given["mean"].score("mase") == results["mean"].score("mase")
    assert_same(bt.evaluate_forecasts(table.drop(columns="y"), history=long), results)
    assert_same(bt.evaluate_forecasts(table.astype({"y": "float32"}), history=long), results)


def test_the_form_of_the_table_does_not_matter_and_it_is_not_changed(results, table):
    before = table.copy()
    texts = table.astype({"ds": str, "cutoff": str, "unique_id": "category"})
    for form in (table, table.set_index("unique_id"), pl.from_pandas(table), texts):
        given = bt.evaluate_forecasts(form)
        assert given["mean"].score("pinball") == results["mean"].score("pinball")
        assert bt.compare({"theirs": given["mean"], "ours": results["drift"]}).best == "ours"
    assert_frame_equal(table, before)


def test_a_table_of_one_id_compares_with_a_plain_series():
    expected = evaluated(walks()["a"])
    given = bt.evaluate_forecasts(as_table(expected).assign(unique_id="a"))
    mixed = bt.compare({"mean": given["mean"], "drift": expected["drift"]})
    assert_frame_equal(mixed.table, bt.compare(expected).table)


def test_keywords_name_other_columns_and_a_column_may_name_the_models(results):
    long = pd.concat(result.predictions.assign(who=name) for name, result in results.items())
    long = long.rename(columns={"q0.1": 0.1, "q0.9": "p90"})
    keys = {"id": "id", "cutoff": "origin", "time": "time", "actual": "actual"}
    given = bt.evaluate_forecasts(long, **keys, model_column="who", quantiles={"p90": 0.9})
    assert_same(given, results)


@pytest.mark.parametrize(
    ("names", "model"),
    [
        (["m-lo-80.0", "m-median", "m-hi-80.0"], "m"),
        (["m-q-10", "m-q-0.5", "m_ql0.9"], "m"),
        (["0.1", "0.5", "0.9"], "forecast"),
    ],
)
def test_a_model_of_quantiles_alone_is_scored_on_its_median(table, names, model):
    columns = {name: table["mean"] + shift for shift, name in enumerate(names, -1)}
    rows = bt.evaluate_forecasts(table.iloc[:, :4].assign(**columns))[model].predictions
    assert list(rows.columns[-3:]) == ["q0.1", "q0.5", "q0.9"]
    assert (rows["predicted"] == rows["q0.5"]).all()


def test_columns_of_words_and_counters_are_no_models(table):
    given = bt.evaluate_forecasts(table.assign(region="north", horizon=1))
    assert list(given) == list(MODELS)
    assert "Took region, horizon for labels" in given["mean"].notes[-1]


def test_crossed_quantiles_are_sorted_with_a_note(results, table):
    swapped = table.rename(columns={"mean-lo-80": "mean-hi-80", "mean-hi-80": "mean-lo-80"})
    given = bt.evaluate_forecasts(swapped)
    assert_same(given, results)
    assert given["mean"].notes[-1].kind == "repaired"


def test_the_result_says_that_nothing_was_audited_and_what_needs_a_history(table):
    given = bt.evaluate_forecasts(table)
    assert "No code was audited" in given["mean"].headline()
    assert "mase" not in given["mean"].to_dict()["scores"]
    with pytest.raises(bt.SettingsError, match=r"mase needs each .* history=\.\.\."):
        given["mean"].score("mase")
    comparison = bt.compare(given)
    assert comparison.notes[0].kind == "unchecked"
    assert comparison.table["skill"].isna().all()
    assert "The naive forecast needs" in comparison.notes[-1]


def spoiled(column, value):
    """A change to one cell, of a time that several rows forecast."""

    def change(table):
        is_chosen = (table["ds"] == "2020-02-15") & (table["cutoff"] == "2020-02-13")
        return table.assign(**{column: table[column].mask(is_chosen, value)})

    return change


@pytest.mark.parametrize(
    ("change", "keywords", "message"),
    [
        (spoiled("cutoff", pd.Timestamp("2020-02-15")), {}, "after its cutoff, and is not in 3"),
        (lambda table: pd.concat([table, table[:1]]), {}, "repeats a series, cutoff and time in 1"),
        (spoiled("y", 0.0), {}, "differs from that of other rows"),
        (spoiled("y", np.nan), {}, "outcome y is missing"),
        (spoiled("mean", np.nan), {}, "of mean is missing .* at 2020-02-15, cutoff 2020-02-13"),
        (spoiled("mean-lo-80", np.nan), {}, "Some of the quantiles of mean"),
        (spoiled("unique_id", None), {}, "has no unique_id in 3 rows"),
        (lambda table: table.drop(columns="cutoff"), {}, r"no column 'cutoff'.* cutoff=\.\.\."),
        (lambda table: table.drop(columns="y"), {}, "no column of outcomes"),
        (lambda table: table.drop(columns="mean"), {}, "no point forecast"),
        (lambda table: table.assign(cutoff=1), {}, "the same kind of time"),
        (lambda table: table.assign(region="north"), {"models": "region"}, "must hold real"),
        (lambda table: table.assign(**{"0.5": 1.0}), {}, "may belong to any of mean, drift"),
        (lambda table: table[:0], {}, "no rows"),
        (pd.DataFrame.copy, {"id": "shop"}, "no column 'shop'"),
        (pd.DataFrame.copy, {"models": "ets"}, "names ets, which the table lacks"),
        (pd.DataFrame.copy, {"quantiles": [0.1]}, "Pass a dict"),
        (pd.DataFrame.copy, {"history": walks() * 1.001}, "differs from that of the history"),
        (pd.DataFrame.copy, {"history": walks()[["a", "b"]]}, "lacks the series c"),
        (pd.DataFrame.copy, {"history": walks()["a"]}, "has 3 series, and the history 1"),
        (pd.DataFrame.copy, {"history": walks()[:30]}, "ends before the cutoff"),
        (pd.DataFrame.copy, {"history": walks()[45:]}, "no value at or before the cutoff"),
        (pd.DataFrame.copy, {"history": walks()[::2]}, "no value at the time that was forecast"),
        (pd.DataFrame.copy, {"history": walks(TIMES["integers"])}, "both dates, or both integers"),
    ],
)
def test_a_flaw_is_refused_by_name(table, change, keywords, message):
    with pytest.raises((bt.DataError, bt.SettingsError), match=message):
        bt.evaluate_forecasts(change(table), **keywords)


def test_a_copy_of_the_outcome_is_a_leak(table):
    is_next = table["ds"] - table["cutoff"] == pd.Timedelta(days=1)
    for copy in (table["y"], 2 * table["y"] + 1, table["y"].where(is_next, table["mean"])):
        with pytest.raises(bt.LeakageError, match="oracle leaks: its forecasts"):
            bt.evaluate_forecasts(table.assign(oracle=copy))
    short = table[table["cutoff"] == table["cutoff"].min()]
    with pytest.raises(bt.LeakageError):
        bt.evaluate_forecasts(short.assign(oracle=short["y"]))


def test_an_honest_forecast_is_no_copy():
    far_apart = walks() + np.array([0, 1e6, 1e9])
    line = pd.Series(np.arange(N) * 2.0)
    for y in (far_apart, line):
        bt.evaluate_forecasts(as_table(evaluated(y)))
    lucky = pd.DataFrame({"cutoff": 0, "ds": [1, 2, 3, 4], "y": [0, 0, 3, 0], "m": [0, 0, 1, 0]})
    assert bt.evaluate_forecasts(lucky)["m"].score("mae") == 0.5


def test_the_command_scores_and_compares(run, results, table):
    table.to_csv("cv.csv", sep=";", decimal=",", date_format="%d.%m.%Y")
    walks().to_csv("history.csv")
    flags = ["--history", "history.csv", "--loss", "mase", "--season", 7]
    shown = json.loads(run("score", "cv.csv", *flags, "--json")[1])
    expected = bt.compare(results, loss="mase", season=7).table
    for column in ("loss", "skill", "dm_pvalue"):
        values = [row[column] for row in shown["comparison"]["table"]]
        assert values == pytest.approx(expected[column].tolist())
    status, out, _ = run("score", "cv.csv", "--model", "mean")
    assert status == 0
    assert "No code was audited" in out


def test_the_command_names_its_flags_and_exits_with_1_for_a_leak(run, table):
    table.assign(oracle=table["y"]).rename(columns={"ds": "day"}).to_csv("cv.csv", index=False)
    assert "were forecast with --time." in run("score", "cv.csv")[2]
    assert run("score", "cv.csv", "--time", "day")[0] == 1
    status, _, error = run("score", "cv.csv", "--time", "day", "--model", "mean", "--loss", "mase")
    assert (status, "--history" in error) == (2, True)


def test_statsforecasts_table_gets_the_losses_of_utilsforecast():
    statsforecast = pytest.importorskip("statsforecast")
    from statsforecast.models import RandomWalkWithDrift
    from utilsforecast import losses

    long = walks().rename_axis(index="ds", columns="unique_id").stack().rename("y").reset_index()
    peer = statsforecast.StatsForecast([RandomWalkWithDrift()], freq="D")
    table = peer.cross_validation(df=long, h=6, n_windows=3, step_size=2, level=[80])
    given = bt.evaluate_forecasts(table, history=long)["RWD"]
    theirs = losses.mase(table, ["RWD"], 7, long).sort_values(["cutoff", "unique_id"])
    ours = given.scores("mase", by=["fold", "id"], season=7)
    np.testing.assert_allclose(ours["mase"], theirs["RWD"], rtol=1e-6)
    bounds = {"RWD": ["RWD-lo-80", "RWD-hi-80"]}
    pinball = losses.mqloss(table, bounds, np.array([0.1, 0.9]))["RWD"].mean()
    assert given.score("pinball") == pytest.approx(pinball)


def test_a_table_without_cutoffs_takes_them_from_each_series_own_times(tmp_path):
    days = pd.bdate_range("2021-03-01", periods=6)
    wide = pd.DataFrame({"a": [1.0, 4, 2, 8, 5, 7], "b": [None, 3.0, 9, None, 6, 2]}, days)
    table = wide.rename_axis(index="ds", columns="unique_id").stack().dropna().rename("y")
    table = table.reset_index().assign(flat=5.0)
    table.to_csv(tmp_path / "forecasts.csv", index=False)
    renamed = table.rename(columns={"ds": "date", "y": "actual"})
    for given in (table[::-1], renamed, bt.read_frame(tmp_path / "forecasts.csv")):
        predictions = bt.evaluate_forecasts(given, horizon=1)["flat"].predictions
        origins = predictions.groupby("id")["origin"].agg(sorted)
        assert origins.to_dict() == {"a": list(days[:-1]), "b": list(days[[1, 2, 4]])}
    with pytest.raises(bt.DataError, match="horizon=1"):
        bt.evaluate_forecasts(table)
    with pytest.raises(bt.SettingsError, match="has cutoffs"):
        bt.evaluate_forecasts(table.assign(cutoff=days[0]), horizon=1)
