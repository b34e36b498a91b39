import pytest

import backtest as bt


@pytest.fixture(scope="session")
def prices():
    """The stretch on which the cases were labelled."""
    return bt.load_sample("sp500").iloc[2000:2600]
