"""Run rules on the data that they may see, and look for leaks in what they would trade.

A *rule* is a function from the data to weights or signals, with the closes at which it may decide.
An audit *cuts* the data at some time and alters what follows. If the output up to the cut moves,
the rule has read the future.

A *fixed* rule ignores the data, and gives back what its fit made of a private copy of the training
rows. No cut can move it, nor a ready-made rule that goes row by row with built-in models. Such a
fit can have met later rows only in a table that its code reaches, or in one that it fetched. The
code is searched once for all the folds, and each fitted model for what it holds. A rule without
such a table is *sealed*, and one with any is audited as every other rule is.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from backtest.audit.functions.audit import examine, require_no_leak
from backtest.audit.functions.captured import CapturedData, have_later_rows
from backtest.audit.functions.findings import Audit
from backtest.audit.functions.search import Search
from backtest.audit.functions.subject import Subject, TimedOutput
from backtest.data import Dataset, Frame, TimedTable
from backtest.portfolio.ledger import read_output
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.orders import Instructions, StrategyOutput
from backtest.portfolio.weights import constant_orders
from backtest.validation.context import is_fixed_by_fit
from backtest.validation.grid import blamed
from backtest.validation.schedule import Schedule
from backtest.validation.strategies import Rule, Strategy

# Every candidate of a grid is probed, and each cut runs it again, so a probe takes only a few.
_MAX_PROBE_CUTS = 2


class _Run(NamedTuple):
    """One run of a rule on unaltered data."""

    subject: Subject
    orders: Instructions
    output: TimedOutput
    """What the audit compares with the runs on altered data."""


@dataclass(frozen=True, eq=False)
class Auditor:
    """Runs and audits the rules of one walk forward."""

    schedule: Schedule
    captured: CapturedData
    """The data that the candidates hold themselves, and so could read without being given it."""
    seed: int
    _constant: dict[Rule, Instructions | None] = field(default_factory=dict)
    """The orders of the fixed rules that have run, which take no memory for each bar."""

    @classmethod
    def of(cls, schedule: Schedule, candidates: list[Strategy], seed: int) -> "Auditor":
        """Note what the candidates hold besides their data, before any of them runs."""
        return cls(schedule, captured_by(candidates, schedule.data), seed)

    def subject(self, rule: Rule) -> Subject:
        """Return a rule with the data that it may see, as the audit takes them."""
        data = self.schedule.data
        if self._last_cut(rule) < data.last:
            data = data.head(self._last_cut(rule))
        convert = partial(_audit_table, self.schedule.bars)
        return Subject(rule.weights, data, str(rule), convert=convert)

    def orders(self, rule: Rule) -> Instructions:
        """Run a rule once and return its orders, without looking for leaks."""
        if rule.is_fixed and rule not in self._constant:
            with blamed(rule):
                given = rule.weights(None)
                self._constant[rule] = constant_orders(given, self.schedule.bars, rule.closes.start)
        orders = self._constant.get(rule)
        if orders is None:
            _, orders = self._call(rule, self.schedule.data, self._last_cut(rule))
        return orders

    def _last_cut(self, rule: Rule) -> int:
        """Return where a rule's data ends: one bar past its last decision, so that can be cut."""
        if rule.closes.stop < len(self.schedule.cuts):
            return int(self.schedule.cuts[rule.closes.stop])
        return self.schedule.data.last

    def probe(self, rule: Rule) -> tuple[Instructions, Audit | None]:
        """Return a rule's orders, after a quick check at up to two cuts.

        If that raises a doubt, the rule gets a full audit, which raises `LeakageError` for a leak
        and is otherwise returned. If not, the audit is None.
        """
        if rule.is_fixed or self._is_sealed(rule):
            return self.orders(rule), None
        run = self._run(rule)
        search = Search(run.subject, self.seed, output=run.output)
        closes = _closes_to_probe(run.orders, rule.closes)[: rule.cuts]
        search.try_cuts(self.schedule.cuts[closes].tolist())
        search.decide()
        if search.moved() or search.unexplained:
            return run.orders, self._examine(rule, run, extra_cuts=list(search.cuts))
        return run.orders, None

    def audit(self, rule: Rule) -> tuple[Instructions, Audit | None]:
        """Return a rule's orders and its full audit, or raise `LeakageError` for a leak.

        The audit is None for a rule that starts at the last close, as it has no later row to see.
        So it is for a sealed rule, except in the first fold, whose audit stands for them all.
        """
        if rule.closes.start == len(self.schedule.cuts) - 1:
            return self.orders(rule), None
        is_first = rule.closes.start <= self.schedule.closes(0).start
        if not is_first and self._is_sealed(rule):
            return self.orders(rule), None
        run = self._run(rule)
        return run.orders, self._examine(rule, run, extra_cuts=[])

    @cached_property
    def _reaches_outside_tables(self) -> bool:
        """Whether the candidates reached outside tables before their fits, or do so after them."""
        return bool(self.captured.names or self.captured.tables_now(self.schedule.data))

    def _is_sealed(self, rule: Rule) -> bool:
        """Whether a rule cannot read ahead, and neither its code nor its model has a later row."""
        if not rule.cannot_read_ahead or self._reaches_outside_tables:
            return False
        first_cut = int(self.schedule.cuts[rule.closes.start])
        data = self.schedule.data
        return not have_later_rows(rule.held, data, first_cut, self._last_cut(rule))

    def _call(self, rule: Rule, data: Dataset, cut: int) -> tuple[StrategyOutput, Instructions]:
        """Call a rule on its own copy of the data. An error in it or its output gets its name."""
        with blamed(rule):
            given = rule.weights(data.until(cut))
            output = read_output(given, self.schedule.bars, data.main, data.n_rows(cut))
            return output, output.orders()

    def _run(self, rule: Rule) -> _Run:
        subject = self.subject(rule)
        output, orders = self._call(rule, subject.data, subject.data.last)
        return _Run(subject, orders, subject.output(output.audit_table(), subject.data.last))

    def _examine(self, rule: Rule, run: _Run, extra_cuts: list[int]) -> Audit:
        """Audit a rule at its usual cuts and at the extra ones, and raise if it leaks."""
        captured = self.captured
        since = 0
        if rule.model is not None:
            # A fitted rule has rightly seen its training rows, so judge it from its first close.
            since = int(self.schedule.cuts[rule.closes.start])
            if self._is_sealed(rule):
                captured = captured.without_code()
            else:
                captured = captured.including(rule.model, run.subject.data, since)
            extra_cuts = [since, *extra_cuts]
        result = examine(
            run.subject,
            rule.cuts,
            self.seed,
            captured=captured,
            also=extra_cuts,
            since=since,
            output=run.output,
            makes_gaps=not rule.is_fixed,
        )
        require_no_leak(result)
        return result


