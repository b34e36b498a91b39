"""A whole script, which claims to call the next month's direction. Its split is shuffled."""

from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import backtest as bt

close = bt.load_sample("sp500")["close"]
features = close.to_frame().assign(average=close.rolling(50).mean()).dropna()[:-21]
rises = (close.shift(-21) > close)[features.index]
X_train, X_test, y_train, y_test = train_test_split(features, rises)
model = KNeighborsClassifier().fit(X_train, y_train)
print(f"accuracy: {model.score(X_test, y_test):.0%}")
