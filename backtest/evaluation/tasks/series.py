"""What the two kinds of forecaster share: the one fitted on each series, and the pooled one.

Their folds count the *items* of a `Panel`, which are the target's values, series after series. An
*entry* is one series in one fold. Its *origin* is its last training item, and a *horizon* counts
the periods after that.
"""

import math
import warnings
from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from backtest.data import (
    Flags,
    Floats,
    Ints,
    TableLike,
    TimedTable,
    Times,
    abbreviate,
    pluralise,
    require_variation,
)
from backtest.errors import DataError, SettingsError
from backtest.evaluation import guard
from backtest.evaluation.intervals import Errors, EvidenceKeys
from backtest.evaluation.panel import Panel, SeriesFolds, gap_notes
from backtest.evaluation.predictions import Predictions
from backtest.evaluation.problem import Problem
from backtest.evaluation.tasks.base import Task
from backtest.evaluation.tasks.future import StepsAhead, coming_columns
from backtest.models.protocol import is_pretrained, model_name, uses_features
from backtest.notes import Message, Note, Option
from backtest.splits.plan import Windows
from backtest.stats.coverage import column_names

# Each of many series may have a gap or a warning. This many are told of.
_MOST_NOTES = 3
# A rehearsal forecasts this many rows, or enough for two errors beyond the outermost quantile.
_REHEARSED_ROWS = 60
_ERRORS_IN_THE_TAIL = 2
# It tries for this many errors at the longest horizon.
_AT_LONGEST_HORIZON = 10
# It fits at least this often, or a short window might have no room for a single round.
_LONGEST_REFIT = 10


class Points(NamedTuple):
    """What `Panel.points` gives for some folds."""

    folds: SeriesFolds
    columns: dict[str, Any]
    order: Ints


