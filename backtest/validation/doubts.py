"""Doubts: what may explain a significant gain other than skill, and what would settle it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from backtest.data import abbreviate, pluralise, show_time
from backtest.notes import Message, Option
from backtest.stats.regression import Alpha
from backtest.validation.evidence import Evidence
from backtest.validation.gains import Gains
from backtest.validation.stamps import early_uses

DoubtKind = Literal["fills", "exposure", "prices", "universe", "stamps", "audit"]
_ALLOWANCES: dict[DoubtKind, str] = {
    "fills": "stale prices",
    "exposure": "the average holding",
    "prices": "wild moves",
}
_MANY_ASSETS, _MANY_YEARS = 30, 5


@dataclass(frozen=True)
class Doubt:
    """Something other than skill that may explain a strategy's gain.

    A doubt turns what would be a pass of `validate` into "inconclusive". If you know that it does
    not apply, pass its kind as `vouch`. Nobody can vouch for the audit.

    Attributes
    ----------
    kind
        "fills", "exposure", "prices", "universe", "stamps" or "audit".
    text
        What was seen, and what would settle it.

    Notes
    -----
    Only a significant gain is doubted, but an inconclusive audit is always named. The kinds are:

    - "fills": the gain is lost or halved once each order waits for a fresh price. Bid-ask bounce,
      stale or averaged prices, markets that close at different hours, and stops that fill on stray
      highs and lows do that. So does a real one-day reversal. Use ``fill="open"`` or finer bars.
    - "exposure": the gain comes from what was held on average, or from assets that rise as
      steadily as interest. Give `risk_free`, or a `benchmark` with that exposure.
    - "prices": the gain is lost or halved without some wild moves, which may be splits or bad
      ticks. Use adjusted prices.
    - "universe": 30 or more assets are traded over five or more years, and none ever leaves. Add
      the delisted assets, or give `universe`.
    - "stamps": the weights use a row before a later date in that row, such as a filing date. Or
      they use a period that is stamped by its start, before it is over. Use `as_known`.
    - "audit": the audit is inconclusive, and the text says why.

    Examples
    --------
    Monthly averages of a price trend even if the price does not, and nobody can trade at them.

    >>> import backtest as bt
    >>> import numpy as np
    >>> averages = bt.load_sample("wti").resample("ME").mean()
    >>> result = bt.validate(lambda prices: np.sign(prices.diff()), averages)
    >>> result.verdict, [doubt.kind for doubt in result.doubts]
    ('inconclusive', ['fills'])
    """

    kind: DoubtKind
    text: Message

    def __str__(self) -> str:
        return str(self.text)


@dataclass(frozen=True, eq=False)
class Sceptic:
    """Looks for doubts about a walk forward, apart from those that the user vouches against."""

    evidence: Evidence

    def of_the_audit(self) -> list[Doubt]:
        audits = self.evidence.walk.audits
        reasons = {why: audit.function for audit in audits for why in audit.reasons}
        return [
            Doubt("audit", Message(f"The audit of {name} is inconclusive. ", why))
            for why, name in list(reasons.items())[:3]
        ]

    def of_the_gain(self, level: float) -> list[Doubt]:
        kinds = self._explaining(level)
        tell = {"fills": self._fills, "exposure": self._exposure, "prices": self._prices}
        found = [_doubt(kind, tell[kind](self._beside(kind, level))) for kind in kinds]
        return found + self._of_the_data

    @cached_property
    def _gains(self) -> Gains:
        return Gains.of(self.evidence)

    @cached_property
    def _of_the_data(self) -> list[Doubt]:
        found = [] if self._is_vouched("universe") else self._survivors()
        if not self._is_vouched("stamps") and (uses := early_uses(self.evidence.walk)):
            found.append(_doubt("stamps", " ".join(uses)))
        return found

    def _is_vouched(self, kind: str) -> bool:
        return kind in self.evidence.bars.terms.vouched

    @property
    def _open_kinds(self) -> list[DoubtKind]:
        return [kind for kind in _ALLOWANCES if not self._is_vouched(kind)]

    def _explaining(self, level: float) -> list[DoubtKind]:
        """The kinds that do away with the gain alone, and enough others that the rest do not."""
        gains, kinds = self._gains, self._open_kinds
        if not kinds or gains.survives(kinds, level):
            return []
        rest = [kind for kind in kinds if gains.survives([kind], level)]
        while rest and not gains.survives(rest, level):
            rest.remove(min(rest, key=lambda kind: self._left(kind, []).t))
        return [kind for kind in kinds if kind not in rest]

    def _beside(self, kind: DoubtKind, level: float) -> list[DoubtKind]:
        """The other kinds that it takes for this one to do away with the gain."""
        others = [other for other in self._open_kinds if other != kind]
        return others if self._gains.survives([kind], level) else []

    def _left(self, kind: DoubtKind, beside: list[DoubtKind]) -> Alpha:
        kinds = [kind, *beside]
        return self._gains.without(kinds, "waiting, unsmoothed" if "fills" in kinds else "as given")

    def _fall(self, kind: DoubtKind, beside: list[DoubtKind]) -> str:
        per_year = self.evidence.ledger.assets.per_year
        whole, left = self._gains.without([]), self._left(kind, [])
        text = (
            f"the alpha before costs goes from {whole.alpha * per_year:.1%} a year (t = "
            f"{whole.t:.2f}) to {left.alpha * per_year:.1%} (t = {left.t:.2f})"
        )
        if beside:
            others = " and ".join(_ALLOWANCES[other] for other in beside)
            text += f", and to t = {self._left(kind, beside).t:.2f} allowing also for {others}"
        return text

    def _fills(self, beside: list[DoubtKind]) -> Message:
        seen = (
            f"If each order waits for a fresh price, {self._fall('fills', beside)}. Bid-ask "
            f"bounce, stale or averaged prices, and markets that close at different hours do that. "
        )
        if self._gains.at_levels.any():
            seen += "So do stops and targets that fill at prices which were barely traded. "
        if self.evidence.bars.terms.fill == "open":
            return Message(seen, "Many of these opens only echo the bar before: use true opens.")
        return Message(
            seen, "Use finer bars, or trade at the open with ", Option("fill", "open"), "."
        )

    def _exposure(self, beside: list[DoubtKind]) -> Message:
        gains, names = self._gains, self.evidence.ledger.assets.names
        means = gains.held.mean(axis=0)
        largest = [f"{names[at]} {means[at]:.0%}" for at in np.argsort(-np.abs(means))[:3]]
        seen = (
            f"Counting only changes of holding, {self._fall('exposure', beside)}. The rest comes "
            f"from what is held on average ({abbreviate(largest)})"
        )
        if len(steady := names[gains.accruing & gains.held.any(axis=0)]):
            seen += f", and from {abbreviate(steady, 3)}, whose steady rise looks like interest"
        on_cash = Message("say what cash earns, with ", Option("risk_free"), ", or ")
        return Message(
            f"{seen}. To tell skill from that, ",
            "" if self.evidence.bars.cash.any() else on_cash,
            "pass the returns of that average holding as the ",
            Option("benchmark"),
            ".",
        )

    def _prices(self, beside: list[DoubtKind]) -> str:
        gains, assets = self._gains, self.evidence.ledger.assets
        bars, columns = np.nonzero(gains.wild)
        order = np.argsort(-np.abs(gains.excess[bars, columns]))
        times = self.evidence.bars.times[gains.rows]
        moves = [
            f"{assets.names[column]} {gains.excess[bar, column]:+.0%} on {show_time(times[bar])}"
            for bar, column in zip(bars[order], columns[order], strict=True)
        ]
        return (
            f"Without {pluralise(len(moves), 'wild move')} ({abbreviate(moves, 5)}), "
            f"{self._fall('prices', beside)}. They may be splits or bad ticks: check them, and "
            f"use adjusted prices."
        )

    def _survivors(self) -> list[Doubt]:
        bars, assets = self.evidence.bars, self.evidence.ledger.assets
        has_moved = assets.returns != 0
        number, years = has_moved.any(axis=0).sum(), len(has_moved) / bars.periods_per_year
        if bars.universe is not None or number < _MANY_ASSETS or round(years, 1) < _MANY_YEARS:
            return []
        last_month = max(round(bars.periods_per_year / 12), 3)
        if len(assets.absences) or has_moved[-last_month:].any(axis=0).sum() < number:
            return []
        text = Message(
            f"None of the {number:,} assets leaves in {years:.0f} years, so they may have been "
            f"picked for having survived. Add those that were delisted, or pass the members at "
            f"each time as ",
            Option("universe"),
            ".",
        )
        return [_doubt("universe", text)]


def _doubt(kind: DoubtKind, text: str) -> Doubt:
    return Doubt(kind, Message(text, " If it does not apply, pass ", Option("vouch", kind), "."))
