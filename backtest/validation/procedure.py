"""Tomorrow's weights: the walk forward, carried on by one more fold."""

from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from backtest.data import DataLike, Dataset, Floats, abbreviate, pluralise, show_time
from backtest.errors import DataError
from backtest.notes import Message, Note, Option
from backtest.portfolio.market.assets import Assets
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.market.universe import members
from backtest.portfolio.settings import TradingSettings
from backtest.portfolio.signals.entries import Entries
from backtest.portfolio.trades import weights_after
from backtest.report.parts import Headline, Report, Table
from backtest.report.result import Result
from backtest.splits.forward import ExpandingWindow, RollingOrigin
from backtest.validation.schedule import Schedule
from backtest.validation.strategies import Strategy
from backtest.validation.walk_forward import WalkForward, walk_forward


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TargetWeights(Result):
    strategy: str
    """With the parameters that were chosen."""
    time: object
    """The last close, after which they are traded."""
    weights: "pd.Series[float]"

    def headline(self) -> Headline:
        long, short = self.weights.clip(lower=0).sum(), abs(self.weights.clip(upper=0).sum())
        return Headline(
            f"After the close of {show_time(self.time)}, {self.strategy} holds "
            f"{pluralise(int((self.weights != 0).sum()), 'asset')}: {long:.0%} long and "
            f"{short:.0%} short."
        )

    def report(self) -> Report:
        held = self.weights[self.weights != 0].sort_values(ascending=False, kind="stable")
        table = Table("", held.to_frame(), {"weight": ".2%"}, whole=True)
        return Report("Target weights", self.headline(), [table] * bool(len(held)), self.notes)


@dataclass(frozen=True, eq=False)
class Procedure:
    """All of a validation that does not depend on its data."""

    candidates: list[Strategy]
    cv: ExpandingWindow | RollingOrigin
    terms: TradingSettings
    seed: int
    fewest_bars: int = 0
    """The length of the validation's first training window."""

    def __reduce__(self) -> tuple[Any, tuple[bytes]]:
        """A result can be pickled even if its strategy is a lambda."""
        return _restored, (cloudpickle.dumps(vars(self)),)

    def target_weights(
        self, data: DataLike | Dataset, n_jobs: int = 1, **terms: Any
    ) -> TargetWeights:
        dataset = Dataset.of(data, "The prices")
        bars = Bars.of(dataset, TradingSettings.of(vars(self.terms) | terms))
        if len(bars.times) < 0.95 * self.fewest_bars:  # a span holds more bars in some years
            raise DataError(
                f"The data has {pluralise(len(bars.times), 'bar')}, and the validated procedure "
                f"trains on {self.fewest_bars:,} or more.",
                "Pass the whole history, with the new rows at its end.",
            )
        if bars.rebalances is not None:
            bars = replace(bars, rebalances=np.r_[bars.rebalances[:-1], True])
        schedule = Schedule.with_next_fold(dataset, bars, self.cv)
        walk = walk_forward(schedule, self.candidates, self.seed, n_jobs)
        if isinstance(walk.orders, Entries):
            assets, asked = walk.orders.assets, weights_after(walk.orders, bars)
        else:
            latest = walk.auditor.orders(walk.traded[-1])
            assets, asked = latest.assets, latest.targets[-1]
            if latest.first_given == len(bars.times):
                raise DataError("The strategy gives no weight on this data.", "Load more history.")
        _require_last_prices(assets, bars)
        weights = pd.Series(np.where(assets.holdable[-1], asked, 0.0), assets.names, name="weight")
        return TargetWeights(
            strategy=self.candidates[walk.chosen[-1]].name,
            time=bars.times[-1],
            weights=weights.reindex(walk.orders.assets.names, fill_value=0.0).rename_axis("id"),
            notes=(*_unheld(weights, asked), *_unchecked(walk)),
            settings={"cv": repr(self.cv), **bars.terms.settings(), "data": dataset.fingerprint},
        )


def _require_last_prices(assets: Assets, bars: Bars) -> None:
    """A price that is late would pass for a delisting, and its holding would be sold."""
    is_late = (assets.last == len(bars.times) - 2) & (bars.terms.gaps != "close")
    if bars.universe is not None:
        is_late &= members(bars.universe, assets.names)[-1]
    if is_late.any():
        raise DataError(
            f"{abbreviate(assets.names[is_late])} has no price on the last bar, "
            f"{show_time(bars.times[-1])}, but has one on the bar before.",
            Message("Fill it in; or, if it has left, pass ", Option("gaps", "close"), "."),
        )


def _restored(fields: bytes) -> Procedure:
    return Procedure(**cloudpickle.loads(fields))


def _unheld(weights: "pd.Series[float]", asked: Floats) -> list[Note]:
    if not len(dropped := weights.index[weights != asked]):
        return []
    text = f"Set {abbreviate(dropped)} to zero, as outside the universe or without a last price."
    return [Note("repaired", text)]


def _unchecked(walk: WalkForward) -> list[Note]:
    reasons = [reason for audit in walk.audits for reason in audit.reasons]
    return [Note("unchecked", "The audit is inconclusive. ", reason) for reason in reasons[:1]]
