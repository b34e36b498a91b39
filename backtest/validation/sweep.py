"""`sweep`: every candidate of a grid on all the data, with hindsight.

A *candidate* is the strategy with one combination of parameters. Its *warm-up* is the bars before
its first weight earns a return. Bars are given by their positions among the prices' times.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Unpack, cast

import numpy as np
import pandas as pd

from backtest.data import (
    PANDAS,
    DataLike,
    Dataset,
    Flags,
    Floats,
    abbreviate,
    fingerprint,
    pluralise,
    show_time,
)
from backtest.errors import SettingsError
from backtest.introspection.identity import describe, digest
from backtest.models.grids import Grid
from backtest.notes import Note
from backtest.parallel import parallel_map
from backtest.portfolio.growth import growth_figures
from backtest.portfolio.ledger import Ledger, book, instructions_of, observed
from backtest.portfolio.market.assets import Assets
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.orders import Instructions
from backtest.portfolio.performance import UNAUDITED
from backtest.portfolio.settings import TradingSettings, VouchedKeywords
from backtest.report.charts import Chart, Curve, Heatmap
from backtest.report.parts import Headline, Report, Table
from backtest.report.result import Result
from backtest.stats.sharpe import sharpe_from_sums
from backtest.study.study import Study, require_recordable
from backtest.study.trials import StudyRun, Trial
from backtest.validation.choice import best_of, distinct_names
from backtest.validation.grid import blamed, candidates_of, grid_table, strategy_name
from backtest.validation.strategies import RuleStrategy
from backtest.validation.warm_up import WarmUp, WarmUps

# The candidates run in about this many batches: enough to keep workers busy and show progress, and
# few enough that each batch's figures come from one large array.
_BATCHES = 24
# From version 3 on, pandas copies a shallow copy's values as soon as they are written to.
_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3

FORMATS = {"sharpe": ".2f", "cagr": ".2%", "max_drawdown": ".1%", "annual_turnover": ".1f"}
"""The figures in a sweep's table, in their order, with how each is shown."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep(Result):
    """The result of `sweep`: how every candidate did on all the data, with hindsight.

    Attributes
    ----------
    returns
        The net returns on all the bars, with one column for each candidate.
    table
        By candidate: its parameters, `sharpe`, `cagr`, `max_drawdown` and `annual_turnover`, as
        in `Performance`, from `compared_from` on. All four are NaN for a candidate that warms up
        too late to be compared.
    best
        The parameters with the highest Sharpe ratio, as a dict. If no candidate has a Sharpe
        ratio, they are the first one's.
    compared_from
        The time of the first bar behind `table` and `best`, by which all have warmed up.

    Examples
    --------
    >>> import backtest as bt
    >>> def trend(close, days):
    ...     return close > close.rolling(days).mean()
    >>> result = bt.sweep(trend, bt.load_sample("sp500")["close"], grid={"days": [20, 200]})
    >>> result.table[["sharpe", "max_drawdown", "annual_turnover"]].round(2).reset_index()
      candidate  sharpe  max_drawdown  annual_turnover
    0   days=20   -0.11         -0.48            30.61
    1  days=200    0.30         -0.26             7.72
    """

    returns: pd.DataFrame
    table: pd.DataFrame
    best: dict[str, Any]
    compared_from: Hashable

    def headline(self) -> Headline:
        sharpe = self.table["sharpe"]
        if sharpe.isna().all():
            return Headline("No candidate has a Sharpe ratio, because none has returns that vary.")
        return Headline(
            f"The best of {pluralise(len(sharpe), 'candidate')} in hindsight is {sharpe.idxmax()}, "
            f"with a net Sharpe of {sharpe.max():.2f}.",
            "That figure is in sample.",
        )

    def report(self) -> Report:
        sharpe = self.table["sharpe"]
        params = self.table.iloc[:, : -len(FORMATS)]
        best = sharpe.index[_best_position(sharpe)]
        table = Table("Candidates", self.table[list(FORMATS)], FORMATS, [(best, "sharpe")])
        evidence: list[Table | Chart | Heatmap] = [*surface(params, sharpe), table]
        title = f"Sweep of {self.settings['strategy']}"
        return Report(title, self.headline(), evidence, self.notes)


