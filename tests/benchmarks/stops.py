"""Signals: the speed of a sweep, and the trades beside those of backtesting.py.

That package is no dependency. Add ``--with backtesting`` to the command for this one check.
"""

from functools import partial
from importlib.util import find_spec
from itertools import product

import numpy as np

import backtest as bt
from tests.benchmarks.timing import best_times, within

GRID = {"slow": range(20, 220, 5), "stop": [0.01, 0.02, 0.03, 0.05, 0.08]}


def crossover(data, slow, stop):
    is_above = data["close"].rolling(10).mean() > data["close"].rolling(slow).mean()
    was_above = is_above.shift(fill_value=False)
    return bt.Signals(
        is_above & ~was_above, was_above & ~is_above, stop_loss=stop, take_profit=2 * stop
    )


def breakout(data, slow, stop):
    return bt.Signals(data["close"] >= data["close"].rolling(slow).max(), trailing_stop=stop)


def calls_alone(rule, data):
    for slow, stop in product(*GRID.values()):
        rule(data, slow, stop)


def same_trades(data):
    from backtesting import Backtest, Strategy

    has_fallen = data["close"].pct_change(5) < -0.03

    class Dips(Strategy):
        def init(self):
            pass

        def next(self):
            price = self.data.Close[-1]
            if not self.position and has_fallen.iloc[len(self.data) - 1]:
                self.buy(size=1, sl=price * 0.96, tp=price * 1.05)

    theirs = Backtest(data.rename(columns=str.title), Dips, cash=1e6, trade_on_close=True).run()
    signals = bt.Signals(has_fallen, stop_loss=0.04, take_profit=0.05)
    ours, theirs = bt.simulate(signals, data, cost_bps=0).trades, theirs["_trades"]
    ours = ours[ours["reason"] != "open"]
    assert ours["entry_time"].tolist() == theirs["EntryTime"].tolist()
    assert ours["exit_time"].tolist() == theirs["ExitTime"].tolist()
    np.testing.assert_allclose(
        ours[["entry_price", "exit_price", "net_return"]],
        theirs[["EntryPrice", "ExitPrice", "ReturnPct"]],
        rtol=1e-12,
    )
    print(f"a stop and a target: the same {len(ours)} trades as backtesting.py")


def main():
    data = bt.load_sample("sp500").iloc[:5000]
    for rule in (crossover, breakout):
        ours, calls = best_times(
            partial(bt.sweep, rule, data, grid=GRID), partial(calls_alone, rule, data), rounds=9
        )
        within(f"sweep of signals, {rule.__name__}", ours / calls, "times the rule's calls", 3)
    if find_spec("backtesting"):
        same_trades(data)
    else:
        print("backtesting.py is not installed, so the trades were not compared with it.")
