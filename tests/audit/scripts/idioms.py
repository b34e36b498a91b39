"""Short scripts, model-written and model-labelled, each in a leaky form and a mended one.

``«a¦b»`` is `a` in the leaky form and `b` in the other, and stands on the line to change.
"""

import re
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd

ONLY_FINDING = {"repair": False, "placebo": 0}
"""Options that save time where a test is about the findings alone."""
IMPORTS = """\
import csv
import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, mean_absolute_error
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit
from sklearn.model_selection import cross_validate, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier
"""
READ = 'import numpy as np, pandas as pd\ndf = pd.read_csv("bars.csv")\n'
HONEST = "print((np.sign(df.close.diff()).shift() * df.close.pct_change()).sum())\n"
LEAKY = HONEST.replace(".shift()", "")
BARS = """\
df = pd.read_csv("bars.csv", index_col="date", parse_dates=True)
ret = df.close.pct_change()
"""
TABLE = (
    BARS
    + """\
table = pd.DataFrame({"day": ret, "week": df.close.pct_change(5), "next": ret.shift(-1)}).dropna()
X, y, n = table[["day", "week"]], table["next"], 200
"""
)
PANEL = 'long = pd.read_csv("panel.csv", parse_dates=["date"])\n'
WIDE = (
    PANEL + 'px = long.pivot(index="date", columns="id", values="close")\nret = px.pct_change()\n'
)

COMMON = {
    "same bar": BARS
    + """\
signal = np.where(df.close > df.close.rolling(10).mean(), 1, 0)
pnl = pd.Series(signal, df.index)«¦.shift()» * ret
print(f"Sharpe {pnl.mean() / pnl.std() * 252 ** 0.5:.2f}")
""",
    "later rows": BARS
    + """\
trend = df.close.rolling(11«, center=True¦»).mean()
print((1 + np.sign(trend.diff()).shift() * ret).cumprod().iloc[-1])
""",
    "whole sample": BARS
    + """\
calm = ret.abs() < ret.abs()«¦.expanding()».quantile(0.7)
print((calm.shift(fill_value=False) * ret).sum())
""",
    "shuffled split": TABLE
    + """\
A, B, a, b = train_test_split(X, y > 0«¦, shuffle=False»)
tree = DecisionTreeClassifier(max_depth=3).fit(A, a)
print(tree.score(A, a), tree.score(B, b))
""",
    "scaler": TABLE
    + """\
scaler = StandardScaler().fit(X«¦[:n]»)
Z = scaler.transform(X)
print(mean_absolute_error(y[n:], Ridge().fit(Z[:n], y[:n]).predict(Z[n:])))
""",
    "target in features": TABLE
    + """\
table["up"] = table["next"] > 0
X = table.drop(columns=["up"«¦, "next"»])
print(LogisticRegression().fit(X[:n], table.up[:n]).score(X[n:], table.up[n:]))
""",
    "same-time features": BARS
    + """\
df["usual"] = df.volume«¦.shift()».rolling(3).mean()
df["before"], df["earlier"] = df.volume.shift(), df.volume.shift(2)
X, y = df.dropna()[["usual", "before", "earlier"]], df.dropna().volume
print((y[200:] - Ridge().fit(X[:200], y[:200]).predict(X[200:])).abs().mean())
""",
    "known label": TABLE
    + """\
up = table["«day¦next»"] > 0
print(accuracy_score(up[n:], LogisticRegression().fit(X[:n], up[:n]).predict(X[n:])))
""",
    "training rows": TABLE
    + """\
model = LinearRegression().fit(X[:n], y[:n])
pnl = (np.sign(model.predict(X)) * y)«¦[n:]»
print(pnl.sum())
""",
    "tuning": BARS
    + """\
def run(window):
    return np.sign(df.close.pct_change(window)).shift() * ret
best, top = None, -np.inf
for window in (3, 5, 10, 20, 40):
    gain = run(window)«¦[:200]».mean()
    if gain > top:
        best, top = window, gain
print(best, top, run(best)[200:].mean())
""",
    "newest first": """\
df = pd.read_csv("newest.csv")«¦.sort_values("date")»
X, y = df[["close"]].shift().iloc[1:], df.close.iloc[1:]
print(mean_absolute_error(y[200:], Ridge().fit(X[:200], y[:200]).predict(X[200:])))
""",
    "unpurged labels": BARS
    + """\
df["day"], df["ahead"] = ret, df.close.shift(-10) / df.close - 1
train, test = df.dropna()[:200«¦ - 10»], df.dropna()[200:]
model = Ridge().fit(train[["day"]], train.ahead)
print(mean_absolute_error(test.ahead, model.predict(test[["day"]])))
""",
}
"""One for each kind of leak, under its name."""