def _best_position(sharpe: "pd.Series[float]") -> int:
    """Return the position of the first highest ratio, or 0 if all are NaN."""
    return int(best_of(sharpe.to_numpy()))


def surface(params: pd.DataFrame, sharpe: "pd.Series[float]") -> list[Chart | Heatmap]:
    """Draw the Sharpe ratio over the one or two parameters that take the most values.

    Both arguments have a row for each candidate. The list holds a curve for one parameter, a
    heatmap for two, and nothing if none varies.
    """
    if params.empty:
        return []
    axes = params.apply(_as_axis)
    n_values = axes.nunique()
    varying = n_values[n_values > 1].nlargest(2).index.tolist()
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
    return [Chart(title, [Curve("Sharpe", curve, "curve")], caption, varying[0], "Sharpe", level=0)]


def _as_axis(values: "pd.Series[Any]") -> "pd.Series[Any]":
    """Return a parameter's values as they are if all are numbers, and otherwise as text."""
    are_numbers = values.dtype.kind in "iuf" and values.notna().all()
    return values if are_numbers else values.map(str)


def sweep(
    strategy: Callable[..., Any],
    data: DataLike,
    *,
    grid: Grid,
    study: Study | None = None,
    label: str | None = None,
    n_jobs: int = 1,
    **terms: Unpack[VouchedKeywords],
) -> Sweep:
    """Simulate a strategy for every combination of parameters in a grid.

    Each combination is called a candidate. Like `simulate`, this is in sample and unaudited, so
    the best figure flatters. Use `validate` to learn what choosing among them would have earned.

    Parameters
    ----------
    strategy
        ``strategy(data, **params)``, which returns target weights or `Signals`. A strategy that
        has to be fitted is refused.
    data
        What the strategy gets, which holds the prices as for `simulate`.
    grid
        The values of each parameter, such as ``{"days": [20, 250]}``.
    study
        A `Study` in which to count every candidate as a trial. A later `validate` of the best one
        alone then allows for the others.
    label
        A few words by which to know the run, in the study and in the result's `settings`.
    n_jobs
        How many processes share the candidates.
    **terms
        The keywords of `simulate`, such as `cost_bps`, `lag` and `rebalance`.

    Returns
    -------
    Sweep
        Each candidate's returns and figures, and the `best` parameters.

    Notes
    -----
    Candidates are compared from the bar on which all have warmed up, as in `validate`. Return NaN
    until your indicator has enough history. A candidate that is then left with fewer than 20 bars
    is not waited for, and has no figures. Leading zeros count as a warm-up only if they end within
    four fifths of the bars. So a candidate's figures may differ from those of `simulate`, and
    depend on the rest of the grid.

    Examples
    --------
    >>> import backtest as bt
    >>> import numpy as np
    >>> def trend(prices, days):
    ...     return np.sign(prices["close"].diff(days))
    >>> bt.sweep(trend, bt.load_sample("sp500"), grid={"days": [20, 250]}).best
    {'days': 250}
    """
    dataset = Dataset.of(data, "The prices")
    bars = Bars.of(dataset, TradingSettings.of(terms))
    bars.terms.require_vouched_among(("prices",))
    require_recordable(study, label)
    if study is not None:
        study.admit(dataset)
    as_passed = (
        describe(strategy) if study else []
    )  # before it runs, which may change what it holds
    candidates = _rules_of(strategy, grid, len(bars.times))
    size = math.ceil(len(candidates) / _BATCHES)
    groups = [candidates[at : at + size] for at in range(0, len(candidates), size)]
    batches = parallel_map(partial(_simulate_batch, dataset, bars), groups, "candidates", n_jobs)

    runs = [run for batch in batches for run in batch.runs]
    first_bar = min(run.first_bar for run in runs)
    start, sits_out = _common_start(runs, first_bar, len(bars.times))
    figures = np.concatenate([_figures(batch, bars, start) for batch in batches])
    figures[sits_out] = np.nan
    table = grid_table(candidates, **dict(zip(FORMATS, figures.T, strict=True)))

    columns = [pd.DataFrame(batch.net.T, copy=False) for batch in batches]
    del batches  # frees the turnover, before the returns are copied into one table
    returns = pd.concat(columns, axis=1).set_axis(bars.times).set_axis(table.index, axis=1)
    notes = [UNAUDITED, *bars.notes]
    if start > first_bar:
        notes.append(_note_on_bars(bars, first_bar, start))
    notes += _notes_on_undefined(table, sits_out)
    name = strategy_name(strategy)
    settings = {"strategy": name, **bars.terms.settings(), "data": fingerprint(bars.prices)}
    if label is not None:
        settings["label"] = label
    if study is not None:
        assets = bars.assets(distinct_names([run.assets for run in runs]))
        trials = _as_trials(candidates, table["sharpe"] / math.sqrt(assets.per_year), returns)
        run = _as_study_run(name, digest(strategy, as_passed), trials, bars, assets)
        notes += study.record_sweep(run._replace(label=label)).notes
    return Sweep(
        returns=returns.iloc[first_bar:],
        table=table,
        best=candidates[_best_position(table["sharpe"])].params,
        compared_from=bars.times[start],
        notes=tuple(notes),
        settings=settings,
    )


