"""Time-series backtesting that checks it never saw the future.

Each public name loads its module on first use, so importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from backtest.audit.functions.audit import audit
    from backtest.audit.functions.findings import Audit, Finding
    from backtest.audit.functions.release import as_known
    from backtest.audit.functions.replay import point_in_time
    from backtest.audit.functions.table import CheckedTable, make_table
    from backtest.audit.result import Location
    from backtest.audit.scripts.audit import audit_script
    from backtest.audit.scripts.result import ScriptAudit
    from backtest.comparing import compare
    from backtest.data.columns import as_panel
    from backtest.errors import (
        BacktestError,
        DataError,
        FitError,
        LeakageError,
        SettingsError,
        VaultError,
    )
    from backtest.evaluation.evaluate import evaluate
    from backtest.evaluation.folds import Folds, show_folds
    from backtest.evaluation.result import Evaluation
    from backtest.files.reading import read_frame, read_series
    from backtest.files.samples import load_sample
    from backtest.models.ar import AR, AutoAR
    from backtest.models.baselines import Drift, Mean, Naive, SeasonalNaive
    from backtest.models.fitting import EarlyStopping
    from backtest.models.grids import from_grid
    from backtest.models.lagged import Lagged
    from backtest.models.pipeline import Detrend, Difference, ForecastPipeline, Log
    from backtest.models.protocol import Forecaster
    from backtest.models.statsmodels import Statsmodels
    from backtest.models.variance import EWMA, GARCH, HAR, Volatility
    from backtest.notes import Note
    from backtest.portfolio.performance import Performance
    from backtest.portfolio.signals import Signals
    from backtest.portfolio.simulate import simulate
    from backtest.selection.bias_variance import BiasVariance, bias_variance
    from backtest.selection.compare import Comparison
    from backtest.selection.lookback import select_lookback
    from backtest.selection.order import OrderSelection, select_order
    from backtest.selection.select import Selection, select
    from backtest.selection.tuned import Tuned
    from backtest.splits.combinatorial import Combinatorial
    from backtest.splits.forward import ExpandingWindow, LastFolds, RollingOrigin
    from backtest.splits.purged import Purged
    from backtest.study.study import Study
    from backtest.validation.comparison import StrategyComparison
    from backtest.validation.doubts import Doubt
    from backtest.validation.optimizer import OptimizerStrategy
    from backtest.validation.predictive import EstimatorStrategy, ForecastStrategy
    from backtest.validation.result import Validation
    from backtest.validation.sweep import Sweep, sweep
    from backtest.validation.validate import validate, validate_vault

__all__ = [
    "AR",
    "EWMA",
    "GARCH",
    "HAR",
    "Audit",
    "AutoAR",
    "BacktestError",
    "BiasVariance",
    "CheckedTable",
    "Combinatorial",
    "Comparison",
    "DataError",
    "Detrend",
    "Difference",
    "Doubt",
    "Drift",
    "EarlyStopping",
    "EstimatorStrategy",
    "Evaluation",
    "ExpandingWindow",
    "Finding",
    "FitError",
    "Folds",
    "ForecastPipeline",
    "ForecastStrategy",
    "Forecaster",
    "Lagged",
    "LastFolds",
    "LeakageError",
    "Location",
    "Log",
    "Mean",
    "Naive",
    "Note",
    "OptimizerStrategy",
    "OrderSelection",
    "Performance",
    "Purged",
    "RollingOrigin",
    "ScriptAudit",
    "SeasonalNaive",
    "Selection",
    "SettingsError",
    "Signals",
    "Statsmodels",
    "StrategyComparison",
    "Study",
    "Sweep",
    "Tuned",
    "Validation",
    "VaultError",
    "Volatility",
    "as_known",
    "as_panel",
    "audit",
    "audit_script",
    "bias_variance",
    "compare",
    "evaluate",
    "from_grid",
    "load_sample",
    "make_table",
    "point_in_time",
    "read_frame",
    "read_series",
    "select",
    "select_lookback",
    "select_order",
    "show_folds",
    "simulate",
    "sweep",
    "validate",
    "validate_vault",
]

_MODULES = {
    "data.columns": "as_panel",
    "files.reading": "read_frame read_series",
    "files.samples": "load_sample",
    "evaluation.evaluate": "evaluate",
    "evaluation.result": "Evaluation",
    "evaluation.folds": "Folds show_folds",
    "errors": "BacktestError DataError FitError LeakageError SettingsError VaultError",
    "audit.functions.audit": "audit",
    "audit.functions.findings": "Audit Finding",
    "audit.result": "Location",
    "audit.functions.release": "as_known",
    "audit.functions.replay": "point_in_time",
    "audit.functions.table": "CheckedTable make_table",
    "models.fitting": "EarlyStopping",
    "models.lagged": "Lagged",
    "models.statsmodels": "Statsmodels",
    "models.variance": "EWMA GARCH HAR Volatility",
    "models.ar": "AR AutoAR",
    "models.baselines": "Drift Mean Naive SeasonalNaive",
    "models.grids": "from_grid",
    "models.pipeline": "Detrend Difference ForecastPipeline Log",
    "models.protocol": "Forecaster",
    "notes": "Note",
    "audit.scripts.audit": "audit_script",
    "audit.scripts.result": "ScriptAudit",
    "selection.bias_variance": "BiasVariance bias_variance",
    "selection.compare": "Comparison",
    "comparing": "compare",
    "selection.lookback": "select_lookback",
    "selection.order": "OrderSelection select_order",
    "selection.select": "Selection select",
    "selection.tuned": "Tuned",
    "splits.combinatorial": "Combinatorial",
    "splits.forward": "ExpandingWindow LastFolds RollingOrigin",
    "splits.purged": "Purged",
    "study.study": "Study",
    "validation.doubts": "Doubt",
    "validation.predictive": "EstimatorStrategy ForecastStrategy",
    "portfolio.performance": "Performance",
    "portfolio.signals": "Signals",
    "validation.comparison": "StrategyComparison",
    "validation.optimizer": "OptimizerStrategy",
    "portfolio.simulate": "simulate",
    "validation.sweep": "Sweep sweep",
    "validation.validate": "validate validate_vault",
    "validation.result": "Validation",
}
_SUBMODULES = ("stats", "testing")

# `audit` is both a function and a package. Python binds a package's name here when it first loads
# it, and never again, so load it now and give the name back to the function.
import_module("backtest.audit")
del globals()["audit"]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"backtest.{name}")
    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(import_module(f"backtest.{module}"), name)
    raise AttributeError(f"module 'backtest' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
