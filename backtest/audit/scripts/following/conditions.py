"""Values that depend on a condition: `if` is where a hand-written loop takes its positions."""

from backtest.audit.scripts.following import operations as ops
from backtest.audit.scripts.following.graph import SAME, Craft, Edge, Meeting, Node, Role
from backtest.audit.scripts.following.lineage import Lineage, is_shared, own
from backtest.audit.scripts.following.operands import Operand
from backtest.audit.scripts.following.values import Layout, frozen, is_number, is_tabular, layout_of

_LONGEST_GAIN = 4


def conditioned(
    lineage: Lineage, operand: Operand, keys: list[Node], *, is_guarded: bool = False
) -> Operand:
    """A value that is the one it is because of some conditions, or of a choice."""
    value = operand.value
    if not is_number(value):
        keys = [key for key in keys if not is_guarded or "choice" in key.marks]
    if not keys or value is None:
        return operand
    node, value = lineage.settled(operand).node, own(value)
    edges = [Edge(node.number, "copy", SAME, SAME)] if node else []
    edges += [Edge(key.number, "formula" if key.meeting else "key") for key in keys]
    meeting = (
        _meeting(lineage.nodes, node, keys[-1])
        if is_guarded and node and is_number(value)
        else None
    )
    if meeting and meeting.kind == "profit":
        gain = lineage.add("if", Layout(), [meeting.outcome], meeting=meeting)
        gain.traits.role[0] = Role.PROFIT
        edges.insert(1, Edge(gain.number, "formula"))
    is_numeric = is_number(value) or is_tabular(value)
    layout = node.layout if node else layout_of(value) if is_numeric else Layout()
    new = lineage.add("if", layout, edges, is_numeric=node.is_numeric if node else is_numeric)
    new.frozen = frozen(value) if is_number(value) else None
    new.marks |= node.marks & {"fit", "text"} if node else set()
    if meeting and meeting.kind == "worth":
        new.meeting, new.traits.role[0] = meeting, Role.WORTH
    if not (is_shared(value) or isinstance(value, tuple | dict | list)):
        lineage.enter(value, new)
    return Operand(value, new, operand.slot, operand.keyword)


def _meeting(nodes: list[Node], value: Node, condition: Node) -> Meeting | None:
    """``if signal: entry = price`` trades at a price; ``if is_long: gain += move`` earns."""
    is_about_it = any(edge.source == value.number for edge in condition.edges)
    if condition.traits.role[0] != Role.SIGNAL or is_about_it:
        return None
    forecast = Edge(condition.number, "key")
    if value.traits.role[0] == Role.LEVEL and value.traits.craft[0] == Craft.RAW:
        is_looked_up = any(edge.kind == "key" for edge in value.edges)  # perhaps from long ago
        found = Meeting(forecast, Edge(value.number, "copy"), (1, 1), "worth", "allowed")
        return None if is_looked_up else found
    if condition.meeting or not (move := _move_in(nodes, value)):
        return None
    found = Meeting(forecast, Edge(move.number, "copy"), (1, 1), "profit")
    is_a_sign = condition.traits.craft[0] <= Craft.CLASSED and condition.op in ops.COMPARISONS
    is_weak = is_a_sign or move.op != "getitem"  # or the gain of a trade that is just closed
    return found._replace(ties="unclear", is_weak=True) if is_weak else found


def _move_in(nodes: list[Node], value: Node) -> Node | None:
    """The return that has gone into a number, with no position beside it."""
    node, found = value, None
    for _ in range(_LONGEST_GAIN):
        found = node if node.traits.role[0] == Role.CHANGE else found
        inputs = [nodes[edge.source] for edge in node.edges]
        moves = [one for one in inputs if one.shape == (1, 1) and one.traits.role[0] == Role.CHANGE]
        if node.meeting or len(moves) != 1:
            break
        node = moves[0]
    return found


def compared(operands: list[Operand]) -> None:
    """A price that others are held against is a stop, and was no fill."""
    for node in (one.node for one in operands if one.node and one.node.op == "if"):
        if all(one.node for one in operands):
            node.meeting = None
