"""The command `backtest returns`."""

from typing import Annotated

from cyclopts import Parameter

from backtest.cli.output import Output
from backtest.cli.source import ReturnsKind, Source, returns_of
from backtest.cli.trading import Label, RiskFree, Trials, load_benchmark, load_cash
from backtest.notes import Note

ReturnsFile = Annotated[
    str,
    Parameter(
        name="RETURNS", help="A file of returns as fractions, with a column for each variant."
    ),
]


def returns(
    data: ReturnsFile,
    /,
    *,
    column: tuple[str, ...] = (),
    kind: ReturnsKind = "returns",
    benchmark: str | None = None,
    risk_free: RiskFree = "0",
    periods_per_year: float | None = None,
    n_trials: Trials = None,
    study: str | None = None,
    label: Label = None,
    seed: int = 0,
    source: Source = Source(),
    output: Output = Output(),
) -> None:
    """Test whether some returns, or the best of many, are more than luck.

    Parameters
    ----------
    column
        A column to judge, by name or by position from 0. It may be repeated. By default, all.
    benchmark
        A file or sample of prices, returns or factors. With one, the alpha is tested too.
    periods_per_year
        By default, from the spacing of the dates.
    study
        A study's file, in which to count the variants as trials.
    seed
        Seeds the simulation behind the p-value.
    """
    import pandas as pd

    import backtest
    from backtest.data import abbreviate

    table, notes = source.load(data)
    if column:
        table = pd.concat([source.load_column(data, name)[0] for name in column], axis=1)
    elif isinstance(table, pd.DataFrame):
        texts = table.select_dtypes(exclude="number").columns
        if len(texts):
            table = table.drop(columns=texts)
            notes.append(Note("assumed", f"Left out the text in {abbreviate(texts)}."))
    if kind == "prices":
        curves = pd.DataFrame(table)
        table = pd.DataFrame({name: returns_of(curve.dropna()) for name, curve in curves.items()})
    rival = None
    if benchmark:
        rival, benchmark_notes = load_benchmark(source, benchmark)
        notes += benchmark_notes
    cash, cash_notes = load_cash(source, "risk_free", risk_free)
    notes += cash_notes
    record = backtest.evaluate_returns(
        table,
        benchmark=rival,
        risk_free=cash,
        periods_per_year=periods_per_year,
        n_trials=n_trials,
        study=None if study is None else backtest.Study(study),
        label=label,
        seed=seed,
    )
    output.show(record, notes)
