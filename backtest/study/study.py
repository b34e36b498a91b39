"""`Study`: a file that remembers every trial, and guards a vault. `Overview` sums one up.

A *run* is one call of `validate` or `validate_vault`, and a *trial* is one candidate in it. The
*vault* is the last stretch of the data, and the rows before it are the *development* data. Each use
of the vault is an *opening*. A *call* is a hash of the strategy, the grid and most of the trading
settings given to `validate_vault`, by which one that stopped without a result is known when it is
repeated. The data is no part of it.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import DataLike, Dataset, pluralise
from backtest.data.spans import Size
from backtest.errors import SettingsError, VaultError, require_count
from backtest.notes import Message, Option
from backtest.report.charts import Chart, Curve
from backtest.report.parts import Headline, Report, Table
from backtest.report.result import Result
from backtest.study.encoding import StoredTimes, decode_floats
from backtest.study.explorations import ReturnsRecorder, record_sweep
from backtest.study.markets import Market
from backtest.study.store import insert, now, prepare, require_writable, transaction
from backtest.study.trials import RunRecorder, StudyRun, TrialHistory
from backtest.study.vault import Vault

# Pieces of the queries. The columns say where a run came from, and both public tables have them.
_PROVENANCE_COLUMNS = "strategy, code_hash, fingerprint, first_time, last_time, recorded"
_JOIN_MARKET = "JOIN markets ON markets.id = runs.market"
# In both public tables, `cost_bps` goes right after the verdict, which is a query's fifth column.
_PLACE_OF_COST_COLUMN = 5


class Study:
    """The record of a line of research: a file that counts what you try, and keeps some data back.

    Try enough rules and one will pass by luck. ``validate(..., study=study)`` records each run, and
    judges later runs more strictly. `seal` puts the last stretch of the data in a vault, on which
    `validate_vault` gives the last word. Keep one study for each line of research.

    Parameters
    ----------
    path
        The study's SQLite file, which is made if it is not there.
        A file of an older format is upgraded in place.

    Attributes
    ----------
    path
        The absolute path of the file.
    trials
        One row for each distinct candidate, with its `params`, its in-sample `sharpe` ratio, and
        the `verdict` of its latest `run`.
    runs
        One row for each distinct run, with its walk-forward `sharpe` ratio, its `level`, its
        `verdict`, its `label` and what was `vouched` for. Its `kind` is "development" or "vault";
        or "sweep" or "returns" for an exploration, whose ratio is its best one's in sample.

    Raises
    ------
    DataError
        If the file is damaged, is no study, or is of a newer format. It is left as it is.

    Notes
    -----
    A trial is a distinct candidate on a series: its code, parameters and terms of trade. The code
    is hashed as compiled, with the functions and constants that it names. So a new comment is no
    new trial, but a new version of Python can be.

    A validation's `n_trials` and deflated Sharpe ratio count all trials on the same series. That
    is any traded asset whose returns rise and fall with it on 95% of the shared dates, so more
    rows, rounding or a time zone do not reset the count.

    A run is a distinct call: its trials, data, folds and benchmark. The first is judged at 5%. A
    later one is charged for what is new in it, by the correlation of its walk-forward returns
    with those of earlier runs (Hunter 1976). A rerun on a few more rows keeps its level, and the
    k-th unrelated rule is judged at about 2% / k.

    `sweep` and `evaluate_returns` take a study too. What they looked at with hindsight counts among
    the trials, and lowers the level of a later run that leaves it out of its grid.

    The vault is a discipline, not a security barrier: the data stays where it was, and anyone can
    look at it without the study. The file holds no pickles, and several processes can share it.

    Examples
    --------
    >>> import backtest as bt
    >>> import numpy as np
    >>> import tempfile
    >>> def trend(close, days):
    ...     return np.sign(close.diff(days))
    >>> close = bt.load_sample("sp500").loc["2014":, "close"]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     study = bt.Study(f"{folder}/study.db")
    ...     development = study.seal(close)
    ...     for days in (20, 120):
    ...         result = bt.validate(trend, development, grid={"days": [days]}, study=study)
    ...         print(result.n_trials, f"{result.level:.3f}", result.verdict)
    1 0.050 fail
    2 0.011 fail
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise SettingsError(
                f"A study needs a file's path; got {path!r}.", "Pass one such as 'study.db'."
            )
        self.path = Path(path).expanduser().absolute()
        prepare(self.path)

    def __repr__(self) -> str:
        return f"Study({str(self.path)!r})"

    @property
    def trials(self) -> pd.DataFrame:
        """One row per distinct candidate, with the figures and the verdict of its latest run."""
        table = self._read_table(
            f"SELECT trials.id AS trial, run, params, trials.sharpe, verdict, terms, "
            f"periods_per_year, {_PROVENANCE_COLUMNS} "
            f"FROM trials JOIN runs ON runs.id = run {_JOIN_MARKET} ORDER BY trials.id"
        )
        periods_per_year = table.pop("periods_per_year").astype(float)
        table["sharpe"] *= np.sqrt(periods_per_year)  # a trial's ratio is stored per bar
        table["params"] = table["params"].map(json.loads)
        return table

    @property
    def runs(self) -> pd.DataFrame:
        """One row per distinct run, with its walk-forward Sharpe ratio, level and verdict."""
        table = self._read_table(
            f"SELECT runs.id AS run, coalesce(exploration, kind) AS kind, number, sharpe, verdict, "
            f"reasons, cv, terms, {_PROVENANCE_COLUMNS}, level, label "
            f"FROM runs {_JOIN_MARKET} ORDER BY runs.id"
        )
        table["level"] = table["level"].astype(float)
        table["vouched"] = [tuple(terms.get("vouch", ())) for terms in table["terms"]]
        table["reasons"] = table["reasons"].map(json.loads)
        return table

    def returns(self, trial: int) -> "pd.Series[float]":
        """Give a trial's net returns in its latest run.

        Parameters
        ----------
        trial
            The trial's number, from the index of `trials`.

        Returns
        -------
        Series
            The returns by time. Times that had a zone come back in UTC, without the zone.
        """
        with transaction(self.path) as db:
            row = db.execute(
                f"SELECT trial_returns.returns, times, clock FROM trial_returns "
                f"JOIN runs ON runs.id = run {_JOIN_MARKET} WHERE trial = ? ORDER BY run DESC",
                [int(trial)],
            ).fetchone()
        if row is None:
            raise SettingsError(
                f"The study has no trial {trial}.", "See study.trials for the numbers."
            )
        times = StoredTimes.decode(row["clock"], row["times"])
        return pd.Series(decode_floats(row["returns"]), times.as_labels(), name="returns")

    def overview(self) -> "Overview":
        """Sum up the study, as a result to print or share.

        Returns
        -------
        Overview
            A result with the `runs` and the `trials`, the vault's first time as `vault_start`, the
            number of its `openings`, and whether it `is_open`.
        """
        vault = self._read_vault()
        return Overview(
            runs=self.runs,
            trials=self.trials,
            vault_start=vault.first_time if vault else None,
            openings=vault.openings if vault else 0,
            is_open=vault.is_open if vault else False,
            notes=vault.notes() if vault else (),
            settings={"study": self.path.name},
        )

    def seal(self, data: DataLike, last: Size | None = None) -> Any:
        """Put the last stretch of the data in the vault, and return the rows before it.

        Seal before the first run. While the vault is sealed, `validate` with this study refuses
        later rows. A study has one vault: the same call again keeps its boundary, even if rows
        were added.

        Parameters
        ----------
        data
            All of the data.
        last
            How much to hold back: a span such as "5Y", or a number of times. By default it is the
            last third, since a year or two is too short to show most real edges.

        Returns
        -------
        Series, DataFrame or dict
            The development data, which is the rows before the vault, in the form of `data`.

        Raises
        ------
        VaultError
            If the study is already sealed, and `last` would move the boundary.
        """
        dataset = Dataset.of(data)
        proposed = Vault.at_end_of(dataset, last)
        with transaction(self.path, write=True) as db:
            vault = Vault.read(db)
            if vault is None:
                proposed.store(db)
                vault = proposed
        # The same size on more rows is the same call, and so is another size for the same boundary.
        is_another_vault = vault.size != proposed.size and vault.boundary != proposed.boundary
        if last is not None and is_another_vault:
            raise VaultError(
                f"The study is already sealed from {vault.first_time} (last={vault.size}), "
                "and the boundary cannot move.",
                "Start another study for another vault.",
            )
        return dataset.until(vault.last_position_before(dataset))

    def open(self, data: DataLike, *, again: bool = False) -> Any:
        """Record that the vault was opened, and return all of the data.

        This judges nothing, and uses up the opening. To judge a strategy, use `validate_vault`.

        Parameters
        ----------
        data
            All of the data, with the vault's rows.
        again
            Allow an opening after the first. Every later result of the study will say so.

        Returns
        -------
        Series, DataFrame or dict
            All of the rows, in the form of `data`.

        Raises
        ------
        VaultError
            If there is no vault, it has been opened already, or the data ends before it.
        """
        dataset = Dataset.of(data)
        self.rehearse(dataset, again=again)
        self.record_opening(again=again)
        return dataset.until(dataset.last)

    # The methods from here on are for the library's calls and commands, and not for users.

    def development(self, data: Dataset) -> tuple[Dataset, str | None]:
        """Return the rows that may be used now, and the vault's first time as text.

        If there is no vault, it is open, or the data ends before it, return all of the data and
        None. Data that lies wholly in a sealed vault raises a `VaultError`.
        """
        vault = self._read_vault()
        if vault is None or vault.is_open:
            return data, None
        cut = vault.last_position_before(data)
        if cut == data.last:
            return data, None
        return data.head(cut), vault.first_time

    def admit(self, data: Dataset) -> None:
        """Refuse, before the work, a run that could not be recorded or that sees a sealed vault."""
        require_writable(self.path)
        _, vault_start = self.development(data)
        if vault_start:
            raise VaultError(
                f"The data reaches into the study's vault, which starts at {vault_start}.",
                "Use the rows that study.seal returned; when you are done, use validate_vault.",
            )

    def rehearse(self, data: Dataset, *, again: bool, call: str | None = None) -> Dataset:
        """Check that the vault could be opened on this data, and return the rows before it.

        Nothing is recorded, so a strategy can be tried on those rows without using up the opening.
        """
        require_writable(self.path)
        vault = _require_vault(self._read_vault())
        vault.require_openable(again=again, call=call)
        cut = vault.last_position_before(data)
        if cut == data.last:
            raise VaultError(
                f"This data ends before the vault, which starts at {vault.first_time}.",
                "Pass the whole history, with the vault's rows.",
            )
        return data.head(cut)

    def record_opening(self, *, again: bool, call: str | None = None) -> int:
        """Record an opening of the vault, and return its number, from 1.

        With a `call`, the opening is unfinished until a run on the vault's rows is stored. Without
        one, it counts at once. A `call` that left the last opening unfinished gets that opening's
        number again, and nothing is recorded.
        """
        with transaction(self.path, write=True) as db:
            vault = _require_vault(Vault.read(db))
            # Another process may have opened it since the rehearsal.
            vault.require_openable(again=again, call=call)
            if vault.is_resumed_by(call):
                return vault.openings
            return insert(db, "openings", opened=now(), unfinished_call=call)

    @contextmanager
    def recording(self, run: StudyRun) -> Iterator[RunRecorder]:
        """Lock the study for a block that judges a run at the recorder's `level` and stores it.

        The block must call the recorder's `store` itself. If it raises, nothing is kept.
        """
        market = Market.of(run.market)  # before the lock, so that other processes wait less
        with transaction(self.path, write=True) as db:
            yield RunRecorder(db, run, market)

    def record_sweep(self, run: StudyRun) -> TrialHistory:
        """Store a sweep and its candidates."""
        market = Market.of(run.market)
        with transaction(self.path, write=True) as db:
            return record_sweep(db, run, market)

    @contextmanager
    def recording_returns(self, run: StudyRun) -> Iterator[ReturnsRecorder]:
        """Lock the study for a block that judges brought returns, as `recording` does for a run."""
        market = Market.of(run.market)
        with transaction(self.path, write=True) as db:
            yield ReturnsRecorder(db, run, market)

    def _read_vault(self) -> Vault | None:
        with transaction(self.path) as db:
            return Vault.read(db)

    def _read_table(self, query: str) -> pd.DataFrame:
        """Return the rows of a query as a frame, indexed by its first column.

        The query must select `sharpe` and `terms`. The terms come back as dicts, and their
        `cost_bps` gets a column of its own.
        """
        with transaction(self.path) as db:
            cursor = db.execute(query)
            names = [name for name, *_ in cursor.description]
            table = pd.DataFrame(map(tuple, cursor), columns=names)
        # Many rows have the same terms, so each text is parsed once, and each row gets a copy.
        terms_of_text = {text: json.loads(text) for text in table["terms"].unique()}
        costs = [terms_of_text[text].get("cost_bps", np.nan) for text in table["terms"]]
        table.insert(_PLACE_OF_COST_COLUMN, "cost_bps", costs)
        table["terms"] = table["terms"].map(lambda text: dict(terms_of_text[text]))
        return table.astype({"sharpe": float}).set_index(names[0])


