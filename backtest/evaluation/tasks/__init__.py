"""A task for each kind of model. `task_type` is the one place that asks which kind it is."""

from backtest.evaluation.tasks.base import Task
from backtest.evaluation.tasks.estimator import EstimatorTask
from backtest.evaluation.tasks.forecaster import ForecasterTask
from backtest.evaluation.tasks.pooled import PooledTask
from backtest.models.protocol import is_forecaster, is_pooled


def task_type(model: object) -> type[Task]:
    if is_pooled(model):
        return PooledTask
    return ForecasterTask if is_forecaster(model) else EstimatorTask
