"""The errors that the library raises. Each holds what was found, and what to do about it."""

from collections.abc import Collection
from numbers import Integral
from typing import Any, Self

from backtest.notes import Message, Option


class BacktestError(Exception):
    """The base of every error that the library raises. Its text is `problem`, then `remedy`.

    Parameters
    ----------
    problem, remedy
        What was found, and what to do about it. Both are kept as attributes.

    Examples
    --------
    >>> import backtest as bt
    >>> try:
    ...     bt.AR(-1)
    ... except bt.BacktestError as error:
    ...     print(error.remedy)
    Give order=0 or higher.
    """

    def __init__(self, problem: str, remedy: str = "") -> None:
        self.problem = Message(problem)
        self.remedy = Message(remedy)
        super().__init__(str(self.message))

    @property
    def message(self) -> Message:
        """The problem and the remedy, with the options that they name still marked."""
        return Message(self.problem, " ", self.remedy) if self.remedy else self.problem

    def within(self, context: str) -> Self:
        """Put a few words before the problem, to say where it arose, and return this same error."""
        self.problem = Message(context, " ", self.problem)
        self.args = (str(self.message),)
        return self


class SettingsError(BacktestError, ValueError):
    """An argument cannot work, whatever the data. It is also a `ValueError`.

    Parameters
    ----------
    problem, remedy
        What was found, and what to do about it. Both are kept as attributes.

    Examples
    --------
    >>> import backtest as bt
    >>> bt.AR(-1)
    Traceback (most recent call last):
    backtest.errors.SettingsError: order must be a whole number, 0 or more; got -1. ...
    """


class DataError(BacktestError, ValueError):
    """The data cannot be used as it is. It is also a `ValueError`.

    Parameters
    ----------
    problem, remedy
        What was found, and what to do about it. Both are kept as attributes.

    Examples
    --------
    >>> import backtest as bt
    >>> bt.read_frame("absent.csv")
    Traceback (most recent call last):
    backtest.errors.DataError: absent.csv: It cannot be read (...). Check the path.
    """


class FitError(BacktestError):
    """Your model or function failed. Its own exception is kept as `__cause__`.

    Parameters
    ----------
    problem, remedy
        What was found, and what to do about it. Both are kept as attributes.

    Examples
    --------
    >>> import backtest as bt
    >>> try:
    ...     bt.audit(lambda flow: 1 / 0, bt.load_sample("nile"))
    ... except bt.FitError as error:
    ...     print(repr(error.__cause__))
    ZeroDivisionError('division by zero')
    """


class LeakageError(BacktestError):
    """Something would see the future.

    Parameters
    ----------
    problem, remedy
        What was found, and what to do about it. Both are kept as attributes.
    audit
        The `Audit` with the evidence, if an audit found the leak. Otherwise None.

    Examples
    --------
    >>> import backtest as bt
    >>> close = bt.load_sample("sp500")["close"][:300]
    >>> try:
    ...     bt.validate(lambda close: close.shift(-1) > close, close)
    ... except bt.LeakageError as error:
    ...     print(error.audit.verdict)
    leak
    """

    def __init__(self, problem: str, remedy: str = "", audit: Any = None) -> None:
        super().__init__(problem, remedy)
        self.audit = audit


class VaultError(BacktestError):
    """Something would look into a study's vault, or open it twice.

    Parameters
    ----------
    problem, remedy
        What was found, and what to do about it. Both are kept as attributes.

    Examples
    --------
    >>> import backtest as bt
    >>> import tempfile
    >>> close = bt.load_sample("sp500")["close"]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     study = bt.Study(f"{folder}/study.db")
    ...     development = study.seal(close, last="2Y")
    ...     bt.validate(lambda close: close > close.shift(50), close, study=study)
    Traceback (most recent call last):
    backtest.errors.VaultError: ...
    """


def require_count(least: int, **values: object) -> None:
    """Refuse any value that is not a whole number of at least `least`.

    Each keyword is the name of a setting, by which the `SettingsError` calls it. A bool is refused,
    and so is a float such as 3.0.
    """
    for name, value in values.items():
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise SettingsError(
                Message(Option(name), f" must be a whole number, {least} or more; got {value!r}."),
                Message("Give ", Option(name, least), " or higher."),
            )


def require_choice(choices: Collection[str], **values: object) -> None:
    """Refuse any value that is not one of `choices`. Each keyword is the name of a setting."""
    for name, value in values.items():
        if not isinstance(value, str) or value not in choices:
            listed = ", ".join(map(repr, choices))
            raise SettingsError(
                Message(Option(name), f" must be one of {listed}; got {value!r}."),
                "Choose one of those.",
            )


def describe_error(error: BaseException) -> str:
    """Quote an exception in a message: its type and its first line."""
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