def require_recordable(study: object, label: object, *, is_optional: bool = True) -> None:
    """Refuse a `study` that is no `Study`, unless it is optional and None; and an odd `label`."""
    is_left_out = is_optional and study is None
    if not is_left_out and not isinstance(study, Study):
        raise SettingsError(f"study must be a Study; got {study!r}.", "Pass Study('study.db').")
    if label is not None and not isinstance(label, str):
        raise SettingsError(f"label must be text; got {label!r}.", "Pass a few words.")


def require_trials_in_all(n_trials: int | None, n_shown: int) -> None:
    """Refuse a declared number of trials that is below the number that a call was given."""
    if n_trials is None:
        return
    require_count(1, n_trials=n_trials)
    if n_trials < n_shown:
        raise SettingsError(
            Message(Option("n_trials", n_trials), f" is below the {n_shown:,} in this call."),
            "Give the number that you tried in all, including these.",
        )


def _require_vault(vault: Vault | None) -> Vault:
    if vault is None:
        raise VaultError("The study has no vault.", "Seal one first, with the study's seal.")
    return vault


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Overview(Result):
    """What a study holds: its tables of runs and of trials, and the state of its vault."""

    runs: pd.DataFrame
    trials: pd.DataFrame
    vault_start: str | None
    """The first time in the vault, as text; None if there is no vault."""
    openings: int
    """How often the vault has been opened, including an opening that came to no result."""
    is_open: bool
    """Whether the vault has been opened. A last opening that came to no result does not count."""

    def headline(self) -> Headline:
        n_passed = int((self.runs["verdict"] == "pass").sum())
        counts = (
            f"The study holds {pluralise(len(self.trials), 'trial')} in "
            f"{pluralise(len(self.runs), 'run')}, of which {n_passed:,} passed."
        )
        if not self.vault_start:
            return Headline(counts, "There is no vault.")
        state = "open" if self.is_open else "sealed"
        return Headline(counts, f"The vault, from {self.vault_start} on, is {state}.")

    def report(self) -> Report:
        evidence: list[Table | Chart] = []
        if len(self.runs):
            evidence = [self._table_of_runs(), self._chart_of_trials()]
        return Report("Study", self.headline(), evidence, self.notes)

    def _table_of_runs(self) -> Table:
        runs = self.runs[["kind", "strategy", "first_time", "last_time", "sharpe", "verdict"]]
        if self.runs["label"].notna().any():
            runs = runs.assign(label=self.runs["label"].fillna(""))
        if any(self.runs["vouched"]):
            runs = runs.assign(vouched=self.runs["vouched"].map(", ".join))
        return Table("Runs, with their walk-forward Sharpe", runs, {"sharpe": ".2f"})

    def _chart_of_trials(self) -> Chart:
        sharpe = self.trials["sharpe"].dropna()
        curves = [Curve("trial", sharpe, "points"), Curve("best so far", sharpe.cummax(), "dashed")]
        caption = "The best so far can only rise, with or without skill."
        return Chart("In-sample Sharpe of each trial", curves, caption, "trial", level=0)
