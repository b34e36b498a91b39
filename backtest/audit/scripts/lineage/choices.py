"""Note where a script picks the best of several scores, which is how tuning shows itself.

Each such point is recorded as a `Choice`. Whether it was a search among rivals, and whether the
winner is then reported on the same rows, is worked out after the run.
"""

from collections.abc import Hashable

from backtest.audit.scripts.lineage.graph import Choice, Node, node_numbers
from backtest.audit.scripts.lineage.operands import Operand, Operation
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.registry import Registry
from backtest.audit.scripts.operations import Kind, points_to_the_best

_CHOOSING = {Kind.COMPARISON, Kind.EXTREME, Kind.RANKING}


class Choices:
    """Adds to the recording's `choices`."""

    def __init__(self, registry: Registry, recording: Recording) -> None:
        self._registry = registry
        self._recording = recording
        # The choices that a loop makes one candidate at a time, by site and outermost loop.
        self._running: dict[Hashable, Choice] = {}

    def note(self, operation: Operation) -> None:
        """Record a choice if the operation compares scores, sorts them or takes their extreme.

        Scores in a rolling window are passed over, and so is a comparison with a literal. Single
        numbers that are compared at one site add up to one choice for each outermost loop.
        """
        if operation.kind not in _CHOOSING:
            return
        scores = list(node_numbers(node for node in operation.nodes if node.is_score))
        if not scores or operation.via is Kind.WINDOW:  # a rolling maximum is for a drawdown
            return
        kind = operation.kind
        are_single = all(operand.number is not None for operand in operation.operands)
        has_a_literal = any(operand.is_literal for operand in operation.operands)  # `sharpe > 0`
        is_a_test = kind is Kind.COMPARISON and not has_a_literal
        if are_single and (is_a_test or kind is Kind.EXTREME):
            # The newer of the two is the candidate, on whichever side it stands.
            self._note_candidate(operation, max(scores), picks_one=is_a_test)
        elif kind in (Kind.EXTREME, Kind.RANKING):
            # `sharpes.idxmax()` and `max(results, key=...)` tell which won, unlike `max(sharpes)`.
            has_a_key = operation.argument("key") is not None
            picks_one = kind is Kind.EXTREME and (points_to_the_best(operation.name) or has_a_key)
            self._add(operation, scores, picks_one=picks_one)

    def _add(self, operation: Operation, scores: list[int], *, picks_one: bool) -> Choice:
        """Record a choice at an operation, among the nodes with these numbers."""
        choice = Choice(operation.where.place[0], len(self._registry.nodes), scores, picks_one)
        self._recording.choices.append(choice)
        return choice

    def _note_candidate(self, operation: Operation, score: int, *, picks_one: bool) -> None:
        """Add one more score to the choice that ``if sharpe > best`` makes over a whole loop.

        `score` is the number of a node: the newest score among the operands. There is one choice
        for each site in each run of the outermost loop, and its first candidate sets `picks_one`.
        """
        site = operation.where.place[0]
        key = site, operation.within[:1]
        if key not in self._running:
            self._running[key] = self._add(operation, [], picks_one=picks_one)
        self._running[key].scores.append(score)

    def note_key_function(self, operation: Operation, inner: list[Node]) -> None:
        """Record the choice of ``max(windows, key=sharpe)``, whose scores are not its operands.

        `inner` holds the nodes that the user's function made during the call.
        """
        returned = _returned_numbers(inner)
        if len(returned) < 2 or not returned[-1].is_score:
            return
        picks_one = operation.kind is Kind.EXTREME
        self._add(operation, list(node_numbers(returned)), picks_one=picks_one)

    def note_optimiser(self, operation: Operation, inner: list[Node]) -> None:
        """Make the answer of ``minimize(objective, ...)`` depend on what `objective` returned.

        `inner` holds the nodes that the user's functions made during the call. The last value of
        the objective becomes an operand. If that is a score, the optimiser has made a choice.
        """
        returned = _returned_numbers(inner)
        if len(returned) < 2:  # it was not called over and over, so this is no optimiser
            return
        operation.operands.append(Operand(None, [returned[-1]], labels=[None]))
        if returned[-1].is_score:
            self._add(operation, list(node_numbers(returned)), picks_one=True)


def _returned_numbers(inner: list[Node]) -> list[Node]:
    """Guess what a function gave in each of its calls, in the order of those calls.

    Returns are not watched, so these are all the single numbers among `inner` that were made at the
    same site as the last one. The list is empty if there are no numbers.
    """
    numbers = [node for node in inner if node.value is not None]
    return [node for node in numbers if node.site == numbers[-1].site]
