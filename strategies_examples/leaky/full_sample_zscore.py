"""A mistake: "cheap" is measured against an average price that nobody knew at the time."""


def strategy(data):
    close = data["close"]
    z = (close - close.mean()) / close.std()
    return (-z).clip(-1, 1)
