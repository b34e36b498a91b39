import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import backtest as bt
from tests.generated import noise


class Copycat:
    """Forecasts the first column of X if it is given any, and zero otherwise."""

    def fit(self, y, X=None):
        return self

    def forecast(self, steps, X=None):
        return np.zeros(steps) if X is None else X.iloc[:, 0]


@pytest.mark.parametrize("name", ["sunspots", "nile"])
@pytest.mark.parametrize("window", ["expanding", "rolling"])
@pytest.mark.parametrize("model", ["naive", "drift", "ar"])
def test_errors_equal_tscv_in_r(r, name, window, model):
    reference = r[name]["tscv"]
    made = {"naive": bt.Naive(), "drift": bt.Drift(), "ar": bt.AR(reference["ar_order"])}[model]
    cv = (bt.ExpandingWindow if window == "expanding" else bt.RollingOrigin)(50, 3, step=1)
    scores = bt.evaluate(made, bt.load_sample(name), cv=cv).scores(by="horizon")
    for column, expected in reference[window][model].items():
        np.testing.assert_allclose(scores[column], expected, rtol=1e-8)


def test_a_worked_case_with_a_gap():
    result = bt.evaluate(bt.Drift(), [0, 1, 4, 9, 16, 25], cv=bt.ExpandingWindow(2, 2, gap=1))
    assert result.predictions.to_dict("list") == {
        "fold": [0, 0, 1],
        "origin": [1, 1, 3],
        "time": [3, 4, 5],
        "horizon": [2, 3, 2],
        "actual": [9, 16, 25],
        "predicted": [3, 4, 15],
    }
    assert result.folds.iloc[1].tolist() == [1, 0, 3, 5, 5, 4, 1]
    assert result.score("mae") == pytest.approx((6 + 12 + 10) / 3)  # pooled, not (9 + 10) / 2
    assert result.score("mase") == pytest.approx((6 / 1 + 12 / 1 + 10 / 3) / 3)


def test_later_x_is_withheld_unless_it_is_known_ahead():
    y, cv = noise(100), bt.ExpandingWindow(50, 3, gap=2)
    X = pd.DataFrame({"other": noise(100, 1), "plan": y + 0.02 * noise(100, 2)})
    for model in (Copycat(), bt.Lagged(Ridge(), 2)):
        assert bt.evaluate(model, y, X, cv=cv).score() > 0.5
        assert bt.evaluate(model, y, X, cv=cv, known_ahead=["plan"]).score() < 0.01


def test_naive_is_never_stale():
    y, cv = noise(80).cumsum(), bt.ExpandingWindow(20)
    often, seldom = (bt.evaluate(bt.Naive(), y, cv=cv, refit=k).predictions for k in (1, 5))
    pd.testing.assert_frame_equal(often, seldom)


def test_parameters_change_only_at_a_refit():
    result = bt.evaluate(bt.Mean(), np.arange(9.0), cv=bt.ExpandingWindow(3), refit=3)
    assert result.predictions["predicted"].tolist() == [1, 1, 1, 2.5, 2.5, 2.5]


def test_late_labels_move_the_origin_back():
    result = bt.evaluate(bt.Naive(), np.arange(9.0), cv=bt.ExpandingWindow(5), label_end=3)
    assert set(result.predictions["horizon"]) == {3}
    assert result.score("mae") == 3


@pytest.mark.parametrize(
    ("forecast", "message"),
    [
        (lambda steps: 1 / 0, "ZeroDivisionError: division by zero"),
        (lambda steps: [np.nan], "NaN or infinity"),
        (lambda steps: [1, 2], "one value a step, not 2"),
    ],
)
def test_a_failure_names_the_fold_its_dates_and_the_cause(forecast, message):
    class FailsInFoldSeven:
        def fit(self, y, X=None):
            self.size = len(y)

        def forecast(self, steps, X=None):
            return forecast(steps) if self.size == 17 else np.zeros(steps)

    where = r"fold 7 \(train 2015-01-01 to 2015-01-23, test 2015-01-26 to 2015-01-26\)"
    with pytest.raises(bt.FitError, match=f"{where}.*{message}"):
        bt.evaluate(FailsInFoldSeven(), noise(30), cv=bt.ExpandingWindow(10))


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        (Copycat(), {"refit": 2}, "update"),
        (Copycat(), {"refit": 0}, "refit"),
        (Copycat(), {"known_ahead": ["a"]}, "there is no X"),
        (Copycat(), {"X": noise(30).to_frame("b"), "known_ahead": "a"}, "columns of X are b"),
        (Copycat(), {"method": "predict_proba"}, "no probabilities"),
        (Copycat(), {"cv": 5}, "must be a splitter"),
        (Copycat(), {"cv": [([0, 2], [3])]}, "consecutive rows"),
        (Copycat(), {"cv": bt.Purged(bt.ExpandingWindow(9), 1), "label_end": 1}, "only one"),
        (Copycat, {}, "is a class, not a model"),
        ("ar", {}, "fit and forecast"),
    ],
)
def test_bad_settings_name_the_remedy(model, keywords, message):
    with pytest.raises(bt.SettingsError, match=message):
        bt.evaluate(model, noise(30), **{"cv": bt.ExpandingWindow(10)} | keywords)


def test_a_panel_has_one_cutoff_and_reports_who_is_left_out():
    lives = {"A": range(1, 11), "B": range(1, 7), "C": range(6, 11)}
    wide = pd.DataFrame({name: pd.Series(t, index=t, dtype=float) for name, t in lives.items()})
    result = bt.evaluate(bt.Naive(), wide.stack().dropna(), cv=bt.ExpandingWindow(3))
    rows = result.predictions
    assert (rows.groupby("fold")["origin"].nunique() == 1).all()
    assert rows.groupby("id")["time"].agg(list).to_dict() == {
        "A": [4, 5, 6, 7, 8, 9, 10],
        "B": [4, 5, 6],
        "C": [7, 8, 9, 10],
    }
    assert "B (4), C (3)" in result.notes[0]
    pd.testing.assert_frame_equal(
        bt.evaluate(bt.Naive(), wide, cv=bt.ExpandingWindow(3)).predictions, rows
    )


def test_warnings_become_notes():
    class Grumbles(bt.Naive):
        def forecast(self, steps, X=None):
            return np.minimum(np.ones(steps) / 0, 1)

    result = bt.evaluate(Grumbles(), noise(12), cv=bt.ExpandingWindow(10))
    assert "warned 2 times: RuntimeWarning: divide by zero" in result.notes[0]