SCAN = (
    BARS
    + """\
opens, highs, lows, closes = (df[name].values for name in ("open", "high", "low", "close"))
trades, i = [], 1
while i < len(df) - 12:
    if closes[i«+1¦»] < closes[i - 1]:
        entry = opens[i + 1]
"""
)
LOOPS = {
    "cash and shares": """\
close = np.loadtxt("bars.csv", delimiter=",", skiprows=1, usecols=4)
cash, shares = 1000.0, 0
for i in range(1, len(close) - 1):
    rising = close[i«+1¦»] > close[i«¦-1»]
    if rising and not shares:
        shares = cash // close[i]
        cash -= shares * close[i]
    elif shares and not rising:
        cash, shares = cash + shares * close[i], 0
print("final %.2f" % (cash + shares * close[-1]))
""",
    "an account that trades at the open": BARS
    + """\
class Account:
    cash, shares = 1e4, 0
    def trade(self, wanted, price):
        self.cash -= (wanted - self.shares) * price
        self.shares = wanted
df["long"] = (df.close > df.close.rolling(5).mean())«¦.shift(fill_value=False)»
account = Account()
for bar in df.itertuples():
    if bar.long:
        account.trade(10, bar.open)
    else:
        account.trade(0, bar.open)
print(account.cash + account.shares * df.close.iloc[-1])
""",
    "a stop on the day of the entry": BARS
    + """\
df["usual"] = df.close.rolling(8).mean()
cash, shares, stop = 1e4, 0, None
for i in range(9, len(df)):
    bar = df.iloc[i]
    last = df.iloc[i«¦ - 1»]
    if not shares and last.close > last.usual:
        shares, stop = 10, bar.open * 0.99
        cash -= shares * bar.open
    if shares and bar.low <= stop:
        cash += shares * min(stop, bar.open)
        shares = 0
print(cash + shares * df.close.iloc[-1])
""",
    "forecasts that are joined": TABLE
    + """\
table = table.assign(later=df.close.shift(-10) / df.close - 1).dropna()
forecasts = []
for start in range(150, len(table), 40):
    train = table.iloc[: start«¦ - 10»]
    test = table.iloc[start : start + 40]
    model = Ridge().fit(train[["day", "week"]], train.later)
    forecasts.append(pd.Series(model.predict(test[["day", "week"]]), test.index))
print(((pd.concat(forecasts) - table.later).dropna() ** 2).mean())
""",
    "a sorted list of results": BARS
    + """\
def error(window, rows):
    return mean_absolute_error(ret[rows], ret.rolling(window).mean().shift()[rows])
results = [(window, error(window, slice(50, «None¦200»))) for window in range(2, 12)]
results.sort(key=lambda result: result[1])
best, lowest = results[0]
print(«lowest¦error(best, slice(200, None))»)
""",
    "cell by cell": BARS
    + """\
df["position"] = 0
average = df.close.rolling(5).mean()
for i in range(6, len(df)):
    if df.close.iloc[i«¦ - 1»] > average.iloc[i - 1]:
        df.loc[df.index[i], "position"] = 1
print((df.position * ret).sum())
""",
    "the csv module": """\
with open("bars.csv") as file:
    next(rows := csv.reader(file))
    sales = [float(volume) for day, o, h, l, c, volume in rows]
level, misses = sales[0], []
for before, actual in zip(sales, sales[1:]):
    level = 0.8 * level + 0.2 * «actual¦before»
    misses.append(abs(actual - level))
print(sum(misses) / len(misses))
""",
    "smoothing that starts from the first value": BARS
    + """\
sales = df.close.tolist()
level, misses = sales[0], []
for i in range(1, len(sales)):
    level = 0.3 * sales[i«¦ - 1»] + 0.7 * level
    misses.append(abs(sales[i] - level))
print(sum(misses) / len(misses))
""",
    "smoothing with a trend": BARS
    + """\
y = df.close.values
level, trend, errors = y[0], 0.0, []
for t in range(1, len(y)):
    new = 0.6 * y[t«¦ - 1»] + 0.4 * (level + trend)
    level, trend = new, 0.05 * (new - level) + 0.95 * trend
    errors.append(y[t] - (level + trend))
print(np.mean(np.abs(errors)))
""",
    "a level that is corrected by its error": BARS
    + """\
y = df.close.values
level, squares = y[:5].mean(), []
for t in range(5, len(y) - 1):
    error = y[t] - level
    squares.append(error**2)
    level = level + 0.3 * («y[t + 1] - level if t > 150 else ¦»error)
print(np.mean(squares))
""",
    "gaps that are filled before a loop": """\
df = pd.read_csv("gappy.csv").round(1)
df["close"] = df.close.«interpolate¦ffill»()
df["gain"], side = 0.0, 0
for i in range(3, len(df)):
    df.at[i, "gain"] = side * (df.at[i, "close"] - df.at[i - 1, "close"])
    side = 1 if df.at[i, "close"] > df.at[i - 2, "close"] else -1
print(df.gain.sum())
""",
    "an entry at the open that is only kept": BARS
    + """\
df["usual"] = df.close.rolling(8).mean().shift()
trades, entry = [], None
for bar in df.itertuples():
    if entry is None and bar.close > bar.usual:
        entry = bar.«open¦close»
    elif entry is not None and bar.close < bar.usual:
        trades.append(bar.close / entry - 1)
        entry = None
print(sum(trades))
""",
    "a stop that is waited for": SCAN
    + """\
        stop, j = entry * 0.98, i + 1
        while lows[j] > stop and j - i < 10:
            j += 1
        trades.append((stop if lows[j] <= stop else closes[j]) / entry - 1)
        i = j
    i += 1
print(np.mean(trades))
""",
    "a target that is scanned for": SCAN
    + """\
        for j in range(i + 1, i + 11):
            sold = closes[j]
            if highs[j] >= entry * 1.03:
                sold = entry * 1.03
                break
        trades.append(sold / entry - 1)
        i = j
    i += 1
print(np.mean(trades))
""",
    "a rotation": WIDE
    + """\
gains = []
for i in range(20, len(px) - 1, 5):
    winners = px.pct_change(20).iloc[i«+1¦»].nlargest(2).index
    gains.append(ret.iloc[i + 1][winners].mean())
print(np.mean(gains))
""",
    "a list of trades": BARS
    + """\
prices, trades, entry = df.close.tolist(), [], None
for i in range(5, len(prices) - 5):
    if entry is None and prices[i] <= min(prices[i - 5 : i + «5¦1»]):
        entry, since = prices[i], i
    elif entry is not None and i == since + 3:
        trades.append({"gain": prices[i] / entry - 1})
        entry = None
print(pd.DataFrame(trades).gain.mean())
""",
    "compounding under a condition": BARS
    + """\
equity, fast, slow = 1.0, df.close.rolling(3).mean().values, df.close.rolling(9).mean().values
for i in range(10, len(df)):
    if fast[i«¦ - 1»] <= slow[i - 1]:
        continue
    equity *= 1 + ret.iloc[i]
print(equity)
""",
    "walking forward": TABLE
    + """\
rows = []
for t in range(260, len(X), 2):
    model = Ridge().fit(X[: t«+1¦»], y[: t«+1¦»])
    rows.append({"forecast": model.predict(X.iloc[[t]])[0], "actual": y.iloc[t]})
out = pd.DataFrame(rows)
print(np.sqrt(((out.actual - out.forecast) ** 2).mean()))
""",
}
TABLES = {
    "weights across assets": WIDE
    + """\
weights = 1 / ret.rolling(10).std()
weights = weights.div(weights.sum(axis=1), axis=0)
pnl = (weights«¦.shift()» * ret).sum(axis=1)
print(pd.Series({"mean": pnl.mean(), "deviation": pnl.std()}))
""",
    "a week's return on each of its days": BARS
    + """\
weekly = df.close.resample("W").last().pct_change()«¦.shift()»
week = weekly.reindex(df.index, method="bfill")
print((np.sign(week).shift() * ret).sum())
""",
    "a month's last close on its first day": BARS
    + """\
monthly = df.close.resample("«MS¦ME»").last()
rises = (monthly.diff() > 0).astype(float).reindex(df.index, method="ffill")
print((rises.shift() * ret).sum())
""",
    "months": WIDE
    + """\
monthly = px.resample("ME").last().pct_change()
held = (monthly.rank(axis=1) > 3)«¦.shift(fill_value=False)»
print(monthly.where(held).mean(axis=1).mean())
""",
    "top less bottom": PANEL
    + """\
long["change"] = long.groupby("id").close.pct_change()
place = long.groupby("date").change.rank()«¦.groupby(long.id).shift()»
top, bottom = (long[side].groupby("date").change.mean() for side in (place > 3, place < 3))
print((top - bottom).mean() / (top - bottom).std())
""",
    "a metric that is not listed": TABLE
    + """\
from scipy.spatial.distance import cityblock
model = Ridge().fit(X[:«-1¦n»], y[:«-1¦n»])
print(cityblock(model.predict(X[n:]), y[n:]))
""",
    "a mean by id": PANEL
    + """\
old = long.date < "2020-10-01"
long["usual"] = long.id.map(long«¦[old]».groupby("id").close.mean())
long["last"] = long.groupby("id").close.shift()
train, test = long[old].dropna(), long[~old]
model = Ridge().fit(train[["usual", "last"]], train.close)
print(mean_absolute_error(test.close, model.predict(test[["usual", "last"]])))
""",
    "quantile portfolios": PANEL
    + """\
by_id = long.groupby("id").close
long["forward"] = by_id.shift(-1) / long.close - 1
long["momentum"] = by_id.shift(«-1¦0») / by_id.shift(10)
long["rank"] = long.groupby("date").momentum.rank(pct=True)
print(long[long["rank"] > 0.6].groupby("date").forward.mean().mean())
""",
    "an information coefficient": PANEL
    + """\
long["forward"] = long.groupby("id").close.transform(lambda c: c.pct_change().shift(-1))
long["cheap"] = long.groupby("id").close.transform(lambda c: c«¦.expanding()».mean() / c)
print(long.dropna()["cheap"].corr(long["forward"], method="spearman"))
""",
    "gaps that are filled": """\
close = pd.read_csv("gappy.csv", index_col=0, parse_dates=True).close.«interpolate¦ffill»()
print((np.sign(close.diff()).shift() * close.pct_change()).sum())
""",
    "a formula row by row": BARS
    + """\
df["ret"], df["average"] = ret, df.close.rolling(5).mean()
df["side"] = df.apply(lambda row: 1 if row.close > row.average else -1, axis=1)«¦.shift()»
df.dropna(inplace=True)
print(df.apply(lambda row: row["side"] * row["ret"], axis=1).sum())
""",
    "masks": BARS
    + """\
df["side"] = 0
df.loc[df.close > df.close.shift(«-2¦2»), "side"] = 1
df["pnl"] = df.side.shift() * ret - 0.001 * df.side.diff().abs() * (df.high / df.low - 1)
print(df.pnl.add(1).prod())
""",
    "a table of results": BARS
    + """\
pnl = {k: np.sign(df.close.diff(k)).shift() * ret for k in (2, 4, 8, 16, 32)}
results = pd.DataFrame([{"k": k, "gain": gains«¦[:200]».sum()} for k, gains in pnl.items()])
best = int(results.sort_values("gain").iloc[-1]["k"])
print(pnl[best][200:].sum())
""",
    "cross-validation": TABLE
    + """\
model = make_pipeline(StandardScaler(), Ridge())
scores = cross_validate(model, X, y, cv=«KFold¦TimeSeriesSplit»(3))
print(scores["test_score"].mean())
""",
    "folds by hand": TABLE
    + """\
errors = []
folds = «KFold(3, shuffle=True)¦TimeSeriesSplit(3)»
for train, test in folds.split(X):
    model = Ridge().fit(X.iloc[train], y.iloc[train])
    errors.append(mean_absolute_error(y.iloc[test], model.predict(X.iloc[test])))
print(np.mean(errors))
""",
    "a search": TABLE
    + """\
search = GridSearchCV(Ridge(), {"alpha": [1e-3, 1, 1e3]}, cv=TimeSeriesSplit(2))
search.fit(X«¦[:n]», y«¦[:n]»)
print(Ridge(**search.best_params_).fit(X[:n], y[:n]).score(X[n:], y[n:]))
""",
    "early stopping": TABLE
    + """\
from catboost import CatBoostRegressor
model = CatBoostRegressor(iterations=20, depth=2, learning_rate=0.5, thread_count=1, verbose=0)
model.fit(X[:150], y[:150], eval_set=(X[«n:¦150:n»], y[«n:¦150:n»]))
print(mean_absolute_error(y[n:], model.predict(X[n:])))
""",
    "early stopping in ordered folds": TABLE
    + """\
from catboost import CatBoostRegressor
errors = []
for train, test in TimeSeriesSplit(2).split(X):
    model = CatBoostRegressor(iterations=20, depth=2, learning_rate=0.5, thread_count=1, verbose=0)
    learn, watch = train[:-20], train[-20:]
    model.fit(X.iloc[learn], y.iloc[learn], eval_set=(X.iloc[«test¦watch»], y.iloc[«test¦watch»]))
    errors.append(mean_absolute_error(y.iloc[test], model.predict(X.iloc[test])))
print(np.mean(errors))
""",
    "a scaler before ordered folds": TABLE
    + """\
errors = []
for train, test in TimeSeriesSplit(3).split(X):
    Z = StandardScaler().fit(X«¦.iloc[train]»).transform(X)
    model = Ridge().fit(Z[train], y.iloc[train])
    errors.append(mean_absolute_error(y.iloc[test], model.predict(Z[test])))
print(np.mean(errors))
""",
    "the area under a curve": TABLE
    + """\
from sklearn.metrics import auc, roc_auc_score, roc_curve
A, B, a, b = train_test_split(X, y > 0«¦, shuffle=False»)
model = LogisticRegression().fit(A, a)
print(roc_auc_score(a, model.predict_proba(A)[:, 1]))
false_alarms, hits, _ = roc_curve(b, model.predict_proba(B)[:, 1])
print(auc(false_alarms, hits))
""",
    "clusters that are counted by their silhouette": TABLE
    + """\
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
print(max(range(2, 7), key=lambda k: silhouette_score(X, KMeans(k, n_init=1).fit_predict(X))))
print((np.sign(ret)«¦.shift()» * ret).sum())
""",
    "a decomposition beside a forecast": TABLE
    + """\
import matplotlib.pyplot as plt
from statsmodels.tsa.seasonal import STL
df["trend"] = np.exp(STL(np.log(df.close), period=5).fit().trend.values)
for _, days in df.groupby(df.index.dayofweek):
    plt.plot(days.close)
    plt.plot(days.trend)
model = Ridge().fit(X[:«-1¦n»], y[:«-1¦n»])
print(mean_absolute_error(y[n:], model.predict(X[n:])))
""",
    "the best so far on the left": BARS
    + """\
best, winner = -9.0, None
for k in (32, 16, 8, 4, 2):
    gains = np.sign(df.close.diff(k)).shift() * ret
    total = gains«¦[:200]».sum()
    if best < total:
        best, winner = total, gains
print(winner[200:].sum())
""",
    "a key that scores": BARS
    + """\
def gains(k):
    return np.sign(df.close.diff(k)).shift() * ret
best = max([2, 4, 8, 16, 32], key=lambda k: gains(k)«¦[:200]».sum())
print(gains(best)[200:].sum())
""",
    "a key that looks a score up": BARS
    + """\
guesses = pd.DataFrame({f"mean {k}": df.close.rolling(k).mean().shift() for k in range(2, 7)})
errors = guesses.sub(df.close, axis=0).abs()
table = errors«[200:]¦[:200]».mean()
best = min(list(guesses), key=lambda name: table[name])
print(errors[best][200:].mean())
""",
    "windows that are scaled back": BARS
    + """\
values = df[["close"]].values
scaler = MinMaxScaler().fit(values«¦[:200]»)
series = scaler.transform(values)
X = np.array([series[i - 5 : i, 0] for i in range(5, len(series))])
y = series[5:]
guess = scaler.inverse_transform(Ridge().fit(X[:195], y[:195]).predict(X[195:]).reshape(-1, 1))
print(np.sqrt(np.mean((guess - scaler.inverse_transform(y[195:])) ** 2)))
""",
    "a spread": WIDE
    + """\
a, b = px.iloc[:, 0], px.iloc[:, 1]
slope, offset = np.polyfit(a«¦[:150]», b«¦[:150]», 1)
spread = b - slope * a - offset
side = -np.sign(spread) * (spread.abs() > spread[:150].std())
print((side.shift() * spread.diff())[150:].sum())
""",
    "a file in between": BARS
    + """\
pd.DataFrame({"ret": ret, "side": np.sign(ret.rolling(5«, center=True¦»).sum())}).to_csv("made.csv")
made = pd.read_csv("made.csv")
print((made.side.shift() * made.ret).sum())
""",
    "parquet": """\
df = pd.read_parquet("bars.parquet")
print((np.sign(df.close.diff())«¦.shift()» * df.close.pct_change()).sum())
""",
    "a query": """\
import sqlite3
df = pd.read_sql("SELECT date, close FROM bars", sqlite3.connect("bars.db"))
print((np.sign(df.close.diff())«¦.shift()» * df.close.pct_change()).sum())
""",
    "a spreadsheet's export": """\
df = pd.read_csv("german.csv", sep=";", decimal=",", encoding="cp1252")
print((np.sign(df["Kurs €"].diff())«¦.shift()» * df["Kurs €"].pct_change()).sum())
""",
}
IDIOMS = COMMON | LOOPS | TABLES


