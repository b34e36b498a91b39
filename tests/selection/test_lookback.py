"""What `select_lookback` says beyond its table."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_absolute_error

import backtest as bt
from backtest.report.charts import Chart, Curve
from backtest.report.plots import as_figure
from backtest.selection.lookback.forecast import BlendForecast
from backtest.stats.recent import weights_after

NOISE = pd.Series(
    np.random.default_rng(0).normal(size=300), pd.period_range("2000", periods=300, freq="M")
)
BROKEN = NOISE + 3 * (np.arange(300) >= 220)
WINDOWS = [5, 20, 60, "expanding"]


def predicted(result):
    return np.column_stack([one.predictions["predicted"] for one in result.evaluations.values()])


def squared_errors(result):
    return (predicted(result) - result.blend.predictions[["actual"]].to_numpy()) ** 2


def warnings_of(result):
    return " ".join(note for note in result.notes if note.kind == "warning")


def test_a_break_is_found_and_a_stable_series_has_none():
    broken, stable = (bt.select_lookback(bt.Mean(), y, lookbacks=WINDOWS) for y in (BROKEN, NOISE))
    assert broken.fluctuation.rejects
    assert broken.fluctuation.benchmark == "expanding"
    assert not stable.fluctuation.rejects
    pvalues = bt.compare(stable.evaluations).table["dm_pvalue"]
    assert set(stable.plateau) == set(pvalues.index[pvalues >= 0.05]) < set(WINDOWS)
    assert "clearly beat expanding" in broken.summary()
    assert json.loads(json.dumps(broken.to_dict()))["blend_loss"] == broken.blend.score()


def test_an_edge_and_few_predictions_are_warned_of():
    assert not warnings_of(bt.select_lookback(bt.Mean(), BROKEN, lookbacks=[1, 10, 200]))
    assert "the shortest" in warnings_of(bt.select_lookback(bt.Mean(), BROKEN, lookbacks=[20, 99]))
    assert "the longest" in warnings_of(bt.select_lookback(bt.Mean(), NOISE, lookbacks=[2, 50]))
    few = bt.select_lookback(bt.Mean(), NOISE, lookbacks=[5, 290])
    assert "few predictions" in warnings_of(few)
    assert few.fluctuation is None
    assert "needs 30 test times" in few.summary()


def recent_weights(losses, delay):
    """The weights at each time, from the rows at least `delay` before it."""
    return weights_after(losses)[np.maximum(np.arange(len(losses)) + 1 - delay, 0)]


def test_the_blend_and_the_running_choice_match_a_loop():
    result = bt.select_lookback(bt.Mean(), BROKEN, lookbacks=WINDOWS, gap=2)
    losses, forecasts = squared_errors(result), predicted(result)
    expected = (recent_weights(losses, delay=3) * forecasts).sum(axis=1)
    np.testing.assert_allclose(result.blend.predictions["predicted"], expected)
    chosen = [forecasts[t, losses[: t - 2].sum(axis=0).argmin()] for t in range(3, len(losses))]
    np.testing.assert_allclose(result.as_you_go.predictions["predicted"][3:], chosen)


def test_a_loss_waits_for_its_label():
    X = NOISE.shift(1, fill_value=0).to_frame("x")
    result = bt.select_lookback(LinearRegression(), BROKEN, X, lookbacks=[20, 200], label_end=4)
    expected = (recent_weights(squared_errors(result), delay=5) * predicted(result)).sum(axis=1)
    np.testing.assert_allclose(result.blend.predictions["predicted"], expected)


@pytest.mark.parametrize(
    ("loss", "plain"),
    [
        (lambda actual, forecast: abs(actual - forecast), "mae"),
        (lambda actual, forecast: abs(actual - forecast) / actual.std(), "mse"),
        (mean_absolute_error, "mse"),
    ],
)
def test_a_loss_that_reads_later_rows_sets_no_weights(loss, plain):
    ours, theirs = (
        bt.select_lookback(bt.Mean(), BROKEN[190:240], lookbacks=[5, 30], loss=one).blend
        for one in (loss, plain)
    )
    assert ours.predictions.equals(theirs.predictions)


@pytest.mark.parametrize("loss", ["accuracy", "roc_auc"])
def test_classes_are_blended(loss):
    y = pd.Series(np.where(BROKEN > 1, "up", "down"))[170:]
    options = {"lookbacks": [20, 40], "test_size": 15, "label_end": 0, "loss": loss}
    result = bt.select_lookback(DummyClassifier(), y, NOISE.to_numpy()[170:, None], **options)
    assert result.blend.score("accuracy") > 0.6
    forecast = result.forecast(1, np.zeros((1, 1)), blend=True)
    assert (
        forecast["predicted"][0] == "up" if loss == "accuracy" else forecast["predicted"][0] > 0.9
    )


def test_a_half_life_is_an_exponentially_weighted_fit():
    y = BROKEN[:240]
    model = bt.Lagged(DummyRegressor(), 1)
    result = bt.select_lookback(model, y, lookbacks=[235], halflives=[6, "6M"])
    expected = y[1:].ewm(halflife=6).mean()
    for label, tolerance in (("halflife=6", 1e-9), ("halflife=6M", 1e-2)):
        rows = result.evaluations[label].predictions
        np.testing.assert_allclose(rows["predicted"], expected[-6:-1], rtol=tolerance)

    tuned = bt.Tuned(model, cv=bt.LastFolds(6, 1), halflives=[6])
    inside = bt.evaluate(tuned, y, cv=bt.LastFolds(1, 1))
    assert inside.choices["choice"].tolist() == ["halflife=6"]
    assert inside.predictions["predicted"][0] == pytest.approx(expected.iloc[-2])
    with pytest.raises(bt.SettingsError, match=r"halflives weigh the rows, and Drift\(\) takes no"):
        bt.select_lookback(bt.Drift(), y, halflives=[6])


def test_the_blend_forecasts_from_the_features_as_they_were():
    X = NOISE.shift(1, fill_value=0).to_frame("x")
    coming = X[-1:].copy()
    early, late = (
        bt.select_lookback(LinearRegression(), BROKEN, X, lookbacks=[20, 30], label_end=0)
        for _ in range(2)
    )
    expected = early.forecast(1, coming, blend=True)
    X.iloc[-5:] = 9.0
    assert late.forecast(1, coming, blend=True).equals(expected)


def test_the_default_grid_is_geometric():
    labels = bt.select_lookback(bt.Mean(), NOISE[:160]).table.index
    assert labels.tolist() == [10, 15, 23, 35, 53, 80, "expanding"]


def test_tuned_chooses_a_model_and_a_lookback_in_each_fold():
    models = {"mean": bt.Mean(), "drift": bt.Drift()}
    tuned = bt.Tuned(models, cv=bt.LastFolds(30, 1), lookbacks=iter([3, "expanding"]))
    result = bt.evaluate(tuned, BROKEN, cv=bt.ExpandingWindow(200, 70))
    assert result.choices["choice"].tolist() == [("mean", "expanding"), ("mean", 3)]


def test_the_command_forecasts_with_the_blend(run):
    status, out, _ = run("lookback", "nile", "--model", "mean", "--steps", 2, "--blend", "--json")
    expected = bt.select_lookback(bt.Mean(), bt.load_sample("nile")).forecast(2, blend=True)
    assert status == 0
    assert [row["predicted"] for row in json.loads(out)["forecast"]] == [*expected["predicted"]]
    assert "--steps" in run("lookback", "nile", "--blend")[2]
    assert "--halflives weigh" in run("lookback", "nile", "--model", "drift", "--halflives", 5)[2]


def test_an_autoregression_is_the_same_however_it_is_spelled():
    tables = [
        bt.select_lookback(model, NOISE[:40], halflives=[5], test_size=10).table
        for model in (bt.AR(1), bt.Lagged(LinearRegression(), 1))
    ]
    pd.testing.assert_frame_equal(*tables)


def test_half_lives_change_no_window_in_the_table_that_the_command_writes(run, tmp_path):
    path = tmp_path / "scores.csv"
    assert run("lookback", "nile", "--halflives", 20, "--test-size", 25, "--csv", path)[0] == 0
    written = pd.read_csv(path, index_col="lookback").drop("halflife=20")
    expected = bt.select_lookback(bt.AR(1), bt.load_sample("nile"), test_size=25).table
    pd.testing.assert_frame_equal(written, expected.rename(str), check_index_type=False)


def test_the_blend_s_forecast_comes_with_its_own_loss_and_weights():
    result = bt.select_lookback(bt.Mean(), BROKEN, lookbacks=WINDOWS)
    shown = BlendForecast.of_blend(result, BROKEN, 2)
    assert f"out of sample was {result.blend.score():.5g}" in " ".join(shown.summary().split())
    assert shown.scores["weight"].equals(result.weights)
    assert shown.to_dict()["blend_loss"] == result.blend.score()


def test_the_charts_keep_half_lives_apart_and_say_what_they_leave_out():
    result = bt.select_lookback(bt.Mean(), NOISE[:20], lookbacks=range(8, 16), halflives=[5])
    losses, _, _, recent = result.report().evidence
    windows, halflives, _ = losses.traces
    assert windows.values.count() == 8
    assert halflives.values.dropna().index.tolist() == ["h=5"]
    assert f"{len(recent.traces)} of the 9 candidates" in recent.title


def test_a_legend_of_several_lines_stays_under_the_title():
    curves = [
        Curve(f"a long name of a model, {at}", NOISE[:3].reset_index(drop=True)) for at in range(8)
    ]
    figure = as_figure([Chart("Title", curves)])
    [ax] = figure.axes
    title, legend = (one.get_window_extent() for one in (ax._left_title, ax.get_legend()))
    pyplot.close(figure)
    assert title.y0 >= legend.y1