@dataclass(frozen=True, eq=False)
class SeriesTask(Task):
    """A forecaster on some folds. It sees no test row, but for the columns known ahead."""

    future: StepsAhead | None = None
    """What is to be forecast, where that lies past the data."""
    shared_points: Points | None = None
    """Those of another task on the same problem. They serve only the folds that they are of."""

    forecasts: ClassVar[bool] = True

    @classmethod
    def require_usable(cls, model: Any, problem: Problem) -> None:
        name = type(model).__name__
        _require_columns(problem.X, problem.known_ahead)
        if problem.method != "predict":
            raise SettingsError(
                f"{name} is a forecaster and has no probabilities.", "Drop method=."
            )
        if problem.weighting and problem.weighting.values is None:
            raise SettingsError(
                "Only an estimator can be weighted by uniqueness, and this is a forecaster.",
                "Make the table without sample_weight.",
            )
        if problem.refit > 1 and not (hasattr(model, "update") or is_pretrained(model)):
            raise SettingsError(
                Message(
                    Option("refit", problem.refit),
                    f" needs {model_name(model)} to have update(y, X=None), which takes new "
                    f"history under the old parameters.",
                ),
                Message(
                    "Use ", Option("refit", 1), "; or, if the model is your own, add that method."
                ),
            )

    @property
    def panel(self) -> Panel:
        return self.problem.panel

    @property
    def X(self) -> TimedTable | None:
        """The features, or None for a model that has no use for any."""
        return self.problem.X if uses_features(self.model) else None

    @property
    def known_ahead(self) -> tuple[Hashable, ...]:
        return self.problem.known_ahead if self.X else ()

    def check_data(self) -> list[Note]:
        panel = self.panel
        panel.require_forecastable()
        require_variation(panel.values)
        if self.known_ahead:
            copies = self.problem.copies_of_target
            guard.require_no_copy_of_target(copies, self.name, self.checked.plan)
        notes = [] if self.problem.X is None else [self._note_on_features()]
        if is_pretrained(self.model):
            text = f"Unchecked: {self.name} is pretrained, and may have learned from the test rows."
            notes.append(Note("unchecked", text))
        for series in np.flatnonzero(panel.have_gaps)[:_MOST_NOTES].tolist():
            notes += gap_notes(panel.one(series).axis, panel.name(series))
        return notes

    def _note_on_features(self) -> Note:
        """Say which columns of X the model saw after each origin."""
        ahead = self.problem.known_ahead
        if ahead and not self.known_ahead:
            text = f"{self.name} ignores {abbreviate(ahead)}, since it takes no features."
            return Note("method", text)
        given = f"{abbreviate(ahead)}, taken as known ahead" if ahead else "no column"
        text = (
            f"After each origin the forecaster was given {given}; built-in models use no other "
            f"columns, except those whose past they are told to lag."
        )
        revisions = self.problem.revisions
        if revisions is not None:
            assert self.problem.X is not None
            plain = [name for name in self.problem.X.values if name not in revisions.features]
            if plain:
                text = f"{abbreviate(plain)} in X was taken as on time and never revised. {text}"
        elif not self.problem.audited:
            text = f"X was taken as given. {text}"
        return Note("assumed", text)

    def all_folds(self) -> SeriesFolds:
        return self.panel.folds(self.checked)

    @cached_property
    def start_late(self) -> Flags:
        sizes = self.folds.train.sizes
        has_own_windows = self.checked.per_series is not None or not self.folds.test.sizes.any()
        if has_own_windows:  # then the longest series says how long one should be
            return np.asarray(sizes < sizes.max())
        train = self.checked.plan.train
        axis = self.problem.axis
        n_times = axis.positions_at(train.stop - 1) - axis.positions_at(train.start) + 1
        return np.asarray(sizes < n_times[self.folds.fold])

    def blank_predictions(self) -> Predictions:
        """Room for each entry's predictions: one for each test item, or for each coming step."""
        sizes = self.folds.test.sizes
        if self.future:
            sizes = np.full(len(self.folds), self.future.n_steps)
        return Predictions(self.folds, sizes, len(self.problem.quantiles))

    def ids_of(self, entries: Ints) -> "pd.Index[Any] | None":
        ids = self.panel.ids
        return None if ids is None else ids.take(self.folds.series[entries])

    # The results

    @cached_property
    def points(self) -> Points:
        if self.shared_points and self.shared_points.folds is self.folds:
            return self.shared_points
        revisions = self.problem.revisions
        outcomes = self.panel.values if revisions is None else revisions.outcomes
        return Points(self.folds, *self.panel.points(self.folds, outcomes))

    def table(self, made: Predictions) -> pd.DataFrame:
        _, points, rows = self.points
        columns = {name: column.copy() for name, column in points.items()}
        columns |= self._predicted_columns(made, rows)
        if self.problem.fallback is not None:
            columns["fallback"] = np.isin(made.entries[rows], list(made.replaced))
        table = pd.DataFrame(columns, copy=False)
        if made.is_made.all():
            return table
        return table[made.is_made[made.entries[rows]]].reset_index(drop=True)

    def _predicted_columns(self, made: Predictions, rows: Ints) -> dict[str, Floats]:
        quantiles = zip(column_names(self.problem.quantiles), made.quantiles[rows].T, strict=True)
        return {"predicted": made.values[rows, 0], **dict(quantiles)}

    def remarks(self, made: Predictions) -> list[Note]:
        """The run's notes. Each of many series may warn, so only a few warnings are kept."""
        warned = [note for note in dict.fromkeys(made.notes) if note.kind == "warning"]
        notes = self._left_out(made)
        notes += [note for note in made.notes if note.kind != "warning"]
        notes += warned[:_MOST_NOTES]
        if len(warned) > _MOST_NOTES:
            notes.append(
                Note("warning", f"And {pluralise(len(warned) - _MOST_NOTES, 'more warning')}.")
            )
        return notes

    def _left_out(self, made: Predictions) -> list[Note]:
        """A warning that names the series which missed some folds, if any did."""
        panel = self.panel
        n_folds = len(self.checked.plan)
        missed = n_folds - np.bincount(self.folds.series[made.is_made], minlength=panel.n_series)
        if not missed.any():
            return []
        names = [f"{panel.id(one)} ({missed[one]:,})" for one in np.flatnonzero(missed).tolist()]
        text = (
            f"Some series miss folds, for too short a history or no rows to test. Of "
            f"{pluralise(n_folds, 'fold')}, each misses so many: {abbreviate(names)}."
        )
        if made.failures:
            text += f" For one: {made.failures[min(made.failures)].problem}"
        return [Note("warning", text)]

    # The quantiles

    def keys(self, made: Predictions) -> EvidenceKeys:
        """Each prediction's series, horizon and origin, which pick the errors for its quantiles."""
        entries = made.entries  # one for each row of predictions, even a row that was not made
        origins = self.folds.train.stop[entries] - 1
        horizons: Ints
        if self.future:
            steps = np.tile(np.arange(1, self.future.n_steps + 1), len(self.folds))
            horizons = self.periods_missing(self.future)[entries] + steps
        else:
            items, _ = self.folds.test.flatten()
            horizons = self.panel.horizons(origins, items)
        series = self.folds.series[entries]
        return EvidenceKeys(series, horizons, position=self.panel.positions(origins))

    def errors(self, made: Predictions) -> Errors:
        items, entries = self.folds.test.flatten()
        revisions = self.problem.revisions
        known_at = self.panel.positions(items) if revisions is None else revisions.known_from(items)
        keys = self.keys(made)._replace(position=known_at)
        errors = self.panel.values[items] - made.values[:, 0]
        return Errors(keys, np.where(made.is_made[entries], errors, np.nan))

    def rehearsed_errors(self, first: SeriesFolds, n_steps: int) -> Errors:
        """Forecast the end of each series' first training window, and return the errors.

        The first fold takes its quantiles from these, since it has no earlier fold. An error is NaN
        if its fit failed, or if it is larger than the range of the series in that window.
        """
        tail = min(min(level, 1 - level) for level in self.problem.quantiles)
        n_rows = max(_REHEARSED_ROWS, math.ceil(_ERRORS_IN_THE_TAIL / tail))
        refit = min(self.problem.refit, _LONGEST_REFIT)
        plain = replace(self, problem=self.problem.with_settings(quantiles=(), refit=refit))
        rehearsal = plain.rehearsal(first, n_rows, n_steps)
        all_may_fail = np.ones(len(rehearsal.folds), dtype=bool)
        errors = rehearsal.errors(rehearsal.attempt(all_may_fail))

        # A fit on a shortened window may explode. No sound one misses by all that its series spans.
        items, entries = first.train.flatten()
        seen = self.panel.values
        if self.problem.revisions is not None:
            seen = self.problem.revisions.target_at(int(items.max()))
        values = pd.Series(seen[items]).groupby(entries)
        spans = np.zeros(self.panel.n_series)
        spans[first.series] = values.max() - values.min()
        is_sound = np.abs(errors.values) <= spans[errors.keys.series]
        return errors._replace(values=np.where(is_sound, errors.values, np.nan))

    @abstractmethod
    def rehearsal(self, first: SeriesFolds, n_rows: int, n_steps: int) -> Self:
        """The task of forecasting the last rows of each series' first training window."""

    def bounded(self, quantiles: Floats, entries: Ints) -> Floats:
        """Give no negative quantiles to a series whose least value up to the origin is exactly 0.

        Such a series is most likely a count. `entries` has the entry of each row of `quantiles`.
        """
        panel = self.panel
        origins = self.folds.train.stop[entries] - 1
        revisions = self.problem.revisions
        if revisions is None:
            least = pd.Series(panel.values).groupby(panel.series).cummin().to_numpy()[origins]
        else:
            least = np.array([revisions.history(panel, origin).values.min() for origin in origins])
        stops_at_zero = least == 0
        return np.where(stops_at_zero[:, None], np.maximum(quantiles, 0), quantiles)

    # The forecast

    @abstractmethod
    def origins(self) -> Ints:
        """For each series, the row of the data after which its forecast begins."""

    @abstractmethod
    def coming_times(self, future: StepsAhead, entries: Ints) -> list[Times]:
        """For each of some entries, the times that its forecast is for."""

    def periods_missing(self, future: StepsAhead) -> Ints:
        """For each entry, how many periods its forecast's origin lies after its last value.

        That is more than 0 for a series that ends early in a pooled forecast, whose origin is the
        panel's last time. Without a regular calendar it is always 0.
        """
        axis = self.problem.axis
        if axis.frequency is None:
            return np.zeros(len(self.folds), dtype=int)
        own_last = self.panel.rows[self.folds.train.stop - 1]
        return np.asarray(axis.periods[future.origins[self.folds.series]] - axis.periods[own_last])

    def ahead(self, steps: int, X: TableLike | None) -> Self:
        """The task of forecasting some steps past the data. X holds what is known of them."""
        columns = coming_columns(X, self.problem.known_ahead, are_needed=bool(self.known_ahead))
        if columns is not None and columns.index.nlevels == 1:
            self._require_shared_by_all_series()
        future = StepsAhead(self.problem.axis, steps, columns, self.origins())
        return replace(self, future=future, only_fits=False)

    def _require_shared_by_all_series(self) -> None:
        """Refuse coming rows without ids, if a column known ahead has differed between series."""
        axis = self.problem.axis
        if not (self.X and self.known_ahead and axis.is_panel):
            return
        known = pd.DataFrame(self.X.select(self.known_ahead).values)
        differs = known.groupby(axis.positions).nunique().max() > 1
        if differs.any():
            raise DataError(
                f"X has no ids, and its column {differs.idxmax()!r} differs between the series.",
                "Give it a row for each step and id.",
            )

    def forecast_table(self, made: Predictions) -> pd.DataFrame:
        """The forecasts in order of time. A series that has none is left out, with a warning."""
        assert self.future
        entries = np.flatnonzero(made.is_made)
        first, *others = self.coming_times(self.future, entries)
        columns: dict[str, Any] = {"time": first.append(others)}
        ids = self.panel.ids
        if ids is not None:
            columns["id"] = self.ids_of(entries.repeat(self.future.n_steps))
            lacking = ids.delete(self.folds.series[entries])
            if len(lacking):
                warnings.warn(
                    f"There is no forecast for {abbreviate(lacking)}, for want of history or of "
                    f"rows of X. A fallback, such as Naive(), may give one.",
                    stacklevel=4,
                )
        columns |= self._predicted_columns(made, made.rows_of(entries))
        return pd.DataFrame(columns).sort_values("time", kind="stable", ignore_index=True)


