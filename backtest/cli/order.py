"""The command `backtest order`."""

from backtest.cli.options import Window
from backtest.cli.output import Output
from backtest.cli.source import DataName, Target


def order(
    data: DataName,
    /,
    *,
    max_order: int = 12,
    target: Target = Target(),
    window: Window = Window(),
    output: Output = Output(),
) -> None:
    """Choose an AR order by AIC, AICc, BIC, HQIC and cross-validation.

    Parameters
    ----------
    max_order
        The largest order to try.
    """
    from backtest.selection.order import first_window, select_order

    y, notes = target.series(data, single=True)
    cv = window.splitter(default_min_train=first_window(len(y), max_order))
    result = select_order(y, max_order, cv=cv)
    output.show(result, notes)
