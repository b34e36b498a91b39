"""The arguments that several commands share, and the parsing of their text.

A dataclass here is a group of flags, and the docstring under each field is that flag's help text.
A **size** is a count of observations, such as 60, or a span of time, such as 2Y.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from backtest.errors import SettingsError, describe_error

if TYPE_CHECKING:
    from backtest import Forecaster
    from backtest.data import TableLike
    from backtest.data.spans import Size
    from backtest.splits.splitter import Splitter

# How long to wait for a Dask scheduler. A wrong address should fail soon.
_SCHEDULER_TIMEOUT_SECONDS = 5


def parse_size(text: str) -> int | str:
    """Return a whole number as an int, and any other text as it is, for the library to check."""
    try:
        return int(text)
    except ValueError:
        return text


def parse_optional_size(text: str | None) -> int | str | None:
    """Return the size that a flag gives, or None if the flag was left out or is empty."""
    return parse_size(text) if text else None


@Parameter(name="*", group="Folds")
@dataclass(frozen=True, kw_only=True)
class Window:
    """The flags that say where the folds fall."""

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

    def splitter(self, default_min_train: "Size", default_test_size: "Size" = 1) -> "Splitter":
        """Return the splitter that the flags describe. The defaults stand in for missing flags.

        It is `LastFolds` with --last-folds, or else `RollingOrigin` with --train-size, and
        otherwise `ExpandingWindow`. Only that one uses `default_min_train`.
        """
        from backtest.splits.forward import ExpandingWindow, LastFolds, RollingOrigin

        if self.min_train and self.train_size:
            raise SettingsError(
                "--min-train asks for an expanding window, and --train-size for a rolling one.",
                "Give only one.",
            )
        test_size = parse_size(self.test_size or str(default_test_size))
        step = parse_optional_size(self.step)
        gap = parse_size(self.gap)

        if self.last_folds is not None:
            if self.min_train or gap:
                raise SettingsError(
                    "--last-folds takes no --min-train or --gap.", "Leave those out."
                )
            return LastFolds(self.last_folds, test_size, step, parse_optional_size(self.train_size))
        if self.train_size:
            return RollingOrigin(parse_size(self.train_size), test_size, step, gap)
        min_train = parse_size(self.min_train or str(default_min_train))
        return ExpandingWindow(min_train, test_size, step, gap)


@Parameter(name="*", group="Workers")
@dataclass(frozen=True, kw_only=True)
class Workers:
    """The flags that say where the work is done."""

    jobs: int = 1
    """How many cores to use; -1 for all."""
    scheduler: str | None = None
    """The address of a Dask scheduler, to run on its cluster."""

    @contextmanager
    def started(self) -> Iterator[int]:
        """Connect to the cluster, if there is one, and give the `n_jobs` to use in the block.

        That is --jobs without a cluster. With one it is -1, whatever --jobs says.
        """
        if self.scheduler is None:
            yield self.jobs
            return
        import joblib

        try:
            from distributed import Client

            client = Client(self.scheduler, timeout=_SCHEDULER_TIMEOUT_SECONDS)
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
            yield -1  # all of the cluster's workers


def count_times(data: "TableLike") -> int:
    """Return the number of distinct times, which in a panel is less than the number of rows."""
    from backtest.data import Dataset

    return len(Dataset.of(data).times)


MODELS = "naive, seasonal:PERIOD, drift, mean, ar:ORDER, auto-ar[:MAX] or arima:P,D,Q."
ModelName = Annotated[str, Parameter(help=MODELS)]
QuantileList = Annotated[str | None, Parameter(help="As in 0.05,0.95, for a 90% interval.")]
FallbackName = Annotated[str | None, Parameter(help="A model to stand in where a fit fails.")]


def split_list(text: str) -> list[str]:
    """Return the items of a list that is typed with commas or spaces between them."""
    return text.replace(",", " ").split()


def parse_numbers(text: str | None) -> list[float] | None:
    """Return the numbers in a text such as 0.05,0.95, or None if the flag was left out."""
    if text is None:
        return None
    try:
        return [float(item) for item in split_list(text)]
    except ValueError:
        raise SettingsError(
            f"{text} is not a list of numbers.", "Write it as in 0.05,0.95."
        ) from None


def parse_model(text: str) -> "Forecaster":
    """Return the forecaster that NAME or NAME:ARGUMENTS stands for, as in arima:1,1,1.

    The name may be in any case. The arguments go to the model's class by position.
    """
    import backtest

    def arima(p: int, d: int, q: int) -> "Forecaster":
        from statsmodels.tsa.arima.model import ARIMA

        return backtest.Statsmodels(ARIMA, order=(p, d, q))

    constructors: dict[str, Callable[..., Forecaster]] = {
        "naive": backtest.Naive,
        "seasonal": backtest.SeasonalNaive,
        "drift": backtest.Drift,
        "mean": backtest.Mean,
        "ar": backtest.AR,
        "auto-ar": backtest.AutoAR,
        "arima": arima,
    }
    name, _, argument_text = text.lower().partition(":")
    try:
        constructor = constructors[name]
        arguments = [parse_size(item) for item in argument_text.split(",") if item]
        return constructor(*arguments)
    except (KeyError, TypeError):  # an unknown name, or the wrong number of arguments
        raise SettingsError(
            f"--model {text} is not a model.",
            "Use naive, seasonal:12, drift, mean, ar:2, auto-ar or arima:1,1,1.",
        ) from None
