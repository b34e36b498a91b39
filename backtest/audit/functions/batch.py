"""Audit several functions on the same data, as the command does with a file of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from backtest.audit.functions.audit import Cuts, examine
from backtest.audit.functions.findings import Audit
from backtest.audit.functions.subject import Function, Subject
from backtest.audit.result import AuditVerdict, worst_verdict
from backtest.data import DataLike, Dataset, abbreviate, pluralise
from backtest.errors import DataError, FitError
from backtest.report.parts import Headline, Part, Report, Table
from backtest.report.result import Result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BatchAudit(Result):
    """The audits of several functions, as one result."""

    verdict: AuditVerdict
    """The worst of the verdicts. A function that fails makes it inconclusive at best."""
    audits: dict[str, Audit]
    """The audit of each function that ran, by its name."""
    failures: dict[str, str]
    """The error of each function that could not be audited, by its name."""

    def headline(self) -> Headline:
        total = pluralise(len(self.audits) + len(self.failures), "function")
        leaky = [name for name, audit in self.audits.items() if audit.findings]
        if leaky:
            return Headline(f"Leaks in {len(leaky)} of {total}: {abbreviate(leaky)}.")
        if self.verdict == "inconclusive":
            return Headline(f"The audit of {total} is inconclusive.")
        return Headline(f"No leak found in {total}, with each stamp taken as a release time.")

    def report(self) -> Report:
        evidence: list[Part] = [self._table_of_verdicts()]
        notes: list[str] = list(self.notes)
        for name, audit in self.audits.items():
            for part in audit.report().evidence:
                evidence.append(replace(part, title=f"{part.title}, in {name}"))
            notes += [f"{name}: {reason}" for reason in audit.reasons]
        notes += self.failures.values()
        return Report("Audit", self.headline(), evidence, notes, self.verdict)

    def _table_of_verdicts(self) -> Table:
        audited = [(name, audit.verdict, len(audit.cuts)) for name, audit in self.audits.items()]
        failed = [(name, "failed", 0) for name in self.failures]
        frame = pd.DataFrame([*audited, *failed], columns=["function", "verdict", "cuts"])
        return Table("", frame, whole=True)


def audit_each(
    functions: Mapping[str, Function], data: DataLike, cuts: Cuts, seed: int, n_jobs: int
) -> Audit | BatchAudit:
    """Audit some functions, given by name. If only one is given, return its own `Audit`.

    A function that fails with a `DataError` or a `FitError` stops no other, and is listed in the
    result's `failures`. If all of them fail, the first error is raised.
    """
    dataset = Dataset.of(data)
    audits = {}
    failures = {}
    for name, fn in functions.items():
        try:
            audits[name] = examine(Subject(fn, dataset, name), cuts, seed, n_jobs)
        except (DataError, FitError) as error:
            failures[name] = error
    if not audits:
        raise next(iter(failures.values()))
    first = next(iter(audits.values()))
    if len(functions) == 1:
        return first
    verdicts = [audit.verdict for audit in audits.values()]
    if failures:
        verdicts.append("inconclusive")
    return BatchAudit(
        verdict=worst_verdict(verdicts),
        audits=audits,
        failures={name: str(error) for name, error in failures.items()},
        settings=first.settings,
    )
