"""The result of a script's audit."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import pandas as pd

from backtest.data import count, name_some
from backtest.leakage.findings import AuditVerdict, Location, short_path, source_listing
from backtest.report.parts import Headline, Listing, Part, Report, Section, Table
from backtest.report.result import Result
from backtest.scripts.judging.kinds import LeakKind
from backtest.scripts.judging.rule import Judgement
from backtest.scripts.watching.cells import CodeCell

_READINGS: dict[Judgement, str] = {
    "clean": "no leak found",
    "leak": "spoiled by a leak",
    "in sample": "in sample, beside a score that is not",
    "unchecked": "could not be checked",
}


@dataclass(frozen=True)
class Score:
    """A figure that the script shows, and that scores forecasts or positions."""

    location: Location
    value: float | None
    """None for a table or a curve."""
    judgement: Judgement


@dataclass(frozen=True, eq=False, kw_only=True)
class Leak:
    kind: LeakKind
    explanation: str
    remedy: str
    locations: tuple[Location, ...]
    """The lines to change: at most three, likeliest first."""
    evidence: str
    """What the altered runs showed."""
    scores: tuple[Score, ...]
    """The figures that it spoils."""

    def __str__(self) -> str:
        return f"{self.locations[0]}: {self.explanation}"

    def listing(self, *, explains: bool) -> Listing:
        first, *others = self.locations
        spoiled = dict.fromkeys(score.location.beside(first.file) for score in self.scores)
        said = [self.explanation * explains, self.evidence, self.remedy]
        said.append(f"It spoils what is shown at {'; '.join(list(spoiled)[:3])}.")
        said += [f"See also {at.beside(first.file)}: {at.source}" for at in others]
        return first.listing(f"{first}: {self.kind}", said)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScriptAudit(Result):
    """Whether the scores that a script or a notebook shows were computed without the future."""

    script: str
    verdict: AuditVerdict
    findings: tuple[Leak, ...] = ()
    scores: tuple[Score, ...] = ()
    reasons: tuple[str, ...] = ()
    """What kept the audit from concluding, and how to go on."""
    n_runs: int = 1
    _cells: tuple[CodeCell, ...] = field(default=(), repr=False)

    def headline(self) -> Headline:
        if self.findings:
            first, more = self.findings[0], [str(leak.locations[0]) for leak in self.findings[1:]]
            also = f"There is more at {name_some(more, 3)}." if more else ""
            return Headline(f"Leak at {first.locations[0]}.", first.explanation, also)
        if self.reasons:
            return Headline(f"The audit of {self.script} is inconclusive.", *self.reasons)
        clean = sum(score.judgement == "clean" for score in self.scores)
        return Headline(
            f"No leak found in {self.script}.",
            f"In {count(self.n_runs, 'run')}, the forecasts or positions behind "
            f"{count(clean, 'score')} did not move with the data from their outcomes' time on.",
        )

    def report(self) -> Report:
        evidence: list[Part] = [
            leak.listing(explains=at > 0) for at, leak in enumerate(self.findings)
        ]
        if self.scores:
            rows = [
                (s.location.beside(self.script), _shown(s.value), _READINGS[s.judgement])
                for s in self.scores
            ]
            evidence.append(
                Table("Scores", pd.DataFrame(rows, columns=["shown at", "value", "judged"]))
            )
        notes = (*(self.reasons if self.findings else ()), *self.notes)
        title = f"Audit of {self.script}"
        return Report(title, self.headline(), [*evidence, *self._source()], notes, self.verdict)

    def _source(self) -> Iterator[Listing]:
        places = [leak.locations[0] for leak in self.findings]
        places += [score.location for score in self.scores if score.judgement == "leak"]
        for cell in self._cells:
            marked = [at.line for at in places if (at.file, at.cell) == (cell.file, cell.number)]
            lines = list(enumerate(cell.text.rstrip().split("\n"), start=1))
            title = f"Cell {cell.number}" if cell.number else short_path(cell.file)
            yield replace(source_listing(title, lines, marked, ()), page_only=True)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FolderAudit(Result):
    verdict: AuditVerdict
    """The worst of the verdicts."""
    audits: dict[str, ScriptAudit]
    """By the path of each file within the folder."""

    @property
    def findings(self) -> tuple[Leak, ...]:
        return tuple(leak for audit in self.audits.values() for leak in audit.findings)

    @property
    def scores(self) -> tuple[Score, ...]:
        return tuple(score for audit in self.audits.values() for score in audit.scores)

    def headline(self) -> Headline:
        total = count(len(self.audits), "file")
        names = [name for name, audit in self.audits.items() if audit.verdict == self.verdict]
        if self.verdict == "no leak found":
            return Headline(f"No leak found in {total}.")
        what = "Leaks in" if self.verdict == "leak" else "The audit is inconclusive for"
        return Headline(f"{what} {len(names)} of {total}: {name_some(names)}.")

    def report(self) -> Report:
        rows = [(name, audit.verdict, len(audit.scores)) for name, audit in self.audits.items()]
        evidence: list[Part] = [
            Table("", pd.DataFrame(rows, columns=["file", "verdict", "scores"]), whole=True)
        ]
        for name, audit in self.audits.items():
            evidence += [Section(name, audit.headline()), *audit.report().evidence]
        return Report("Audit", self.headline(), evidence, self.notes, self.verdict)


def _shown(value: float | None) -> str:
    return "several" if value is None else f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