def _as_trials(
    candidates: list[RuleStrategy], ratios: "pd.Series[float]", returns: pd.DataFrame
) -> list[Trial]:
    """Return the candidates as a study stores them, given their Sharpe ratios per bar."""
    return [
        Trial(candidate.params, digest(candidate.params), ratio, net)
        for candidate, ratio, net in zip(candidates, ratios, returns.to_numpy().T, strict=True)
    ]


def _as_study_run(
    name: str, code_hash: str, trials: list[Trial], bars: Bars, assets: Assets
) -> StudyRun:
    """Return a sweep as a run, whose returns and ratio are those of its best candidate."""
    best = trials[int(best_of(np.array([trial.sharpe for trial in trials])))]
    moves = np.where(assets.priced, assets.returns, np.nan)
    return StudyRun(
        strategy=name,
        code_hash=code_hash,
        terms=bars.terms.settings(),
        cv="",
        design=fingerprint(best.returns),
        fingerprint=bars.data.fingerprint,
        market=pd.DataFrame(moves, bars.times, assets.names),
        returns=best.returns,
        residuals=np.empty((2, 0)),
        sharpe=best.sharpe * math.sqrt(assets.per_year),
        periods_per_year=assets.per_year,
        trials=trials,
        opening=None,
        exploration="sweep",
    )


def _rules_of(strategy: object, grid: Grid, n_bars: int) -> list[RuleStrategy]:
    """Return the grid's candidates, which must be plain functions of the data."""
    candidates = candidates_of(strategy, grid, n_bars)
    if any(candidate.is_fitted for candidate in candidates):
        raise SettingsError(
            "sweep scores all the rows, and a fitted strategy would have learned from them.",
            "Use validate.",
        )
    return cast("list[RuleStrategy]", candidates)


class _Run(NamedTuple):
    """What is kept of one candidate's simulation, besides its returns and its turnover."""

    assets: tuple[Hashable, ...]
    """The names of what it trades."""
    first_bar: int
    """The first bar on which any of those has a return."""
    warm_up: WarmUp
    ruin: int | None
    """The bar that took its equity to zero, if one did."""

    @classmethod
    def of(cls, orders: Instructions, ledger: Ledger, lag: int) -> "_Run":
        assets = ledger.assets
        return cls(assets.key, assets.first_bar, WarmUp.of(orders, lag), ledger.ruin)


class _Batch(NamedTuple):
    """Some candidates' simulations. The arrays have a row for each, and a column for each bar."""

    runs: list[_Run]
    net: Floats
    turnover: Floats


