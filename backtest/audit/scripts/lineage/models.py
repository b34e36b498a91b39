"""Follow fits, predictions, and the scores that models and cross-validations give of themselves."""

import sys
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import cloudpickle
import numpy as np

from backtest.audit.scripts.lineage import pairs
from backtest.audit.scripts.lineage.graph import (
    Choice,
    Fit,
    Input,
    Node,
    Observed,
    Pair,
    Prediction,
    Role,
    Target,
    numbers_of,
)
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.registry import Operand, Registry, Where
from backtest.audit.scripts.lineage.roles import Operation
from backtest.audit.scripts.operations import (
    VALIDATION_KEYWORDS,
    Kind,
    can_skip_fit,
    reads_every_feature,
    stops_early,
)
from backtest.audit.scripts.runner.inputs import keeping_generators
from backtest.audit.scripts.values import Cells, digest_of, row_hashes
from backtest.introspection.ownership import package_of

# Once the fits at one site have taken this long, later runs load their results.
_SLOW_SECONDS = 1.0
_MOST_SAVED_BYTES = 500_000_000
_MOST_FOLDS = 200


class Models:
    def __init__(self, registry: Registry, recording: Recording, training_seconds: float) -> None:
        self._registry = registry
        self._recording = recording
        self._seconds_left = training_seconds
        self._seconds: dict[int, float] = defaultdict(float)
        self._saved_bytes = 0
        self._searches: dict[Fit, Pair] = {}
        self.latest: Node | None = None

    def within_budget(self, site: int, fit: Any) -> Any:
        """A network's `fit`, which now stops when it has had its share of the audit's time."""
        model = getattr(fit, "__self__", None)
        if not hasattr(type(model), "train_on_batch"):
            return fit
        callbacks = sys.modules[package_of(fit.__module__)].callbacks

        def timed_fit(*args: Any, **keywords: Any) -> Any:
            began = time.monotonic()
            allowed = self._seconds_left / 2  # which leaves some for each later network

            def stop_if_late(*_: object, **__: object) -> None:
                if time.monotonic() - began > allowed:
                    model.stop_training = True  # type: ignore[union-attr]
                    self._recording.shortened.add(site)

            timer = callbacks.LambdaCallback(on_train_batch_end=stop_if_late)
            keywords["callbacks"] = [*(keywords.get("callbacks") or ()), timer]
            try:
                return fit(*args, **keywords)
            finally:
                self._seconds_left -= min(time.monotonic() - began, allowed)

        return timed_fit

    def fitted(self, action: Operation, result: Any, seconds: float) -> Node:
        """The node of a model that has just been fitted."""
        receiver = action.operands[0].value
        model = receiver if hasattr(receiver, "fit") else result
        learned, watched = _learned_and_watched(action, model)
        columns = [node for operand in learned for node in operand.nodes]
        keys = [node for operand in watched for node in operand.nodes]
        if hasattr(model, "transform") and not hasattr(model, "predict"):
            return self._registry.add(action.where, Kind.FIT, Role.SIGNAL, columns, keys)
        inputs = inputs_of(learned)
        inputs += [one._replace(is_validation=True) for one in inputs_of(watched)]
        fit = Fit(action.where.place, tuple(inputs), numbers_of(columns))
        tables = [operand for operand in learned if operand.cells]
        if len(tables) > 1:
            fit.check = self._by_rows(action, *tables[:2])
            if hasattr(model, "cv_results_"):
                self._note_search(action, fit, model, tables)
        site = fit.place[0]
        self._seconds[site] += seconds
        if self._seconds[site] > _SLOW_SECONDS and can_skip_fit(model):
            fit.saved = self._saved((model if model is receiver else None, result))
        self._recording.fits.append(fit)
        self.latest = self._registry.add(action.where, Kind.FIT, Role.PREDICTION, columns, keys)
        self.latest.fits = (fit,)
        return self.latest

    def _saved(self, value: object) -> bytes | None:
        if self._saved_bytes < _MOST_SAVED_BYTES:
            with suppress(Exception), keeping_generators():  # whatever pickling raises
                saved: bytes = cloudpickle.dumps(value)
                self._saved_bytes += len(saved)
                return saved
        return None

    def _note_search(self, action: Operation, fit: Fit, search: Any, tables: list[Operand]) -> None:
        pair = self._folded(action, search.estimator, tables, search.cv)
        if pair:
            pair.is_best_of_many = len(search.cv_results_["params"]) > 1
            self._searches[fit] = pair
            if pair.is_best_of_many:
                self._recording.choices.append(Choice(pair.site, pair.order, search=pair))

    def search_behind(self, action: Operation) -> Pair | None:
        """The pair of a search's `best_score_`, or of its whole table of results."""
        fits = (fit for node in action.nodes for fit in node.fits)
        pair = next(filter(None, map(self._searches.get, fits)), None)
        is_the_best = action.name.startswith("best")
        return pair if is_the_best or pair is None else replace(pair, is_best_of_many=False)

    def own_score(self, action: Operation) -> Pair | None:
        """The pair inside ``model.score(X, y)``."""
        tables = [operand for operand in action.operands if operand.cells]
        pair = self._by_rows(action, *tables[:2]) if len(tables) > 1 else None
        if pair and isinstance(pair.forecast, Observed):
            model = action.operands[0]
            pair.fits = tuple(fit for node in model.nodes for fit in node.fits)
            nodes = (*pair.forecast.nodes, *(node.number for node in model.nodes))
            pair.forecast = pair.forecast._replace(nodes=nodes)
        return pair

    def cross_validated(self, action: Operation, result: Any, seconds: float) -> Pair | None:
        tables = [one for one in action.operands if one.cells and one.keyword != "cv"]
        cv = action.argument("cv")
        if len(tables) < 2:
            return None
        if seconds > _SLOW_SECONDS and (saved := self._saved(result)):
            self._recording.replies[action.where.place] = saved
        return self._folded(action, action.operands[0].value, tables, cv and cv.value)

    def _by_rows(self, action: Operation, features: Operand, labels: Operand) -> Pair | None:
        """A model's forecast for a row moves when the row's features do."""
        if features.rows != labels.rows or not labels.nodes or not labels.cells:
            return None
        forecast = pairs.observed(features, self._registry)._replace(how="by row")
        outcome = pairs.observed(labels, self._registry)
        shape = labels.cells.values.shape
        return pairs.new_pair(action, self._registry, forecast, outcome, shape, Target.OUTCOME)

    def _folded(self, action: Operation, model: Any, tables: list[Operand], cv: Any) -> Pair | None:
        """The pair inside a cross-validation, on folds like those that it used."""
        from sklearn.base import is_classifier
        from sklearn.model_selection import check_cv

        features, labels = tables[:2]
        pair = self._by_rows(action, features, labels)
        if pair is None:
            return None
        groups = action.argument("groups")
        with keeping_generators():
            splitter = check_cv(cv, labels.value, classifier=is_classifier(model))
            folds = splitter.split(features.value, labels.value, groups and groups.value)
            pair.folds = [tuple(map(np.asarray, fold)) for fold in islice(folds, _MOST_FOLDS)]  # type: ignore[misc]
        return pair

    def predicted(self, action: Operation, where: Where, cells: Cells, nodes: list[Node]) -> None:
        """Note a table that came out of a model, so that other runs can tell what it rests on."""
        fits = tuple(dict.fromkeys(fit for node in action.nodes for fit in node.fits))
        own = [node for node in nodes if node.kind is action.kind and node.site == where.place[0]]
        for node in own:
            node.fits = fits
        if action.kind is Kind.ROLLING_FORECAST:  # which fits again, on the data that it holds
            for fit in fits:
                fit.saved = None
            for node in own:
                node.fits = ()
            return
        if not fits or not own or not own[0].probe:
            return
        features = next((operand for operand in action.operands if operand.cells), None)
        prediction = Prediction(own[0].probe, fits, (), None, None, False)
        if features and features.cells and features.where:
            prediction.features = tuple(node.number for node in features.nodes)
            prediction.slot = features.where.slot[0]
            prediction.row_hashes = row_hashes(features.cells.values)
            prediction.reads_every_feature = reads_every_feature(action.operands[0].value)
        self._recording.predictions.append(prediction)


def _learned_and_watched(action: Operation, model: Any) -> tuple[list[Operand], list[Operand]]:
    """The operands that a fit learns from, and those by which it decides when to stop."""
    operands = action.operands
    starts_anew = any(operand.cells for operand in operands) and action.name != "partial_fit"
    if starts_anew:
        operands = [one for one in operands if not any(node.is_a_model for node in one.nodes)]
    watched = [one for one in operands if one.keyword in VALIDATION_KEYWORDS]
    learned = [one for one in operands if one not in watched]
    keywords = {one.keyword: one.value for one in operands if one.keyword}
    return learned, watched if stops_early(model, keywords) else []


def inputs_of(operands: list[Operand]) -> list[Input]:
    """The tables among some operands, and those that were handed to the objects among them."""
    found = []
    for operand in operands:
        found += [one for node in operand.nodes for one in node.inputs]
        if operand.where and any(node.rows for node in operand.nodes) and operand.via is None:
            digest = digest_of(operand.value)
            if digest[0]:
                found.append(Input(operand.where.place, operand.where.slot[0], digest))
    return list(dict.fromkeys(found))
