"""What the two kinds of order have in common.

A strategy gives target weights (`weights.py`) or `Signals` (`signals/orders.py`). The kind is
chosen once, by `ledger.read_output`. From there on, code sees only these protocols:

    StrategyOutput  --orders()-->  Instructions  --fill()-->  Execution

Tables have a row for each time and a column for each asset. Orders are placed at closes, and bar t
runs from close t - 1 to close t. With a `lag` of 1, an order at close t earns bar t + 1.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

from backtest.data import Floats, Frame
from backtest.notes import Note
from backtest.portfolio.costs import Costs
from backtest.portfolio.market.assets import Assets
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.positions import LevelExits, Positions

_Kind = TypeVar("_Kind")


class Execution(Protocol):
    """Orders as they were filled. Row t describes the bar that ends at close t.

    Each property gives the same array every time, so the ledger can clear the rows after ruin.
    """

    @property
    def held(self) -> Floats:
        """Each asset's weight as the bar opens, after any trade there."""

    @property
    def turnover(self) -> Floats:
        """What was bought and sold for the bar, as a fraction of equity."""

    @property
    def gross(self) -> Floats:
        """The return of the holdings and of the cash beside them, before costs."""

    @property
    def net(self) -> Floats:
        """The same return after costs."""

    def recharged(self, costs: Costs) -> "Execution | None":
        """Return the same fills at other costs, or None if costs affect what is filled."""

    def total_exposure(self, bars: slice) -> float:
        """Return the sum of the sizes of `held` over some bars, which have a start and a stop."""

    def level_exits(self) -> LevelExits:
        """Return the trades that left at a stop or a target."""

    def positions(self) -> Positions:
        """Return the trades that have begun, with their profits on each bar."""

    def notes(self, end: int) -> list[Note]:
        """Return any warnings about what the orders came to before the bar `end`."""


class Stretch(NamedTuple, Generic[_Kind]):
    """One rule's orders at some consecutive closes, to be joined with those of other rules."""

    closes: slice
    orders: _Kind
    """What the rule's orders gave for ``at_closes(closes)``."""
    at_once: bool
    """Whether its first target weights are traded even if it places no order at that close."""
    known_until: int
    """The close from which the rule says nothing, because another was fitted."""


class Instructions(Protocol):
    """A strategy's orders on the bars' closes: target weights, or signals."""

    @property
    def assets(self) -> Assets:
        """The assets that the orders name."""

    @property
    def targets(self) -> Floats:
        """The weight that is asked for, by close and asset. For signals, it is 0 but at entries."""

    @property
    def first_given(self) -> int:
        """The close at which a warm-up that the strategy marked has ended, or 0 without one."""

    def scaled(self, factors: Floats) -> Self:
        """Return the same orders, each multiplied by the factor of its close and asset."""

    def fill(self, bars: Bars, lag: int, costs: Costs) -> Execution:
        """Trade the orders. The rows after a ruin mean nothing."""

    def require_fractions(self) -> None:
        """Refuse sizes that look like percentages."""

    def never_change(self, fills: Execution, span: slice, lag: int) -> bool:
        """Return whether these orders, with their fills, hold one thing through a span of bars.

        The span has both of its ends, and starts after the first row.
        """

    def latest_weights(self, fills: Execution, bars: Bars, last_rule: "Instructions") -> Floats:
        """Return the weight to hold in each asset after the last close.

        `fills` are those of these orders, which were joined from several rules. `last_rule` has
        all the orders of the rule that decides at the last close.
        """

    def at_closes(self, closes: slice) -> Self:
        """Return a copy of the orders at some consecutive closes. It can only be `joined`."""

    @classmethod
    def joined(cls, stretches: Sequence[Stretch[Self]], assets: Assets, first_given: int) -> Self:
        """Join stretches of this kind, in time order. `assets` includes the assets of each."""


class StrategyOutput(Protocol):
    """What a strategy returned, once its kind is known."""

    def orders(self) -> Instructions:
        """Return it as orders on the bars' closes."""

    def audit_table(self) -> Frame:
        """Return all that decides what is traded, as one table by time that has no NaN."""
