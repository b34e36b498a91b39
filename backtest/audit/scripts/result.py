"""The result of a script's audit."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import pandas as pd

from backtest.audit.result import AuditVerdict, Location, short_path, source_listing
from backtest.audit.scripts.kinds import Judgement, LeakKind
from backtest.audit.scripts.runner.cells import CodeCell
from backtest.data import abbreviate, pluralise
from backtest.report.parts import Headline, Listing, Part, Report, Section, Table
from backtest.report.result import Result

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
        said = [self.evidence, self.remedy]
        if explains:
            said.insert(0, self.explanation)
        said.append(f"It spoils what is shown at {'; '.join(list(spoiled)[:3])}.")
        said += [f"See also {at.beside(first.file)}: {at.source}" for at in others]
        return first.listing(f"{first}: {self.kind}", said)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScriptAudit(Result):
    """The result of `audit_script`: whether a script's scores were computed without the future.

    Attributes
    ----------
    script
        The path of the script or the notebook.
    verdict
        "leak", "no leak found" or "inconclusive".
    findings
        The leaks. Each has a `kind`, an `explanation` and a `remedy`; the `evidence` from the
        altered runs; up to three `locations` to change, the likeliest first; and the `scores`
        that it spoils.
    scores
        The figures that were judged. Each has a `location`; a `value`, which is None for a table
        or a curve; and a `judgement`: "clean", "leak", "in sample" or "unchecked".
    reasons
        What kept the audit from concluding, and how to go on.
    known_ahead
        The columns that forecasts read and that were taken as known in advance: those that you
        named, and flags or categories such as a promotion.
    n_runs
        How many times the script was run.

    Notes
    -----
    A finding's `kind` is one of these:

    - "target in features": the target, or a column made from it, is a feature.
    - "same-time features": the forecast uses data from the time that it forecasts.
    - "known label": the label belongs to the same time as the features.
    - "shuffled split": a shuffled split or K-fold trains on later rows.
    - "whole sample": a statistic, an encoding or a selection comes from all rows.
    - "later rows": a signal reads later rows.
    - "scaler": a scaler is fitted with the test rows.
    - "training rows": rows that the model was fitted on are scored or traded.
    - "tuning": the best candidate is chosen on the rows that are scored.
    - "early stopping": a fit stops by watching the test rows.
    - "newest first": the rows run backward in time.
    - "unpurged labels": the last training labels reach into the test rows.
    - "same bar": a position earns the bar that it was decided from.

    Examples
    --------
    >>> import backtest as bt
    >>> import pathlib, tempfile
    >>> code = '''import backtest as bt
    ... returns = bt.load_sample("sp500")["close"].tail(250).pct_change()
    ... profit = (returns > 0).shift(1, fill_value=False) * returns
    ... print("Sharpe:", profit.mean() / profit.std() * 252**0.5)
    ... '''
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     script = pathlib.Path(folder, "rule.py")
    ...     _ = script.write_text(code)
    ...     result = bt.audit_script(script)
    >>> result.verdict
    'no leak found'
    >>> [(score.location.line, round(score.value, 2), score.judgement) for score in result.scores]
    [(4, 0.5, 'clean')]
    """

    script: str
    verdict: AuditVerdict
    findings: tuple[Leak, ...] = ()
    scores: tuple[Score, ...] = ()
    reasons: tuple[str, ...] = ()
    known_ahead: tuple[str, ...] = ()
    n_runs: int = 1
    _cells: tuple[CodeCell, ...] = field(default=(), repr=False)

    def headline(self) -> Headline:
        if self.findings:
            first, more = self.findings[0], [str(leak.locations[0]) for leak in self.findings[1:]]
            also = f"There is more at {abbreviate(more, 3)}." if more else ""
            return Headline(f"Leak at {first.locations[0]}.", first.explanation, also)
        if self.reasons:
            return Headline(f"The audit of {self.script} is inconclusive.", *self.reasons)
        clean = sum(score.judgement == "clean" for score in self.scores)
        return Headline(
            f"No leak found in {self.script}.",
            f"In {pluralise(self.n_runs, 'run')}, the forecasts or positions behind "
            f"{pluralise(clean, 'score')} did not move with the data from their outcomes' time on.",
            f"That takes {abbreviate(self.known_ahead, 8)} to be known in advance."
            if self.known_ahead
            else "",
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
        total = pluralise(len(self.audits), "file")
        names = [name for name, audit in self.audits.items() if audit.verdict == self.verdict]
        if self.verdict == "no leak found":
            return Headline(f"No leak found in {total}.")
        what = "Leaks in" if self.verdict == "leak" else "The audit is inconclusive for"
        return Headline(f"{what} {len(names)} of {total}: {abbreviate(names)}.")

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