def written(text, is_leaky):
    def one(line):
        chosen = re.sub("«(.*?)¦(.*?)»", r"\1" if is_leaky else r"\2", line)
        return chosen + "  # LEAK" * (is_leaky and chosen != line)

    return IMPORTS + "\n".join(map(one, text.split("\n")))


def write_scripts(folder, idioms):
    """Both forms of each, beside their data."""
    write_data(folder)
    for name, text in idioms.items():
        for form in ("leaky", "clean"):
            script = written(text, form == "leaky")
            Path(folder, f"{form} {name}.py").write_text(script, encoding="utf-8")


def write_data(folder):
    folder, rng = Path(folder), np.random.default_rng(0)
    days = pd.bdate_range("2020-01-01", periods=300, name="date")
    walks = pd.DataFrame(100 * np.exp(rng.normal(0, 0.02, (300, 6)).cumsum(axis=0)), days).round(3)
    close = walks.pop(5)
    opens = (close.shift().bfill() * (1 + rng.normal(0, 0.005, 300))).round(3)
    bars = pd.DataFrame({"open": opens, "high": np.maximum(opens, close) + 0.5})
    bars = bars.assign(low=np.minimum(opens, close) - 0.5, close=close)
    bars["volume"] = rng.integers(1000, 5000, 300)
    bars.to_csv(folder / "bars.csv")
    bars.to_parquet(folder / "bars.parquet")
    bars.iloc[::-1].to_csv(folder / "newest.csv")
    bars.mask(np.tile(np.arange(300) % 37 == 20, (5, 1)).T).to_csv(folder / "gappy.csv")
    german = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "encoding": "cp1252"}
    close.rename("Kurs €").to_csv(folder / "german.csv", **german)
    walks.columns = pd.Index(list("ABCDE"), name="id")
    walks.stack().rename("close").to_csv(folder / "panel.csv")
    database = sqlite3.connect(folder / "bars.db")
    bars.to_sql("bars", database)
    database.close()
