"""Record runs and their trials, and count the trials that were made on one series."""

import hashlib
import json
import sqlite3
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Floats, show_time
from backtest.notes import Note
from backtest.report.result import jsonable
from backtest.study.clock import ticks
from backtest.study.store import now
from backtest.study.vault import Vault

LEVEL = 0.05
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
    """Where a run stands among the others of its study."""

    sharpe_ratios: list[float]
    """One for each trial on this series."""
    reasons: tuple[str, ...] = ()
    """Why it faces its level."""
    notes: tuple[Note, ...] = ()


class Entry:
    """A run's place in the study, inside the transaction that will store it."""

    def __init__(self, db: sqlite3.Connection, run: Run) -> None:
        self._db, self._run, self._market = db, run, _market(db, run.market)
        self._keys = [_hash(run.code_hash, _terms(run), one.params_hash) for one in run.trials]
        self._key = _hash(
            sorted(self._keys), run.design, run.fingerprint, self._market, run.opening
        )
        self._stored = db.execute("SELECT number FROM runs WHERE key = ?", [self._key]).fetchone()
        earlier = db.execute("SELECT count(*) FROM runs WHERE kind = 'development'").fetchone()[0]
        self._number: int = self._stored[0] if self._stored else run.opening or earlier + 1

    @property
    def level(self) -> float:
        """The one-sided level at which the run is to be judged."""
        return LEVEL / self._number**2

    def store(self, verdict: str, reasons: list[str]) -> Standing:
        """Store the run with its verdict, unless it is there already."""
        db, run, k = self._db, self._run, self._number
        markets = ", ".join(map(str, _same_series(db, run.market, self._market)))
        on_series = f"runs.market IN ({markets})"
        if not self._stored:
            run_id = self._insert_run(verdict, reasons)
            for key, trial in dict(zip(self._keys, run.trials, strict=True)).items():
                _store_trial(db, key, trial, run_id, on_series)
        query = f"SELECT trials.sharpe FROM trials JOIN runs ON runs.id = run WHERE {on_series}"
        ratios = [np.nan if row[0] is None else row[0] for row in db.execute(query)]
        which = f"opening {k} of the vault" if run.opening else f"distinct run {k} of the study"
        reason = f"This is {which}, so the level is 5%/{k}² = {100 * self.level:.3g}%."
        vault = Vault.read(db)
        return Standing(ratios, (reason,), vault.notes() if vault else ())

    def _insert_run(self, verdict: str, reasons: list[str]) -> int:
        run = self._run
        return _insert(
            self._db,
            "runs",
            key=self._key,
            kind="vault" if run.opening else "development",
            number=self._number,
            recorded=now(),
            strategy=run.strategy,
            code_hash=run.code_hash,
            market=self._market,
            fingerprint=run.fingerprint,
            cv=run.cv,
            terms=json.dumps(jsonable(run.terms)),
            periods_per_year=float(run.periods_per_year),
            sharpe=run.sharpe,
            verdict=verdict,
            reasons=json.dumps(reasons),
            returns=_blob(run.returns),
        )


def _terms(run: Run) -> dict[str, float | str]:
    """The terms that make a trial what it is."""
    terms = {name: float(v) if isinstance(v, Real) else str(v) for name, v in run.terms.items()}
    terms.pop("periods_per_year", None)  # which changes only how it is reported
    for name in ("risk_free", "risk_free_rate"):
        if isinstance(terms.get(name), str):  # a series, which grows with the prices
            terms[name] = "series"
    return terms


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
