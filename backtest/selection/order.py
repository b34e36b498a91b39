"""Choose the order of an autoregression."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from backtest.data import (
    Floats,
    Ints,
    TableLike,
    TimeAxis,
    fingerprint,
    finite_values,
    one_series,
    pluralise,
    require_variation,
)
from backtest.errors import BacktestError, DataError, FitError
from backtest.evaluation.loop import in_fold
from backtest.evaluation.panel import by_period, gap_notes
from backtest.evaluation.plan import plan_folds
from backtest.evaluation.problem import target_and_features
from backtest.linear.request import WindowBounds
from backtest.models.ar import AR, require_order, rounding_floor, score_orders
from backtest.models.protocol import model_name
from backtest.notes import Message, Note, Option
from backtest.report.charts import Chart, Curve, Style
from backtest.report.parts import Headline, Report, Table
from backtest.report.result import Result
from backtest.selection.rules import RULES, choose, loss_curve, loss_error
from backtest.splits.forward import ExpandingWindow
from backtest.splits.plan import Plan, Windows
from backtest.splits.splitter import SplitterLike
from backtest.stats.criteria import CRITERIA
from backtest.stats.serial import mean_by

_NAMES = {"aic": "AIC", "aicc": "AICc", "bic": "BIC", "hqic": "HQIC", "cv": "cross-validation"}
# All the forecasts are held at once, at eight bytes each.
_MAX_FORECASTS = 400_000_000
# Beyond what the largest order needs, there must be two rows more to train on and two to test.
_SPARE_TRAINING_ROWS = 2
_SPARE_ROWS = 4
# By default the first window has this many rows for each lag, so that no order starts overfitted.
_ROWS_PER_LAG = 5
# The fits sum the squares of y, and a float lies between 1e-308 and 1e308.
_SMALLEST_VALUE = 1e-100
_LARGEST_VALUE = 1e100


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
        parts = [f"order {order} by {_join_with_and(names)}" for order, names in picks.items()]
        sentence = "; ".join(parts)
        return Headline(
            f"{sentence[0].upper()}{sentence[1:]}.",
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
        return Report(
            "AR order", self.headline(), [self._criteria_chart(), curve, table], self.notes
        )

    def _criteria_chart(self) -> Chart:
        criteria = self.table[list(CRITERIA)]
        excess = criteria - criteria.min()
        curves = []
        for name in CRITERIA:
            # AICc lies almost on AIC, and would hide it.
            style: Style = "dashed" if name == "aicc" else "curve"
            curves.append(Curve(_NAMES[name], excess[name], style))
        picks = sorted({self.best[name] for name in CRITERIA})
        curves.append(Curve("chosen", pd.Series(0.0, index=picks), "ring"))
        return Chart(
            "Information criteria, less their minimum",
            curves,
            "Each criterion picks the order at which it touches zero. Gaps under 2 mean little.",
            "order",
            scale="symlog",
        )


def _join_with_and(names: list[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def first_window(n_rows: int, max_order: int) -> int:
    """Return the number of rows in the first training window, where the user names none.

    It is a quarter of the rows, or five for each lag if that is more, but at most two thirds of the
    rows. It is never less than the largest order needs with two rows to spare, even if `n_rows` is
    less than that.
    """
    require_order(max_order=max_order)
    wanted = max(n_rows // 4, _ROWS_PER_LAG * max_order)
    most = 2 * n_rows // 3
    least = AR(max_order).min_rows + _SPARE_TRAINING_ROWS
    return max(min(wanted, most), least)


def select_order(
    y: TableLike, max_order: int = 12, *, cv: SplitterLike | None = None
) -> OrderSelection:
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
    target, _ = target_and_features(y, None)
    series = one_series(target.values)
    axis = target.axis
    if axis.n_rows > len(axis):
        raise DataError(
            "y repeats some times, and an order is chosen for one series.",
            "Pass one series; for many, use select with AR models.",
        )
    values = finite_values(series)
    _require_usable(values, max_order)
    if cv is None:
        cv = ExpandingWindow(first_window(len(values), max_order))

    checked = plan_folds(cv, axis, series, unbroken=True)
    plan = checked.plan
    rows, _ = plan.test.flatten()
    _require_few_forecasts(len(rows), max_order)
    forecasts, notes = _forecasts(values, plan, AR(max_order))
    errors = np.subtract(values[rows], forecasts, out=forecasts)  # in place, since it may be large

    # Below this floor a squared error is rounding, which must not decide between perfect fits.
    floor = rounding_floor(values)
    horizon = int((plan.test.stop - plan.train.stop).max())
    orders = pd.RangeIndex(max_order + 1, name="order")

    def losses_by_time(order: int) -> Floats:
        return np.maximum(mean_by(np.square(errors[order]), rows), floor)

    scores = score_orders(by_period(values, axis), max_order)
    scores["cv_mse"] = np.maximum([np.square(errors[order]).mean() for order in orders], floor)
    scores["cv_se"] = np.array([loss_error(losses_by_time(order), horizon) for order in orders])

    best = {name: int(scores[name].argmin()) for name in CRITERIA}
    for rule in RULES:
        name = "cv" if rule == "min" else rule
        best[name] = choose(scores["cv_mse"], scores["cv_se"], rule, losses_by_time, horizon)
    if max_order and max_order in best.values():
        largest_tried = f"Order {max_order} is the largest tried. Raise "
        notes.append(Note("warning", largest_tried, Option("max_order"), " to look further."))
    return OrderSelection(
        table=pd.DataFrame(scores, index=orders),
        best=best,
        folds=plan.table(),
        _errors=pd.DataFrame(errors.T, index=axis.at(rows), columns=orders, copy=False),
        notes=(*checked.notes, *gap_notes(axis, "y"), *notes),
        settings={"max_order": max_order, "cv": model_name(cv), "data": fingerprint(series)},
    )


def _require_usable(values: Floats, max_order: int) -> None:
    """Refuse a series that is too short for the largest order, constant, or out of range."""
    n_needed = AR(max_order).min_rows + _SPARE_ROWS
    if len(values) < n_needed:
        # Each lag takes two rows: one that it reaches back to, and one for its coefficient.
        largest_possible = (len(values) - AR(0).min_rows - _SPARE_ROWS) // 2
        remedy = "Load more history."
        if largest_possible >= 0:
            remedy = Message(
                "Lower ", Option("max_order"), f" to {largest_possible}, or load more history."
            )
        raise DataError(
            f"y has {pluralise(len(values), 'row')}, and orders up to {max_order} need {n_needed}.",
            remedy,
        )
    require_variation(values)
    largest = np.abs(values).max()
    if not _SMALLEST_VALUE < largest < _LARGEST_VALUE:
        raise DataError(f"y reaches {largest:.3g}, whose square is out of range.", "Rescale it.")


def _require_few_forecasts(n_test_rows: int, max_order: int) -> None:
    n_orders = max_order + 1
    n_forecasts = n_test_rows * n_orders
    if n_forecasts > _MAX_FORECASTS:
        raise DataError(
            f"{n_orders} orders on these folds make {n_forecasts:,} forecasts; the limit is "
            f"{_MAX_FORECASTS:,}.",
            Message("Lower ", Option("max_order"), ", or use a longer step."),
        )


def _forecasts(values: Floats, plan: Plan, largest: AR) -> tuple[Floats, list[Note]]:
    """Forecast every fold with each order up to the largest, all fitted on the same rows.

    The result has a row for each order and a column for each test row. It is what the fold loop
    would give, computed at once by the kernel.

    A forecast that is not finite raises an error, which names the first fold that has one.
    """
    y = by_period(values, plan.axis)
    train = _in_periods(plan.train, plan.axis)
    test = _in_periods(plan.test, plan.axis)
    # Each fold is fitted anew, so the window that is fitted is also the one that is seen.
    request = WindowBounds(*train, *train, *test)
    forecasts, notes, *_ = largest.forecast_nested(y, request, range(largest.order + 1))
    if plan.axis.has_gaps:  # the kernel forecasts the missing periods too
        _, periods = request.targets()
        forecasts = forecasts[:, ~np.isnan(y[periods])]

    has_failed = ~np.isfinite(forecasts).all(axis=0)
    if has_failed.any():
        _, folds = plan.test.flatten()
        fold = int(folds[has_failed.argmax()])
        starts, stops = train
        error = _why_it_fails(largest, y[starts[fold] : stops[fold]])
        raise in_fold(error, repr(largest), plan[fold], plan)
    return forecasts, list(notes)


def _in_periods(windows: Windows, axis: TimeAxis) -> tuple[Ints, Ints]:
    """Return each window's first period, and the period after its last, for slicing.

    `windows` counts rows, while periods count the missing ones too.
    """
    return axis.periods[windows.start], axis.periods[windows.stop - 1] + 1


def _why_it_fails(model: AR, window: Floats) -> BacktestError:
    """The model's own objection to a training window. If it has none, its forecast overflowed."""
    try:
        model.training_values(window)
    except (DataError, FitError) as error:
        return error
    return FitError("Its forecast overflows.", "Shorten the horizon, or lower the order.")
