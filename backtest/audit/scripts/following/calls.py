"""What each kind of operation does to the lineage."""

from typing import Any

from backtest.audit.scripts.following import operations as ops
from backtest.audit.scripts.following.conditions import compared, conditioned
from backtest.audit.scripts.following.containers import CONTAINERS, Carrier
from backtest.audit.scripts.following.deriving import Deriver
from backtest.audit.scripts.following.graph import Role, Shown
from backtest.audit.scripts.following.learning import Learner
from backtest.audit.scripts.following.lineage import Lineage, is_shared, own
from backtest.audit.scripts.following.meetings import Match
from backtest.audit.scripts.following.operands import Operand, Operation
from backtest.audit.scripts.following.subscripts import is_signal
from backtest.audit.scripts.following.values import Layout, is_number, is_numeric, is_tabular
from backtest.introspection.ownership import package_of

_PICTURES = ("matplotlib", "seaborn", "plotly", "mplfinance")
_VIEWS = ops.INDEXERS | ops.WINDOWS | ops.GROUPINGS | ops.ITERATORS


class Follower:
    def __init__(self, lineage: Lineage) -> None:
        self._lineage, self._deriver, self._learner = lineage, Deriver(lineage), Learner(lineage)
        self.carrier = Carrier(lineage, self._deriver)
        self.shown: list[Shown] = []

    def follow(self, action: Operation, result: Any) -> Any:
        """Give the result its node, and return it, or an equal float with its own identity."""
        op, carrier = action.op, self.carrier
        first = action.given[0].value if action.given else None
        if op == "setitem":
            value, table, key, *updated = action.given
            carrier.picker.write(table, key, updated[0] if updated else value, action.place)
        elif op == "listed":
            self._listed(action.given or action.returned, result)
        elif op == "__named__":
            self._named(action)
        elif op == "getitem" or (not action.is_call and carrier.is_a_field(first, op)):
            return carrier.subscript(action, result)
        elif op in ops.LABELS and action.given and not action.is_call:
            carrier.labels(action, result)
        elif _is_a_view(action) and not is_numeric(result):
            carrier.view(action, result)
        elif action.is_call and isinstance(first, CONTAINERS) and hasattr(first, op):
            return carrier.method(action, result)
        elif not (self._shows(action, result) or _says_nothing(action, first)):
            return self._computed(action, result)
        return result

    def _listed(self, items: list[Operand], result: Any) -> None:
        """Keep the nodes of those items of a new list, tuple or dict that have no identity."""
        keys = list(result) if isinstance(result, dict) else range(len(result))
        if len(keys) == len(items):
            nodes = {k: v.node for k, v in zip(keys, items, strict=True) if is_shared(v.value)}
            if any(nodes.values()):
                self._lineage.enter(result).items = nodes

    def passed_on(self, action: Operation, result: Any) -> Any:
        """The result of the user's own function, which was followed inside."""
        last = action.returned[-1] if action.returned else None
        return self._lineage.passing(last) if last and last.value is result else result

    def _computed(self, action: Operation, result: Any) -> Any:
        op, lineage = action.op, self._lineage
        if action.returned and action.returned[-1].value is result and op not in ops.CHOICES:
            return self.passed_on(action, result)
        if op in ops.COMPARISONS:
            compared(action.given)
        if node := self._deriver.arithmetic(action, result):
            return lineage.give([Operand(own(result), node)])
        if op in ops.BARING and is_tabular(result) and (node := self._deriver.values(action)):
            return lineage.give([Operand(result, node)])
        if action.is_attribute and not action.marks and self._is_merely_held(action, result):
            return result
        if op == "ifexp" or (op == "either" and not (is_number(result) or isinstance(result, str))):
            keys = [one.node for one in action.given[:-1] if one.node and one.node.is_numeric]
            keys = list(filter(is_signal, keys))
            found = conditioned(self._lineage, action.given[-1], keys, is_guarded=True)
            return lineage.passing(found)
        if self._learner.follow(action, result):
            return result
        if (table := action.given[0] if action.given else None) and table.before is not None:
            changed = self._deriver.node(action, table.value, action.given, table.slot)
            lineage.give([Operand(table.value, changed)])
        elif op in ops.SHUFFLES and _is_random(action):
            action.given, action.marks = [], {"shuffle"}
        if op in ops.CHOICES and not is_numeric(result) and not isinstance(result, str):
            return self.carrier.chosen(action, result)
        lineage.give(self._deriver.derive(action, result := own(result)))
        if op == "T" and (entry := lineage.entry(result)):
            entry.transposed = lineage.settled(action.given[0]).node
        return result

    def _is_merely_held(self, action: Operation, result: Any) -> bool:
        has_a_node = self._lineage.entry(result) is not None
        return has_a_node or not any(
            one.node or one.via for one in map(self._lineage.settled, action.given)
        )

    def _named(self, action: Operation) -> None:
        forecast, outcome = map(self._lineage.settled, action.given)
        if not (is_numeric(forecast.value) and is_numeric(outcome.value)):
            raise TypeError("The forecast and the outcome must hold numbers.")
        node = self._lineage.add(action.op, Layout(), [])
        action.op = "corr"  # which lines them up by their labels
        self._deriver.meet(action, node, Match(forecast, outcome, "error", Role.ERROR))
        self.shown.append(Shown(action.place[0], (), (node.number,), "named"))

    def _shows(self, action: Operation, result: Any) -> bool:
        op = action.op
        is_printed = op in ops.SHOWING and (result is None or op == "write")
        if not action.is_call or not (is_printed or op in ops.DRAWING | ops.SAVING):
            return False
        nodes = (leaf.node for leaf in self._lineage.leaves(*action.given))
        numbers = tuple(node.number for node in nodes if node and node.traits.scores.any())
        how: Any = "saved" if op in ops.SAVING else "drawn" if op == "plot" else "printed"
        if numbers:
            self.shown.append(Shown(action.place[0], self._lineage.callers, numbers, how))
        return True


def _is_a_view(action: Operation) -> bool:
    if action.op == "str":
        return action.is_attribute
    return action.op in _VIEWS and bool(action.given) and action.module != "itertools"


def _says_nothing(action: Operation, first: object) -> bool:
    """Of the values in the data."""
    is_structure = action.op in ops.STRUCTURE | ops.LABELS and not isinstance(first, str)
    is_a_lookup = action.op in ("in", "notin") and isinstance(action.given[-1].value, dict)
    return is_structure or is_a_lookup or package_of(action.module) in _PICTURES


def _is_random(action: Operation) -> bool:
    """Whether it draws positions, as a generator or a splitter does, and takes no rows itself."""
    first = action.given[0].value if action.given else None
    if action.op == "split":
        return hasattr(first, "get_n_splits")
    return not any(one.node and is_tabular(one.value) for one in action.given)
