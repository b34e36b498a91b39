from backtest.cli.output import Output


def demo(*, output: Output = Output()) -> None:
    """Choose an AR order for the yearly sunspot numbers."""
    from backtest import load_sample, select_order

    output.show(select_order(load_sample("sunspots")))
