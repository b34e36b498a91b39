"""Models: what a fit has seen, what a prediction reads, and the meetings that libraries hide."""

from itertools import islice
from typing import Any

import numpy as np

from backtest.audit.scripts.following import operations as ops
from backtest.audit.scripts.following.graph import (
    POOLED,
    SAME,
    Craft,
    Edge,
    EdgeKind,
    Meeting,
    Node,
    Role,
    Span,
)
from backtest.audit.scripts.following.lineage import Lineage
from backtest.audit.scripts.following.operands import Operand, Operation
from backtest.audit.scripts.following.roles import blank
from backtest.audit.scripts.following.subscripts import ALL
from backtest.audit.scripts.following.values import (
    Frozen,
    Layout,
    frozen,
    is_number_list,
    is_numeric,
    is_tabular,
    layout_of,
)
from backtest.audit.scripts.watching.inputs import Generators
from backtest.introspection.ownership import package_of

_MOST_FOLDS = 50
_WATCHED = ("eval_set", "evals", "valid_sets", "validation_data", "X_val", "y_val")
_TRAINING = (None, "X", "y", "x", "label", "data")


def tables_among(operands: list[Operand]) -> list[Operand]:
    """The features and the labels, in that order, and no validation set."""
    given = [one for one in operands if one.keyword in _TRAINING and one.slot >= 0]
    tables = [one for one in given if is_tabular(one.value) or is_number_list(one.value)]
    return sorted(tables, key=lambda one: one.keyword in ("y", "label"))[:2]


