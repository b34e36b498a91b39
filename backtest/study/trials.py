"""Record runs and their trials, and count the trials that were made on one series.

A *run* is one call of `validate` or `validate_vault`, or an exploration. A *trial* is one candidate
in it: the code of a strategy, with one set of parameters and the terms of trade. Each has a *key*,
a hash by which the study knows it again. Users' files hold those keys, so what goes into them must
not change.

A *market* is the table of asset returns that a run traded. Markets that share an asset are the same
*series*. A run's *level* is the one-sided significance level at which it is judged.
"""

import hashlib
import json
import sqlite3
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Floats, pluralise
from backtest.notes import Note
from backtest.portfolio.settings import RANGES
from backtest.report.result import jsonable
from backtest.stats.comparison import spa_sums
from backtest.stats.multiplicity import directions_of, level_for_each
from backtest.study.earlier import Rivals, earlier_trials
from backtest.study.encoding import StoredTimes, decode_floats, encode_floats
from backtest.study.markets import Market, ways_to_pair_bars
from backtest.study.significance import SIGNIFICANCE_LEVEL, Charge, charge
from backtest.study.store import insert, now
from backtest.study.vault import Vault

_TERMS_THAT_CHANGE_NO_RETURN = ("periods_per_year", "vouch")
_TERMS_THAT_MAY_BE_TABLES = ("risk_free", "risk_free_rate", "universe", "income", *RANGES)
# 128 bits, which two different trials will not share by chance.
_HEX_DIGITS_IN_KEY = 32
# A floor under a divisor, so that a run that never trades has a correlation of 0 and not NaN.
_TINY = 1e-300


class Trial(NamedTuple):
    """One candidate of a run, and how it did on all the bars."""

    params: Mapping[str, Any]
    params_hash: str
    sharpe: float
    """Its Sharpe ratio in sample: per bar, and not yearly."""
    returns: Floats
    """Its net return in each bar."""


class StudyRun(NamedTuple):
    """What a validation hands to a study. Every array has a value for each bar of `market`."""

    strategy: str
    """The strategy's name."""
    code_hash: str
    terms: Mapping[str, Any]
    """The terms of trade, such as `cost_bps`. A table among them is given as text: its hash."""
    cv: str
    """The splitter, as text."""
    design: str
    """A hash of the folds, the benchmark and the return on cash.

    If the universe or any cost is a table, the net returns go into it too.
    """
    fingerprint: str
    """A hash of the data."""
    market: pd.DataFrame
    """The returns of the traded assets, by bar and asset; NaN where an asset has no price."""
    returns: Floats
    """The net returns of the walk forward."""
    residuals: Floats
    """Two rows: the excess returns less their mean, and less their regression on the benchmark too.

    Both are 0 outside the test bars. For an exploration they are empty.
    """
    sharpe: float
    """The yearly Sharpe ratio of the walk forward."""
    periods_per_year: float
    trials: list[Trial]
    opening: int | None
    """The number, from 1, of the vault's opening that this run scores; None in development."""
    exploration: Literal["sweep", "returns"] | None = None
    """What was looked at with hindsight; None for a validation."""
    label: str | None = None
    n_trials: int | None = None
    """How many trials the user says there were in all, if they said."""


class TrialHistory(NamedTuple):
    """What a study knows that bears on a run's result."""

    sharpe_ratios: list[float]
    """The Sharpe ratio per bar of each trial on this series, including the run's own.

    They are in no set order. A trial whose ratio is undefined is there as NaN, and so still counts.
    """
    reasons: tuple[str, ...] = ()
    """Sentences that say why the run is judged at its level."""
    notes: tuple[Note, ...] = ()
    """Warnings about the vault."""
    n_unseen: int = 0
    """How many more trials the user declared, whose returns nobody has shown."""

    @property
    def n_trials(self) -> int:
        return len(self.sharpe_ratios) + self.n_unseen


class _Placement(NamedTuple):
    """A run's place among the others of its study."""

    number: int
    """Its number, from 1, among the development runs or among the openings of the vault."""
    charge: Charge
    """What it is charged for the runs before it."""
    level: float
    """The level at which it is judged: that of the charge, or a lower one after a search."""
    reason: str
    """The sentence that explains its level, up to the figure itself."""


