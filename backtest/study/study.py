"""`Study`: a file that remembers every trial, and guards a vault."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import DataLike, Dataset
from backtest.data.spans import Size
from backtest.errors import SettingsError, VaultError
from backtest.notes import Message, Option
from backtest.study.markets import Market
from backtest.study.overview import Overview
from backtest.study.rows import insert, now
from backtest.study.store import prepare, require_writable, transaction
from backtest.study.trials import Entry, Run
from backtest.study.vault import Vault

_SHARED = "strategy, code_hash, fingerprint, first_time, last_time, recorded"
_MARKET = "JOIN markets ON markets.id = runs.market"


class Study:
    """The record of a line of research: a file that counts what you try, and keeps some data back.

    Try enough rules and one will pass by luck. ``validate(..., study=study)`` records each run, and
    judges later runs more strictly. `seal` puts the last stretch of the data in a vault, on which
    `validate_vault` gives the last word. Keep one study for each line of research.

    Parameters
    ----------
    path
        The study's SQLite file, which is made if it is not there.

    Attributes
    ----------
    path
        The absolute path of the file.
    trials
        One row for each distinct candidate, with its `params`, its in-sample `sharpe` ratio, and
        the `verdict` of its latest `run`.
    runs
        One row for each distinct run, with its walk-forward `sharpe` ratio, its `level`, its
        `verdict` and what was `vouched` for.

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
    2 0.013 fail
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
        table = self._table(
            f"SELECT trials.id AS trial, run, params, trials.sharpe, verdict, terms, "
            f"periods_per_year, {_SHARED} FROM trials JOIN runs ON runs.id = run {_MARKET} "
            f"ORDER BY trials.id"
        )
        table["sharpe"] *= np.sqrt(table.pop("periods_per_year").astype(float))
        table["params"] = table["params"].map(json.loads)
        return table

    @property
    def runs(self) -> pd.DataFrame:
        """One row per distinct run, with its walk-forward Sharpe ratio, level and verdict."""
        table = self._table(
            f"SELECT runs.id AS run, kind, number, sharpe, verdict, reasons, cv, terms, {_SHARED}, "
            f"level FROM runs {_MARKET} ORDER BY runs.id"
        )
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
                f"SELECT trial_returns.returns, times, clock FROM trial_returns JOIN runs ON "
                f"runs.id = run {_MARKET} WHERE trial = ? ORDER BY run DESC",
                [int(trial)],
            ).fetchone()
        if row is None:
            raise SettingsError(
                f"The study has no trial {trial}.", "See study.trials for the numbers."
            )
        times = np.frombuffer(row["times"], "<i8" if row["clock"] == "integers" else "<M8[us]")
        return pd.Series(np.frombuffer(row["returns"], "<f8"), times, name="returns")

    def overview(self) -> Overview:
        """Sum up the study, as a result to print or share.

        Returns
        -------
        Overview
            A result with the `runs` and the `trials`, the vault's first time as `vault_start`, the
            number of its `openings`, and whether it `is_open`.
        """
        vault = self._vault()
        return Overview(
            runs=self.runs,
            trials=self.trials,
            vault_start=vault.first_time if vault else None,
            openings=vault.openings if vault else 0,
            is_open=bool(vault and vault.is_open),
            notes=tuple(vault.notes() if vault else ()),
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
        new = Vault.around(dataset, last)
        with transaction(self.path, write=True) as db:
            vault = Vault.read(db)
            if vault is None:
                new.store(db)
            elif last is not None and vault.size != new.size and vault.boundary != new.boundary:
                raise VaultError(
                    f"The study is already sealed from {vault.first_time} (last={vault.size}), "
                    "and the boundary cannot move.",
                    "Start another study for another vault.",
                )
        return dataset.until((vault or new).last_known(dataset))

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

    def development(self, data: Dataset) -> tuple[Dataset, str | None]:
        """The rows that may be used now, and the vault's first time if it held some back."""
        vault = self._vault()
        if vault is None or vault.is_open or vault.last_known(data) == data.last:
            return data, None
        return data.head(vault.last_known(data)), vault.first_time

    def admit(self, data: Dataset) -> None:
        """Refuse, before the work, a run that could not be recorded or that sees the vault."""
        require_writable(self.path)
        if first_time := self.development(data)[1]:
            raise VaultError(
                f"The data reaches into the study's vault, which starts at {first_time}.",
                "Validate the rows that study.seal returned; when you are done, use "
                "validate_vault.",
            )

    def rehearse(self, data: Dataset, *, again: bool, call: str | None = None) -> Dataset:
        """Check that the vault could be opened on this data, and return the rows before it."""
        require_writable(self.path)
        vault = _openable(self._vault(), again, call)
        if (cut := vault.last_known(data)) == data.last:
            raise VaultError(
                f"This data ends before the vault, which starts at {vault.first_time}.",
                "Pass all of it.",
            )
        return data.head(cut)

    def record_opening(self, *, again: bool, call: str | None = None) -> int:
        """The opening's number. A `call` that never came to a result takes its own opening back."""
        with transaction(self.path, write=True) as db:
            vault = _openable(Vault.read(db), again, call)
            if call and call == vault.unfinished_call:
                return vault.openings
            return insert(db, "openings", opened=now(), unfinished_call=call)

    @contextmanager
    def recording(self, run: Run) -> Iterator[Entry]:
        """Hold the study while a run is judged at its entry's level, and stored."""
        market = Market.of(run.market)
        with transaction(self.path, write=True) as db:
            yield Entry(db, run, market)

    def _vault(self) -> Vault | None:
        with transaction(self.path) as db:
            return Vault.read(db)

    def _table(self, query: str) -> pd.DataFrame:
        with transaction(self.path) as db:
            cursor: sqlite3.Cursor = db.execute(query)
            table = pd.DataFrame(map(tuple, cursor), columns=[c[0] for c in cursor.description])
        terms: dict[str, Any] = {text: json.loads(text) for text in table["terms"].unique()}
        table.insert(5, "cost_bps", [terms[text]["cost_bps"] for text in table["terms"]])
        table["terms"] = table["terms"].map(lambda text: dict(terms[text]))
        return table.astype({"sharpe": float}).set_index(table.columns[0])


def _openable(vault: Vault | None, again: bool, call: str | None) -> Vault:
    if vault is None:
        raise VaultError("The study has no vault.", "Seal one first, with the study's seal.")
    if vault.openings and not again and not (call and call == vault.unfinished_call):
        unfinished = " That call came to no result, and may be repeated with the same strategy."
        raise VaultError(
            "The vault has already been opened." + unfinished * bool(vault.unfinished_call),
            Message(
                "To open it again, pass ",
                Option("again", True),
                "; every later result of the study will say so.",
            ),
        )
    return vault
