"""Assertions for your own test suite."""

from backtest.data import DataLike
from backtest.leakage.audit import Cuts, audit
from backtest.leakage.findings import Audit
from backtest.leakage.subject import Function


def assert_no_lookahead(
    fn: Function, data: DataLike, *, cuts: Cuts = 32, seed: int = 0, n_jobs: int = 1
) -> Audit:
    """Fail, with the audit's report, unless its verdict is "no leak found"."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    result = audit(fn, data, cuts=cuts, seed=seed, n_jobs=n_jobs)
    if result.verdict != "no leak found":
        raise AssertionError(result.summary())
    return result