class RunWriter:
    """Stores a run of any kind with its trials, in the write transaction `db`.

    `trial_keys` replace those that the trials' code and parameters give. Trials whose keys are
    `known` are in the study already, and are left as they are.
    """

    def __init__(
        self,
        db: sqlite3.Connection,
        run: StudyRun,
        market: Market,
        trial_keys: list[str] | None = None,
        known: Collection[str] = (),
    ) -> None:
        self._db = db
        self._run = run
        self._known = known
        self.trial_keys = trial_keys or _trial_keys(run)
        same_series = [] if run.exploration == "returns" else market.find_same_series(db)
        self._market_id = market.store(db)
        self._run_key = _run_key(run, self.trial_keys, self._market_id)

        market_ids = ", ".join(map(str, {self._market_id, *same_series}))
        self.on_series = f"(runs.market IN ({market_ids}) OR runs.exploration = 'returns')"
        """The SQL condition for the runs whose trials count against this one."""
        if run.exploration == "returns":
            self.on_series = "true"
        query = "SELECT number, level, level_before_search, share FROM runs WHERE key = ?"
        self.stored_run: sqlite3.Row | None = db.execute(query, [self._run_key]).fetchone()
        """The same run, if the study holds it already."""
        self.n_unseen = self._count_unseen()
        """How many trials were declared, by this run or an earlier one, and never shown."""

    def _count_unseen(self) -> int:
        db = self._db
        query = f"SELECT trials.key FROM trials JOIN runs ON runs.id = run WHERE {self.on_series}"
        n_seen = len({key for (key,) in db.execute(query)}.union(self.trial_keys))
        query = f"SELECT max(unseen_trials) FROM runs WHERE {self.on_series}"
        declared_before = db.execute(query).fetchone()[0] or 0
        return max((self._run.n_trials or 0) - n_seen, int(declared_before))

    def store(self, verdict: str, reasons: list[str], placement: _Placement | None) -> TrialHistory:
        """Store the run with its verdict, unless it is there already, and return its history.

        An exploration has no `placement`. A repeat keeps its stored verdict and reasons, but takes
        a new label. A run that reaches into the vault, repeat or not, finishes any unfinished
        opening.
        """
        db = self._db
        if self.stored_run is None:
            run_id = self._insert_run(verdict, reasons, placement)
            distinct_trials = dict(zip(self.trial_keys, self._run.trials, strict=True))
            for key, trial in distinct_trials.items():
                if key not in self._known:
                    _store_trial(db, key, trial, run_id, self.on_series)
        elif self._run.label is not None:
            db.execute("UPDATE runs SET label = ? WHERE key = ?", [self._run.label, self._run_key])
        sharpe_ratios = _sharpe_ratios_of_trials(db, self.on_series)

        vault = Vault.read(db)
        if vault and vault.is_reached_by(self._run.market.index):
            # This result shows the vault's rows, so no call on it may be repeated for free.
            db.execute("UPDATE openings SET unfinished_call = NULL")
            vault = Vault.read(db)
        return TrialHistory(sharpe_ratios, (), vault.notes() if vault else (), self.n_unseen)

    def _insert_run(self, verdict: str, reasons: list[str], placement: _Placement | None) -> int:
        """Add the run's own row, and return its id."""
        run = self._run
        if placement is None:
            query = "SELECT count(*) FROM runs WHERE exploration IS NOT NULL"
            place = {"number": self._db.execute(query).fetchone()[0] + 1, "share": 0}
        else:
            place = {
                "number": placement.number,
                "level": placement.level,
                "level_before_search": placement.charge.level,
                "share": placement.charge.share,
            }
        return insert(
            self._db,
            "runs",
            key=self._run_key,
            kind="vault" if run.opening else "development",
            exploration=run.exploration,
            label=run.label,
            recorded=now(),
            strategy=run.strategy,
            code_hash=run.code_hash,
            market=self._market_id,
            fingerprint=run.fingerprint,
            cv=run.cv,
            terms=json.dumps(jsonable(run.terms)),
            periods_per_year=float(run.periods_per_year),
            sharpe=run.sharpe,
            verdict=verdict,
            reasons=json.dumps(reasons),
            returns=encode_floats(run.returns),
            residuals=encode_floats(run.residuals),
            unseen_trials=self.n_unseen,
            **place,
        )


