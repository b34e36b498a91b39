"""The demo's script, which claims to forecast each day's range. The tour audits it."""

from sklearn.linear_model import LinearRegression

from backtest import load_sample

if __name__ == "__main__":
    bars = load_sample("sp500")
    swing = bars["high"] / bars["low"] - 1
    table = swing.to_frame("today").assign(yesterday=swing.shift(), week=swing.rolling(5).mean())
    train, test = table.dropna()[:4000], table.dropna()[4000:]
    model = LinearRegression().fit(train[["yesterday", "week"]], train["today"])
    print("R²:", model.score(test[["yesterday", "week"]], test["today"]))
