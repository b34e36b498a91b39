"""Run rules on the data that they may see, and look for leaks in the weights as they trade."""

from dataclasses import dataclass
from functools import partial
from numbers import Real

import numpy as np
import pandas as pd

from backtest.audit.functions.audit import examine, require_no_leak
from backtest.audit.functions.captured import CapturedData
from backtest.audit.functions.findings import Audit
from backtest.audit.functions.search import Search
from backtest.audit.functions.subject import Subject, TimedOutput
from backtest.data import Dataset, Frame, TimedTable, real_values
from backtest.portfolio.ledger import Instructions, instructions_of
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.signals.signals import Signals
from backtest.portfolio.weights import weights_by_time
from backtest.validation.grid import blamed
from backtest.validation.schedule import Schedule
from backtest.validation.strategies import Rule, Strategy


@dataclass(frozen=True, eq=False)
class Auditor:
    schedule: Schedule
    captured: CapturedData
    seed: int

    @classmethod
    def of(cls, schedule: Schedule, candidates: list[Strategy], seed: int) -> "Auditor":
        """Note what the candidates hold besides their data, before any of them runs."""
        params = {
            f"the grid's {name}": tuple(one.params.get(name) for one in candidates)
            for name in dict.fromkeys(name for one in candidates for name in one.params)
        }
        held = [one.code() for one in candidates], params
        return cls(schedule, CapturedData.of(held, schedule.data), seed)

    def orders(self, rule: Rule) -> Instructions:
        return self._run(rule, self.subject(rule).data)[1]

    def probe(self, rule: Rule) -> tuple[Instructions, Audit | None]:
        """A rule's orders, checked at two cuts; and its full audit, if those raise a doubt."""
        subject, orders, full = self._output(rule)
        search = Search(subject, self.seed, output=full)
        closes = _telling_closes(orders, rule.closes)[: rule.cuts]
        search.try_cuts(self.schedule.cuts[closes].tolist())
        search.decide()
        is_doubtful = search.moved() or search.unexplained
        return orders, self._examine(
            rule, subject, full, list(search.cuts)
        ) if is_doubtful else None

    def audit(self, rule: Rule) -> tuple[Instructions, Audit | None]:
        """A rule that starts at the last close needs none, as it has no later row to see."""
        if rule.closes.start == len(self.schedule.cuts) - 1:
            return self.orders(rule), None
        subject, orders, full = self._output(rule)
        return orders, self._examine(rule, subject, full, [])

    def _output(self, rule: Rule) -> tuple[Subject, Instructions, TimedOutput]:
        subject, bars = self.subject(rule), self.schedule.bars
        given, orders = self._run(rule, data := subject.data)
        traded = _converted(bars, given, data.main, data.main.axis.n_rows)
        return subject, orders, subject.output(traded, data.last)

    def _examine(self, rule: Rule, subject: Subject, full: TimedOutput, also: list[int]) -> Audit:
        captured, since = self.captured, 0
        if rule.model is not None:
            since = int(self.schedule.cuts[rule.closes.start])
            captured, also = captured.including(rule.model, subject.data, since), [since, *also]
        result = examine(
            subject, rule.cuts, self.seed, captured=captured, also=also, since=since, output=full
        )
        require_no_leak(result)
        return result

    def subject(self, rule: Rule) -> Subject:
        """The data runs one bar past the rule's last decision, so that it too has a cut."""
        data, cuts, stop = self.schedule.data, self.schedule.cuts, rule.closes.stop
        known = data.head(int(cuts[stop])) if stop < len(cuts) else data
        return Subject(
            rule.weights, known, rule.name, convert=partial(_converted, self.schedule.bars)
        )

    def _run(self, rule: Rule, data: Dataset) -> tuple[object, Instructions]:
        with blamed(rule.name):
            given = rule.weights(data.until(data.last))
            n_rows = data.main.axis.n_rows
            if not isinstance(given, Signals):  # once, as that is slow for a panel
                given = weights_by_time(given, self.schedule.bars, data.main, n_rows)
            return given, instructions_of(given, self.schedule.bars, data.main, n_rows)


def _converted(bars: Bars, given: object, prices: TimedTable, n_rows: int) -> Frame:
    """All that decides what is traded, as one table."""
    if not isinstance(given, Signals):
        return _as_traded(weights_by_time(given, bars, prices, n_rows), bars)
    parts: list[pd.DataFrame] = []
    for name, setting in given.settings().items():
        if isinstance(setting, Real):  # one number for all trades, which may come from the data
            parts.append(pd.DataFrame({name: float(setting)}, parts[0].index))
            continue
        table = _converted(bars, setting, prices, n_rows)
        parts.append(
            table.to_frame(name)
            if isinstance(table, pd.Series)
            else table.add_prefix(f"{name} of ")
        )
    return pd.concat(parts, axis=1, sort=True).fillna(0.0)


def _as_traded(weights: Frame, bars: Bars) -> Frame:
    """To a trader NaN and a missing column are flat, though to the audit they are no value."""
    values = real_values(weights, "The weights")
    values = np.where(np.isnan(values), 0.0, values)
    if isinstance(weights, pd.Series):
        return pd.Series(values, weights.index, name=weights.name, copy=False)
    table = pd.DataFrame(values, weights.index, weights.columns, copy=False)
    return table.reindex(columns=bars.prices.columns, fill_value=0.0)


def _telling_closes(orders: Instructions, closes: slice) -> list[int]:
    """A close at which a position has just been taken, and one at which it has just been left."""
    size = np.abs(orders.targets[:-1][closes]).sum(axis=1)
    change = np.diff(size, prepend=0.0)
    kinds = [np.flatnonzero(flags) for flags in (change > 0, change < 0, size >= 0)]
    return [closes.start + int(rows[len(rows) // 2]) for rows in kinds if len(rows)][:2]
