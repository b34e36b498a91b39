"""`audit_script`: run a script or a notebook as it is, and find the leaks behind its scores."""

import ast
import os
import shlex
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from numbers import Real
from pathlib import Path

from backtest.audit.result import worst_verdict
from backtest.audit.scripts.experiment import MOST_CUTS
from backtest.audit.scripts.inquiry import AuditOptions, audit_files
from backtest.audit.scripts.result import FolderAudit, ScriptAudit
from backtest.audit.scripts.runner.cells import (
    NAMED,
    SUFFIXES,
    CodeCell,
    cells_of,
    imported_by,
    is_a_program,
)
from backtest.audit.scripts.server import news_of
from backtest.errors import DataError, SettingsError, require_count
from backtest.notes import Message, Note, Option
from backtest.parallel import report_progress, require_jobs

MOST_FILES = 200
# Two for each cut, the first, a repeat of it, and two with all of the data altered.
_MOST_RUNS = 2 * MOST_CUTS + 4
_MOST_SECONDS = 1e6


def audit_script(
    path: str | os.PathLike[str],
    *,
    budget: float = 300,
    timeout: float | None = None,
    seed: int = 0,
    n_jobs: int = 1,
    known_ahead: str | Collection[str] = (),
    known_later: str | Collection[str] = (),
    forecast: str | None = None,
    outcome: str | None = None,
    arguments: str = "",
    exclude: str | Collection[str] = (),
) -> ScriptAudit | FolderAudit:
    """Find the leaks behind the scores that a script or a notebook shows, and name their lines.

    A score is a figure that compares forecasts or positions with their outcomes, such as an error
    or a Sharpe ratio. The script is run as it is, many times, with its data altered from various
    times on. A forecast or a position must not move when only data from its outcome's time on is
    altered. This is no sandbox: audit only code that you would run yourself.

    Parameters
    ----------
    path
        A Python file, a notebook, or a folder of them.
    budget
        The most seconds that the audit of one file may take. The likeliest places are tried
        first, and a note says if the time ran out.
    timeout
        The most seconds that one run may take. If it is above the budget, the budget is as many
        seconds as all of the runs could take.
    seed
        Seeds the script's generators and the altered data.
    n_jobs
        Above 1, two runs go on at once.
    known_ahead
        The columns of the data that are planned in advance, such as a list price. A flag or a
        category, such as a promotion, counts as known in advance anyway, but for its own row only.
    known_later
        The columns of the data that hold a later outcome, such as tomorrow's direction.
    forecast, outcome
        Two expressions, such as "df['signal']", which are evaluated at the script's end and
        judged as one more score. They are for a script whose scores cannot be followed.
    arguments
        The script's own arguments, as they would be typed after its name.
    exclude
        Patterns, such as "plots*.py", of the files in a folder that are not to be audited.

    Returns
    -------
    ScriptAudit
        With the `verdict`, the `findings` and the `scores`. For a folder, it is a result with the
        worst verdict, the findings and scores of all the files, and a dict `audits` with each
        file's `ScriptAudit` by its path within the folder.

    Raises
    ------
    DataError
        If the file is missing or is no Python, or the folder holds no script or over 200.

    Notes
    -----
    These are no leaks: labels from later rows, ordered splits, descriptive statistics and plots,
    unseeded models, and a training score beside a score on later rows. A trade may be filled at
    the close that it was decided on. A column named `open` counts as known before the rest of its
    bar, and rows without dates as running oldest first.

    The script is run in this way:

    - Each run is a process of its own, with seeded generators, no windows and no prompts. It
      starts in the script's folder; if a file is missing there, in one that has it.
    - Writes to files go to a scratch folder. On Linux with Landlock, the system refuses any that
      do not. Elsewhere, a write to a path that only a library knows can reach a real file. Servers
      that the script writes to are real on every system.
    - A download or a query that returns a table happens once, and is replayed.
    - A notebook's shell lines are never run.
    - In a folder, a file that only defines things, or that is imported and has no `__main__`
      block, is audited where others use it. Names that start with a dot or an underscore are
      passed over.

    The verdict is "inconclusive" if the script fails, shows no score that can be found, or has
    code that was skipped or ran unwatched. So it is if a model, a position or features come
    ready-made from a file. For scores inside polars expressions or compiled code, name the
    `forecast` and the `outcome`.

    "No leak found" covers only the scores that it lists. The audit cannot see a leak that is
    already in the data file, figures that were published after their stamp, or parameters that
    were tuned earlier and typed in. It can miss a leak on a few rows. The best of two or three
    models, shown beside the others, does not count as tuning.

    Examples
    --------
    This script's position earns the return of the very bar that it was decided from.

    >>> import backtest as bt
    >>> import pathlib, tempfile
    >>> code = '''import backtest as bt
    ... returns = bt.load_sample("sp500")["close"].tail(250).pct_change()
    ... profit = (returns > 0) * returns
    ... print("Sharpe:", profit.mean() / profit.std() * 252**0.5)
    ... '''
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     script = pathlib.Path(folder, "rule.py")
    ...     _ = script.write_text(code)
    ...     result = bt.audit_script(script)
    >>> result.verdict, result.findings[0].kind, result.findings[0].locations[0].line
    ('leak', 'same bar', 3)
    """
    require_count(0, seed=seed)
    require_jobs(n_jobs)
    _require_seconds("budget", budget)
    if timeout is not None:
        _require_seconds("timeout", timeout)
        if timeout > budget:  # which would otherwise mean nothing
            budget = timeout * _MOST_RUNS
    options = AuditOptions(
        budget=budget,
        timeout=timeout or budget,
        seed=seed,
        n_jobs=1 if n_jobs == 1 else 2,
        known_ahead=_names(known_ahead),
        known_later=_names(known_later),
        named=_named(forecast, outcome),
        working_folder=Path.cwd(),
        arguments=_split(arguments),
    )
    if both := set(options.known_ahead) & set(options.known_later):
        problem = Message(Option("known_ahead"), " and ", Option("known_later"), " both name ")
        raise SettingsError(Message(problem, f"{min(both)!r}."), "Keep it in one of them.")
    target = Path(os.path.abspath(Path(path).expanduser()))
    if not target.is_dir():
        if exclude:
            raise SettingsError(Message(Option("exclude"), " is for a folder."), "Leave it out.")
        if target.suffix.lower() not in SUFFIXES:
            raise DataError(
                f"{path} is not a script.", "Name a .py file, an .ipynb file, or a folder."
            )
        imported_by(cells_of(target))  # refuses a file that is missing, or is no Python
        return _audits([target], options)[0]
    files, modules = _scripts_in(target, _names(exclude))
    names = [file.relative_to(target).as_posix() for file in files]
    audits = dict(zip(names, _audits(files, options), strict=True))
    verdict = worst_verdict(audit.verdict for audit in audits.values())
    text = f"These were audited only where others use them: {', '.join(modules)}."
    notes = [Note("method", text)] if modules else []
    notes += [
        Note(n.kind, f"{k}: ", n) for k, a in audits.items() for n in a.notes if n.kind != "method"
    ]
    settings = {"folder": str(path), "seed": seed}
    return FolderAudit(verdict=verdict, audits=audits, notes=tuple(notes), settings=settings)


