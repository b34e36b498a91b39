"""The terms of trade: the keywords that `simulate`, `sweep` and `validate` share."""

import math
from collections.abc import Collection
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from backtest.data import TableLike, fingerprint
from backtest.errors import SettingsError, require_choice, require_count
from backtest.notes import Option, Words
from backtest.splits.spans import Length, Size

KINDS = ("prices", "returns", "excess_returns")
VOUCHABLE = ("fills", "exposure", "prices", "universe", "stamps")
_CASH = ("risk_free", "risk_free_rate")


@dataclass(frozen=True, eq=False)
class Terms:
    cost_bps: float = 5
    lag: int = 1
    rebalance: Size | None = None
    kind: str = "prices"
    risk_free: float | TableLike = 0
    periods_per_year: float | None = None
    borrow_fee: float = 0
    delisting_return: float = 0
    risk_free_rate: float | TableLike | None = None
    fill: str = "close"
    universe: TableLike | None = None
    gaps: str | None = None
    vouch: str | Collection[str] = ()

    @classmethod
    def of(cls, keywords: dict[str, Any]) -> "Terms":
        known = [field.name for field in fields(cls)]
        if unknown := sorted(keywords.keys() - known):
            raise SettingsError(
                f"There is no keyword {unknown[0]!r}.",
                f"The terms of trade are {', '.join(known)}; a strategy's own parameters go "
                f"in grid.",
            )
        return cls(**keywords)

    def __post_init__(self) -> None:
        if isinstance(self.lag, Real) and self.lag < 1:
            raise SettingsError(
                Words(Option("lag"), f" must be 1 or more; got {self.lag!r}."),
                "Raise it: a weight cannot earn the return of the bar on which it was chosen.",
            )
        require_count(1, lag=self.lag)
        require_choice(KINDS, kind=self.kind)
        require_choice(("close", "open"), fill=self.fill)
        if self.fill == "open" and self.kind != "prices":
            raise SettingsError(
                Words(Option("fill", "open"), " needs prices, and returns have no opens."),
                "Pass bars with open and close columns.",
            )
        if self.gaps is not None:
            require_choice(("carry", "close"), gaps=self.gaps)
        for kind in self.vouched:
            require_choice(VOUCHABLE, vouch=kind)
        if self.rebalance is not None:
            Length.of(self.rebalance, "rebalance")
        _require_between("cost_bps", self.cost_bps, 0, 10_000, "5 for 0.05% of each trade")
        _require_between("borrow_fee", self.borrow_fee, 0, 1, "0.02 for 2% a year")
        _require_between("delisting_return", self.delisting_return, -1, 1, "-0.3 for a 30% loss")
        for name in _CASH:
            rate = getattr(self, name)
            if not (_is_table(rate) or (rate is None and name == "risk_free_rate")):
                _require_between(name, rate, -0.5, 0.99, "0.04 for 4% a year")
        if self.risk_free_rate is not None and (_is_table(self.risk_free) or self.risk_free):
            raise SettingsError(
                "risk_free and risk_free_rate both say what cash earns.", "Give one."
            )
        if self.periods_per_year is not None:
            _require_between("periods_per_year", self.periods_per_year, 0.01, 1e11, "252")

    @property
    def vouched(self) -> tuple[str, ...]:
        """The kinds of doubt that the user says do not apply."""
        several = isinstance(self.vouch, Collection) and not isinstance(self.vouch, str)
        return tuple(sorted(set(self.vouch), key=str)) if several else (str(self.vouch),)

    def settings(self) -> dict[str, Any]:
        """The terms as plain values, without those that say nothing."""
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        given |= {
            "fill": None if self.fill == "close" else self.fill,
            "vouch": self.vouched or None,
        }
        return {
            name: f"<series {fingerprint(value)}>" if _is_table(value) else value
            for name, value in given.items()
            if value is not None
        }


def _is_table(value: object) -> bool:
    return bool(getattr(value, "shape", ()))


def _require_between(name: str, value: Any, low: float, high: float, example: str) -> None:
    number = isinstance(value, Real) and not isinstance(value, bool) and not math.isnan(value)
    if not (number and low <= value <= high):
        raise SettingsError(
            Words(Option(name), f" must be a number from {low:g} to {high:g}; got {value!r}."),
            f"Give, for example, {example}.",
        )
