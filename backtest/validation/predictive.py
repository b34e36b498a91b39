"""Strategies that trade on a model's predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from backtest.audit.functions.subject import Function, Subject
from backtest.audit.functions.table import table_of
from backtest.data import Column, DataLike, Dataset, Flags, Floats, Frame, abbreviate, private_copy
from backtest.errors import DataError, LeakageError, SettingsError, require_choice
from backtest.evaluation.predictions import require_finite_predictions
from backtest.linear.request import WindowBounds
from backtest.models.adapters import adapted
from backtest.models.batched import batch_of
from backtest.models.protocol import (
    FoldContext,
    Model,
    clone_model,
    fold_context,
    is_forecaster,
    is_pooled,
    model_name,
)
from backtest.notes import Note
from backtest.portfolio.settings import KINDS
from backtest.splits.purged import label_ends
from backtest.validation.context import current_trading_fold, kind_of, returns_of, row_by_row
from backtest.validation.features import (
    features_that_may_be_missing,
    past_warm_up,
    predicts_all,
    ranker_keywords,
)

# Each fit audits the features at this many cuts of the data. It is few, as every fold repeats it.
_CUTS_PER_FIT = 6
# What forecasters raise on too few rows.
_TOO_FEW_ROWS = (ValueError, IndexError)

_SKIPPED_ROWS = Note(
    "warning",
    "The estimator does not take missing values, so rows with a missing feature were neither "
    "fitted on nor predicted. In a panel, an asset is not held on such a row. To keep them, put an "
    "imputer in a pipeline, or use an estimator that takes NaN.",
)


@dataclass
class ForecastStrategy(Model):
    """A strategy that forecasts the next return at each close, and holds its sign.

    Pass it to `validate`, which fits it afresh in each fold. It trades the `close` column, or
    else every column with an equal share.

    Parameters
    ----------
    forecaster
        A forecaster of one series, such as ``AR(2)``. Each asset's returns get their own copy.
    kind
        What the data holds: "prices", "returns" or "excess_returns". Under `validate`, a fit on
        the run's data takes the run's `kind`.

    Attributes
    ----------
    models_
        After `fit`, the fitted forecaster of each asset.

    Notes
    -----
    Between fits, the forecaster is updated with the new returns. One that has no `update` is fitted
    again at every close, which is slow.

    Examples
    --------
    >>> import backtest as bt
    >>> bars = bt.load_sample("sp500").loc["2018"]
    >>> strategy = bt.ForecastStrategy(bt.AR(2)).fit(bars.loc[:"2018-06"])
    >>> strategy.weights(bars).tail(5).tolist()
    [1.0, 1.0, -1.0, -1.0, -1.0]
    """

    forecaster: Any
    kind: str = "prices"

    def __post_init__(self) -> None:
        require_choice(KINDS, kind=self.kind)
        self.forecaster = adapted(self.forecaster)
        if is_pooled(self.forecaster):
            raise SettingsError("ForecastStrategy fits each asset alone.", "Leave out pooled.")
        if not is_forecaster(self.forecaster) or isinstance(self.forecaster, type):
            raise SettingsError(
                "ForecastStrategy needs a forecaster, such as AR(2).",
                "For a regressor, use Lagged.",
            )

    def __repr__(self) -> str:
        return f"ForecastStrategy({model_name(self.forecaster)})"

    def fit(self, history: DataLike) -> Self:
        """Fit a forecaster to each asset's returns.

        Parameters
        ----------
        history
            The training rows. An asset with too short a history is left out, unless all are.

        Returns
        -------
        ForecastStrategy
            The strategy itself.
        """
        self.kind = kind_of(history, self.kind)
        table = returns_of(history, self.kind)
        longest = table.count().max()
        self.models_ = {}
        for name, returns in table.items():
            model = clone_model(self.forecaster)
            try:
                model.fit(returns.dropna())
            except _TOO_FEW_ROWS:
                if returns.count() == longest:
                    raise
            else:
                self.models_[name] = model
        return self

    @row_by_row
    def weights(self, history: DataLike, since: int = 0) -> Frame:
        """Give the weights at each close, each from the rows up to that close.

        Parameters
        ----------
        history
            The data up to the last close that needs a weight.
        since
            The position of the first row to forecast from. Earlier rows are left as NaN.

        Returns
        -------
        Series or DataFrame
            A Series for one asset, or a column for each of several. An asset keeps its weight on
            a bar without a return, and has NaN until it can be forecast.
        """
        signs = cast(Frame, np.sign(self._forecasts(history, since)))
        weights = signs.ffill() / len(self.models_)
        weights.iloc[:since] = np.nan
        return weights

    def _forecasts(self, history: DataLike, since: int) -> Frame:
        """Return the forecast of the next return at each close; NaN on a bar without a return."""
        returns = returns_of(history, self.kind)
        values = returns.to_numpy(float)
        forecasts = np.full(values.shape, np.nan)
        columns = returns.columns.get_indexer(pd.Index(list(self.models_), tupleize_cols=False))
        if (columns < 0).any():
            lacking = [name for name in self.models_ if name not in returns.columns]
            raise DataError(
                f"The strategy was fitted on {abbreviate(lacking)}, which this data lacks.",
                "Pass the same columns as to fit.",
            )
        for column, (name, fitted) in zip(columns, self.models_.items(), strict=True):
            has_return = ~np.isnan(values[:, column])
            own = pd.Series(values[has_return, column], returns.index[has_return], name=name)
            # An asset without a return at `since` still holds the weight of its last one.
            first = max(int(has_return[: since + 1].sum()) - 1, 0)
            forecasts[has_return, column] = _next_returns(self.forecaster, fitted, own, first)
        if values.shape[1] == 1:
            return pd.Series(forecasts[:, 0], returns.index, name=returns.columns[0])
        return pd.DataFrame(forecasts, returns.index, returns.columns)


def _next_returns(unfitted: Any, fitted: Any, returns: Column, first: int) -> Floats:
    """Forecast, at each row from `first` on, the return that follows it.

    Each forecast gets a copy of the rows up to its own. `fitted` is updated with them in place, or
    if it has no `update`, a copy of `unfitted` is fitted on them. Only a built-in model that has a
    batch for this gets all the rows at once. Rows before `first` are NaN, and so are leading rows
    too few to forecast from. A later failure is raised, as is one on all rows.
    """
    forecasts = np.full(len(returns), np.nan)
    forecasts[first:] = _forecasts_at_once(fitted, returns, first)
    is_made = np.isfinite(forecasts)
    first_made = int(is_made.argmax()) if is_made.any() else len(returns)
    has_started = False
    for row in (first + np.flatnonzero(~is_made[first:])).tolist():
        may_be_too_few = not has_started and row < min(first_made, len(returns) - 1)
        seen = private_copy(returns, range(row + 1))
        try:
            model = _brought_up_to(seen, unfitted, fitted)
        except _TOO_FEW_ROWS:
            if may_be_too_few:
                continue
            raise
        forecasts[row] = np.ravel(model.forecast(1))[0]
        if may_be_too_few and first == 0 and np.isnan(forecasts[row]):
            continue  # some forecasters answer NaN to too few rows
        require_finite_predictions(forecasts[row : row + 1])
        has_started = True
    return forecasts


def _forecasts_at_once(fitted: Any, returns: Column, first: int) -> Floats | float:
    """Return the forecasts from row `first` on, with NaN for those that must be made one by one."""
    values = returns.to_numpy(float)
    if not hasattr(fitted, "update") or first >= len(values) or not np.isfinite(values).all():
        return np.nan
    request = WindowBounds.at_origins(np.arange(first, len(values)) + 1, steps=1)
    batch = batch_of(fitted, "forecast_origins", values, request)
    return np.nan if batch is None else batch.values


def _brought_up_to(returns: Column, unfitted: Any, fitted: Any) -> Any:
    """Return a forecaster that continues these returns: `fitted` if it can be updated."""
    if hasattr(fitted, "update"):
        fitted.update(returns)
        return fitted
    model = clone_model(unfitted)
    model.fit(returns)
    return model


@dataclass
class EstimatorStrategy(Model):
    """A strategy that fits a scikit-learn estimator, and trades on its predictions.

    Pass it to `validate`, which fits it afresh in each fold.

    Parameters
    ----------
    estimator
        A classifier, a regressor, a ranker or a pipeline. Each fit takes a copy. A ranker, such as
        LightGBM's or XGBoost's, needs a panel, and gets one group for each time.
    features
        A function of the data that returns the features. Each fit audits it.
    label
        A function of the data that returns what is to be predicted, as for `make_table`.
    to_weights
        Turns a Series of predictions into weights. By default it takes their sign, so classes
        of 0 and 1, or False and True, mean flat and long. Probabilities are never negative, and
        must have a rule of their own, such as ``lambda p: 2 * p - 1``.
    method
        "predict", or "predict_proba" for the probabilities of the last class.

    Attributes
    ----------
    estimator_
        After `fit`, the fitted copy of the estimator.
    may_be_missing_
        After `fit`, the names of the features in which the estimator takes a missing value.

    Notes
    -----
    The label is computed from the training rows alone, and its last rows, which are not known
    yet, are dropped.

    The warm-up, before every feature has had a value, is neither fitted on nor predicted. An asset
    that lists later has as long a warm-up of its own, or less if its features are complete sooner.
    After that, an estimator that takes missing values gets the rows that have some. Each fit finds
    that out by trying. For any other estimator such rows are skipped, and `validate` notes it. A
    single asset then keeps its position, and an asset in a panel is not held.

    Examples
    --------
    >>> import backtest as bt
    >>> from sklearn.linear_model import LinearRegression
    >>> close = bt.load_sample("sp500").loc["2018", "close"]
    >>> strategy = bt.EstimatorStrategy(
    ...     LinearRegression(),
    ...     features=lambda close: close.pct_change(5),
    ...     label=lambda close: close.pct_change().shift(-1),
    ... )
    >>> strategy.fit(close.loc[:"2018-06"]).weights(close).tail(5).tolist()
    [1.0, 1.0, 1.0, -1.0, -1.0]
    """

    estimator: Any
    features: Function
    label: Function
    to_weights: Callable[[Any], Any] = np.sign
    method: str = "predict"

    def __post_init__(self) -> None:
        require_choice(("predict", "predict_proba"), method=self.method)
        if self.method == "predict_proba" and self.to_weights is np.sign:
            raise SettingsError(
                "The sign of a probability is always 1, so this strategy would always be long.",
                "Give to_weights, as in to_weights=lambda p: 2 * p - 1.",
            )
        if isinstance(self.estimator, type) or not hasattr(self.estimator, self.method):
            raise SettingsError(
                f"EstimatorStrategy needs an estimator that has {self.method}.",
                "Pass one such as LogisticRegression().",
            )

    def __repr__(self) -> str:
        return f"EstimatorStrategy({type(self.estimator).__name__})"

    def fit(self, history: DataLike) -> Self:
        """Audit the features, and fit a copy of the estimator.

        Parameters
        ----------
        history
            The training rows.

        Returns
        -------
        EstimatorStrategy
            The strategy itself.
        """
        data = Dataset.of(history)
        table = table_of(
            data,
            self.features,
            self.label,
            cuts=_CUTS_PER_FIT,
            seed=0,
            n_jobs=1,
            bounded=False,
            past_warm_up=partial(past_warm_up, data=data),
        )
        # A `Tuned` estimator reads from the context which rows its inner folds must purge.
        with fold_context(FoldContext(label_ends=partial(label_ends, table.label_end))):
            self._fit_estimator(table.X, table.y)
        if len(self.may_be_missing_) < table.X.shape[1]:
            current_trading_fold().has_notes_on_weights = True
        return self

    def _fit_estimator(self, X: pd.DataFrame, y: Column) -> None:
        """Fit on all the rows if the estimator takes them, and otherwise on the complete ones."""
        is_complete = X.notna().all(axis=1).to_numpy()
        if is_complete.all():
            self.estimator_ = self._fitted_copy(X, y)
        elif not self._try_to_fit_with_missing(X, y, is_complete):
            self.estimator_ = self._fitted_copy(X[is_complete], y[is_complete])
            self.may_be_missing_: tuple[Any, ...] = ()
            current_trading_fold().notes.append(_SKIPPED_ROWS)
            return
        self.may_be_missing_ = features_that_may_be_missing(self._predicted, X)

    def _try_to_fit_with_missing(self, X: pd.DataFrame, y: Column, is_complete: Flags) -> bool:
        """Fit on all the rows, and return whether the estimator then predicts the incomplete ones.

        If no row is complete, there is nothing to fall back on, and a failure is raised.
        """
        try:
            self.estimator_ = self._fitted_copy(X, y)
        except Exception as error:
            if isinstance(error, LeakageError) or not is_complete.any():
                raise
            return False  # an error with another cause comes again on the complete rows
        return predicts_all(self._predicted, X[~is_complete]) or not is_complete.any()

    def _fitted_copy(self, X: pd.DataFrame, y: Column) -> Any:
        estimator = clone_model(self.estimator)
        estimator.fit(X, y, **ranker_keywords(estimator, X))
        return estimator

    def _predicted(self, X: pd.DataFrame) -> Column:
        """Return the fitted estimator's answer for each row. Of several columns it is the last."""
        answers = np.asarray(getattr(self.estimator_, self.method)(X))
        return pd.Series(answers.reshape(len(X), -1)[:, -1], X.index)

    def predict(self, history: DataLike) -> Column:
        """Give the predictions that `weights` turns into weights.

        Parameters
        ----------
        history
            The data up to the last close that needs a prediction.

        Returns
        -------
        Series
            By time, or for a panel by (time, id). With "predict_proba" they are the probabilities
            of the last class. The warm-up has no rows in it, and neither has a row with a missing
            feature that the estimator cannot take. Rows that it was fitted on are in sample.
        """
        if self.method == "predict_proba" and len(self.estimator_.classes_) < 2:
            raise DataError(
                "The training window has labels of one class only, so no other has a probability.",
                "Lengthen the window.",
            )
        subject = Subject.of(self.features, history)
        X = subject.output(self.features(history), subject.data.last).frame
        is_warm = past_warm_up(X, subject.data)
        is_required = ~X.columns.isin(self.may_be_missing_)
        is_usable = is_warm & X.notna().to_numpy()[:, is_required].all(axis=1)
        usable = X[is_usable]
        if len(usable) < is_warm.sum():
            current_trading_fold().notes.append(_SKIPPED_ROWS)
        if usable.empty:
            raise DataError(
                "No row has the features that the estimator needs.", "Pass more history."
            )
        return self._predicted(usable)

    def weights(self, history: DataLike) -> object:
        """Turn the predictions of `predict` into weights.

        Parameters
        ----------
        history
            The data up to the last close that needs a weight.

        Returns
        -------
        Series
            What `to_weights` makes of the predictions.
        """
        predictions = self.predict(history).infer_objects()
        if self.to_weights is np.sign and predictions.dtype.kind not in "biuf":
            raise SettingsError(
                f"The estimator predicts classes such as {predictions.iloc[0]!r}, which have no "
                f"sign.",
                "Give to_weights, as in to_weights=lambda p: p.map({'up': 1, 'down': -1}).",
            )
        try:
            weights = self.to_weights(predictions)
        except TypeError:
            if predictions.dtype.kind != "b":
                raise
            # numpy has no sign or difference of True and False, which stand for 1 and 0.
            weights = self.to_weights(predictions.astype(int))
        if isinstance(weights, np.ndarray):
            return pd.Series(weights, predictions.index)
        return weights
