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
from typing import Any

from backtest.audit.result import worst_verdict
from backtest.audit.scripts.options import MOST_CUTS, AuditOptions
from backtest.audit.scripts.repair.patch import folder_for, unified_diff
from backtest.audit.scripts.result import FolderAudit, ScriptAudit
from backtest.audit.scripts.runner.cells import (
    NAMED_CELL_FILE,
    SUFFIXES,
    CodeCell,
    cells_of,
    imported_modules,
    is_a_program,
)
from backtest.audit.scripts.server import call_in_server
from backtest.errors import DataError, SettingsError, require_count
from backtest.notes import Message, Note, Option
from backtest.parallel import report_progress, require_jobs

# A folder with more scripts than this is likely to be named by mistake, and could take many hours.
_MOST_FILES = 200
# The runs of one file: two for each cut, the first run, a repeat of it, and two with all of the
# data altered.
_MOST_RUNS = 2 * MOST_CUTS + 4
# A time limit must be finite. This one is over eleven days.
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
    repair: bool = True,
    placebo: int | None = None,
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
    repair
        Whether to mend the leaks in a copy, and audit that copy. Your files are never edited.
    placebo
        How many times to run the script on prices with nothing to predict, for the p-value of each
        gain and hit rate. 99 is usual. By default, a few such runs show the size of a leak that has
        no repair, and check a gain that could not be followed. With 0 there are none.

    Returns
    -------
    ScriptAudit
        With the `verdict`, the `findings`, the `scores` and the `repair`. For a folder, it is a
        result with the worst verdict, the findings and scores of all the files, and a dict `audits`
        with each file's `ScriptAudit` by its path within the folder.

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
    >>> result.repair.diff.splitlines()[-2]
    '+profit = (returns > 0).shift(1, fill_value=False) * returns'
    >>> round(result.scores[0].value, 2), round(result.repair.scores[0].value, 2)
    (9.62, 0.5)
    """
    require_count(0, seed=seed)
    if placebo is not None:
        require_count(0, placebo=placebo)
    require_jobs(n_jobs)
    _require_seconds("budget", budget)
    if timeout is not None:
        _require_seconds("timeout", timeout)
        if timeout > budget:  # the budget would end a run first, and the timeout mean nothing
            budget = timeout * _MOST_RUNS
    options = AuditOptions(
        budget=budget,
        timeout=timeout or budget,
        seed=seed,
        n_jobs=1 if n_jobs == 1 else 2,  # a cut has two runs, and the next cut depends on them
        known_ahead=_as_tuple(known_ahead),
        known_later=_as_tuple(known_later),
        naming_cell=_naming_cell(forecast, outcome),
        working_folder=Path.cwd(),
        arguments=_split_arguments(arguments),
        repair=repair,
        placebo=placebo,
    )
    named_twice = set(options.known_ahead) & set(options.known_later)
    if named_twice:
        problem = Message(Option("known_ahead"), " and ", Option("known_later"), " both name ")
        raise SettingsError(Message(problem, f"{min(named_twice)!r}."), "Keep it in one of them.")

    target = Path(os.path.abspath(Path(path).expanduser()))
    if target.is_dir():
        return _audit_folder(target, str(path), _as_tuple(exclude), options)
    if exclude:
        raise SettingsError(Message(Option("exclude"), " is for a folder."), "Leave it out.")
    if target.suffix.lower() not in SUFFIXES:
        raise DataError(f"{path} is not a script.", "Name a .py file, an .ipynb file, or a folder.")
    imported_modules(cells_of(target))  # refuses a file that is missing, or is no Python
    return _audit_in_server([target], options)[0]


def _audit_folder(
    folder: Path, as_given: str, exclude: Collection[str], options: AuditOptions
) -> FolderAudit:
    """Audit each script in a folder. `as_given` is its path as the user spelled it."""
    files = _find_files(folder, exclude)
    imported = _imported_names(files)
    scripts = [file for file in files if _is_to_be_run(file, imported)]
    if not scripts:
        raise DataError(f"{folder} holds no script or notebook.", "Name a folder that does.")
    names = [script.relative_to(folder).as_posix() for script in scripts]
    audits = dict(zip(names, _audit_in_server(scripts, options), strict=True))

    notes = []
    modules = [file.name for file in files if file not in scripts]
    if modules:
        text = f"These were audited only where others use them: {', '.join(modules)}."
        notes.append(Note("method", text))
    for name, audit in audits.items():
        for note in audit.notes:
            if note.kind != "method":
                notes.append(Note(note.kind, f"{name}: ", note))
    edited = _edits_of_all(audits, notes)
    patch_folder = folder_for(edited, options.working_folder) if edited else folder
    return FolderAudit(
        diff=unified_diff(edited, patch_folder),
        diff_folder=str(patch_folder),
        verdict=worst_verdict(audit.verdict for audit in audits.values()),
        audits=audits,
        notes=tuple(notes),
        settings={"folder": as_given, "seed": options.seed},
    )


def _edits_of_all(audits: dict[str, ScriptAudit], notes: list[Note]) -> list[CodeCell]:
    """Return the cells that the repairs edit. One that clashes with an earlier one gets a note."""
    edited: dict[str, CodeCell] = {}
    for name, audit in audits.items():
        cells = [new for _, new in audit.repair._cells] if audit.repair else []
        if all(edited.get(cell.name, cell) == cell for cell in cells):
            edited |= {cell.name: cell for cell in cells}
        else:
            text = f"{name}: Its repair edits a file that another does, and is not in the diff."
            notes.append(Note("warning", text))
    return list(edited.values())


def _audit_in_server(paths: list[Path], options: AuditOptions) -> list[ScriptAudit]:
    """Audit some files in a fresh interpreter, and report its progress here."""
    audits: list[ScriptAudit] = []
    for message in call_in_server(partial(_audit_files, paths, options, time.time())):
        if isinstance(message, ScriptAudit):
            audits.append(message)
            runs_of_this_file = 0
        else:  # a count of runs
            runs_of_this_file = min(message, _MOST_RUNS)
        done = len(audits) * _MOST_RUNS + runs_of_this_file
        report_progress("Running the script", done, len(paths) * _MOST_RUNS)
    return audits


def _audit_files(*arguments: Any) -> None:
    """Call `audit_files`. Only the server runs this, so the caller is spared the import."""
    from backtest.audit.scripts.driver import audit_files

    audit_files(*arguments)


# The options


def _require_seconds(name: str, seconds: float) -> None:
    given: object = seconds  # a user may pass anything
    is_a_number = isinstance(given, Real) and not isinstance(given, bool)
    if not (is_a_number and 0 < seconds < _MOST_SECONDS):
        problem = Message(Option(name), f" must be a number of seconds; got {seconds!r}.")
        raise SettingsError(problem, Message("Give, for example, ", Option(name, 300), "."))


def _as_tuple(given: str | Collection[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _split_arguments(arguments: str) -> tuple[str, ...]:
    """Split a script's arguments into words, as a shell would."""
    try:
        return tuple(shlex.split(arguments))
    except (ValueError, AttributeError) as error:
        problem = Message(Option("arguments"), f" cannot be split into words; got {arguments!r}.")
        raise SettingsError(problem, "Give one text, and close its quotes.") from error


