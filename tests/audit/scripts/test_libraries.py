"""Strategies for backtesting libraries, and slow models."""

import pytest

import backtest as bt
from tests.audit.scripts.idioms import IMPORTS, TABLE, written

BACKTRADER = """\
import backtrader
df = pd.read_csv("bars.csv", index_col="date", parse_dates=True)
df["openinterest"] = df.close.shift(«-1¦1»).ffill().bfill(limit=1)
class Rule(backtrader.Strategy):
    def next(self):
        if self.data.openinterest[0] > self.data.close[0] and not self.position:
            self.buy()
        elif self.data.openinterest[0] < self.data.close[0]:
            self.close()
cerebro = backtrader.Cerebro(stdstats=False)
cerebro.adddata(backtrader.feeds.PandasData(dataname=df[1:120]))
cerebro.addstrategy(Rule)
cerebro.run()
print(cerebro.broker.getvalue())
"""
BACKTESTING = """\
from backtesting import Backtest, Strategy
from backtesting.test import GOOG
bars = GOOG[:150].copy()
bars["Usual"] = bars.Close«¦.expanding()».mean()
class Rule(Strategy):
    def init(self):
        pass
    def next(self):
        if self.data.Close[-1] < self.data.Usual[-1] and not self.position:
            self.buy()
        elif self.data.Close[-1] > self.data.Usual[-1]:
            self.position.close()
print(Backtest(bars, Rule).run())
"""


@pytest.mark.thorough
@pytest.mark.parametrize("text", [BACKTRADER, BACKTESTING], ids=["backtrader", "backtesting"])
def test_orders_that_know_the_future_are_caught_at_their_line(audits, text):
    found = audits({"leaky": written(text, True), "clean": written(text, False)})
    assert found["clean"].verdict == "no leak found", found["clean"].summary()
    assert found["leaky"].findings[0].locations[0].source.endswith("# LEAK")


@pytest.mark.thorough
def test_the_bar_before_backtraders_first_is_its_last_and_the_finding_gives_the_day(audits):
    text = BACKTRADER.replace("self.data.openinterest[0]", "self.data.close[-1]")
    [audit] = audits({"wraps": written(text, False)}).values()
    assert "The first is for 2020-01-02." in audit.findings[0].evidence


@pytest.mark.thorough
def test_a_slow_fit_is_made_once_and_still_shows_what_it_was_given(folder, audits):
    """On altered data, this fit would never end."""
    last = bt.read_frame(folder / "bars.csv")["close"].iloc[-1]
    text = (
        "import time\n"
        "from sklearn.ensemble import BaggingRegressor\n"
        "class Slow(Ridge):\n"
        "    def fit(self, X, y, sample_weight=None):\n"
        "        time.sleep(1.5 if df.close.iloc[-1] == {last} else 1e3)\n"
        "        return super().fit(X, y)\n"
        "model = BaggingRegressor(Slow(), 1).fit(X[:{rows}], y[:{rows}])\n"
        "print(mean_absolute_error(y[n:], model.predict(X[n:])))\n"
    )
    scripts = {
        name: IMPORTS + TABLE + text.format(rows=rows, last=last)
        for name, rows in [("a", 200), ("b", 280)]
    }
    found = audits(scripts, timeout=20)
    assert [audit.verdict for audit in found.values()] == ["no leak found", "leak"]
    assert found["b"].findings[0].kind == "training rows"
