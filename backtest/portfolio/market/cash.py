"""What cash earns on each bar. All rates and returns are fractions."""

from numbers import Real

import numpy as np

from backtest.data import Column, Floats, TimedTable, Times, describe_rows, on_bars, one_series
from backtest.data.alignment import Quantity
from backtest.errors import DataError
from backtest.notes import Message, Option
from backtest.portfolio.market.units import PERCENT_FLAG
from backtest.portfolio.settings import TradingSettings

# Returns on cash that come to more than this in a year are taken for yearly rates or percentages.
_MAX_RETURN_IN_A_YEAR = 0.25
# Yearly rates outside these limits are taken for percentages.
_MIN_YEARLY_RATE = -0.5
_MAX_YEARLY_RATE = 1


def cash_returns(
    terms: TradingSettings, times: Times, durations: Floats, per_year: float
) -> Floats:
    """Return what cash earns on each bar, by `risk_free` or `risk_free_rate`.

    A yearly rate compounds over each bar's duration, which is in years. A Series of `risk_free`
    holds returns already, and `per_year`, the number of bars in a year, serves to check their size.
    """
    given = terms.risk_free if terms.risk_free_rate is None else terms.risk_free_rate
    if isinstance(given, Real):
        if not given:
            return np.broadcast_to(0.0, len(durations))
        return _compounded(float(given), durations)
    if terms.risk_free_rate is None:
        returns = _series_on_bars(given, times, "returns", "risk_free")
        _require_returns_of_cash(returns, per_year)
        return returns.fillna(0).to_numpy()

    rates = _series_on_bars(given, times, "rates", "risk_free_rate")
    _require_yearly_rates(rates)
    # A bar earns the rate that held as it opened, or its own if there is none from before.
    opening_rates = rates.shift().fillna(rates).fillna(0)
    return _compounded(opening_rates.to_numpy(), durations)


def yearly_rate(cash: Floats, per_year: float) -> float:
    """Return the yearly rate at which some bars' returns compound, if `per_year` make a year."""
    if not cash.any():
        return 0.0
    return float(np.expm1(np.log1p(cash).mean() * per_year))


def _compounded(yearly_rates: float | Floats, years: Floats) -> Floats:
    return np.asarray(np.expm1(np.log1p(yearly_rates) * years))


def _series_on_bars(series: object, times: Times, holds: Quantity, name: str) -> Column:
    """Put the user's series on the bars, and refuse it if it misses any but the first."""
    values = one_series(TimedTable.of(series, name).values, name)
    aligned = on_bars(values.to_frame(), times, holds, name).iloc[:, 0]
    is_missing = ~np.isfinite(aligned.to_numpy())
    is_missing[0] = False  # the first close ends no bar that can be held
    if is_missing.any():
        raise DataError(
            f"{name} has no value for {describe_rows(times, is_missing)}.",
            "Let it cover every bar.",
        )
    return aligned


def _require_returns_of_cash(returns: Column, per_year: float) -> None:
    """Refuse returns that come to more than cash earns, over any year or over all of less."""
    n_bars = min(max(round(per_year), 1), len(returns))
    mean_sizes = returns.abs().rolling(n_bars, min_periods=n_bars - 1).mean()
    most_in_a_year = mean_sizes.max() * per_year
    if most_in_a_year > _MAX_RETURN_IN_A_YEAR:
        raise DataError(
            f"A Series of risk_free holds each bar's return, and this one comes to as much as "
            f"{most_in_a_year:.0%} a year.",
            Message(
                f"Divide yearly rates by {per_year:g}, or pass them as ",
                Option("risk_free_rate"),
                "; and divide percentages by 100.",
                PERCENT_FLAG,
            ),
        )


def _require_yearly_rates(rates: Column) -> None:
    if not rates.dropna().between(_MIN_YEARLY_RATE, _MAX_YEARLY_RATE).all():
        raise DataError(
            f"risk_free_rate runs from {rates.min():g} to {rates.max():g}, like a percentage.",
            Message("Divide it by 100, so that 0.04 means 4% a year.", PERCENT_FLAG),
        )
