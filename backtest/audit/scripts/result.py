"""The results of `audit_script`, for one file and for a folder, and how they are reported."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from itertools import islice, zip_longest
from statistics import median
from typing import Literal

import pandas as pd

from backtest.audit.result import AuditVerdict, Location, short_path, source_listing
from backtest.audit.scripts.runner.cells import CodeCell
from backtest.data import abbreviate, pluralise
from backtest.report.charts import Chart, Curve
from backtest.report.parts import Headline, Listing, Part, Report, Section, Table
from backtest.report.result import Result

Judgement = Literal["clean", "leak", "in sample", "unchecked"]
LeakKind = Literal[
    "target in features",
    "same-time features",
    "known label",
    "shuffled split",
    "whole sample",
    "later rows",
    "scaler",
    "training rows",
    "tuning",
    "early stopping",
    "newest first",
    "unpurged labels",
    "same bar",
    "placebo",
]

_JUDGEMENT_TEXTS: dict[Judgement, str] = {
    "clean": "no leak found",
    "leak": "spoiled by a leak",
    "in sample": "in sample, beside a score that is not",
    "unchecked": "could not be checked",
}
# To stay short, a report names at most so many places in a sentence, and so many columns. It draws
# the placebo of so many scores.
_MOST_PLACES = 3
_MOST_COLUMNS = 8
_MOST_CHARTS = 3
# From this size on, four significant digits would need an exponent.
_SHOWN_WHOLE_FROM = 1e4


@dataclass(frozen=True)
class Score:
    """A figure that a script shows and that judges forecasts or positions, such as a Sharpe ratio.

    Attributes
    ----------
    location
        The line that prints, draws or saves it, as a `Location`.
    value
        The number that the script gave on its own data. It is None for a table or a curve, and
        for the many numbers that one line shows in a loop, unless the placebo tested a `part`.
    judgement
        "clean" if its forecasts were seen to come before their outcomes; "leak" if a leak spoils
        it; "in sample" if it is on training rows, beside a score that is not; "unchecked" if the
        audit could not tell.
    placebo
        Its values on prices with nothing to predict, or None if no such runs were made for it.
    pvalue
        With ``placebo=N``, the share of such runs, and of the real one, that do at least as well.
        Otherwise it is None, as it is for a score that is no gain and no hit rate.
    part
        What the placebo tested of a table or a curve, such as "Sharpe Ratio" or "last point".

    Examples
    --------
    Here `rule.py` holds the leaky script from the example of `audit_script`.

    >>> import backtest as bt
    >>> score = bt.audit_script("rule.py").scores[0]  # doctest: +SKIP
    >>> score.location.line, score.judgement  # doctest: +SKIP
    (4, 'leak')
    """

    location: Location
    value: float | None
    judgement: Judgement
    placebo: tuple[float, ...] | None = field(default=None, repr=False)
    pvalue: float | None = None
    part: str = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class Leak:
    """A place in a script where later data reaches a forecast, as found by `audit_script`.

    Attributes
    ----------
    kind
        The sort of leak, such as "same bar" or "shuffled split". `ScriptAudit` lists them all.
    explanation
        What is wrong, in a sentence.
    remedy
        How to mend it.
    locations
        The lines to change, each a `Location`. There are one to three, the likeliest first.
    evidence
        What the runs showed, such as the time from which altered data moved earlier forecasts.
    scores
        The figures that it spoils, each a `Score`.

    Examples
    --------
    Here `rule.py` holds the leaky script from the example of `audit_script`.

    >>> import backtest as bt
    >>> leak = bt.audit_script("rule.py").findings[0]  # doctest: +SKIP
    >>> leak.kind, leak.locations[0].source  # doctest: +SKIP
    ('same bar', 'profit = (returns > 0) * returns')
    >>> leak.remedy  # doctest: +SKIP
    'Hold it from the next bar on, with shift(1). In a loop, decide from the bar before.'
    """

    kind: LeakKind
    explanation: str
    remedy: str
    locations: tuple[Location, ...]
    evidence: str
    scores: tuple[Score, ...]

    def __str__(self) -> str:
        return f"{self.locations[0]}: {self.explanation}"

    def listing(self, *, explains: bool) -> Listing:
        """Return the leak as a part of a report: its source lines, the evidence and the remedy.

        The explanation is included only if `explains` is true.
        """
        first, *others = self.locations
        spoiled = list(dict.fromkeys(score.location.beside(first.file) for score in self.scores))
        remarks = [self.evidence, self.remedy]
        if explains:
            remarks.insert(0, self.explanation)
        remarks.append(f"It spoils what is shown at {'; '.join(spoiled[:_MOST_PLACES])}.")
        remarks += [f"See also {other.beside(first.file)}: {other.source}" for other in others]
        return first.listing(f"{first}: {self.kind}", remarks)


@dataclass(frozen=True, eq=False, kw_only=True)
class Repair:
    """Edits that mend a script's leaks, proved by an audit of an edited copy.

    Attributes
    ----------
    diff
        The edits, as a unified diff. Your files are not changed.
    folder
        The folder in which ``git apply`` or ``patch -p1`` applies the diff. It is the working
        folder, if that holds the edited files.
    changes
        For each leak that is mended, its line and what the edit does.
    verdict
        That of the mended script. It is "leak" if a leak that has no repair is left.
    findings
        The leaks that are left, at their lines in the mended script.
    scores
        The figures that the mended script shows, each a `Score`.
    n_runs
        How many times edited copies were run.

    Examples
    --------
    Here `rule.py` holds the leaky script from the example of `audit_script`.

    >>> import backtest as bt
    >>> repair = bt.audit_script("rule.py").repair  # doctest: +SKIP
    >>> repair.verdict, round(repair.scores[0].value, 2)  # doctest: +SKIP
    ('no leak found', 0.5)
    """

    diff: str
    folder: str
    changes: tuple[str, ...]
    verdict: AuditVerdict
    findings: tuple[Leak, ...]
    scores: tuple[Score, ...]
    n_runs: int
    _cells: tuple[tuple[CodeCell, CodeCell], ...] = field(repr=False)
    """Each cell that is edited, as it was and as it becomes."""
    _left: tuple[Location, ...] = field(repr=False)
    """Where the leaks that are left stand in the script as written."""
    _twins: tuple[Score | None, ...] = field(repr=False)
    """For each score of the script as written, that of the mended script, if it shows one."""

    def listing(self, script: str) -> Listing:
        """Return the edited lines as a part of a report on a script, and what the edits achieve."""
        lines = []
        for old, new in self._cells:
            if short_path(old.file) != script or old.number:
                lines.append(short_path(old.name))
            lines += _changed_lines(old.text, new.text)
        added = [at for at, line in enumerate(lines) if line.startswith("+")]
        if self.findings:
            left = zip(self.findings, self._left, strict=False)
            leaks = [f"{leak.kind} at {place.beside(script)}" for leak, place in left]
            proof = f"A copy with these edits was audited. It still leaks: {'; '.join(leaks)}."
        else:
            proof = f"A copy with these edits was audited: {self.verdict}."
        return Listing("Repair", lines, added, [*self.changes, proof])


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
        How many times the script was run, not counting the runs of the repair and the placebo.
    repair
        The edits that mend its leaks, as a `Repair`, or None if none was proved.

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
    - "placebo": a gain that could not be followed is there on prices with nothing to predict.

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
    repair: Repair | None = None
    _cells: tuple[CodeCell, ...] = field(default=(), repr=False)

    def headline(self) -> Headline:
        worth = self._worth_once_mended(), self._worth_on_placebo()
        if self.findings:
            first, *others = self.findings
            other_places = [str(leak.locations[0]) for leak in others]
            also = f"There is more at {abbreviate(other_places, _MOST_PLACES)}." if others else ""
            return Headline(f"Leak at {first.locations[0]}.", first.explanation, also, *worth)
        if self.reasons:
            return Headline(f"The audit of {self.script} is inconclusive.", *self.reasons, *worth)
        n_clean = sum(score.judgement == "clean" for score in self.scores)
        evidence = (
            f"It checked {pluralise(n_clean, 'score')} in {pluralise(self.n_runs, 'run')}. No "
            f"forecast or position changed when data from after it was altered."
        )
        assumption = ""
        if self.known_ahead:
            columns = abbreviate(self.known_ahead, _MOST_COLUMNS)
            assumption = f"That takes {columns} to be known in advance."
        return Headline(f"No leak found in {self.script}.", evidence, assumption, *worth)

    def _name_of(self, score: Score) -> str:
        return f"{score.part or 'score'} at {score.location.beside(self.script)}"

    def _with_twins(self) -> list[tuple[Score, Score | None]]:
        """Return each score with its counterpart in the mended script, if it has one."""
        return list(zip_longest(self.scores, self.repair._twins if self.repair else ()))

    def _worth_once_mended(self) -> str:
        """Return a sentence on the last number that the repair changes, or "" if there is none."""
        for score, twin in reversed(self._with_twins()):
            if score.judgement != "leak" or score.part or not twin or twin.value == score.value:
                continue
            if twin.value is not None:
                is_whole = self.repair is not None and not self.repair.findings
                how = "once mended" if is_whole else "when only partly mended"
                before = f"The {self._name_of(score)} is {show_value(score.value)} as written"
                return f"{before}, and {show_value(twin.value)} {how}."
        return ""

    def _worth_on_placebo(self) -> str:
        """Return a sentence on the last score that the placebo tested, or "" if there is none."""
        tested = [score for score in self.scores if score.placebo]
        if not tested:
            return ""
        score = max(reversed(tested), key=lambda one: (one.judgement == "leak", not one.part))
        values = score.placebo or ()
        name = f"the {self._name_of(score)}"
        sentence = (
            f"On prices with nothing to predict, {name} is typically {show_value(median(values))}, "
            f"against {show_value(score.value)} on the real ones"
        )
        if score.pvalue is None:
            return f"{sentence}."
        return f"{sentence} (p = {score.pvalue:.2g}, from {pluralise(len(values), 'run')})."

    def report(self) -> Report:
        # The headline has already explained the first leak.
        evidence: list[Part] = [
            leak.listing(explains=position > 0) for position, leak in enumerate(self.findings)
        ]
        if self.repair:
            evidence.append(self.repair.listing(self.script))
        if self.scores:
            evidence.append(self._table_of_scores())
        evidence += islice(self._placebo_charts(), _MOST_CHARTS)
        evidence += self._source_listings()
        # Without a leak, the reasons stand in the headline.
        notes = (*self.reasons, *self.notes) if self.findings else self.notes
        return Report(f"Audit of {self.script}", self.headline(), evidence, notes, self.verdict)

    def _table_of_scores(self) -> Table:
        """Return a row for each score. A column that would be empty is left out."""
        rows = []
        for score, twin in self._with_twins():
            place = score.location.beside(self.script)
            rows.append(
                {
                    "shown at": f"{place}, {score.part}" if score.part else place,
                    "value": show_value(score.value),
                    "once mended": show_value(twin.value) if twin and not score.part else "",
                    "on placebo": show_value(median(score.placebo)) if score.placebo else "",
                    "p-value": "" if score.pvalue is None else f"{score.pvalue:.2g}",
                    "judged": _JUDGEMENT_TEXTS[score.judgement],
                }
            )
        table = pd.DataFrame(rows)
        return Table("Scores", table.loc[:, (table != "").any()])

    def _placebo_charts(self) -> Iterator[Chart]:
        """Yield a chart of each tested score among the placebo's values, the last score first."""
        for score in reversed(self.scores):
            if not score.placebo or score.value is None:
                continue
            ranked = pd.Series(sorted([*score.placebo, score.value]))
            ranked.index += 1
            is_real = ranked.index == ranked.searchsorted(score.value) + 1
            yield Chart(
                f"The {self._name_of(score)}, and its placebo",
                [
                    Curve("nothing to predict", ranked[~is_real], "points"),
                    Curve("real prices", ranked[is_real], "ring"),
                ],
                caption="Each dot is a run on prices whose moves have random signs.",
                x_label="runs, from the worst to the best",
            )

    def _source_listings(self) -> Iterator[Listing]:
        """Yield each file or cell for the HTML page, with its leaks and spoiled scores marked."""
        places = [leak.locations[0] for leak in self.findings]
        places += [score.location for score in self.scores if score.judgement == "leak"]
        for cell in self._cells:
            marked = [at.line for at in places if (at.file, at.cell) == (cell.file, cell.number)]
            lines = list(enumerate(cell.text.rstrip().split("\n"), start=1))
            title = f"Cell {cell.number}" if cell.number else short_path(cell.file)
            yield replace(source_listing(title, lines, marked, ()), page_only=True)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FolderAudit(Result):
    """The result of `audit_script` for a folder: the audits of its scripts and notebooks.

    Attributes
    ----------
    verdict
        The worst of the files' verdicts: "leak", then "inconclusive", then "no leak found".
    audits
        Each file's `ScriptAudit`, by its path within the folder. A file that only serves others
        has none of its own, and a note names it.
    findings
        The leaks of all the files, each a `Leak`.
    scores
        The figures that were judged in all the files, each a `Score`.
    diff, diff_folder
        The repairs of all the files as one unified diff, and the folder in which to apply it.

    Examples
    --------
    Here the folder holds only `rule.py`, the leaky script from the example of `audit_script`.

    >>> import backtest as bt
    >>> result = bt.audit_script("research")  # doctest: +SKIP
    >>> result.verdict  # doctest: +SKIP
    'leak'
    >>> {name: audit.verdict for name, audit in result.audits.items()}  # doctest: +SKIP
    {'rule.py': 'leak'}
    """

    verdict: AuditVerdict
    audits: dict[str, ScriptAudit]
    diff: str = ""
    diff_folder: str = ""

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


def _changed_lines(old: str, new: str) -> Iterator[str]:
    """Yield the lines that go, with their numbers, and those that come in their place."""
    old_lines = old.split("\n")
    new_lines = new.split("\n")
    matcher = SequenceMatcher(None, old_lines, new_lines, autojunk=False)
    for change, old_start, old_end, start, end in matcher.get_opcodes():
        if change != "equal":
            yield from (f"- {at + 1:>4} | {old_lines[at]}" for at in range(old_start, old_end))
            yield from (f"+ {at + 1:>4} | {new_lines[at]}" for at in range(start, end))


def show_value(value: float | None) -> str:
    """Write a score's value for a report. None stands for a table, a curve or a loop's numbers."""
    if value is None:
        return "several"
    if abs(value) >= _SHOWN_WHOLE_FROM:
        return f"{value:,.0f}"
    return f"{value:.4g}"
