"""What the caller of `audit_script` and the process that does the audit both need to know."""

from dataclasses import dataclass
from pathlib import Path

from backtest.audit.scripts.runner.cells import CodeCell

MOST_CUTS = 16
"""After this many, more cuts seldom show more."""


@dataclass(frozen=True)
class AuditOptions:
    """The checked arguments of `audit_script`."""

    budget: float
    """The most seconds for one file."""
    timeout: float
    """The most seconds for one run."""
    seed: int
    n_jobs: int
    known_ahead: tuple[str, ...]
    known_later: tuple[str, ...]
    naming_cell: CodeCell | None
    """Code to run after the script, if the user has named a forecast and its outcome."""
    working_folder: Path
    """The folder from which the audit was started."""
    arguments: tuple[str, ...]
    repair: bool
    placebo: int | None