class Learner:
    def __init__(self, lineage: Lineage) -> None:
        self._lineage = lineage
        self._searches: dict[int, list[Node]] = {}
        """The meetings inside each search that has been fitted."""
        self._splitters: dict[int, tuple[object, int]] = {}
        """The site at which each was made."""

    def follow(self, action: Operation, result: Any) -> bool:
        """Follow a fit or a hidden meeting, and say whether that covers the result."""
        op = action.op
        if action.is_call and hasattr(result, "get_n_splits"):
            self._splitters[id(result)] = result, action.place[0]
        if op in ("best_score_", "cv_results_", "best_params_") and action.given[0].node:
            return self._of_search(action, result, action.given[0].node)
        if not action.is_call or op not in ops.FITS | ops.SCORINGS | ops.CROSS_VALIDATIONS:
            return False
        operands = self._lineage.leaves(*action.given)
        model, tables = operands[0], tables_among(operands)
        if not any(one.node for one in operands) or (len(tables) < 2 and op not in ops.FITS):
            return False
        if op in ops.FITS:
            return self._fit(action, result, operands)
        if op in ops.SCORINGS:
            return self._scores(action, result, [self._scored(model, *tables)])
        fits, meetings = self._folds(action, model, tables, action.argument("cv"))
        if op != "cross_val_predict":
            return self._scores(action, result, meetings)
        action.given = [*tables, *(Operand(None, fit) for fit in fits)]
        return False

    def _fit(self, action: Operation, result: Any, operands: list[Operand]) -> bool:
        """A fit depends on all of its training rows, and no longer on those of an earlier fit."""
        lineage, model, tables, edges = self._lineage, operands[0], tables_among(operands), []
        for one, known in ((one, one.node) for one in operands if one.node):
            if tables and "fit" in known.marks and action.op != "partial_fit":
                edges += [edge for edge in known.edges if not lineage.nodes[edge.source].is_numeric]
            elif one.keyword in _WATCHED:
                facts = {"is_numeric": False, "marks": {"validation"}}
                watched = lineage.add("fit", Layout(), [Edge(known.number, "loose")], **facts)
                edges.append(Edge(watched.number, "loose"))
            else:
                edges.append(Edge(known.number, "formula" if one in tables else "loose"))
        node = self._model(edges, action.defined)
        if len(tables) == 2 and hasattr(model.value, "cv_results_"):
            inner = Operand(model.value.estimator)
            self._searches[node.number] = self._folds(action, inner, tables, model.value.cv)[1]
        if tables and not model.slot and not is_numeric(model.value):
            lineage.enter(model.value, node)
        if is_numeric(result) or isinstance(result, tuple):
            action.given[0] = Operand(model.value, node)
            return False
        lineage.give([Operand(result, node)] if result is not None else [])
        return True

    def _model(self, edges: list[Edge], defined: tuple[int, ...]) -> Node:
        traits = blank(1, Role.SIGNAL)
        traits.craft[:] = Craft.LEARNED
        facts = {"traits": traits, "marks": {"fit"}, "defined": defined}
        return self._lineage.add("fit", Layout(), edges, is_numeric=False, **facts)

    def _of_search(self, action: Operation, result: Any, search: Node) -> bool:
        if (meetings := self._searches.get(search.number)) is None:
            return False
        if action.op != "best_params_":
            return self._scores(action, result, meetings)
        edges = [Edge(node.number, "formula") for node in meetings]
        choice = self._lineage.add("fit", Layout(), edges, key=search.key, marks={"choice"})
        choice.is_numeric, choice.traits.role[:] = False, Role.SIGNAL
        self._lineage.passing(Operand(result, choice))
        return True

    def _scores(self, action: Operation, result: Any, meetings: list[Node]) -> bool:
        scores = {"test_score": result} if not isinstance(result, dict) else result
        for name, value in scores.items():
            if "test" in name.split("_") and is_numeric(value):
                edges = [Edge(node.number, "formula") for node in meetings]
                node = self._lineage.add(action.op, layout_of(value), edges, frozen=frozen(value))
                self._lineage.give([Operand(value, node)])
        return True

    def _scored(self, model: Operand, features: Operand, labels: Operand, rows: Any = ALL) -> Node:
        """The meeting inside ``model.score(X, y)``, for some rows."""
        add, grid = self._lineage.add, Layout(len(np.arange(len(labels.value))[rows]))
        edges = predicting(model, features, Span(ALL, rows))
        forecast = add("predict", grid, edges, marks={"prediction"})
        known = [Edge(labels.node.number, "copy", Span(ALL, rows))] if labels.node else []
        outcome = add("getitem", grid, known)
        outcome.frozen = Frozen(labels.cells[rows, :1])
        ours, theirs = (Edge(node.number, "copy", SAME, SAME) for node in (forecast, outcome))
        errors = add(
            "score", grid, [ours, theirs], meeting=Meeting(ours, theirs, grid[:2], "error")
        )
        forecast.traits.craft[:], errors.traits.role[:] = Craft.LEARNED, Role.ERROR
        return errors

    def _folds(
        self, action: Operation, model: Operand, tables: list[Operand], cv: Any
    ) -> tuple[list[Node], list[Node]]:
        """The fits and the meetings of a cross-validation, on folds like those that it used."""
        from sklearn.base import is_classifier
        from sklearn.model_selection import check_cv

        features, labels = tables
        generators = Generators.now()
        splitter = check_cv(cv, labels.value, classifier=is_classifier(model.value))
        folds = splitter.split(features.value, labels.value, action.argument("groups"))
        fits, meetings = [], []
        made_at = self._splitters.get(id(cv), (None, action.place[0]))[1]
        settings = [Edge(model.node.number, "loose")] if model.node and not model.node.marks else []
        for train, test in (map(np.asarray, fold) for fold in islice(folds, _MOST_FOLDS)):
            rows = Span(ALL, train, pooled=True)
            edges = [Edge(table.node.number, "formula", rows) for table in tables if table.node]
            fits.append(fit := self._model(edges + settings, (made_at,)))
            fit.marks |= {"folds"} if train.max() > test.min() else set()
            meetings.append(self._scored(Operand(model.value, fit), features, labels, test))
        generators.restore()
        return fits, meetings


def reading(model: Any) -> EdgeKind:
    """Whether a model surely reads all of its input, as one that picks columns does not."""
    if not hasattr(model, "get_params"):
        return "loose"
    from sklearn.compose import ColumnTransformer
    from sklearn.preprocessing import FunctionTransformer

    parts = [part for part in (model, *model.get_params().values()) if hasattr(part, "transform")]
    picks = any(
        isinstance(part, ColumnTransformer | FunctionTransformer)
        or package_of(type(part).__module__) not in ("sklearn", "xgboost", "lightgbm")
        for part in parts
    )
    return "loose" if picks else "formula"


def predicting(model: Operand, features: Operand | None, rows: Any = SAME) -> list[Edge]:
    edges = [Edge(model.node.number, "formula")] if model.node else []
    if features and features.node:
        rows = POOLED if features.node.layout.rows == 1 else rows
        edges.append(Edge(features.node.number, reading(model.value), rows))
    return edges
