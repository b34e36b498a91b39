"""Record runs and their trials, and count the trials that were made on one series."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Floats, show_time
from backtest.report.result import jsonable
from backtest.study.clock import ticks
from backtest.study.store import now

Judge = Callable[[int], tuple[str, list[str]]]
"""From a run's number to its verdict and reasons."""

_FEWEST_SHARED = 10


class Trial(NamedTuple):
    params: Mapping[str, Any]
    params_hash: str
    sharpe: float
    """Per bar, in sample."""
    returns: Floats


class Run(NamedTuple):
    strategy: str
    code_hash: str
    terms: Mapping[str, Any]
    cv: str
    design: str
    """A hash of the folds and the benchmark."""
    fingerprint: str
    market: pd.DataFrame
    """The returns of the traded assets."""
    returns: Floats
    sharpe: float
    periods_per_year: float
    trials: list[Trial]
    opening: int | None


class Standing(NamedTuple):
    number: int
    """Which distinct run, or which opening of the vault, this is."""
    sharpe_ratios: list[float]
    """One for each trial on this series."""
    notes: list[str]


def record(db: sqlite3.Connection, run: Run, judge: Judge) -> tuple[int, list[float]]:
    """Store a run, unless it is there already. Return its number, and its series' trials."""
    terms = {name: float(v) if isinstance(v, Real) else str(v) for name, v in run.terms.items()}
    terms.pop("periods_per_year", None)  # which changes how a trial is reported, not what it is
    if isinstance(terms["risk_free"], str):  # a series, which grows with the prices
        terms["risk_free"] = "series"
    keys = [_hash(run.code_hash, terms, trial.params_hash) for trial in run.trials]
    market = _market(db, run.market)
    run_key = _hash(sorted(keys), run.design, run.fingerprint, market, run.opening)
    on_series = f"runs.market IN ({', '.join(map(str, _same_series(db, run.market, market)))})"
    if found := db.execute("SELECT number FROM runs WHERE key = ?", [run_key]).fetchone():
        number = found[0]
    else:
        earlier = db.execute("SELECT count(*) FROM runs WHERE kind = 'development'").fetchone()[0]
        number = run.opening or earlier + 1
        verdict, reasons = judge(number)
        run_id = _insert(
            db,
            "runs",
            key=run_key,
            kind="vault" if run.opening else "development",
            number=number,
            recorded=now(),
            strategy=run.strategy,
            code_hash=run.code_hash,
            market=market,
            fingerprint=run.fingerprint,
            cv=run.cv,
            terms=json.dumps(jsonable(run.terms)),
            periods_per_year=float(run.periods_per_year),
            sharpe=run.sharpe,
            verdict=verdict,
            reasons=json.dumps(reasons),
            returns=_blob(run.returns),
        )
        for key, trial in dict(zip(keys, run.trials, strict=True)).items():
            _store_trial(db, key, trial, run_id, on_series)
    query = f"SELECT trials.sharpe FROM trials JOIN runs ON runs.id = run WHERE {on_series}"
    return number, [np.nan if row[0] is None else row[0] for row in db.execute(query)]


def _store_trial(db: sqlite3.Connection, key: str, trial: Trial, run: int, on_series: str) -> None:
    """A candidate that was tried on this series before keeps its row, with the newer figures."""
    query = (
        f"SELECT trials.id FROM trials JOIN runs ON runs.id = run WHERE trials.key = ? "
        f"AND {on_series}"
    )
    if known := db.execute(query, [key]).fetchone():
        trial_id = known[0]
        db.execute(
            "UPDATE trials SET run = ?, sharpe = ? WHERE id = ?", [run, trial.sharpe, trial_id]
        )
    else:
        params = json.dumps(jsonable(trial.params))
        trial_id = _insert(db, "trials", key=key, params=params, run=run, sharpe=trial.sharpe)
    _insert(db, "trial_returns", trial=trial_id, run=run, returns=_blob(trial.returns))


def _market(db: sqlite3.Connection, returns: pd.DataFrame) -> int:
    clock, times = ticks(returns.index)
    values = _blob(returns.to_numpy())
    digest = hashlib.sha256(clock.encode() + times.tobytes() + values).hexdigest()
    if found := db.execute("SELECT id FROM markets WHERE digest = ?", [digest]).fetchone():
        return int(found[0])
    first, last = map(show_time, returns.index[[0, -1]])
    assets = json.dumps(list(map(str, returns.columns)))
    return _insert(
        db,
        "markets",
        digest=digest,
        assets=assets,
        clock=clock,
        first_time=first,
        last_time=last,
        times=times.tobytes(),
        returns=values,
    )


def _same_series(db: sqlite3.Connection, returns: pd.DataFrame, own: int) -> list[int]:
    """The markets in which some asset has the same returns as one of these, where dates overlap."""
    (clock, times), found = ticks(returns.index), [own]
    for row in db.execute(
        "SELECT id, times, returns FROM markets WHERE clock = ? AND id != ?", [clock, own]
    ):
        other_times = np.frombuffer(row["times"], "<i8")
        other = np.frombuffer(row["returns"], "<f8").reshape(len(other_times), -1)
        _, here, there = np.intersect1d(times, other_times, return_indices=True)
        if _share_an_asset(returns.to_numpy()[here], other[there]):
            found.append(row["id"])
    return found


def _share_an_asset(a: Floats, b: Floats) -> bool:
    """Nine returns in ten must agree, so that rounding or a revised price makes no new series."""
    left, right = np.nan_to_num(np.sign(a)), np.nan_to_num(np.sign(b))
    shared = np.abs(left).T @ np.abs(right)
    for i, j in np.argwhere((shared >= _FEWEST_SHARED) & (left.T @ right > 0.7 * shared)):
        both = left[:, i] * right[:, j] != 0
        x, y = a[both, i], b[both, j]
        if np.mean(np.abs(x - y) <= 0.03 * np.abs(x).mean()) >= 0.9:
            return True
    return False


def _insert(db: sqlite3.Connection, table: str, **row: Any) -> int:
    query = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    return int(db.execute(query, list(row.values())).lastrowid or 0)


def _blob(values: Floats) -> bytes:
    return np.ascontiguousarray(values, dtype="<f8").tobytes()


def _hash(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
