"""A model that averages the predictions of several others, which are its *members*."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from backtest.data import PANDAS, Floats, TableLike, abbreviate, pluralise, private_copy, to_pandas
from backtest.errors import DataError, FitError, SettingsError, require_choice
from backtest.evaluation.pipelines import classifies
from backtest.linear.request import WindowBounds
from backtest.models.adapters import adapted
from backtest.models.batched import Batch, BatchMethod, batch_of
from backtest.models.fitting import fit_weighted, tags_of, weight_keyword
from backtest.models.per_series import PerSeries
from backtest.models.protocol import (
    Candidates,
    Model,
    bridges_gaps,
    clone_model,
    current_fold,
    is_baseline,
    is_forecaster,
    is_pooled,
    model_name,
    too_short,
    uses_features,
)
from backtest.selection.comparable import on_shared_points
from backtest.selection.rules import Scoreboard
from backtest.selection.tuned import Tuned
from backtest.splits.forward import LastFolds
from backtest.stats.coverage import Quantiles
from backtest.stats.losses import LOSSES
from backtest.stats.recent import next_weights

# "recent" weights rest on the errors at this many of a window's last times. More would steady the
# weights, and each costs every member a forecast in every fit.
_RECENT_TIMES = 30
# Over those times a member is fitted this often. Fresher parameters would cost more fits.
_RECENT_REFIT = 10
# A fit on much less than the window is another model, so at most one time in so many is held out.
_HELD_OUT_ONE_IN = 3
# Losses at a single time cannot be scored against one another.
_FEWEST_TIMES = 2


@dataclass(eq=False, repr=False)
class Combination(Model):
    """A model whose prediction is a weighted mean of the predictions of several others.

    It is a forecaster or an estimator, as its members are.

    Parameters
    ----------
    models
        The members, in a list or in a dict by label. They must be all forecasters or all
        regressors. Beside a pooled or joint forecaster, such as a VAR, any other is fitted on each
        series by itself.
    weights
        "equal", or "recent" for more weight on the members whose latest squared errors were lower.

    Attributes
    ----------
    models_
        The fitted members, by label. Those of a list are labelled by their positions. Beside a
        pooled member, one of a single series has a `models_` of its own, with its fits by id.
    weights_
        A Series of the members' weights by label, which sum to 1.

    Notes
    -----
    For "recent", each fit walks the members through the last 30 times of its own training rows, or
    the last third if that is less. They predict one step ahead, and are fitted every 10 times, or
    every time if one of them cannot `update`. If the rows are too few, the weights are equal and a
    warning says so. With `refit` above 1, the weights stay as they are between fits. Outside
    `evaluate`, a regressor's labels are taken to be known at their own rows.

    If every member has quantiles of its own, they are averaged with the same weights. Otherwise the
    quantiles come from the combination's earlier errors. A member that takes no features gets none.

    Examples
    --------
    >>> import backtest as bt
    >>> bt.Combination([bt.Naive(), bt.Mean()]).fit([1, 2, 6]).forecast(2).tolist()
    [4.5, 4.5]
    >>> recent = bt.Combination({"mean": bt.Mean(), "ar": bt.AR(2)}, weights="recent")
    >>> recent.fit(bt.load_sample("sunspots")).weights_.round(2).to_dict()
    {'mean': 0.0, 'ar': 1.0}
    """

    models: Sequence[Any] | Candidates
    weights: str = "equal"

    def __post_init__(self) -> None:
        if isinstance(self.models, Mapping):
            self.models = {label: adapted(model) for label, model in self.models.items()}
        elif isinstance(self.models, list | tuple):
            self.models = list(map(adapted, self.models))
        if not isinstance(self.models, list | dict) or not self.models:
            raise SettingsError(
                "Combination takes a list or a dict of one or more models.",
                "Write it as in Combination([AR(2), Naive()]).",
            )
        require_choice(("equal", "recent"), weights=self.weights)
        for member in self._as_given.values():
            _require_averageable(member)
        _require_one_kind(list(self._as_given.values()))

    def __repr__(self) -> str:
        names = list(self.models)
        if not isinstance(self.models, Mapping):
            names = list(map(model_name, self.models))
        weights = "" if self.weights == "equal" else f", weights={self.weights!r}"
        return f"Combination({abbreviate(names, 4)}{weights})"

    @property
    def _as_given(self) -> dict[Hashable, Any]:
        """The user's models by label."""
        if isinstance(self.models, Mapping):
            return dict(self.models)
        return dict(enumerate(self.models))

    @property
    def _members(self) -> dict[Hashable, Any]:
        """The unfitted members by label. If one is pooled, all are made to take a whole panel."""
        members = self._as_given
        if not self.pooled:
            return members
        return {label: one if is_pooled(one) else PerSeries(one) for label, one in members.items()}

    @property
    def bridges_gaps(self) -> bool:
        return all(map(bridges_gaps, self._members.values()))

    @property
    def uses_features(self) -> bool:
        return any(map(uses_features, self._members.values()))

    @property
    def is_baseline(self) -> bool:
        return all(map(is_baseline, self._members.values()))

    @property
    def pooled(self) -> bool:
        return any(map(is_pooled, self._as_given.values()))

    def fit(
        self,
        first: Any = None,
        second: Any = None,
        /,
        *,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Fit every member on all the rows given, and set their weights.

        By position it takes (y, X) if the members are forecasters, and (X, y) if they are
        estimators. Either may be given by keyword instead.
        """
        forecasts = is_forecaster(self)
        if not forecasts:
            first, second = second, first
        y = y if first is None else first
        X = X if second is None else second

        self.models_ = clone_model(self._members)
        for member in self.models_.values():
            weights = None if sample_weight is None else np.array(sample_weight)
            if forecasts:
                keywords = {} if weights is None else {weight_keyword(member): weights}
                member.fit(_copy(y), *_features_for(member, X), **keywords)
            else:
                fit_weighted(member, _copy(X), _copy(y), weights)
        labels = pd.Index(list(self.models_), tupleize_cols=False)
        self.weights_ = pd.Series(self._weights(y, X, sample_weight), labels, name="weight")
        return self

    def _weights(self, y: Any, X: Any, sample_weight: Any) -> Floats:
        n_members = len(self.models)
        equal = np.full(n_members, 1 / n_members)
        if self.weights == "equal" or n_members == 1:
            return equal
        try:
            return next_weights(self._recent_losses(y, X, sample_weight))
        except DataError as error:
            text = f"The weights are equal, for want of recent errors. {error.problem}"
            warnings.warn(text, stacklevel=3)
            return equal

    def _recent_losses(self, y: Any, X: Any, sample_weight: Any) -> Floats:
        """Return the out-of-sample squared errors at the last times of y, by time and member."""
        n_times = y.index.get_level_values(0).nunique() if isinstance(y, PANDAS) else len(y)
        n_held_out = min(_RECENT_TIMES, n_times // _HELD_OUT_ONE_IN)
        if n_held_out < _FEWEST_TIMES:
            raise too_short(self, pluralise(_FEWEST_TIMES * _HELD_OUT_ONE_IN, "row"))

        fold = current_fold()
        # `Tuned` cuts inner folds from a training window, with the purge and the gaps of the outer.
        if not is_forecaster(self):
            block = min(n_held_out, _RECENT_REFIT)
            blocks = LastFolds(n_held_out // block, block)
            inner = Tuned(self._members, cv=blocks, label_end=None if fold.label_ends else 0)
            return _inner_losses(inner, y, X, sample_weight)

        inner = Tuned(self._members, cv=LastFolds(n_held_out, 1))
        if X is not None and fold.known_ahead is None and self.uses_features:
            # Outside a fold the members regress on every column, so they must here too.
            inner = replace(inner, known_ahead=list(pd.DataFrame(to_pandas(X)).columns))
        try:
            return _inner_losses(replace(inner, refit=_RECENT_REFIT), y, X, sample_weight)
        except SettingsError:  # some member cannot update; any other cause is raised again
            return _inner_losses(inner, y, X, sample_weight)

    def _update(self, y: TableLike, X: TableLike | None = None) -> Self:
        """Show every member a new window. Their parameters and their weights stay as they are."""
        for member in self.models_.values():
            member.update(_copy(y), *_features_for(member, X))
        return self

    def _forecast(self, steps: int, X: TableLike | None = None) -> Floats | pd.DataFrame:
        """Return a value for each step, or from pooled members a frame by step and series."""
        forecasts = [one.forecast(steps, *_features_for(one, X)) for one in self.models_.values()]
        if not self.pooled:
            return self._mean([np.ravel(one) for one in forecasts], (steps,))
        return self._mean_by_series(forecasts)

    def _forecast_quantiles(
        self, steps: int, quantiles: Quantiles, X: TableLike | None = None
    ) -> Floats | pd.DataFrame | None:
        """Average the members' own quantiles by step and level. Return None if any has none."""
        tables = []
        for member in self.models_.values():
            table = member.forecast_quantiles(steps, quantiles, *_features_for(member, X))
            if table is None:
                return None
            tables.append(table)
        if self.pooled:
            return self._mean_by_series(tables)
        return self._mean(tables, (steps, len(quantiles)))

    def _predict(self, X: TableLike) -> Floats:
        predictions = [np.ravel(member.predict(_copy(X))) for member in self.models_.values()]
        return self._mean(predictions, (np.shape(X)[0],))

    def _mean_by_series(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """Average one frame from each pooled member. A series that any leaves out gets NaN."""
        first = tables[0]
        aligned = [table.reindex(columns=first.columns) for table in tables]
        return pd.DataFrame(self._mean(aligned, first.shape), first.index, first.columns)

    def _mean(self, outputs: Sequence[Any], shape: tuple[int, ...]) -> Floats:
        """Return the weighted mean of one output from each member. Each must have this shape."""
        for member, output in zip(self.models_.values(), outputs, strict=True):
            if np.shape(output) != shape:
                raise FitError(
                    f"The member {model_name(member)} gave the shape {np.shape(output)}, where "
                    f"{shape} was due.",
                    "Return one value for each step or row.",
                )
        stacked = np.array(outputs, dtype=float)
        return np.asarray(np.average(stacked, axis=0, weights=self.weights_.to_numpy()))

    def forecast_windows(self, y: Floats, request: WindowBounds) -> Batch | None:
        """Forecast all the folds at once, if the weights are equal and every member can."""
        if self.weights != "equal":
            return None
        members = list(self._members.values())
        return _mean_batch(members, np.ones(len(members)), "forecast_windows", y, request)

    def forecast_origins(self, y: Floats, request: WindowBounds) -> Batch | None:
        members = list(self.models_.values())
        return _mean_batch(members, self.weights_.to_numpy(), "forecast_origins", y, request)

    def __getattr__(self, name: str) -> Any:
        """Offer just the methods that all the members have, since those tell a model's kind."""
        is_averaged = name in ("forecast", "forecast_quantiles", "update", "predict")
        if is_averaged and all(hasattr(member, name) for member in self._members.values()):
            return getattr(self, f"_{name}")
        return super().__getattr__(name)

    def __sklearn_tags__(self) -> Any:
        return tags_of(next(iter(self._members.values())))


def _mean_batch(
    members: Sequence[Any], weights: Floats, method: BatchMethod, y: Floats, request: WindowBounds
) -> Batch | None:
    """Return the weighted mean of a batch from each member, or None if one of them gives none."""
    batches = []
    for member in members:
        batch = batch_of(member, method, y, request)
        if batch is None:
            return None
        batches.append(batch)
    values = np.average([batch.values for batch in batches], axis=0, weights=weights)
    notes = tuple(note for batch in batches for note in batch.notes)
    quantiles = [batch.quantiles for batch in batches if batch.quantiles is not None]
    if len(quantiles) < len(batches):
        return Batch(values, notes)
    return Batch(values, notes, np.average(quantiles, axis=0, weights=weights))


def _inner_losses(inner: Tuned, y: Any, X: Any, sample_weight: Any) -> Floats:
    """Fit `inner`, and return the mean squared errors in its folds, by time and candidate."""
    inner.fit(X=X, y=y, sample_weight=sample_weight)
    runs, _ = on_shared_points(inner.selection_.evaluations)
    return Scoreboard.of(runs, LOSSES["mse"]).by_time.to_numpy()


def _require_averageable(member: Any) -> None:
    """Refuse a class, an object that is no model, and a classifier."""
    if isinstance(member, type):
        raise SettingsError(
            f"The member {member.__name__} is a class.",
            f"Pass a model, not its class: {member.__name__}(...).",
        )
    if not hasattr(member, "fit") or not (is_forecaster(member) or hasattr(member, "predict")):
        raise SettingsError(
            f"A member needs fit and forecast, or fit and predict; {type(member).__name__} has "
            f"neither pair.",
            "Pass unfitted models, as in Combination([AR(2), Naive()]).",
        )
    if not is_forecaster(member) and classifies(member, pd.Series(dtype=float)):
        raise SettingsError(
            f"The member {model_name(member)} is a classifier, and classes have no mean.",
            "Use scikit-learn's VotingClassifier.",
        )


def _require_one_kind(members: Sequence[Any]) -> None:
    """Refuse forecasters beside estimators, and name both."""
    forecasters = [model_name(member) for member in members if is_forecaster(member)]
    estimators = [model_name(member) for member in members if not is_forecaster(member)]
    if forecasters and estimators:
        raise SettingsError(
            f"The members must be all forecasters or all estimators, and {forecasters[0]} is a "
            f"forecaster while {estimators[0]} is an estimator.",
            f"Make each estimator a forecaster, as in Lagged({estimators[0]}, lags=2).",
        )


def _features_for(forecaster: Any, X: TableLike | None) -> tuple[TableLike, ...]:
    """Return a copy of X in a tuple, or an empty one if there is no X or the model takes none."""
    if X is None or not uses_features(forecaster):
        return ()
    return (_copy(X),)


def _copy(table: Any) -> Any:
    """Copy a table for one member, so that what it overwrites does not reach the next."""
    if isinstance(table, list | tuple | range):
        return list(table)
    return private_copy(table, range(np.shape(table)[0]))