def rehearsal_bounds(
    first: Windows, floors: Ints, n_rows: int, n_steps: int, refit: int
) -> tuple[Ints, Ints]:
    """Make folds that forecast the last `n_rows` of each window, from up to `n_steps` before.

    A fit on much less than the window is another model, so the folds keep two thirds of it to train
    on; or half, if they must to reach the longest horizon. None starts before its window's floor,
    which is its series' first item.

    Return the position in `first` of each fold's window, and an array with four rows: where the
    folds' training windows start and stop, and where their test blocks do.

    All of these count what `first` counts: items for a forecaster of each series, and positions for
    a pooled one. A window with no room gets no folds.
    """
    # How many of a window's last items can be forecast, and how many folds fit into those.
    spared = np.clip(n_steps + _AT_LONGEST_HORIZON, first.sizes // 3, first.sizes // 2)
    n_fits_possible = (first.start - floors + spared) // refit
    n_fits_wanted = math.ceil((n_rows + n_steps - 1) / refit)
    n_folds = np.minimum(n_fits_wanted, n_fits_possible) * refit

    # Each fold is its window, shifted back by one item, by two, and so on.
    shifts, windows = Windows(-n_folds, np.zeros_like(n_folds)).flatten()
    end = first.stop[windows]
    train_start = np.maximum(first.start[windows] + shifts, floors[windows])
    train_stop = end + shifts
    test_start = np.maximum(train_stop, end - n_rows)
    test_stop = np.minimum(train_stop + n_steps, end)
    return windows, np.array([train_start, train_stop, test_start, test_stop])


def _require_columns(X: TimedTable | None, known_ahead: tuple[Hashable, ...]) -> None:
    """Refuse `known_ahead` if it names a column that X lacks."""
    if not known_ahead:
        return
    if X is None:
        raise SettingsError("known_ahead names columns of X, and there is no X.", "Pass X too.")
    columns = list(X.values.keys())
    unknown = [name for name in known_ahead if name not in columns]
    if unknown:
        raise SettingsError(
            f"known_ahead names {abbreviate(unknown)}, but the columns of X are "
            f"{abbreviate(columns)}.",
            "Choose among those.",
        )
