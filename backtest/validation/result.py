"""The result of `validate`."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Unpack

import pandas as pd

from backtest.audit.functions.findings import Audit
from backtest.data import DataLike, TableLike, pluralise, show_time
from backtest.portfolio.performance import Performance
from backtest.portfolio.settings import VouchedKeywords
from backtest.portfolio.tearsheet import overview, tear_sheet
from backtest.report.charts import Chart, Curve
from backtest.report.parts import Headline, Listing, Part, Report, Section, Table, key_figures_table
from backtest.report.result import Result
from backtest.validation.doubts.stress import Doubt
from backtest.validation.procedure import Procedure
from backtest.validation.sweep import surface
from backtest.validation.track_record.tracking import Tracking, track

GRID_FIGURES = ("in_sample_sharpe", "test_sharpe", "folds_chosen")
# The report lists at most this many candidates, so that the table fits on a screen.
_MAX_CANDIDATES_SHOWN = 16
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
    stress
        By `kind` of doubt, raised or not: the `change` that was made to the data or the trading;
        the yearly net `alpha` that it left, and its `t`; the size of the change at which the alpha
        is gone, as `gone_at`; and a `reading` in words. The `outcome` is "survived" or "doubt";
        "clear" if the data gives no ground for that doubt; "vouched"; or "no gain" if the strategy
        fails, and so has no gain to explain.
    vouched
        The kinds of doubt that you said do not apply.
    level
        The one-sided level at which the mean and the alpha were tested. It is 0.05, unless a
        `Study` or `n_trials` made it stricter.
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
        How many candidates were tried. With a study, earlier ones on the same series count too,
        and so do those that you declared.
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
        The capital at which market impact takes the whole alpha, in the prices' currency. It is
        NaN without a `volume`, or if the alpha is not positive.
    loadings
        By factor of the benchmark: its `loading`, which is the slope, and its `t_statistic`.
    audits
        Each `Audit` of what was traded.
    predictions
        The out-of-sample predictions of an `EstimatorStrategy` or a `ForecastStrategy`, for
        `evaluate_signal`. They are by time or by (time, id), at the close at which each was made,
        and from the fold that traded there. For a strategy without one such model it is None.

    Notes
    -----
    In `stress`, `gone_at` is a delay in bars for "fills", a number of best bars for "prices", a
    loss for "delistings", and a yearly return for "universe". It is NaN for the other kinds, and if
    no size would do it. The `alpha` is NaN if it cannot be told, as when weights were ready-made.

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
    stress: pd.DataFrame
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
    _predictions: "pd.Series[float] | None"

    @property
    def scores(self) -> pd.DataFrame:
        """The training Sharpe ratio by fold and candidate; NaN while one is warming up or flat."""
        return self._scores

    @property
    def audits(self) -> tuple[Audit, ...]:
        return self._audits

    @property
    def predictions(self) -> "pd.Series[float] | None":
        """The traded model's out-of-sample predictions, or None if there is no such model."""
        return self._predictions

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
            `Signals`, they are the open trades and the new entries. Its ``attrs["notes"]`` say what
            was assumed.

        Raises
        ------
        DataError
            If the history is too short.

        Notes
        -----
        An asset with no price for up to a month, or three bars, is taken to be on holiday. It
        cannot trade at that close, so its weight is the holding that is carried. If it has left,
        take it out of `universe`, or pass ``gaps="close"`` here.
        """
        target = self._procedure.target_weights(data, **terms)
        target.weights.attrs["notes"] = target.notes
        return target.weights

    def track(self, live: TableLike, *, risk_free: float | TableLike | None = None) -> Tracking:
        """Test whether live returns are consistent with those of the walk forward.

        You may call it after every bar, with all the live returns so far: the chance of a false
        alarm stays below 5% however often you look.

        Parameters
        ----------
        live
            The account's return on each bar since the backtest ended, after costs, as fractions.
        risk_free
            What cash earns on those bars: a yearly rate, or a Series of returns. By default it is
            the backtest's, if that was one number.

        Returns
        -------
        Tracking
            Its `verdict` is "consistent" or "decayed", and its `alarm` the first time of decay.

        Raises
        ------
        DataError
            If the live rows overlap the backtest, are of another frequency, or are not returns.
        """
        return track(self.performance, live, risk_free)

    def headline(self) -> Headline:
        finding = f"{self.strategy} {_VERBS[self.verdict]}"
        if self._in_vault:
            finding += " in the vault"
        if self.vouched:
            finding += f" (vouched: {', '.join(self.vouched)})"
        sharpe = self.performance.sharpe
        if not math.isnan(sharpe):
            finding += f", with a walk-forward net Sharpe of {sharpe:.2f}"
            if self._has_a_choice:
                finding += f" against {self.in_sample_sharpe:.2f} for the best candidate in sample"
        doubts = [doubt.text for doubt in self.doubts]  # which the report lists by themselves
        tests = [text for text in self.reasons if text not in doubts]
        if self.verdict == "inconclusive" and self.doubts:
            kinds = " and ".join(doubt.kind for doubt in self.doubts)
            tests.append(f"But it may not be skill: see the doubt on {kinds}.")
        return Headline(f"{finding}.", *tests)

    def report(self) -> Report:
        first, last = map(show_time, self.performance.returns.index[[0, -1]])
        title = f"Walk-forward, net of costs, {first} to {last}"
        rivals = {}
        if self._has_a_choice:
            rivals[f"best in hindsight ({self._best_returns.name})"] = self._best_returns
        parts: list[Part] = [
            self._stress_table(),
            *self.listed_doubts(),
            *overview(self.performance, "walk-forward", title, rivals),
            self._luck_table(),
            self._trading_table(),
            *tear_sheet(self.performance, [self._loadings_table()]),
        ]
        if self._has_a_choice:
            parts += self._parts_on_the_choice()
        title = f"Validation of {self.strategy}"
        return Report(title, self.headline(), parts, self.notes, self.verdict)

    def listed_doubts(self) -> list[Listing]:
        return [Listing(f"Doubt: {doubt.kind}", [], remarks=[doubt.text]) for doubt in self.doubts]

    @property
    def _has_a_choice(self) -> bool:
        return len(self.table) > 1

    def _stress_table(self) -> Table:
        stress = self.stress
        shown = stress[["alpha", "t", "outcome", "reading"]]
        if self.verdict == "fail":
            shown = shown.drop(columns="outcome")
        doubted = [(kind, "outcome") for kind in stress.index[stress["outcome"] == "doubt"]]
        caption = (
            f"Each row tries one explanation other than skill, and gives what it leaves of the "
            f"alpha of {self.performance.alpha:.1%} a year."
        )
        title = "What is left of the alpha under stress?"
        return Table(title, shown, {"alpha": ".1%", "t": ".2f"}, doubted, caption)

    def _luck_table(self) -> Table:
        since = show_time(self._in_sample_from)
        trials = pluralise(self.n_trials, "trial")
        rows = [
            (
                "in-sample Sharpe",
                self.in_sample_sharpe,
                ".2f",
                f"the best candidate's from {since} on, with hindsight",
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

    def _trading_table(self) -> Table:
        cost = self.settings["cost_bps"]
        doubled_cost = f"at {2 * cost:g} bp" if isinstance(cost, Real) else ""
        rows = [
            (
                "Sharpe, one bar later",
                self.lagged_sharpe,
                ".2f",
                "a large fall means that it needs fast execution",
            ),
            ("Sharpe, at double cost", self.double_cost_sharpe, ".2f", doubled_cost),
            (
                "break-even cost",
                self.break_even_bps,
                ".1f",
                "bp at which the mean excess return is 0",
            ),
        ]
        if not math.isnan(self.capacity):
            reading = "million of capital, at which market impact leaves no alpha"
            millions = self.capacity / 1e6
            rows.append(("capacity", millions, ".2f" if millions < 100 else ",.0f", reading))
        return key_figures_table("Does it survive trading?", rows)

    def _loadings_table(self) -> Table:
        caption = "The slopes of the excess returns on the factors, with Newey-West's t-statistics."
        formats = dict.fromkeys(self.loadings, ".2f")
        return Table("Factor loadings", self.loadings, formats, (), caption, page_only=True)

    def _parts_on_the_choice(self) -> list[Part]:
        params = self.table.iloc[:, : -len(GRID_FIGURES)]
        parts: list[Part] = [
            Section("The choice of parameters", page_only=True),
            *surface(params, self.table["in_sample_sharpe"]),
            self._candidates_table(),
        ]
        if len(self.choices) > 1:
            parts.append(self._chart_of_choices())
        return parts

    def _candidates_table(self) -> Table:
        """Return the candidates that were chosen most often, and then the best in sample."""
        figures = self.table[list(GRID_FIGURES)]
        ranked = figures.sort_values(["folds_chosen", "in_sample_sharpe"], ascending=False)
        shown = figures[figures.index.isin(ranked.index[:_MAX_CANDIDATES_SHOWN])]
        title = "Candidates"
        if len(shown) < len(figures):
            title = f"{len(shown)} of the {len(figures):,} candidates"
        caption = (
            "* the best in hindsight. test_sharpe is from holding one candidate through all "
            "test blocks."
        )
        formats = {"in_sample_sharpe": ".2f", "test_sharpe": ".2f"}
        best = (self._best_returns.name, "in_sample_sharpe")
        return Table(title, shown, formats, [best], caption)

    def _chart_of_choices(self) -> Chart:
        in_grid_order = pd.CategoricalDtype(self.table.index)
        picks = self.choices.set_index("test_start")["candidate"].astype(in_grid_order)
        return Chart(
            "The choice in each fold",
            [Curve("chosen", picks.cat.remove_unused_categories(), "points")],
            "A choice that keeps jumping means that the training windows cannot tell the "
            "candidates apart.",
        )
