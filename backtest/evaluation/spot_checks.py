"""Keep the checks of a model's code from multiplying where one run stands inside another.

A model such as `Tuned` starts an *inner* run in each fold of the *outer* one. Whether a candidate
reads other rows than its own is the same in all of them. So it is probed in the outer folds that
are *spot-checked*, and the other inner runs go by what was found there.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from backtest.splits.plan import Plan


def spot_checked(plan: Plan) -> set[int]:
    """The places in a plan of its first, middle and last folds."""
    return {0, len(plan) // 2, len(plan) - 1}


@dataclass(frozen=True, eq=False)
class SpotChecks:
    """What an outer run and all the runs inside it share. Each worker has a copy of its own."""

    is_inner: bool = False
    """Whether a fold of some outer run is in progress."""
    is_due: bool = True
    """Whether all the folds in progress are spot-checked."""
    needs_history: dict[str, bool] = field(default_factory=dict)
    """By the hash of each estimator that was probed, whether it reads earlier rows."""
    _probed_in_this_fold: set[str] = field(default_factory=set)

    def calls_for_a_probe(self, code: str) -> bool:
        """Whether an inner run is to probe the estimator that has this hash."""
        is_new = code not in self.needs_history
        return is_new or (self.is_due and code not in self._probed_in_this_fold)

    def record(self, code: str, needs_history: bool) -> None:
        self.needs_history[code] = needs_history
        self._probed_in_this_fold.add(code)

    @contextmanager
    def during(self, at: int, plan: Plan) -> Iterator[None]:
        """Mark the fold at this place of a plan as in progress."""
        is_due = self.is_due and at in spot_checked(plan)
        token = _current.set(SpotChecks(True, is_due, self.needs_history))
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[SpotChecks] = ContextVar("spot_checks")


def spot_checks_of_run() -> SpotChecks:
    """Return those of the fold in progress, or new ones for a run that stands in no other."""
    return _current.get(SpotChecks())