class RunRecorder:
    """Finds the level for a validation, and then stores it with the verdict reached at that level.

    Both happen in one write transaction, `db`, so that no other process's run can come between.
    """

    def __init__(self, db: sqlite3.Connection, run: StudyRun, market: Market) -> None:
        self._db = db
        self._run = run
        self._times = market.times
        self._writer = RunWriter(db, run, market)
        if self._writer.stored_run is not None:
            self._placement = _place_repeat(run, self._writer.stored_run)
        elif run.opening:
            self._placement = _place_opening(run.opening)
        else:
            self._placement = self._allowing_for_search(self._place_among_earlier_runs())

    @property
    def level(self) -> float:
        """The one-sided significance level at which the run is to be judged."""
        return self._placement.level

    def store(self, verdict: str, reasons: list[str]) -> TrialHistory:
        """Store the run with the reasons for its verdict. Its history has those for its level."""
        history = self._writer.store(verdict, reasons, self._placement)
        return history._replace(reasons=(f"{self._placement.reason} {100 * self.level:.3g}%.",))

    def _allowing_for_search(self, placement: _Placement) -> _Placement:
        """Lower a level for the trials that were explored with hindsight, and left out of the run.

        The run's own candidates cost nothing, since it chooses among them from the past alone.
        """
        writer = self._writer
        explored = f"runs.exploration IS NOT NULL AND {writer.on_series}"
        trials = earlier_trials(self._db, self._times, explored)
        rivals = Rivals.of(trials, len(self._run.returns), set(writer.trial_keys))
        n_unrelated = rivals.n_unrelated + writer.n_unseen
        n_rivals = rivals.sums.shape[1] + n_unrelated
        if not n_rivals:
            return placement
        own = spa_sums(self._run.residuals[0][:, None])
        directions = directions_of(np.hstack([own, rivals.sums]))
        reason = f"{placement.reason} {100 * placement.level:.3g}%. {search_reason(n_rivals)}"
        level = level_for_each(placement.level, directions, n_unrelated)
        return placement._replace(level=level, reason=reason)

    def _place_among_earlier_runs(self) -> _Placement:
        """Charge a new development run by how much it resembles each earlier one, on any series."""
        earlier_runs = self._db.execute(
            "SELECT level_before_search AS level, share, clock, times, local_times, residuals, "
            "runs.returns FROM runs "
            "JOIN markets ON markets.id = runs.market "
            "JOIN signatures ON signatures.market = runs.market "
            "WHERE kind = 'development' AND exploration IS NULL ORDER BY number"
        )
        correlations = []
        levels = []
        shares = []
        for earlier in earlier_runs:
            correlations.append(self._correlation_with(earlier))
            levels.append(earlier["level"])
            shares.append(earlier["share"])

        number = len(levels) + 1
        if number == 1:
            reason = "This is run 1 of the study, so the level is"
        else:
            most_alike = int(np.argmax(correlations))
            reason = (
                f"This is run {number} of the study. Each new idea is one more chance of a lucky "
                f"pass, so it is tested more strictly. Of the earlier runs it is most like run "
                f"{most_alike + 1} (correlation {correlations[most_alike]:.2f}). This run's "
                f"level is"
            )
        run_charge = charge(np.array(correlations), np.array(levels), np.array(shares))
        return _Placement(number, run_charge, run_charge.level, reason)

    def _correlation_with(self, earlier: sqlite3.Row) -> float:
        """Return the correlation between this run's test statistics and a stored run's.

        A run has two tests, of its mean and of its alpha, with a row of residuals for each. The
        lesser of the two correlations is taken. Bars that only one run has lower it, and with no
        bar in common it is 0.
        """
        if earlier["residuals"] is None:  # format 1 kept just the returns
            own = self._run.residuals[:1]
            other = decode_floats(earlier["returns"]).reshape(1, -1)
        else:
            own = self._run.residuals
            other = decode_floats(earlier["residuals"]).reshape(2, -1)
        norms = np.maximum(np.linalg.norm(own, axis=1) * np.linalg.norm(other, axis=1), _TINY)

        other_times = StoredTimes.decode(earlier["clock"], earlier["times"], earlier["local_times"])
        correlations = []
        for own_bars, other_bars in ways_to_pair_bars(self._times, other_times):
            by_test = (own[:, own_bars] * other[:, other_bars]).sum(axis=1) / norms
            correlations.append(float(by_test.min()))
        # The way of pairing the bars that fits best is taken to be the true one.
        return max(correlations, default=0.0)


