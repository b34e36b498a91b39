"""Record runs and their trials, and count the trials that were made on one series."""

import hashlib
import json
import sqlite3
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Floats
from backtest.notes import Note
from backtest.portfolio.settings import RANGES
from backtest.report.result import jsonable
from backtest.study.clock import Ticks
from backtest.study.markets import Market
from backtest.study.rows import blob, insert, now
from backtest.study.significance import LEVEL, Charge, charge
from backtest.study.vault import Vault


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
    residuals: Floats
    """Two rows: the test bars' excess returns less their mean, then less the benchmark's part."""
    sharpe: float
    periods_per_year: float
    trials: list[Trial]
    opening: int | None


class TrialHistory(NamedTuple):
    """Where a run stands among the others of its study."""

    sharpe_ratios: list[float]
    """One for each trial on this series."""
    reasons: tuple[str, ...] = ()
    """Why it faces its level."""
    notes: tuple[Note, ...] = ()


class Entry:
    """A run's place in the study, inside the transaction that will store it."""

    def __init__(self, db: sqlite3.Connection, run: Run, market: Market) -> None:
        self._db, self._run, self._ticks = db, run, market.ticks
        self._same_series, self._market = market.same_series(db), market.stored(db)
        self._keys = [_hash(run.code_hash, _terms(run), one.params_hash) for one in run.trials]
        parts = sorted(self._keys), run.design, run.fingerprint, self._market, run.opening
        self._key = _hash(*parts, *run.terms.get("vouch", ()))
        query = "SELECT number, level, share FROM runs WHERE key = ?"
        self._stored = db.execute(query, [self._key]).fetchone()
        if self._stored:
            self._number, self._charge = self._stored[0], Charge(*self._stored[1:])
            self._reason = f"This repeats {self._called}, so the level is"
        elif run.opening:
            self._number, self._charge = run.opening, Charge(LEVEL / run.opening**2, 1.0)
            self._reason = f"This is {self._called}, so the level is 5%/{run.opening}² ="
        else:
            self._place_among_earlier_runs()

    @property
    def level(self) -> float:
        """The one-sided level at which the run is to be judged."""
        return self._charge.level

    @property
    def _called(self) -> str:
        if self._run.opening:
            return f"opening {self._number} of the vault"
        return f"run {self._number} of the study"

    def _place_among_earlier_runs(self) -> None:
        rows = self._db.execute(
            "SELECT level, share, clock, times, local_times, residuals, runs.returns FROM runs "
            "JOIN markets ON markets.id = runs.market "
            "JOIN signatures ON signatures.market = runs.market "
            "WHERE kind = 'development' ORDER BY number"
        )
        earlier = np.array([(self._correlation(row), row[0], row[1]) for row in rows]).reshape(
            -1, 3
        )
        self._number, self._charge = len(earlier) + 1, charge(*earlier.T)
        self._reason = f"This is {self._called}, so the level is"
        if len(earlier):
            likest = int(earlier[:, 0].argmax())
            self._reason = (
                f"This is {self._called}. Each new idea is one more chance of a lucky pass, so it "
                f"is tested more strictly. It is most like run {likest + 1} (correlation "
                f"{earlier[likest, 0]:.2f}), and its level is"
            )

    def _correlation(self, row: sqlite3.Row) -> float:
        """Between two runs' test statistics: the lesser of that of the means and of the alphas."""
        ticks, own = Ticks.read(row["clock"], row["times"], row["local_times"]), self._run.residuals
        if row["residuals"] is None:  # format 1 kept just the returns
            own, other = own[:1], np.frombuffer(row["returns"], "<f8")[None]
        else:
            other = np.frombuffer(row["residuals"], "<f8").reshape(2, -1)
        sizes = np.maximum(np.linalg.norm(own, axis=1) * np.linalg.norm(other, axis=1), 1e-300)
        return max(
            (
                float(((own[:, here] * other[:, there]).sum(axis=1) / sizes).min())
                for here, there in self._ticks.pairings(ticks)
            ),
            default=0.0,
        )

    def store(self, verdict: str, reasons: list[str]) -> TrialHistory:
        """Store the run with its verdict, unless it is there already."""
        db, run = self._db, self._run
        on_series = f"runs.market IN ({', '.join(map(str, {self._market, *self._same_series}))})"
        if not self._stored:
            run_id = self._insert_run(verdict, reasons)
            for key, trial in dict(zip(self._keys, run.trials, strict=True)).items():
                _store_trial(db, key, trial, run_id, on_series)
        query = f"SELECT trials.sharpe FROM trials JOIN runs ON runs.id = run WHERE {on_series}"
        ratios = [np.nan if row[0] is None else row[0] for row in db.execute(query)]
        vault = Vault.read(db)
        if vault and vault.is_reached_by(run.market.index):
            db.execute("UPDATE openings SET unfinished_call = NULL")  # the vault has been seen
        reason = f"{self._reason} {100 * self.level:.3g}%."
        return TrialHistory(ratios, (reason,), vault.notes() if vault else ())

    def _insert_run(self, verdict: str, reasons: list[str]) -> int:
        run = self._run
        return insert(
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
            returns=blob(run.returns),
            residuals=blob(run.residuals),
            level=self.level,
            share=self._charge.share,
        )


_MAY_BE_TABLES = ("risk_free", "risk_free_rate", "universe", *RANGES)


def _terms(run: Run) -> dict[str, float | str]:
    """The terms that make a trial what it is."""
    terms = {name: float(v) if isinstance(v, Real) else str(v) for name, v in run.terms.items()}
    for name in ("periods_per_year", "vouch"):  # which change no return
        terms.pop(name, None)
    for name in _MAY_BE_TABLES:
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
        trial_id = insert(db, "trials", key=key, params=params, run=run, sharpe=trial.sharpe)
    insert(db, "trial_returns", trial=trial_id, run=run, returns=blob(trial.returns))


def _hash(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
