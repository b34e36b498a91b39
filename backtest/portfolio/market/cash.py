"""What cash earns on each bar."""

from numbers import Real

import numpy as np

from backtest.data import Column, Floats, TimedTable, Times, describe_rows, on_bars, one_series
from backtest.data.alignment import Quantity
from backtest.errors import DataError
from backtest.portfolio.settings import TradingSettings

_MOST_A_YEAR = 0.25


def cash_returns(terms: TradingSettings, times: Times, per_year: float) -> Floats:
    rate = terms.risk_free if terms.risk_free_rate is None else terms.risk_free_rate
    if isinstance(rate, Real):
        return np.full(len(times), np.expm1(np.log1p(float(rate)) / per_year))
    if terms.risk_free_rate is None:
        return _from_returns(_on_bars(rate, times, "returns", "risk_free"), per_year)
    return _from_rates(_on_bars(rate, times, "rates", "risk_free_rate"), per_year)


def yearly_rate(cash: Floats, per_year: float) -> float:
    """The rate at which these bars' returns compound."""
    return float(np.expm1(np.log1p(cash).mean() * per_year))


def _on_bars(series: object, times: Times, holds: Quantity, name: str) -> Column:
    values = one_series(TimedTable.of(series, name).values, name)
    aligned = on_bars(values.to_frame(), times, holds, name).iloc[:, 0]
    if (missing := ~np.isfinite(aligned.to_numpy()) & (aligned.index != times[0])).any():
        raise DataError(  # the first close ends no bar, so it needs none
            f"{name} has no value for {describe_rows(times, missing)}.", "Let it cover every bar."
        )
    return aligned


def _from_returns(returns: Column, per_year: float) -> Floats:
    year = min(max(round(per_year), 1), len(returns))
    if (
        most := returns.abs().rolling(year, min_periods=year - 1).mean().max() * per_year
    ) > _MOST_A_YEAR:
        raise DataError(
            f"A Series of risk_free holds each bar's return, and this one comes to as much as "
            f"{most:.0%} a year.",
            f"Divide yearly rates by {per_year:g}, or pass them as risk_free_rate; and divide "
            f"percentages by 100.",
        )
    return returns.fillna(0).to_numpy()


def _from_rates(rates: Column, per_year: float) -> Floats:
    """A bar earns the rate that held as it opened."""
    if not rates.dropna().between(-0.5, 1).all():
        raise DataError(
            f"risk_free_rate runs from {rates.min():g} to {rates.max():g}, like a percentage.",
            "Divide it by 100, so that 0.04 means 4% a year.",
        )
    opening = rates.shift().fillna(rates).fillna(0).to_numpy()
    return np.asarray(np.expm1(np.log1p(opening) / per_year))
