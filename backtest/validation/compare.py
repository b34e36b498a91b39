"""`compare`, and its test of whether strategies really differ on the dates that they share."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import (
    Column,
    Times,
    abbreviate,
    is_dated,
    periods_per_year,
    pluralise,
    show_time,
)
from backtest.data.times import in_terms_of, positions_among
from backtest.errors import DataError, SettingsError
from backtest.evaluation.result import Evaluation
from backtest.notes import Note
from backtest.portfolio.growth import growth, growth_figures
from backtest.portfolio.performance import UNAUDITED, Performance
from backtest.report.charts import Chart, Curve
from backtest.report.parts import Headline, Part, Report, Table
from backtest.report.result import Result
from backtest.selection.compare import Comparison, compare_models
from backtest.stats.comparison import adjust_pvalues
from backtest.stats.losses import LossLike
from backtest.stats.sharpe import sharpe_difference_pvalue, sharpe_ratio
from backtest.validation.result import Validation

_LEVEL, _FEWEST_BARS = 0.05, 20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StrategyComparison(Result):
    """Whether strategies differ in their Sharpe ratios, on the dates that all of them share.

    `compare` returns one when it is given results of `validate` or `simulate`.

    Attributes
    ----------
    table
        By strategy: `verdict`, `cagr`, `volatility`, `sharpe`, `max_drawdown`,
        `sharpe_difference` and `pvalue`. The difference and its p-value are against the best. The
        verdict is on a strategy's own dates, and is "unaudited" for a simulation.
    best
        The name with the highest Sharpe ratio.
    correlations
        The correlations of the excess returns.
    pvalues
        For each pair, the p-value of the null that the two have the same Sharpe ratio.
    returns
        The net returns on the common dates, with a column for each strategy.

    Notes
    -----
    The test is two-sided, by the delta method of Ledoit and Wolf (2008). The p-values allow for
    the number of strategies, and so for the best having been picked with hindsight.

    The strategies need bars of one frequency, and at least 20 in common. A return on a day that
    another strategy lacks is compounded into the next common one.

    Examples
    --------
    >>> import backtest as bt
    >>> close = bt.load_sample("sp500")["close"]
    >>> fast, slow = (bt.simulate(close > close.rolling(n).mean(), close) for n in (20, 200))
    >>> result = bt.compare({"fast": fast, "slow": slow})
    >>> result.table[["sharpe", "sharpe_difference", "pvalue"]].round(2).reset_index()
      strategy  sharpe  sharpe_difference  pvalue
    0     fast   -0.17              -0.47    0.03
    1     slow    0.29               0.00    1.00
    """

    table: pd.DataFrame
    best: Hashable
    correlations: pd.DataFrame
    pvalues: pd.DataFrame
    returns: pd.DataFrame

    def headline(self) -> Headline:
        first, last = map(show_time, self.returns.index[[0, -1]])
        others = self.table.drop(index=[self.best])
        alike = others.index[~(others["pvalue"] < _LEVEL)]
        return Headline(
            f"{self.best} has the best Sharpe ratio, {self.table['sharpe'].max():.2f}, from "
            f"{first} to {last}.",
            f"It cannot be told apart from {abbreviate(alike)} at the 5% level."
            if len(alike)
            else "It differs from every other at the 5% level.",
        )

    def report(self) -> Report:
        formats = dict.fromkeys(["cagr", "volatility", "max_drawdown"], ".1%")
        formats |= {"sharpe": ".2f", "sharpe_difference": ".2f", "pvalue": ".3f"}
        caption = (
            "The null is a Sharpe ratio equal to the best one's. The p-values allow for the best "
            "having been picked with hindsight."
        )
        traces = [Curve(str(name), growth(own)) for name, own in self.returns.items()]
        is_positive = all(trace.values.min() > 0 for trace in traces)
        pairs = dict.fromkeys(map(str, self.correlations), ".2f")
        evidence: list[Part] = [
            Table("Strategies", self.table, formats, [(self.best, "sharpe")], caption),
            Chart(
                "Equity",
                traces,
                "Growth of 1, net of costs.",
                scale="log" if is_positive else "linear",
                level=1,
            ),
            Table("Correlations", self.correlations, pairs),
        ]
        return Report("Comparison of strategies", self.headline(), evidence, self.notes)


def compare(
    evaluations: Mapping[Any, Any],
    *,
    loss: LossLike | None = None,
    baseline: Hashable = None,
    lags: int | None = None,
    seed: int = 0,
    season: int = 1,
) -> Comparison | StrategyComparison:
    """Put several results side by side, and test whether the best is really better.

    Models are compared by a loss, and strategies by their Sharpe ratios. The keywords apply to
    models only, and are refused for strategies.

    Parameters
    ----------
    evaluations
        A dict of two or more results by name. Either all come from `evaluate`, as those in
        `Selection.evaluations` do, or all come from `validate` or `simulate`.
    loss
        A name or a function, as in `Evaluation.score`. The default is "mse". For classifiers it is
        "log_loss", or "accuracy" if some have no probabilities.
    baseline
        The name of the model that skill is measured against. By default forecasters are measured
        against `Naive`, and estimators against the training mean or class shares, in the folds of
        the model that trained on most rows.
    lags
        The number of lags of a Bartlett variance in the Diebold-Mariano test. R's ``dm.test`` uses
        the horizon less one. By default the test uses the cosine variance of Lazarus and others
        (2018), which holds up better when errors persist.
    seed
        The seed of the bootstrap that finds the models that cannot be ruled out as best.
    season
        The season of "mase" and "rmsse", as in `Evaluation.score`.

    Returns
    -------
    Comparison or StrategyComparison
        A `Comparison` for models, and a `StrategyComparison` on their common dates for strategies.

    Raises
    ------
    DataError
        If the models were scored on different targets, or share fewer than 5 test
        times; or if the strategies share fewer than 20 bars, or have bars of different lengths.

    Notes
    -----
    Models are scored on the predictions that they all have, by time, origin and series, and
    "pinball" on the quantiles that they all have. Where their histories give "mase" or "rmsse"
    different scales, all get the largest. A loss function on which perfect predictions score
    highest, such as `r2_score`, is taken to be better when higher.

    Examples
    --------
    >>> import backtest as bt
    >>> y, cv = bt.load_sample("sunspots"), bt.ExpandingWindow(100)
    >>> results = {f"ar{order}": bt.evaluate(bt.AR(order), y, cv=cv) for order in (1, 9)}
    >>> bt.compare(results).table[["loss", "skill", "dm_pvalue", "in_set"]].round(3).reset_index()
      model     loss  skill  dm_pvalue  in_set
    0   ar1  570.009  0.076      0.001   False
    1   ar9  241.771  0.608      1.000    True
    """
    results = list(evaluations.values()) if isinstance(evaluations, Mapping) else []
    if len(results) > 1 and all(isinstance(one, Evaluation) for one in results):
        return compare_models(evaluations, loss, baseline, lags, seed, season)
    if len(results) < 2 or not all(isinstance(one, Validation | Performance) for one in results):
        raise SettingsError(
            "compare takes a dict of two or more results of evaluate, or of validate, by name.",
            "Pass {name: evaluate(...), ...} or {name: validate(...), ...}.",
        )
    if (loss, baseline, lags, seed, season) != (None, None, None, 0, 1):
        raise SettingsError(
            "Strategies are compared by their Sharpe ratios, with no loss or other keyword.",
            "Leave those out.",
        )
    return compare_strategies(evaluations)


def compare_strategies(results: Mapping[Any, Validation | Performance]) -> StrategyComparison:
    records = [one.performance if isinstance(one, Validation) else one for one in results.values()]
    names = pd.Index(list(results), name="strategy", tupleize_cols=False)
    times, per_year = _common_times(records, names)
    net = np.array([_on(one.returns, times) for one in records])
    excess = np.array([_on(one.excess_returns["strategy"], times) for one in records])
    sharpe = np.array([sharpe_ratio(own) for own in excess]) * math.sqrt(per_year)
    if np.isnan(sharpe).all():
        raise DataError(
            "No strategy has returns that vary on the common dates.", "Compare some that trade."
        )
    best, pvalues = int(np.nanargmax(sharpe)), _pairwise(excess)
    cagr, max_drawdown = growth_figures(net, len(times) / per_year)
    table = {
        "verdict": [getattr(one, "verdict", "unaudited") for one in results.values()],
        "cagr": cagr,
        "volatility": net.std(axis=1, ddof=1) * math.sqrt(per_year),
        "sharpe": sharpe,
        "max_drawdown": max_drawdown,
        "sharpe_difference": sharpe - sharpe[best],
        "pvalue": pvalues[best],
    }
    notes = [UNAUDITED] * ("unaudited" in list(table["verdict"]))
    if (most := max(len(one.excess_returns) for one in records)) > len(times):
        text = f"Compared on the {pluralise(len(times), 'bar')} that all share, of up to {most:,}."
        notes.append(Note("method", text))
    if len(flat := names[np.isnan(sharpe)]):
        text = f"{abbreviate(flat)} has no Sharpe ratio, because its returns do not vary."
        notes.append(Note("undefined", text))
    return StrategyComparison(
        table=pd.DataFrame(table, names),
        best=names[best],
        correlations=pd.DataFrame(excess.T, columns=names).corr(),
        pvalues=pd.DataFrame(pvalues, names, names),
        returns=pd.DataFrame(net.T, times, names),
        notes=tuple(notes),
        settings={"periods_per_year": per_year},
    )


def _common_times(records: list[Performance], names: pd.Index) -> tuple[Times, float]:
    rates, own = (
        [one.periods_per_year for one in records],
        [r.excess_returns.index for r in records],
    )
    if max(rates) > 1.6 * min(rates) or len(set(map(is_dated, own))) > 1:
        found = [f"{name} {rate:.4g}" for name, rate in zip(names, rates, strict=True)]
        raise DataError(
            f"The strategies have different kinds of bars. A year has, for {abbreviate(found)}.",
            "Run them all on dated bars of one frequency.",
        )
    times = reduce(pd.Index.intersection, (in_terms_of(index, own[0]) for index in own))
    if len(times) < _FEWEST_BARS:
        spans = [f"{show_time(index[0])} to {show_time(index[-1])}" for index in own]
        raise DataError(
            f"The strategies share {pluralise(len(times), 'bar')}, and a comparison needs "
            f"{_FEWEST_BARS}. They run from {abbreviate(spans)}.",
            "Test them over the same dates, with bars that are stamped alike.",
        )
    is_one_calendar = any(np.ptp(positions_among(times, index)) + 1 == len(times) for index in own)
    return times, min(rates) if is_one_calendar else periods_per_year(times)


def _on(returns: Column, times: Times) -> Any:
    """A return on a day that another strategy lacks is compounded into the next common one."""
    rows = positions_among(times, in_terms_of(returns.index, times))
    starts = np.r_[rows[0], rows[:-1] + 1]
    values = returns.to_numpy()[: rows[-1] + 1]
    return np.where(starts == rows, values[rows], np.multiply.reduceat(1 + values, starts) - 1)


def _pairwise(excess: Any) -> Any:
    pvalues, pairs = np.eye(len(excess)), np.array(list(combinations(range(len(excess)), 2)))
    plain = np.array([sharpe_difference_pvalue(*excess[pair]) for pair in pairs])
    adjusted = adjust_pvalues(plain, len(excess))
    pvalues[pairs[:, 0], pairs[:, 1]] = pvalues[pairs[:, 1], pairs[:, 0]] = adjusted
    return pvalues
