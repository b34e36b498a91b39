"""The result of `validate`."""

import math
from dataclasses import dataclass
from typing import Unpack

import pandas as pd

from backtest.audit.functions.findings import Audit
from backtest.data import DataLike, pluralise, show_time
from backtest.portfolio.performance import Performance
from backtest.portfolio.settings import VouchedKeywords
from backtest.portfolio.tearsheet import overview, tear_sheet
from backtest.report.charts import Chart, Curve, Picture
from backtest.report.parts import Headline, Listing, Part, Report, Section, Table, key_figures_table
from backtest.report.result import Result
from backtest.validation.doubts import Doubt
from backtest.validation.procedure import Procedure
from backtest.validation.sweep import surface

GRID_FIGURES = ("in_sample_sharpe", "test_sharpe", "folds_chosen")
_MOST_CANDIDATES = 16
_VERBS = {"pass": "passes", "fail": "fails", "inconclusive": "is inconclusive"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Validation(Result):
    """The result of `validate`: a verdict on a strategy's walk-forward returns, with the evidence.

    The verdict rests on the two p-values and the doubts. The other figures are evidence, and do
    not change it. Sharpe ratios are yearly and net of costs. A figure that is undefined is NaN.

    Attributes
    ----------
    strategy
        The name of the strategy.
    verdict
        "pass", "fail" or "inconclusive".
    reasons
        Why, as sentences.
    doubts
        What may explain the gain other than skill, each a `Doubt`.
    vouched
        The kinds of doubt that you said do not apply.
    level
        The one-sided level at which the mean and the alpha were tested. It is 0.05, unless a
        `Study` made it stricter.
    mean_pvalue, alpha_pvalue
        The p-values of the nulls that the mean excess return, and the alpha over the benchmark,
        are zero or less.
    performance
        The `Performance` of the walk forward, on the test bars.
    choices
        By fold: its dates, the chosen parameters, and their `train_sharpe` and `test_sharpe`. A
        `Tuned` inside a fitted strategy adds its choice, and its inner score.
    scores
        The training Sharpe ratio by fold and candidate. It is NaN while one is warming up or flat.
    table
        By candidate: its parameters, `in_sample_sharpe`, `test_sharpe` and `folds_chosen`. The
        `test_sharpe` is from holding that one candidate through all test blocks.
    in_sample_sharpe
        The best candidate's Sharpe ratio in hindsight, from the end of the warm-up on.
    n_trials
        How many candidates were tried. With a study, earlier ones on the same series count too.
    deflated_sharpe
        The confidence, from 0 to 1, that the best candidate in sample beats the luck of
        `n_trials` trials.
    probabilistic_sharpe
        The confidence, from 0 to 1, that the true walk-forward Sharpe ratio is above zero.
    min_track_record
        How many years of such returns it takes for that confidence to reach 95%.
    pbo
        The probability of backtest overfitting: how often the best candidate on half of the data
        is below the median on the other half. It is NaN with one candidate.
    spa_pvalue
        The p-value of the null that no candidate has alpha on the test bars.
    lagged_sharpe
        The Sharpe ratio if every trade comes one bar later. A large fall means that the strategy
        needs fast execution.
    double_cost_sharpe
        The Sharpe ratio at twice the cost of trading.
    break_even_bps
        The flat cost, in basis points, at which the mean excess return is zero.
    capacity
        The capital at which market impact takes the whole mean excess return, in the prices'
        currency. It is NaN without a `volume`, and 0 if there is no such return to lose. The
        alpha of a long book goes sooner: run again with `capital` to see.
    loadings
        By factor of the benchmark: its `loading`, which is the slope, and its `t_statistic`.
    audits
        Each `Audit` of what was traded.

    Notes
    -----
    The probabilistic Sharpe ratio and the track record follow Bailey and López de Prado (2012),
    and the deflated Sharpe ratio their paper of 2014. That one is the lesser of two confidences:
    in the returns, and in what the benchmark leaves of them. `pbo` follows Bailey, Borwein, López
    de Prado and Zhu (2017), on up to 16 blocks. `spa_pvalue` is from Hansen's (2005) test of
    superior predictive ability.

    Examples
    --------
    >>> import backtest as bt
    >>> import numpy as np
    >>> def trend(close, days):
    ...     return np.sign(close.diff(days))
    >>> close = bt.load_sample("sp500").loc["2014":, "close"]
    >>> result = bt.validate(trend, close, grid={"days": [20, 120]})
    >>> result.table.round(2).reset_index()
      candidate  days  in_sample_sharpe  test_sharpe  folds_chosen
    0   days=20    20             -0.32         0.02             0
    1  days=120   120              0.33         0.40             3
    >>> result.target_weights(close).to_dict()
    {'close': -1.0}
    """

    strategy: str
    verdict: str
    reasons: tuple[str, ...]
    doubts: tuple[Doubt, ...]
    vouched: tuple[str, ...]
    level: float
    mean_pvalue: float
    alpha_pvalue: float
    performance: Performance
    choices: pd.DataFrame
    table: pd.DataFrame
    in_sample_sharpe: float
    probabilistic_sharpe: float
    deflated_sharpe: float
    min_track_record: float
    pbo: float
    spa_pvalue: float
    n_trials: int
    lagged_sharpe: float
    double_cost_sharpe: float
    break_even_bps: float
    capacity: float
    loadings: pd.DataFrame
    _procedure: Procedure
    _scores: pd.DataFrame
    _best_returns: "pd.Series[float]"
    _in_sample_from: object
    _in_vault: bool
    _audits: tuple[Audit, ...]

    @property
    def scores(self) -> pd.DataFrame:
        """The training Sharpe ratio by fold and candidate; NaN while one is warming up or flat."""
        return self._scores

    @property
    def audits(self) -> tuple[Audit, ...]:
        return self._audits

    def target_weights(
        self, data: DataLike, **terms: Unpack[VouchedKeywords]
    ) -> "pd.Series[float]":
        """Give the weights to trade after the last close of `data`.

        It chooses, fits and audits as one more fold would, on a window that ends with the data.

        Parameters
        ----------
        data
            The whole history, with any new rows at its end.
        **terms
            Keywords of `simulate` that replace the validation's own, such as a `universe` that
            has grown with the data.

        Returns
        -------
        Series
            By asset, the weights of a rebalance at that close, whether or not one is due. For
            `Signals`, they are the open trades and the new entries.

        Raises
        ------
        DataError
            If the history is too short, or an asset's price is missing from just the last row.
        """
        return self._procedure.target_weights(data, **terms).weights

    def headline(self) -> Headline:
        said = f"{self.strategy} {_VERBS[self.verdict]}"
        said += " in the vault" * self._in_vault
        if not math.isnan(sharpe := self.performance.sharpe):
            said += f", with a walk-forward net Sharpe of {sharpe:.2f}"
            if len(self.table) > 1:
                said += f" against {self.in_sample_sharpe:.2f} for the best candidate in sample"
        doubted = [doubt.text for doubt in self.doubts]  # which the report lists by themselves
        return Headline(f"{said}.", *(text for text in self.reasons if text not in doubted))

    def report(self) -> Report:
        first, last = map(show_time, self.performance.returns.index[[0, -1]])
        several, rivals = len(self.table) > 1, {}
        if several:
            rivals = {f"best in hindsight ({self._best_returns.name})": self._best_returns}
        title = f"Walk-forward, net of costs, {first} to {last}"
        caption = "The slopes of the excess returns on the factors, with Newey-West's t-statistics."
        formats = dict.fromkeys(self.loadings, ".2f")
        loadings = Table("Factor loadings", self.loadings, formats, (), caption, page_only=True)
        evidence: list[Part] = [
            *self.listed_doubts(),
            *overview(self.performance, "walk-forward", title, rivals),
            self._luck(),
            self._trading(),
            *tear_sheet(self.performance, [loadings]),
            *(
                [Section("The choice of parameters", page_only=True), *self._grid()]
                if several
                else ()
            ),
        ]
        return Report(
            f"Validation of {self.strategy}", self.headline(), evidence, self.notes, self.verdict
        )

    def listed_doubts(self) -> list[Listing]:
        return [Listing(f"Doubt: {doubt.kind}", [], remarks=[doubt.text]) for doubt in self.doubts]

    def _luck(self) -> Table:
        trials = pluralise(self.n_trials, "trial")
        rows = [
            (
                "in-sample Sharpe",
                self.in_sample_sharpe,
                ".2f",
                f"the best candidate's from {show_time(self._in_sample_from)} on, with hindsight",
            ),
            (
                "deflated Sharpe",
                self.deflated_sharpe,
                ".1%",
                f"confidence that it beats the luck of {trials}",
            ),
            (
                "probabilistic Sharpe",
                self.probabilistic_sharpe,
                ".1%",
                "confidence that the walk-forward Sharpe is above 0",
            ),
            (
                "minimum track record",
                self.min_track_record,
                ".1f",
                "years that it takes for that to reach 95%",
            ),
            (
                "probability of overfitting",
                self.pbo,
                ".1%",
                "how often the in-sample best is below the median later",
            ),
            ("SPA p-value", self.spa_pvalue, ".3f", "the null is that no candidate has alpha"),
        ]
        return key_figures_table("Is it luck?", [row for row in rows if not math.isnan(row[1])])

    def _trading(self) -> Table:
        cost = self.settings["cost_bps"]
        rows = [
            (
                "Sharpe, one bar later",
                self.lagged_sharpe,
                ".2f",
                "a large fall means that it needs fast execution",
            ),
            (
                "Sharpe, at double cost",
                self.double_cost_sharpe,
                ".2f",
                "" if isinstance(cost, str) else f"at {2 * cost:g} bp",
            ),
            (
                "break-even cost",
                self.break_even_bps,
                ".1f",
                "bp at which the mean excess return is 0",
            ),
        ]
        if not math.isnan(self.capacity):
            reading = "million of capital, at which market impact leaves none of that return"
            rows.append(("capacity", self.capacity / 1e6, ",.2f", reading))
        return key_figures_table("Does it survive trading?", rows)

    def _grid(self) -> list[Table | Picture]:
        params, shown = self.table.iloc[:, : -len(GRID_FIGURES)], self.table[list(GRID_FIGURES)]
        ranked = shown.sort_values(["folds_chosen", "in_sample_sharpe"], ascending=False)
        shown = shown[shown.index.isin(ranked.index[:_MOST_CANDIDATES])]
        title = (
            "Candidates"
            if len(shown) == len(params)
            else f"{len(shown)} of the {len(params):,} candidates"
        )
        caption = (
            "* the best in hindsight. test_sharpe is from holding one candidate through all "
            "test blocks."
        )
        formats = dict.fromkeys(GRID_FIGURES[:2], ".2f")
        picks = self.choices.set_index("test_start")["candidate"].astype(
            pd.CategoricalDtype(self.table.index)
        )
        parts: list[Table | Picture] = [
            *surface(params, self.table["in_sample_sharpe"]),
            Table(title, shown, formats, [(self._best_returns.name, "in_sample_sharpe")], caption),
            Chart(
                "The choice in each fold",
                [Curve("chosen", picks.cat.remove_unused_categories(), "points")],
                "A choice that keeps jumping means that the training windows cannot tell the "
                "candidates apart.",
            ),
        ]
        return parts if len(picks) > 1 else parts[:-1]
