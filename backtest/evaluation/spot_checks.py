"""Keep the checks of a model's code from multiplying where one run stands inside another.

A model such as `Tuned` starts an *inner* run in each fold of the *outer* one, and those runs test
on the same times again and again. So the runs share what their probes found, and a candidate is
probed only on test blocks with some time that it has not been probed on.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

import numpy as np

from backtest.splits.plan import Plan


def _spot_checked(plan: Plan) -> set[int]:
    return {0, len(plan) // 2, len(plan) - 1}


@dataclass(eq=False)
class Probed:
    """What the probes of one estimator have covered and found so far."""

    times: set[Hashable] = field(default_factory=set)
    needs_history: bool = False
    """Whether it reads earlier rows."""

    def places_due(self, plan: Plan) -> set[int]:
        """The places of the first, middle and last folds, if they test on some new time."""
        if not self.times:
            return _spot_checked(plan)
        return {at for at in _spot_checked(plan) if not _test_times(plan, at) <= self.times}

    def record(self, plan: Plan, needs_history: bool) -> None:
        """Take in a run on a plan whose `places_due` were probed."""
        self.times.update(*(_test_times(plan, at) for at in _spot_checked(plan)))
        self.needs_history = needs_history


@dataclass(frozen=True, eq=False)
class SpotChecks:
    """What an outer run and all the runs inside it share. Each worker has a copy of its own."""

    is_inner: bool = False
    """Whether a fold of some outer run is in progress."""
    by_code: defaultdict[str, Probed] = field(default_factory=lambda: defaultdict(Probed))
    """By the hash of each estimator."""

    @contextmanager
    def during_a_fold(self) -> Iterator[None]:
        token = _current.set(replace(self, is_inner=True))
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[SpotChecks] = ContextVar("spot_checks")


def spot_checks_of_run() -> SpotChecks:
    """Return those of the fold in progress, or new ones for a run that stands in no other."""
    return _current.get(SpotChecks())


def _test_times(plan: Plan, place: int) -> set[Hashable]:
    return set(plan.axis.at(np.asarray(plan[place].test)).unique())
