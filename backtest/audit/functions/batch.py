"""Audit several functions on the same data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from backtest.audit.functions.audit import Cuts, examine
from backtest.audit.functions.findings import Audit
from backtest.audit.functions.subject import Function, Subject
from backtest.audit.result import AuditVerdict, worst_verdict
from backtest.data import DataLike, Dataset, abbreviate, pluralise
from backtest.errors import DataError, FitError
from backtest.report.parts import Headline, Report, Table
from backtest.report.result import Result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Audits(Result):
    verdict: AuditVerdict
    """The worst of the verdicts. A function that fails makes it inconclusive at best."""
    audits: dict[str, Audit]
    failures: dict[str, str]

    def headline(self) -> Headline:
        total = pluralise(len(self.audits) + len(self.failures), "function")
        if leaky := [name for name, audit in self.audits.items() if audit.findings]:
            return Headline(f"Leaks in {len(leaky)} of {total}: {abbreviate(leaky)}.")
        if self.verdict == "inconclusive":
            return Headline(f"The audit of {total} is inconclusive.")
        return Headline(f"No leak found in {total}, with each stamp taken as a release time.")

    def report(self) -> Report:
        rows: list[tuple[str, str, int]] = [
            (name, a.verdict, len(a.cuts)) for name, a in self.audits.items()
        ]
        rows += [(name, "failed", 0) for name in self.failures]
        table = Table("", pd.DataFrame(rows, columns=["function", "verdict", "cuts"]), whole=True)
        evidence = [
            replace(part, title=f"{part.title}, in {name}")
            for name, audit in self.audits.items()
            for part in audit.report().evidence
        ]
        doubts = [f"{name}: {why}" for name, audit in self.audits.items() for why in audit.reasons]
        notes = [*self.notes, *doubts, *self.failures.values()]
        return Report("Audit", self.headline(), [table, *evidence], notes, self.verdict)


def audit_each(
    functions: Mapping[str, Function], data: DataLike, cuts: Cuts, seed: int, n_jobs: int
) -> Audit | Audits:
    """The audit of a single function, or of several, where one that fails stops no other."""
    audits, failures, dataset = {}, {}, Dataset.of(data)
    for name, fn in functions.items():
        subject = Subject(fn, dataset, name)
        try:
            audits[name] = examine(subject, cuts, seed, n_jobs)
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
    return Audits(
        verdict=worst_verdict(verdicts),
        audits=audits,
        failures={name: str(error) for name, error in failures.items()},
        settings=first.settings,
    )
