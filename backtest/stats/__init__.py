"""Formulas on arrays: losses, criteria, smoothers, tests and Sharpe ratios."""

from backtest.stats.bandwidth import select_bandwidth
from backtest.stats.comparison import diebold_mariano
from backtest.stats.smoothers import Smoother, linear_smoother

__all__ = ["Smoother", "diebold_mariano", "linear_smoother", "select_bandwidth"]
