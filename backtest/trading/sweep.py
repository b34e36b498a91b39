"""`sweep`: every candidate of a grid on all the data, with hindsight."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Data, Floats, count, fingerprint
from backtest.errors import SettingsError
from backtest.models.grids import Grid
from backtest.parallel import each
from backtest.report.charts import Chart, Heatmap, Trace
from backtest.report.parts import Report, Table
from backtest.report.result import Result
from backtest.stats.sharpe import sharpe_from_sums
from backtest.trading.accounting import account, excess_returns
from backtest.trading.candidates import Candidate, candidates_of, grid_table, strategy_name
from backtest.trading.market import Market
from backtest.trading.performance import UNAUDITED, growth_figures
from backtest.trading.targets import targets_of
from backtest.trading.terms import Terms

_BATCHES = 24
FORMATS = {"sharpe": ".2f", "cagr": ".2%", "max_drawdown": ".1%", "annual_turnover": ".1f"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep(Result):
    returns: pd.DataFrame
    """Net returns, with one column per candidate."""
    table: pd.DataFrame
    """By candidate: its parameters, sharpe, cagr, max_drawdown and annual_turnover."""
    best: dict[str, Any]
    """The parameters with the highest Sharpe ratio, in hindsight."""

    def headline(self) -> str:
        sharpe = self.table["sharpe"].fillna(-math.inf)
        if sharpe.max() == -math.inf:
            return "No candidate has a Sharpe ratio, because none has returns that vary."
        return (
            f"The best of {count(len(sharpe), 'candidate')} in hindsight is {sharpe.idxmax()}, "
            f"with a net Sharpe of {self.table['sharpe'].max():.2f}. That figure is in sample."
        )

    def report(self) -> Report:
        params, best = (
            self.table.iloc[:, : -len(FORMATS)],
            self.table["sharpe"].fillna(-math.inf).idxmax(),
        )
        table = Table("Candidates", self.table[list(FORMATS)], FORMATS, [(best, "sharpe")])
        evidence: list[Table | Chart | Heatmap] = [*surface(params, self.table["sharpe"]), table]
        return Report(
            f"Sweep of {self.settings['strategy']}", self.headline(), evidence, self.notes
        )


def surface(params: pd.DataFrame, sharpe: "pd.Series[float]") -> list[Chart | Heatmap]:
    """The Sharpe ratio over the one or two parameters that vary most."""
    axes = params.apply(lambda c: c if c.dtype.kind in "iuf" and c.notna().all() else c.map(str))
    varying = axes.nunique().loc[lambda n: n > 1].nlargest(2).index.tolist() if axes.size else []
    if not varying:
        return []
    means = sharpe.groupby([axes[name] for name in varying], sort=False).mean()
    title = "Net Sharpe over the grid, in hindsight"
    caption = "Trust a broad plateau; a lone peak is probably luck."
    if len(means) < len(sharpe):
        caption += " Each value is the mean over the other parameters."
    if len(varying) == 2:
        return [Heatmap(title, means.unstack(0), caption)]
    curve = means.sort_index() if means.index.dtype.kind in "iuf" else means
    return [Chart(title, [Trace("Sharpe", curve, "curve")], caption, varying[0], "Sharpe", level=0)]


def sweep(
    strategy: Callable[..., Any], data: Data, *, grid: Grid, n_jobs: int = 1, **terms: Any
) -> Sweep:
    """Simulate ``strategy(data, **params)`` for every combination in `grid`.

    The other keywords are those of `simulate`. Like it, this is in sample and unaudited.

    >>> from backtest import load_sample
    >>> def trend(prices, days):
    ...     return np.sign(prices["close"].diff(days))
    >>> sweep(trend, load_sample("sp500"), grid={"days": [20, 250]}).best
    {'days': 250}
    """
    market = Market.of(data, Terms.of(terms))
    candidates = candidates_of(strategy, grid, len(market.times))
    if candidates[0].rule is None:
        raise SettingsError("A fitted strategy has no honest in-sample returns.", "Use validate.")
    size = -(-len(candidates) // _BATCHES)
    batches = [candidates[at : at + size] for at in range(0, len(candidates), size)]
    runs = each(partial(_run, data, market), batches, "candidates", n_jobs)
    first_bar = min(first for first, _, _ in runs)
    figures = np.concatenate([rows for _, _, rows in runs]).T
    table = grid_table(candidates, **dict(zip(FORMATS, figures, strict=True)))
    returns = pd.concat([pd.DataFrame(nets.T, copy=False) for _, nets, _ in runs], axis=1)
    notes = [UNAUDITED, *market.notes]
    if flat := int(table["sharpe"].isna().sum()):
        notes.append(
            f"The Sharpe ratio of {count(flat, 'candidate')} is undefined: the returns do not vary."
        )
    return Sweep(
        returns=returns.set_axis(market.times).set_axis(table.index, axis=1).iloc[first_bar:],
        table=table,
        best=candidates[int(table["sharpe"].fillna(-math.inf).argmax())].params,
        notes=tuple(notes),
        settings={
            "strategy": strategy_name(strategy),
            **market.terms.settings(),
            "data": fingerprint(market.prices),
        },
    )


def _run(data: Data, market: Market, batch: list[Candidate]) -> tuple[int, Floats, Floats]:
    """The first bar with a return, and a row of net returns and of figures for each candidate."""
    nets, sums = np.empty((len(batch), len(market.times))), []
    for at, candidate in enumerate(batch):
        with candidate.blamed():
            ledger = account(targets_of(candidate.weights(_copy(data)), market), market)
        first = ledger.assets.first_bar
        excess = excess_returns(ledger, market, slice(first, None))
        moments = excess.sum(), excess @ excess, len(excess)
        sums.append((first, ledger.assets.per_year, ledger.turnover.sum(), *moments))
        nets[at], nets[at, :first] = ledger.net, 0.0
    firsts, per_year, traded, *totals = np.array(sums).T
    years = (len(market.times) - np.maximum(firsts, 1)) / market.periods_per_year
    sharpe = sharpe_from_sums(*totals) * np.sqrt(per_year)
    figures = np.column_stack([sharpe, *growth_figures(nets, years), traded / years])
    return int(firsts.min()), nets, figures


def _copy(data: Data) -> Data:
    if isinstance(data, Mapping):
        return {name: _copy(table) for name, table in data.items()}
    return data.copy() if hasattr(data, "copy") else data
