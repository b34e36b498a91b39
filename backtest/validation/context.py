"""What the fold in progress tells a ready-made strategy, and what the strategy tells it back.

A *ready-made* strategy is one of this library's, such as `ForecastStrategy`. The user may subclass
it or wrap it in a class of their own, whose ``fit(history)`` has no place for the terms of the run.
So those travel in a context variable, which `current_trading_fold` reads.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from operator import is_
from typing import Any, TypeVar

import pandas as pd

from backtest.data import DataLike, Dataset
from backtest.notes import Note
from backtest.portfolio.market.assets import price_returns
from backtest.portfolio.market.prices import close_or_all, price_table

_Method = TypeVar("_Method", bound=Callable[..., Any])


@dataclass(eq=False)
class TradingFold:
    """One fold of one candidate. The defaults are what a strategy sees outside any fold."""

    kind: str | None = None
    """What the run's data holds: "prices", "returns" or "excess_returns"."""
    prices: Callable[[], pd.DataFrame] | None = None
    """Gives the run's table of that kind, on the training rows only."""
    axes: "list[pd.Index[Any]] | None" = None
    """The index and the columns of what `fit` gets, if that is the table of assets itself."""
    members: tuple[Hashable, ...] | None = None
    """The assets in the universe at the fold's first close. None if there is no universe."""
    inherited: tuple[Any, ...] = ()
    """What the fold before this one put in `handed_on`. It is empty in the first fold."""

    handed_on: list[Any] = field(default_factory=list)
    """What the fits of this fold leave for those of the next, in the order of the fits. If any
    leaves something, the folds run one after another."""
    notes: list[Note] = field(default_factory=list)
    """What the result should say about this fold. The same text is shown only once."""
    has_notes_on_weights: bool = False
    """Whether a call of `weights` may add to `notes`. No fit sees the last test block, so
    `weights` is then called once more, for its notes on those rows."""

    def inheritance(self) -> Any:
        """Return what the fold before left for the fit in progress, or None if it left nothing.

        A wrapper may fit several strategies. They are matched by the order in which they hand on.
        """
        place = len(self.handed_on)
        return self.inherited[place] if place < len(self.inherited) else None


_current: ContextVar[TradingFold] = ContextVar("trading_fold")


@contextmanager
def trading_fold(fold: TradingFold) -> Iterator[None]:
    """Make `current_trading_fold` return this fold for the length of a ``with`` block."""
    token = _current.set(fold)
    try:
        yield
    finally:
        _current.reset(token)


def current_trading_fold() -> TradingFold:
    """Return the fold in progress. Outside any, return an empty one, which nobody reads after."""
    return _current.get(TradingFold())


def kind_of(history: DataLike, own_kind: str) -> str:
    """Return what some training rows hold, for a strategy whose own setting is `own_kind`.

    The run's `kind` describes the run's data. A wrapper may hand its strategy other data, such as
    returns that it made of the prices, and then the strategy's own setting stands.
    """
    fold = current_trading_fold()
    if fold.kind is None or fold.prices is None or fold.kind == own_kind:
        return own_kind
    table = _traded_table(history)
    n_unchanged = table.eq(fold.prices().reindex_like(table)).sum().sum()
    # Most values and not all, since a wrapper may clip or fill some.
    if 2 * n_unchanged > table.count().sum():
        return fold.kind
    # "prices" is the default, and so may not have been meant. No price is negative.
    if own_kind == "prices" and table.lt(0).to_numpy(bool, na_value=False).any():
        return fold.kind
    return own_kind


def returns_of(history: DataLike, kind: str) -> pd.DataFrame:
    """Return each asset's returns by time, as fractions, with NaN where it has none."""
    table = _traded_table(history)
    return price_returns(table) if kind == "prices" else table


def _traded_table(history: DataLike) -> pd.DataFrame:
    """Return the close column if there is one, and otherwise a column for each asset."""
    axes = current_trading_fold().axes
    if axes and type(history) is pd.DataFrame and all(map(is_, history.axes, axes)):
        return history  # it needs no second check
    return close_or_all(price_table(Dataset.of(history)))


# A `weights` method that cannot read a later row needs only a short audit. That holds for the
# function and not for its class, so the marks are sets of functions. A subclass that inherits the
# method keeps the mark. One that overrides it loses it, even through `functools.wraps`.
_FIXED_BY_FIT: set[object] = set()
_ROW_BY_ROW: set[object] = set()


def fixed_by_fit(weights: _Method) -> _Method:
    """Mark a `weights` method that ignores its argument, and changes nothing in its object."""
    _FIXED_BY_FIT.add(weights)
    return weights


def row_by_row(weights: _Method) -> _Method:
    """Mark a `weights` method that works out each row from a copy of the rows up to it.

    The method must take `since`, the position of the first row that is wanted.
    """
    _ROW_BY_ROW.add(weights)
    return weights


def is_fixed_by_fit(weights: object) -> bool:
    """Whether a bound method is one that `fixed_by_fit` marked."""
    return getattr(weights, "__func__", None) in _FIXED_BY_FIT


def is_row_by_row(weights: object) -> bool:
    """Whether a bound method is one that `row_by_row` marked."""
    return getattr(weights, "__func__", None) in _ROW_BY_ROW
