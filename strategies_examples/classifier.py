"""A scikit-learn classifier of the coming week's direction. Each fold fits the whole pipeline.

backtest validate strategies_examples/classifier.py sp500
"""

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from backtest import EstimatorStrategy


def features(data):
    return pd.DataFrame({f"past_{days}": data["close"].pct_change(days) for days in (1, 5, 20)})


def label(data):
    return data["close"].shift(-5) > data["close"]


def to_weights(probability):
    return (10 * (probability - 0.5)).clip(-1, 1)


pipeline = make_pipeline(StandardScaler(), LogisticRegression())
strategy = EstimatorStrategy(pipeline, features, label, to_weights, method="predict_proba")
