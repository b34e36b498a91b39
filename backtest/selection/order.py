"""Choose the order of an autoregression."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import (
    Floats,
    TableLike,
    fingerprint,
    finite_values,
    one_series,
    pluralise,
    require_variation,
)
from backtest.errors import DataError, FitError
from backtest.evaluation.loop import in_fold
from backtest.evaluation.panel import by_period, gap_notes
from backtest.evaluation.plan import plan_folds
from backtest.evaluation.problem import target_and_features
from backtest.linear.kernel import Request
from backtest.models.ar import AR, require_order, rounding_floor, score_orders
from backtest.models.protocol import model_name
from backtest.notes import Message, Note, Option
from backtest.report.charts import Chart, Curve
from backtest.report.parts import Headline, Report, Table
from backtest.report.result import Result
from backtest.selection.rules import RULES, choose, loss_curve, loss_error
from backtest.splits.forward import ExpandingWindow
from backtest.splits.plan import Plan
from backtest.stats.criteria import CRITERIA
from backtest.stats.serial import mean_by

_NAMES = {"aic": "AIC", "aicc": "AICc", "bic": "BIC", "hqic": "HQIC", "cv": "cross-validation"}
_MAX_FORECASTS = 400_000_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OrderSelection(Result):
    """The orders of an autoregression scored side by side, as returned by `select_order`.

    Attributes
    ----------
    table
        One row for each order. It has the information criteria aic, aicc, bic and hqic; the mean
        squared errors in sample, train_mse, and out of sample, cv_mse; and the standard error of
        the latter, cv_se. Lower is better.
    best
        A dict of the order that each method picks. The keys are "aic", "aicc", "bic", "hqic", "cv"
        for the least cv_mse, and "one_se" and "paired_se" for those rules of `select`.
    folds
        The first and last times and the sizes of each fold, as in `Folds`.
    errors
        The out-of-sample errors, actual less forecast. There is one row for each forecast, indexed
        by time, and one column for each order.

    Examples
    --------
    >>> import backtest as bt
    >>> result = bt.select_order(bt.load_sample("nile"), max_order=3)
    >>> result.table[["aic", "bic", "cv_mse"]].round(1).reset_index()
       order     aic     bic   cv_mse
    0      0  1273.1  1278.3  31159.3
    1      1  1247.5  1255.3  22674.1
    2      2  1245.5  1255.8  22040.1
    3      3  1246.0  1258.9  22521.2
    """

    table: pd.DataFrame
    best: dict[str, int]
    folds: pd.DataFrame
    _errors: pd.DataFrame

    @property
    def errors(self) -> pd.DataFrame:
        """Actual less forecast: one row per forecast, by time, and one column per order."""
        return self._errors

    def headline(self) -> Headline:
        picks: dict[int, list[str]] = {}
        for key, name in _NAMES.items():
            picks.setdefault(self.best[key], []).append(name)
        said = "; ".join(f"order {order} by {_listed(names)}" for order, names in picks.items())
        return Headline(
            f"{said[0].upper()}{said[1:]}.",
            f"The simplest within one paired standard error of the best cross-validated loss is "
            f"order {self.best['paired_se']}.",
        )

    def report(self) -> Report:
        marked = [(self.best[key], key.replace("cv", "cv_mse")) for key in _NAMES]
        table = Table(
            "Scores by order (lower is better)",
            self.table,
            formats=dict.fromkeys(CRITERIA, ",.1f"),
            marked=marked,
            caption=f"* the best. Cross-validation: {self.settings['cv']}, "
            f"{pluralise(len(self.folds), 'fold')}.",
        )
        marks = {
            "least": self.best["cv"],
            "simplest within one paired standard error": self.best["paired_se"],
        }
        curve = loss_curve(
            self.table["cv_mse"], self.table["cv_se"], self.best["cv"], marks, "order", "mse"
        )
        excess = self.table[list(CRITERIA)] - self.table[list(CRITERIA)].min()
        picks = pd.Series(0.0, index=sorted({self.best[name] for name in CRITERIA}))
        criteria = Chart(
            "Information criteria, less their minimum",
            [
                *(
                    Curve(_NAMES[name], excess[name], "dashed" if name == "aicc" else "curve")
                    for name in CRITERIA
                ),
                Curve("chosen", picks, "ring"),
            ],
            "Each criterion picks the order at which it touches zero. Gaps under 2 mean little.",
            "order",
            scale="symlog",
        )
        return Report("AR order", self.headline(), [criteria, curve, table], self.notes)


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def first_window(n: int, max_order: int) -> int:
    """A quarter of the rows, or five per lag if that is more, but at most two thirds."""
    require_order(max_order=max_order)
    return max(min(max(n // 4, 5 * max_order), 2 * n // 3), AR(max_order).min_rows + 2)


def select_order(y: TableLike, max_order: int = 12, *, cv: Any = None) -> OrderSelection:
    """Score the orders of an autoregression by information criteria and by cross-validation.

    Every order has an intercept. All are fitted on the same rows, both for the criteria and in each
    training window, so their scores can be compared.

    Parameters
    ----------
    y
        One series. It is modelled as it is, so turn prices into returns first.
    max_order
        The orders from 0 to this one are tried. It is at most 500, and y needs at least
        ``2 * max_order + 6`` rows.
    cv
        A splitter that trains on the past. By default every time after a first training window is
        forecast one step ahead. That window is a quarter of the rows, or five rows for each lag if
        that is more. It is at most two thirds of the rows, unless the largest order needs more.

    Returns
    -------
    OrderSelection
        The scores of every order, and the order that each method picks.

    Notes
    -----
    Each criterion is -2 log L plus a penalty. With n rows and k = order + 2 parameters, the penalty
    is 2k for AIC (Akaike 1974), 2k + 2k(k + 1) / (n - k - 1) for AICc (Hurvich and Tsai 1989),
    k log n for BIC (Schwarz 1978), and 2k log log n for HQIC (Hannan and Quinn 1979).

    If any method picks `max_order` itself, a note on the result suggests raising it.

    Examples
    --------
    >>> import backtest as bt
    >>> result = bt.select_order(bt.load_sample("nile"), max_order=4)
    >>> result.best
    {'aic': 2, 'aicc': 2, 'bic': 1, 'hqic': 2, 'cv': 2, 'one_se': 1, 'paired_se': 1}
    """
    require_order(max_order=max_order)
    target = target_and_features(y, None)[0]
    y, axis = one_series(target.values), target.axis
    if axis.n_rows > len(axis):
        raise DataError("y repeats some times, and an order is chosen for one series.", "Pass one.")
    values, largest = finite_values(y), AR(max_order)
    if len(values) < largest.min_rows + 4:
        fits = (len(values) - 6) // 2
        lower = Message("Lower ", Option("max_order"), f" to {fits}, or load more history.")
        raise DataError(
            f"y has {pluralise(len(values), 'row')}, and orders up to {max_order} need "
            f"{largest.min_rows + 4}.",
            lower if fits >= 0 else "Load more history.",
        )
    require_variation(values)
    if not 1e-100 < np.abs(values).max() < 1e100:
        raise DataError(
            f"y reaches {np.abs(values).max():.3g}, whose square is out of range.", "Rescale it."
        )
    if cv is None:
        cv = ExpandingWindow(first_window(len(values), max_order))

    checked = plan_folds(cv, axis, y, unbroken=True)
    plan = checked.plan
    rows, _ = plan.test.flatten()
    if len(rows) * (max_order + 1) > _MAX_FORECASTS:
        raise DataError(
            f"{max_order + 1} orders on these folds make {len(rows) * (max_order + 1):,} "
            f"forecasts; the limit is {_MAX_FORECASTS:,}.",
            Message("Lower ", Option("max_order"), ", or use a longer step."),
        )
    forecasts, more = _forecasts(values, plan, largest)
    errors = np.subtract(values[rows], forecasts, out=forecasts)
    horizon = int((plan.test.stop - plan.train.stop).max())
    scores, floor = score_orders(by_period(values, axis), max_order), rounding_floor(values)
    scores["cv_mse"] = np.maximum([np.square(e).mean() for e in errors], floor)

    def by_time(order: int) -> Floats:
        return np.maximum(mean_by(np.square(errors[order]), rows), floor)

    scores["cv_se"] = np.array([loss_error(by_time(at), horizon) for at in range(max_order + 1)])

    best = {name: int(scores[name].argmin()) for name in CRITERIA}
    for rule in RULES:
        name = "cv" if rule == "min" else rule
        best[name] = choose(scores["cv_mse"], scores["cv_se"], rule, by_time, horizon)
    if max_order and max_order in best.values():
        largest_tried = f"Order {max_order} is the largest tried. Raise "
        more.append(Note("warning", largest_tried, Option("max_order"), " to look further."))
    orders = pd.RangeIndex(max_order + 1, name="order")
    return OrderSelection(
        table=pd.DataFrame(scores, index=orders),
        best=best,
        folds=plan.table(),
        _errors=pd.DataFrame(errors.T, index=axis.at(rows), columns=orders, copy=False),
        notes=(*checked.notes, *gap_notes(axis, "y"), *more),
        settings={"max_order": max_order, "cv": model_name(cv), "data": fingerprint(y)},
    )


def _forecasts(values: Floats, plan: Plan, largest: AR) -> tuple[Floats, list[Note]]:
    """What the loop would give for each order up to the largest, fitted on the same rows as it."""
    y, periods = by_period(values, plan.axis), plan.axis.periods
    train, test = ((periods[w.start], periods[w.stop - 1] + 1) for w in (plan.train, plan.test))
    request = Request(*train, *train, *test)
    forecasts, notes = largest.forecast_windows(y, request, range(largest.order + 1))
    if plan.axis.has_gaps:
        forecasts = forecasts[:, ~np.isnan(y[request.targets()[1]])]
    if (bad := ~np.isfinite(forecasts).all(axis=0)).any():
        at = int(plan.test.flatten()[1][bad.argmax()])
        try:
            largest.training_values(y[train[0][at] : train[1][at]])
            raise FitError("Its forecast overflows.", "Shorten the horizon, or lower the order.")
        except (DataError, FitError) as error:
            raise in_fold(error, repr(largest), plan[at], plan) from None
    return forecasts, list(notes)
