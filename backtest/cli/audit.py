from typing import TYPE_CHECKING, Annotated, cast

from cyclopts import Parameter

from backtest.cli.options import Workers, size
from backtest.cli.output import INCONCLUSIVE, LEAK, Output
from backtest.cli.source import DataName, Source
from backtest.cli.usercode import data_functions, load_code
from backtest.errors import SettingsError

if TYPE_CHECKING:
    from backtest.leakage.audit import Cuts


def audit(
    code: Annotated[str, Parameter(name="FILE.py[:FUNCTION]")],
    data: DataName,
    /,
    *,
    cuts: str = "32",
    seed: int = 0,
    source: Source = Source(),
    workers: Workers = Workers(),
    output: Output = Output(),
) -> int:
    """Find look-ahead in a function. Exits with 1 for a leak, and 3 if inconclusive.

    Parameters
    ----------
    code
        A Python file. With no function named, each public one that takes just the data.
    cuts
        How many times to cut the data at, or "all".
    seed
        Seeds the choice of cuts.
    """
    from backtest.leakage.batch import audit_each

    names, chosen = load_code(code)
    functions = {chosen: names[chosen]} if chosen else data_functions(names)
    if not functions:
        raise SettingsError(
            f"{code} has no public function that takes just the data.",
            "Add one, such as `def features(data):`.",
        )
    table, notes = source.load(data)
    with workers.started() as n_jobs:
        result = audit_each(functions, table, cast("Cuts", size(cuts)), seed, n_jobs)
    output.show(result, notes)
    return {"leak": LEAK, "inconclusive": INCONCLUSIVE}.get(result.verdict, 0)
