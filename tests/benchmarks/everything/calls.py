"""Each public function. One that has a peer is in `peers.py` as well."""

from functools import partial
from itertools import count

import numpy as np
import pandas as pd

import backtest as bt
from tests.benchmarks.everything import inputs
from tests.benchmarks.everything.inputs import closes, series, trend
from tests.benchmarks.everything.job import Job

GRID = {"days": range(5, 55, 5)}
ORDERS = bt.from_grid(bt.AR, {"order": range(1, 11)})
FOLDS = bt.ExpandingWindow(200)


def lags(close):
    return pd.DataFrame({days: close.pct_change(days) for days in (1, 5, 20)})


def tomorrow(close):
    return close.pct_change().shift(-1)


def as_known(n, folder):
    return partial(bt.as_known, series(n), delay="3D")


def as_panel(n, folder):
    return partial(bt.as_panel, inputs.long_table(n), time="ds", id="unique_id")


def audit(n, folder):
    return partial(bt.audit, lambda table: table.rolling(20).mean(), closes(n, 10, "h"))


def audit_script(n, folder):
    inputs.saved(closes(n, freq="h"), folder)
    return partial(bt.audit_script, inputs.written(inputs.VECTOR_SCRIPT, folder, "rule.py"))


def bias_variance(n, folder):
    def process(rng):
        return rng.normal(size=100), 0.0

    return partial(bt.bias_variance, ORDERS, process, draws=n)


def compare(n, folder):
    return partial(bt.compare, bt.select(ORDERS, series(n), cv=FOLDS).evaluations)


def evaluate(n, folder):
    return partial(bt.evaluate, bt.AR(5), series(n), cv=FOLDS, quantiles=[0.05, 0.95])


def evaluate_forecasts(n, folder):
    return partial(bt.evaluate_forecasts, inputs.forecasts(n))


def evaluate_returns(n, folder):
    return partial(bt.evaluate_returns, closes(n, 50).pct_change().iloc[1:])


def evaluate_signal(n, folder):
    return partial(bt.evaluate_signal, lambda prices: prices.pct_change(20), closes(1250, n))


def from_grid(n, folder):
    return partial(bt.from_grid, bt.SeasonalNaive, {"period": range(1, n)})


def load_sample(n, folder):
    return partial(bt.load_sample, "sp500")


def make_table(n, folder):
    return partial(bt.make_table, closes(n, freq="h"), features=lags, label=tomorrow)


def point_in_time(n, folder):
    return partial(bt.point_in_time, lambda close: close / close.mean(), closes(n))


def read_frame(n, folder):
    return partial(bt.read_frame, inputs.saved(inputs.bars(closes(n, freq="min")), folder))


def read_series(n, folder):
    return partial(bt.read_series, inputs.saved(inputs.bars(closes(n, freq="min")), folder))


def select(n, folder):
    models = {"naive": bt.Naive(), "mean": bt.Mean(), "ar": bt.AR(3), "auto": bt.AutoAR()}
    return partial(bt.select, models, series(n), cv=FOLDS)


def select_lookback(n, folder):
    return partial(bt.select_lookback, bt.AR(3), series(n), lookbacks=[50, 100, 200, "expanding"])


def select_order(n, folder):
    return partial(bt.select_order, series(n), 20)


def show_folds(n, folder):
    return partial(bt.show_folds, series(n), cv=FOLDS)


def simulate(n, folder):
    prices = closes(2500, n)
    weights = trend(prices)
    return lambda: bt.simulate(weights, prices).trades


def sweep(n, folder):
    return partial(bt.sweep, trend, closes(n, freq="h"), grid=GRID)


def validate(n, folder):
    return partial(bt.validate, trend, closes(n), grid=GRID)


def validate_vault(n, folder):
    prices = closes(n)
    numbers = count()

    def seal_and_open():
        study = bt.Study(folder / f"{next(numbers)}.db")
        study.seal(prices, last="2Y")
        return bt.validate_vault(trend, prices, grid=GRID, study=study)

    return seal_and_open


def diebold_mariano(n, folder):
    return partial(bt.stats.diebold_mariano, inputs.noise(n), horizon=5)


def linear_smoother(n, folder):
    y, X = inputs.features(n)
    return partial(bt.stats.linear_smoother, X, y, np.logspace(-2, 2, 10))


def select_bandwidth(n, folder):
    return partial(bt.stats.select_bandwidth, inputs.noise(n))


SIZES = {
    as_known: 10_000,
    as_panel: 200,
    audit: 5000,
    audit_script: 2500,
    bias_variance: 50,
    compare: 2000,
    evaluate: 5000,
    evaluate_forecasts: 200,
    evaluate_returns: 2500,
    evaluate_signal: 50,
    from_grid: 100,
    load_sample: 1,
    make_table: 5000,
    point_in_time: 100,
    read_frame: 20_000,
    read_series: 20_000,
    select: 5000,
    select_lookback: 2500,
    select_order: 5000,
    show_folds: 5000,
    simulate: 50,
    sweep: 5000,
    validate: 2500,
    validate_vault: 2500,
    diebold_mariano: 10_000,
    linear_smoother: 5000,
    select_bandwidth: 5000,
}
JOBS = [
    Job(make.__name__, make, size, is_quadratic=make is point_in_time)
    for make, size in SIZES.items()
]
