"""Each ready-made strategy of the laws in `validate`, against its own fits and weights alone."""

from functools import partial

import backtest as bt
from backtest.models.protocol import clone_model
from tests.benchmarks.everything import inputs
from tests.benchmarks.everything.job import Job, Work
from tests.laws.test_trading_strategies import READY_MADE

CV = bt.RollingOrigin(250, 125)


def unaudited(strategy, prices):
    for train, test in CV.split(prices):
        fitted = clone_model(strategy).fit(prices.iloc[train])
        fitted.weights(prices.iloc[train[0] : test[-1] + 1])


def validation(strategy, n_folds, folder):
    prices = inputs.closes(250 + 125 * n_folds, 3)
    ours = partial(bt.validate, strategy, prices, cv=CV)
    return Work(ours, partial(unaudited, strategy, prices), tolerance=None)


JOBS = [
    Job(f"{type(one).__name__} in validate", partial(validation, one), 6, "its unaudited fits")
    for one in READY_MADE.values()
]
