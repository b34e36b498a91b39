from backtest.cli.options import Json
from backtest.cli.output import show


def demo(*, as_json: Json = False) -> None:
    """Choose an AR order for the yearly sunspot numbers."""
    from backtest import load_sample, select_order

    show(select_order(load_sample("sunspots")), as_json=as_json)
