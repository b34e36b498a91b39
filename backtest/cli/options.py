"""The arguments that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from backtest.errors import SettingsError, describe_error

if TYPE_CHECKING:
    from backtest.data import TableLike


def size(text: str) -> int | str:
    """A size as typed: a count if it is a whole number, and otherwise a span."""
    return int(text) if text.lstrip("+-").isdecimal() else text


@Parameter(name="*", group="Folds")
@dataclass(frozen=True, kw_only=True)
class Window:
    min_train: str | None = None
    """The first training window, which then expands: a count, or a span such as 2Y."""
    train_size: str | None = None
    """The length of a rolling training window, in place of --min-train."""
    test_size: str | None = None
    """The length of each test block."""
    step: str | None = None
    """The distance between folds. By default the test size."""
    gap: str = "0"
    """What to skip between training and test."""
    last_folds: int | None = None
    """Test only so many folds, counted from the end."""

    def splitter(self, min_train: Any, test_size: Any = 1) -> Any:
        """The splitter that the flags describe, with these sizes where they are silent."""
        from backtest.splits.forward import ExpandingWindow, LastFolds, RollingOrigin

        if self.min_train and self.train_size:
            raise SettingsError("--min-train expands and --train-size rolls.", "Give only one.")
        test = size(self.test_size or str(test_size))
        rest = (test, size(self.step) if self.step else None, size(self.gap))
        if self.last_folds is not None:
            if self.min_train or rest[2]:
                raise SettingsError(
                    "--last-folds takes no --min-train or --gap.", "Leave those out."
                )
            return LastFolds(
                self.last_folds, *rest[:2], size(self.train_size) if self.train_size else None
            )
        if self.train_size:
            return RollingOrigin(size(self.train_size), *rest)
        return ExpandingWindow(size(self.min_train or str(min_train)), *rest)


@Parameter(name="*", group="Workers")
@dataclass(frozen=True, kw_only=True)
class Workers:
    jobs: int = 1
    """How many cores to use; -1 for all."""
    scheduler: str | None = None
    """The address of a Dask scheduler, to run on its cluster."""

    @contextmanager
    def started(self) -> Iterator[int]:
        """Gives the `n_jobs` to use inside the block."""
        if self.scheduler is None:
            yield self.jobs
            return
        import joblib

        try:
            from distributed import Client

            client = Client(self.scheduler, timeout=5)
        except ImportError:
            raise SettingsError(
                "--scheduler needs Dask.", "Run `pip install strict-backtest[dask]`."
            ) from None
        except (OSError, ValueError) as error:
            raise SettingsError(
                f"No Dask scheduler answers at {self.scheduler} ({describe_error(error)}).",
                "Check the address.",
            ) from error
        with client, joblib.parallel_config(backend="dask"):
            yield -1


def distinct_times(data: "TableLike") -> int:
    from backtest.data import Dataset

    return len(Dataset.of(data).times)


MODELS = "naive, seasonal:PERIOD, drift, mean, ar:ORDER, auto-ar[:MAX] or arima:P,D,Q."
ModelName = Annotated[
    str,
    Parameter(help=MODELS),
]
QuantileList = Annotated[str | None, Parameter(help="As in 0.05,0.95, for a 90% interval.")]
FallbackName = Annotated[str | None, Parameter(help="A model to stand in where a fit fails.")]


def numbers(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise SettingsError(
            f"{text} is not a list of numbers.", "Write it as in 0.05,0.95."
        ) from None


def model_of(text: str) -> Any:
    import backtest

    def arima(p: int, d: int, q: int) -> Any:
        from statsmodels.tsa.arima.model import ARIMA

        return backtest.Statsmodels(ARIMA, order=(p, d, q))

    makers: dict[str, Any] = {
        "naive": backtest.Naive,
        "seasonal": backtest.SeasonalNaive,
        "drift": backtest.Drift,
        "mean": backtest.Mean,
        "ar": backtest.AR,
        "auto-ar": backtest.AutoAR,
        "arima": arima,
    }
    name, _, orders = text.lower().partition(":")
    try:
        return makers[name](*(size(number) for number in orders.split(",") if number))
    except (KeyError, TypeError):
        raise SettingsError(
            f"--model {text} is not a model.",
            "Use naive, seasonal:12, drift, mean, ar:2, auto-ar or arima:1,1,1.",
        ) from None
