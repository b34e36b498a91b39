import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import backtest as bt

CV = bt.ExpandingWindow(100, 30)


def test_fold_scores_equal_cross_validate(table):
    y, X = table
    model = make_pipeline(StandardScaler(), Ridge())
    result = bt.evaluate(model, y, X, cv=CV, label_end=4)
    theirs = cross_validate(model, X, y, cv=bt.Purged(CV, 4), scoring="neg_mean_squared_error")
    np.testing.assert_allclose(result.scores(by="fold")["mse"], -theirs["test_score"])
    assert result.folds["n_train"].tolist() == [97, 127, 157, 187]
    assert any("taken as given" in note for note in result.notes)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix, lambda X: X.values.tolist()])
def test_plain_tables_give_what_frames_give(table, convert):
    y, X = table
    frames, plain = (bt.evaluate(Ridge(), y, x, cv=CV, label_end=0) for x in (X, convert(X)))
    assert plain.score() == pytest.approx(frames.score(), rel=1e-4)


def test_a_run_must_say_when_labels_are_known(table):
    with pytest.raises(bt.SettingsError, match="label_end=0"):
        bt.evaluate(Ridge(), *table, cv=CV)


def test_an_estimator_is_one_step_ahead_however_old_its_fit(table):
    result = bt.evaluate(Ridge(), *table, cv=CV, label_end=0, refit=2)
    assert set(result.predictions["horizon"]) == {1}
    assert (result.predictions["origin"] == result.predictions["time"] - pd.offsets.BDay()).all()


def test_losses_equal_outside_references(table):
    y, X = table
    result = bt.evaluate(Ridge(), y + 20, X, cv=CV, label_end=0)
    a, p = result.predictions["actual"], result.predictions["predicted"]
    expected = {
        "mse": metrics.mean_squared_error(a, p),
        "rmse": metrics.root_mean_squared_error(a, p),
        "mae": metrics.mean_absolute_error(a, p),
        "mape": metrics.mean_absolute_percentage_error(a, p),
        "rank_correlation": stats.spearmanr(a, p).statistic,
        "qlike": -2 * stats.norm.logpdf(np.sqrt(a), scale=np.sqrt(p)).mean() - np.log(2 * np.pi),
        metrics.median_absolute_error: metrics.median_absolute_error(a, p),
        lambda actual, predicted: (actual - predicted) ** 4: ((a - p) ** 4).mean(),
    }
    assert {loss: result.score(loss) for loss in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("mape", "actual value, which is 0"),
        ("qlike", "y is negative"),
        ("accuracy", "got a fraction"),
        ("log_loss", "predict_proba"),
        ("msee", "one of 'mse'"),
        (lambda a, p: np.nan, "one finite number"),
    ],
)
def test_an_undefined_loss_is_an_error(table, loss, message):
    y, X = table
    with pytest.raises(bt.BacktestError, match=message):
        bt.evaluate(Ridge(), y.round(), X, cv=CV, label_end=0).score(loss)


@pytest.mark.parametrize("names", [[False, True], [0.0, 1.0], ["down", "flat", "up"]])
def test_probabilities_are_scored_like_scikit_learn(table, names):
    y, X = table
    labels = pd.Series(np.array(names)[pd.qcut(y, len(names), labels=False)], index=y.index)
    hard, soft = (
        bt.evaluate(LogisticRegression(), labels, X, cv=CV, label_end=0, method=method)
        for method in ("predict", "predict_proba")
    )
    actual, chances = soft.predictions["actual"], soft.predictions.filter(like="probability_")
    assert soft.score("log_loss") == pytest.approx(metrics.log_loss(actual, chances))
    hits = metrics.accuracy_score(actual, hard.predictions["predicted"])
    assert soft.score("accuracy") == hard.score("accuracy") == pytest.approx(hits)


def test_a_class_that_training_lacks_has_probability_zero(table):
    y, X = table
    labels = pd.Series(np.where(y > 0, "up", "down"), index=y.index)
    labels.iloc[110] = "crash"
    result = bt.evaluate(
        LogisticRegression(), labels, X, cv=CV, label_end=0, method="predict_proba"
    )
    by_fold = result.predictions.groupby("fold")["probability_crash"].max()
    assert (by_fold > 0).tolist() == [False, True, True, True]


def test_gaps_that_the_model_refuses_are_named(table):
    y, X = table
    X.iloc[150, 1] = np.nan
    with pytest.raises(bt.DataError, match=r"fold 1.*X is missing \(NaN\) at 1 row \(2020-07-29\)"):
        bt.evaluate(Ridge(), y, X, cv=CV, label_end=0)


def test_misaligned_features_are_refused(table):
    y, X = table
    with pytest.raises(bt.DataError, match="different indexes"):
        bt.evaluate(Ridge(), y, X.shift(1, freq="B"), cv=CV, label_end=0)
    with pytest.raises(bt.DataError, match="200 rows and X has 199"):
        bt.evaluate(Ridge(), y, X[1:], cv=CV, label_end=0)