def _simulate_batch(data: Dataset, bars: Bars, candidates: list[RuleStrategy]) -> _Batch:
    shape = (len(candidates), len(bars.times))
    batch = _Batch([], np.empty(shape), np.empty(shape))
    copies = _copies(data)
    for row, candidate in enumerate(candidates):
        with blamed(candidate.name):
            weights = candidate.weights(next(copies))
            orders = instructions_of(weights, bars, data.main, data.main.axis.n_rows)
            ledger = book(orders, bars)
        batch.runs.append(_Run.of(orders, ledger, bars.terms.lag))
        batch.net[row] = ledger.net
        batch.net[row, : ledger.assets.first_bar] = 0.0
        batch.turnover[row] = ledger.fills.turnover
    return batch


def _copies(data: Dataset) -> Iterator[object]:
    """Yield copies of all the data without end, so that no candidate can alter another's.

    A sweep hides no rows, so for one sorted pandas table its own, cheaper copies serve.
    """
    native = data.main.native
    if not data.entries and data.main.order is None and isinstance(native, PANDAS):
        private = native.copy()
        while True:
            yield private.copy(deep=not _COPIES_ON_WRITE)
    while True:
        yield data.until(data.last)


def _common_start(runs: list[_Run], first_bar: int, n_bars: int) -> tuple[int, Flags]:
    """Return the bar from which to compare, and for each candidate whether it sits that out.

    A candidate also waits for its assets to list. If all warm up together, or all would sit out,
    then all the bars are compared, and the figures are those of `simulate`.
    """
    warm_ups = [run.warm_up._replace(end=max(run.warm_up.end, run.first_bar)) for run in runs]
    start, sits_out = WarmUps.of(warm_ups).compared_in(first_bar, n_bars)
    if sits_out.all() or len({warm_up.end for warm_up in warm_ups}) == 1:
        return first_bar, np.zeros(len(runs), dtype=bool)
    return start, sits_out


def _figures(batch: _Batch, bars: Bars, start: int) -> Floats:
    """Return a row for each candidate with the figures of `FORMATS`, from the bar `start` on."""
    span = slice(start, len(bars.times))
    years = bars.years(slice(max(start, 1), None))
    cagr, max_drawdown = growth_figures(batch.net[:, span], years)
    # A ruin during another's warm-up must not read as a calm record of zeros.
    is_ruined = np.array([run.ruin is not None for run in batch.runs])
    cagr[is_ruined] = -1.0
    max_drawdown[is_ruined] = -1.0
    annual_turnover = batch.turnover[:, span].sum(axis=1) / years
    return np.column_stack([_sharpe_ratios(batch, bars, span), cagr, max_drawdown, annual_turnover])


def _sharpe_ratios(batch: _Batch, bars: Bars, span: slice) -> Floats:
    """Return each candidate's yearly Sharpe ratio on some bars. NaN if its returns do not vary."""
    moments = []
    for run, net in zip(batch.runs, batch.net, strict=True):
        assets = bars.assets(run.assets)
        excess = net - bars.cash
        if run.ruin is not None:
            excess[run.ruin + 1 :] = 0.0  # nothing is left that could have earned interest
        excess = observed(excess, assets, slice(max(span.start, run.first_bar), span.stop))
        moments.append((excess.sum(), excess @ excess, len(excess), assets.per_year))
    sums, squares, sizes, bars_per_year = np.array(moments).T
    return np.asarray(sharpe_from_sums(sums, squares, sizes) * np.sqrt(bars_per_year))


def _note_on_bars(bars: Bars, first_bar: int, start: int) -> Note:
    times = bars.times
    text = (
        f"Compared from {show_time(times[start])} to {show_time(times[-1])}, after the candidates' "
        f"warm-up: {len(times) - start:,} of {pluralise(len(times) - first_bar, 'bar')}."
    )
    return Note("method", text)


def _notes_on_undefined(table: pd.DataFrame, sits_out: Flags) -> list[Note]:
    """Say why some candidates have no Sharpe ratio."""
    notes = []
    if sits_out.any():
        late = abbreviate(table.index[sits_out])
        text = f"The figures of {late} are undefined: too few bars are left after the warm-up."
        notes.append(Note("undefined", text))
    n_flat = int(table["sharpe"][~sits_out].isna().sum())
    if n_flat:
        how_many = pluralise(n_flat, "candidate")
        text = f"The Sharpe ratio of {how_many} is undefined: the returns do not vary."
        notes.append(Note("undefined", text))
    return notes