def _naming_cell(forecast: str | None, outcome: str | None) -> CodeCell | None:
    """Return code to run after the script, which hands the audit the two expressions as a score.

    It is None if neither is given.
    """
    if forecast is None and outcome is None:
        return None
    try:
        for text in (forecast, outcome):
            ast.parse(text or "", mode="eval")  # "" is no expression, so both must be given
    except (SyntaxError, TypeError) as error:
        options = Message(Option("forecast"), " and ", Option("outcome"))
        problem = Message(options, " take a Python expression each.")
        raise SettingsError(problem, "Give both, such as predicted and y_test.") from error
    return CodeCell(NAMED_CELL_FILE, None, f"__named__(({forecast}), ({outcome}))")


# The files of a folder


def _find_files(folder: Path, exclude: Collection[str]) -> list[Path]:
    """Return the Python files and notebooks under a folder, but for those that match `exclude`."""
    files = []
    for parent, subfolders, names in os.walk(folder):
        # os.walk goes on only into the folders that are left in its list.
        subfolders[:] = sorted(name for name in subfolders if _is_searched(Path(parent, name)))
        for name in sorted(names):
            file = Path(parent, name)
            is_code = name.lower().endswith(SUFFIXES)
            if is_code and not _is_hidden(file) and not any(map(file.match, exclude)):
                files.append(file)
        if len(files) > _MOST_FILES:
            raise DataError(
                f"{folder} holds over {_MOST_FILES} scripts.", "Name a smaller folder, or a file."
            )
    return files


def _is_searched(folder: Path) -> bool:
    is_a_virtual_environment = (folder / "pyvenv.cfg").exists()
    return not is_a_virtual_environment and not _is_hidden(folder)


def _is_hidden(path: Path) -> bool:
    return path.name.startswith((".", "_"))


def _imported_names(files: list[Path]) -> set[str]:
    """Return the names of the modules that some file imports, split at their dots.

    A file that imports its own name does not count, since it probably means a library.
    """
    imported: set[str] = set()
    for file in files:
        with suppress(DataError):  # its own audit will say that it cannot be read
            modules = imported_modules(cells_of(file))
            names = {name for module in modules for name in module.split(".")}
            imported |= names - {file.stem}
    return imported


def _is_to_be_run(file: Path, imported: set[str]) -> bool:
    """Return whether a file is a script of its own, and not only a module for others."""
    is_imported = file.suffix == ".py" and file.stem in imported
    try:
        return is_a_program(cells_of(file), is_imported=is_imported)
    except DataError:  # its own audit will say that it cannot be read
        return True