def search_reason(n_rivals: int) -> str:
    """Return the sentence that explains a level which allows for other trials, up to the figure."""
    return (
        f"It may have been picked after seeing {pluralise(n_rivals, 'other trial')}, which lowers "
        f"the level to"
    )


def _place_repeat(run: StudyRun, stored_run: sqlite3.Row) -> _Placement:
    """Give a run that the study already holds the number and the level that it had then."""
    number = stored_run["number"]
    name = f"opening {number} of the vault" if run.opening else f"run {number} of the study"
    stored_charge = Charge(stored_run["level_before_search"], stored_run["share"])
    return _Placement(
        number, stored_charge, stored_run["level"], f"This repeats {name}, so the level is"
    )


def _place_opening(opening: int) -> _Placement:
    """Judge the k-th opening of the vault at 5% / k², whatever was tried in development.

    Those levels sum to less than 8.3%, however often the vault is opened.
    """
    reason = f"This is opening {opening} of the vault, so the level is"
    if opening > 1:
        reason += f" 5%/{opening}² ="
    level = SIGNIFICANCE_LEVEL / opening**2
    return _Placement(opening, Charge(level, share=1.0), level, reason)


def _store_trial(
    db: sqlite3.Connection, key: str, trial: Trial, run_id: int, on_series: str
) -> None:
    """Store a trial and its returns. One that was tried on this series before keeps its row.

    That row then gets this run and its Sharpe ratio, and the returns from earlier runs stay stored.
    `on_series` is the SQL condition for the series' runs.
    """
    query = (
        f"SELECT trials.id FROM trials JOIN runs ON runs.id = run WHERE trials.key = ? "
        f"AND {on_series}"
    )
    known = db.execute(query, [key]).fetchone()
    if known:
        trial_id = known["id"]
        db.execute(
            "UPDATE trials SET run = ?, sharpe = ? WHERE id = ?", [run_id, trial.sharpe, trial_id]
        )
    else:
        params = json.dumps(jsonable(trial.params))
        trial_id = insert(db, "trials", key=key, params=params, run=run_id, sharpe=trial.sharpe)
    insert(db, "trial_returns", trial=trial_id, run=run_id, returns=encode_floats(trial.returns))


def _sharpe_ratios_of_trials(db: sqlite3.Connection, on_series: str) -> list[float]:
    """Return the Sharpe ratio per bar of each trial whose run meets an SQL condition."""
    query = f"SELECT trials.sharpe FROM trials JOIN runs ON runs.id = run WHERE {on_series}"
    # SQLite stores NaN as NULL.
    return [np.nan if sharpe is None else sharpe for (sharpe,) in db.execute(query)]


def _trial_keys(run: StudyRun) -> list[str]:
    """Return the key of each of a run's trials, in their order. The data is no part of it."""
    terms = _identifying_terms(run.terms)
    return [_hash(run.code_hash, terms, trial.params_hash) for trial in run.trials]


def _run_key(run: StudyRun, trial_keys: list[str], market_id: int) -> str:
    """Return a run's key. The order of its trials is no part of it, but what was vouched for is."""
    parts = [sorted(trial_keys), run.design, run.fingerprint, market_id, run.opening]
    parts += run.terms.get("vouch", ())
    if run.n_trials is not None:
        parts.append(run.n_trials)
    return _hash(*parts)


def _identifying_terms(terms: Mapping[str, Any]) -> dict[str, float | str]:
    """Return the terms of trade that tell one trial from another, as floats and text."""
    identifying: dict[str, float | str] = {}
    for name, value in terms.items():
        if name in _TERMS_THAT_CHANGE_NO_RETURN:
            continue
        if isinstance(value, Real):
            identifying[name] = float(value)  # so that 5 and 5.0 are the same
        elif name in _TERMS_THAT_MAY_BE_TABLES:
            # What is not a number here stands for a table. Its hash is left out, because the table
            # grows with the prices, and more rows must make no new trial.
            identifying[name] = "series"
        else:
            identifying[name] = str(value)
    return identifying


def _hash(*parts: object) -> str:
    """Return a hash of values that JSON can hold."""
    text = json.dumps(parts, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:_HEX_DIGITS_IN_KEY]
