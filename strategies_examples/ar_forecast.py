"""Hold the sign of an AR forecast of tomorrow's return. Each fold fits its own model.

backtest validate strategies_examples/ar_forecast.py sp500
"""

from backtest import AutoAR, ForecastStrategy

strategy = ForecastStrategy(AutoAR(max_order=5, criterion="aic"))
