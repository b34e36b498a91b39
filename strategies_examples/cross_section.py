"""Cross-sectional momentum: among an index's members, hold the fifth that has risen most.

backtest validate strategies_examples/cross_section.py prices.csv --rebalance 1ME
    --table members=members.csv --universe members.csv --cost-bps spreads.csv

The prices and the members (flags, 1 or 0) have a column for each stock; the spreads a row for each.
"""

grid = {"lookback": [126, 252]}


def strategy(data, lookback=252):
    prices = data["prices"]
    is_member = data["members"].reindex(prices.index, method="ffill") == 1
    rises = prices.shift(21) / prices.shift(lookback)  # the last month tends to reverse
    is_winner = rises.where(is_member).rank(axis=1, pct=True) > 0.8
    return is_winner.div(is_winner.sum(axis=1), axis=0)