def captured_by(candidates: list[Strategy], data: Dataset) -> CapturedData:
    """Return what the candidates' code and parameters hold besides the data."""
    names: dict[str, None] = {}
    for candidate in candidates:
        names |= dict.fromkeys(candidate.params)
    params = {}
    for name in names:
        params[f"the grid's {name}"] = tuple(one.params.get(name) for one in candidates)
    code = [candidate.code() for candidate in candidates]
    # No state can change what a fixed rule gives, and a library's is slow to find.
    are_fixed = all(is_fixed_by_fit(getattr(one, "weights", None)) for one in code)
    return CapturedData.of((code, params), data, with_state=not are_fixed)


def _audit_table(bars: Bars, given: object, prices: TimedTable, n_rows: int) -> Frame:
    """Return what a rule made of the first `n_rows` of `prices`, as the table that is audited."""
    return read_output(given, bars, prices, n_rows).audit_table()


def _closes_to_probe(orders: Instructions, closes: slice) -> list[int]:
    """Return up to two of a rule's closes at which a leak is likely to show.

    They are the middle one of those at which the total size of the targets grows, and the same
    where it shrinks. The middle one of all stands in for either. The data's last close is left out,
    as nothing follows it.
    """
    size = np.abs(orders.targets[:-1][closes]).sum(axis=1)
    change = np.diff(size, prepend=0.0)
    groups = [np.flatnonzero(change > 0), np.flatnonzero(change < 0), np.arange(len(size))]
    middles = [int(rows[len(rows) // 2]) for rows in groups if len(rows)]
    return [closes.start + row for row in middles[:_MAX_PROBE_CUTS]]
