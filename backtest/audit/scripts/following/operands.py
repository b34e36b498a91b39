"""An operation that the script has just carried out, and its operands."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from backtest.audit.scripts.following.graph import Mark, Node
from backtest.audit.scripts.following.values import frozen
from backtest.audit.scripts.watching.rewriting import Place
from backtest.data import Floats


@dataclass(eq=False)
class Operand:
    value: Any
    node: Node | None = None
    slot: int = 0
    keyword: str | None = None
    via: dict[str, Any] = field(default_factory=dict)
    """The indexers, windows and groupings through which a table was reached, by name."""
    before: Floats | None = None
    """Its cells, if it has since been changed in place."""

    @cached_property
    def cells(self) -> Floats:
        if self.before is not None:
            return self.before
        values = ((self.node and self.node.frozen) or frozen(self.value)).values
        return values.reshape(self.node.shape) if self.node else values


@dataclass(eq=False)
class Operation:
    op: str
    place: Place
    given: list[Operand]
    """As they were passed. A method's object comes first."""
    module: str = ""
    returned: list[Operand] = field(default_factory=list)
    """What the user's functions gave back to it."""
    defined: tuple[int, ...] = ()
    marks: set[Mark] = field(default_factory=set)
    in_loop: bool = False
    is_call: bool = False
    is_attribute: bool = False

    def argument(self, keyword: str, position: int | None = None, default: Any = None) -> Any:
        plain = [one for one in self.given if one.keyword is None]
        named = [one for one in self.given if one.keyword == keyword]
        placed = [] if position is None else plain[position:][:1]
        return next((one.value for one in (*named, *placed)), default)