def _require_seconds(name: str, seconds: object) -> None:
    is_a_number = isinstance(seconds, Real) and not isinstance(seconds, bool)
    if not (is_a_number and 0 < seconds < _MOST_SECONDS):  # type: ignore[operator]
        problem = Message(Option(name), f" must be a number of seconds; got {seconds!r}.")
        raise SettingsError(problem, Message("Give, for example, ", Option(name, 300), "."))


def _names(given: str | Collection[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _split(arguments: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(arguments))
    except (ValueError, AttributeError) as error:
        problem = Message(Option("arguments"), f" cannot be split into words; got {arguments!r}.")
        raise SettingsError(problem, "Give one text, and close its quotes.") from error


def _named(forecast: str | None, outcome: str | None) -> CodeCell | None:
    if forecast is None and outcome is None:
        return None
    try:
        for text in (forecast, outcome):
            ast.parse(text or "", mode="eval")
    except (SyntaxError, TypeError) as error:
        raise SettingsError(
            Message(
                Option("forecast"), " and ", Option("outcome"), " take a Python expression each."
            ),
            "Give both, such as predicted and y_test.",
        ) from error
    return CodeCell(NAMED, None, f"__named__(({forecast}), ({outcome}))")


def _scripts_in(folder: Path, exclude: Collection[str]) -> tuple[list[Path], list[str]]:
    """The files to run, and the names of those that only serve others."""
    files = []
    for parent, folders, names in os.walk(folder):
        is_environment = [name for name in folders if Path(parent, name, "pyvenv.cfg").exists()]
        folders[:] = sorted(f for f in folders if f[0] not in "._" and f not in is_environment)
        files += [
            Path(parent, n)
            for n in sorted(names)
            if n.lower().endswith(SUFFIXES) and n[0] not in "._"
            if not any(map(Path(parent, n).match, exclude))
        ]
        if len(files) > MOST_FILES:
            raise DataError(
                f"{folder} holds over {MOST_FILES} scripts.", "Name a smaller folder, or a file."
            )
    imported: set[str] = set()
    for file in files:
        with suppress(DataError):  # its own audit will say so
            names = [part for name in imported_by(cells_of(file)) for part in name.split(".")]
            imported |= set(names) - {file.stem}
    scripts = [file for file in files if _is_to_be_run(file, imported)]
    if not scripts:
        raise DataError(f"{folder} holds no script or notebook.", "Name a folder that does.")
    return scripts, [file.name for file in files if file not in scripts]


def _is_to_be_run(file: Path, imported: set[str]) -> bool:
    is_imported = file.suffix == ".py" and file.stem in imported
    with suppress(DataError):
        return is_a_program(cells_of(file), is_imported=is_imported)
    return True


def _audits(paths: list[Path], options: AuditOptions) -> list[ScriptAudit]:
    audits: list[ScriptAudit] = []
    for news in news_of(partial(audit_files, paths, options, time.time())):
        runs_done = 0
        if isinstance(news, ScriptAudit):
            audits.append(news)
        else:
            runs_done = min(news, _MOST_RUNS)
        report_progress(
            "Running the script", len(audits) * _MOST_RUNS + runs_done, len(paths) * _MOST_RUNS
        )
    return audits
