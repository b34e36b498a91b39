"""Time-series backtesting that checks it never saw the future.

Each public name loads its module on first use, so importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from backtest.data.files import read_frame, read_series
    from backtest.data.samples import load_sample
    from backtest.engine.evaluate import evaluate
    from backtest.engine.evaluation import Evaluation
    from backtest.engine.folds import Folds, show_folds
    from backtest.errors import BacktestError, DataError, FitError, LeakageError, SettingsError
    from backtest.models.adapters import Lagged, Statsmodels
    from backtest.models.ar import AR, AutoAR
    from backtest.models.baselines import Drift, Mean, Naive, SeasonalNaive
    from backtest.models.pipeline import Detrend, Difference, ForecastPipeline, Log
    from backtest.models.protocol import Forecaster
    from backtest.selection.order import OrderSelection, select_order
    from backtest.splits.forward import ExpandingWindow, RollingOrigin
    from backtest.splits.purged import Purged

__all__ = [
    "AR",
    "AutoAR",
    "BacktestError",
    "DataError",
    "Detrend",
    "Difference",
    "Drift",
    "Evaluation",
    "ExpandingWindow",
    "FitError",
    "Folds",
    "ForecastPipeline",
    "Forecaster",
    "Lagged",
    "LeakageError",
    "Log",
    "Mean",
    "Naive",
    "OrderSelection",
    "Purged",
    "RollingOrigin",
    "SeasonalNaive",
    "SettingsError",
    "Statsmodels",
    "evaluate",
    "load_sample",
    "read_frame",
    "read_series",
    "select_order",
    "show_folds",
]

_MODULES = {
    "data.files": "read_frame read_series",
    "data.samples": "load_sample",
    "engine.evaluate": "evaluate",
    "engine.evaluation": "Evaluation",
    "engine.folds": "Folds show_folds",
    "errors": "BacktestError DataError FitError LeakageError SettingsError",
    "models.adapters": "Lagged Statsmodels",
    "models.ar": "AR AutoAR",
    "models.baselines": "Drift Mean Naive SeasonalNaive",
    "models.pipeline": "Detrend Difference ForecastPipeline Log",
    "models.protocol": "Forecaster",
    "selection.order": "OrderSelection select_order",
    "splits.forward": "ExpandingWindow RollingOrigin",
    "splits.purged": "Purged",
}
_SUBMODULES = ("stats", "testing")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"backtest.{name}")
    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(import_module(f"backtest.{module}"), name)
    raise AttributeError(f"module 'backtest' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
