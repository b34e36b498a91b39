"""More cases under the contract of `cases.py`: loops, classes, long statements, rare leaks."""

import numpy as np
import pandas as pd
from scipy import ndimage, signal, stats
from sklearn.cluster import KMeans
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LinearRegression

HOLIDAYS = pd.to_datetime(["2007-07-04", "2008-07-04"])


class _Indicator:
    def __init__(self, close):
        self.close = close
        self.fast = close.ewm(span=5).mean()
        self.ceiling = close.max()  # LEAK

    def value(self):
        return self.fast / self.ceiling


def _slope(window):
    spread = window[-1] - window[0]
    return spread / len(window)


def _add_outlook(frame):
    frame["outlook"] = frame["close"].pct_change(3).shift(-3)  # LEAK


def leaky_after_harmless_label(df):
    df["target"] = df["close"].pct_change().shift(-1)
    df["last_target"] = df["target"].shift(1)
    df["smooth"] = df["close"].rolling(3, center=True).mean()  # LEAK
    df["mix"] = df["smooth"] * df["last_target"]
    return df[["last_target", "mix"]]


def leaky_loop(df):
    close = df["close"].to_numpy()
    out = np.zeros(len(close))
    for i in range(1, len(close) - 1):
        today = close[i]
        before = close[i - 1]
        after = close[i + 1]  # LEAK
        out[i] = (after - before) / today
    return pd.Series(out, index=df.index)


def leaky_appending_loop(df):
    close, out = df["close"], []
    for i in range(len(close)):
        today = close.iloc[i]
        best = close.iloc[i : i + 4].max()  # LEAK
        out.append(best / today)
    return pd.Series(out, index=df.index)


def leaky_in_a_long_statement(df):
    ret = df["close"].pct_change()
    return pd.DataFrame(
        {
            "lag": ret.shift(1),
            "mean": ret.rolling(5).mean(),
            "z": ret / ret.std(),  # LEAK
            "sum": ret.cumsum(),
        }
    )


def leaky_in_a_chain(df):
    return (
        df["close"]
        .pct_change()
        .rolling(5, center=True)
        .mean()  # LEAK
        .ewm(span=4)
        .mean()
    )


def leaky_in_a_lambda(df):
    return df.assign(
        ret=lambda d: d["close"].pct_change(),
        top=lambda d: d["ret"] / d["ret"].abs().max(),  # LEAK
        slow=lambda d: d["ret"].rolling(9).mean(),
    )


def leaky_in_a_class(df):
    indicator = _Indicator(df["close"])
    return indicator.value()


def leaky_helper_writes_in_place(df):
    df["ret"] = df["close"].pct_change()
    _add_outlook(df)
    return df["ret"] + df["outlook"]


def leaky_centred_callback(df):
    slopes = df["close"].rolling(7, center=True).apply(_slope, raw=True)  # LEAK
    return slopes / df["close"]


def leaky_branch(df):
    ret = df["close"].pct_change()
    if df["close"].iloc[-1] < df["close"].iloc[0]:  # LEAK
        ret = -ret
    return ret.rolling(3).sum()


def leaky_one_crash_foreseen(df):
    ret = df["close"].pct_change()
    position = ret.rolling(10).mean()
    crash = ret.shift(-1) < -0.09  # LEAK
    return position.mask(crash, position * 0.99)


def leaky_spike_removed(df):
    ret = df["close"].pct_change()
    reverts = (ret < -0.06) & (ret.shift(-1) > 0.05)  # LEAK
    cleaned = df["close"].mask(reverts).ffill()
    return cleaned.ewm(span=40).mean()


def leaky_one_gap(df):
    close = df["close"].copy()
    close[close.index == "2008-03-12"] = np.nan
    close = close.interpolate()  # LEAK
    return close.rolling(30).mean()


def leaky_rare_in_a_loop(df):
    ret = df["close"].pct_change().fillna(0).tolist()
    state, out = 0.0, []
    for i, value in enumerate(ret):
        state = 0.9 * state + value
        if abs(value) > 0.1 and i + 1 < len(ret):
            state += ret[i + 1]  # LEAK
        out.append(state)
    return pd.Series(out, index=df.index)


def leaky_screened(df):
    ret = df["close"].pct_change()
    target = ret.shift(-1).fillna(0)
    lags = pd.DataFrame({f"lag{k}": ret.shift(k) for k in range(12)}).fillna(0)
    screen = SelectKBest(f_regression, k=3).fit(lags, target)  # LEAK
    return lags.loc[:, screen.get_support()]


def leaky_fit_on_its_own_line(df):
    X = df[["open", "volume"]].pct_change().fillna(0)
    model = LinearRegression()
    model.fit(X, df["close"].pct_change().fillna(0))  # LEAK
    fitted = model.predict(X)
    return pd.Series(fitted, index=df.index)


def leaky_regimes(df):
    vol = df["close"].pct_change().rolling(10).std().dropna()
    labels = KMeans(3, n_init=1, random_state=0).fit_predict(vol.to_frame())  # LEAK
    return pd.Series(labels, index=vol.index)


def leaky_peaks(df):
    peaks, _ = signal.find_peaks(df["close"].to_numpy(), prominence=80)  # LEAK
    flags = np.zeros(len(df), dtype=bool)
    flags[peaks] = True
    return pd.Series(flags, index=df.index)


def leaky_text(df):
    ret = df["close"].pct_change()
    bucket = pd.qcut(ret, 3, labels=["low", "middle", "high"])  # LEAK
    return bucket.astype(str)


def leaky_reversed(df):
    backward = df["close"].iloc[::-1]
    best_to_come = backward.cummax()  # LEAK
    return best_to_come.iloc[::-1] / df["close"]


def leaky_rolled(df):
    close = df["close"].to_numpy()
    before = np.roll(close, 1)  # LEAK
    return pd.Series(close / before, index=df.index)


def leaky_dropped_column(df):
    df["patchy"] = df["close"].where(df["close"] > 900)
    complete = df.dropna(axis=1)  # LEAK
    return complete.pct_change()


def leaky_kept_rows(df):
    ret = df["close"].pct_change()
    usual = ret[np.abs(stats.zscore(ret, nan_policy="omit")) < 4]  # LEAK
    return usual * 100


def calendar_month_end_flag(df):
    month = pd.Series(df.index.month, index=df.index)
    last_day = ~pd.Series(df.index.to_period("M"), index=df.index).duplicated(keep="last")
    return last_day * month


def leaky_single_precision(df):
    ret = df["close"].pct_change().fillna(0).astype("float32")
    smooth = ndimage.gaussian_filter1d(ret.to_numpy(), 1)  # LEAK
    return pd.Series(smooth, index=df.index)


def leaky_best_window(df):
    ret = df["close"].pct_change()
    scores = {}
    for window in (5, 20, 60):
        scores[window] = (np.sign(ret.rolling(window).sum()).shift(1) * ret).mean()  # LEAK
    best = max(scores, key=scores.get)
    return np.sign(ret.rolling(best).sum())


def leaky_after_merge(df):
    flat = df.reset_index()
    flat["year"] = flat["time"].dt.year
    yearly = flat.groupby("year")["close"].mean().rename("usual").reset_index()  # LEAK
    flat = flat.merge(yearly, on="year")
    return flat.set_index("time").eval("close / usual")


def leaky_with_harmless_length(df):
    n = len(df)
    out = np.full(n, np.nan)
    close = df["close"].to_numpy()
    out[:-2] = close[2:] / close[:-2]  # LEAK
    return pd.Series(out, index=df.index)


def clean_weekly_bars(df):
    return df["close"].resample("W").last().pct_change()


def clean_monthly_periods(df):
    return df["volume"].groupby(df.index.to_period("M")).sum()


def clean_dummies(df):
    return pd.get_dummies(pd.Series(df.index.year, index=df.index))


def clean_holidays(df):
    return pd.Series((df.index + pd.Timedelta("1D")).isin(HOLIDAYS), index=df.index)


def clean_events_only(df):
    ret = df["close"].pct_change()
    return ret[ret.abs() > 0.04]


def clean_text(df):
    return pd.cut(df["close"].pct_change(), [-1, -0.01, 0.01, 1], labels=["down", "flat", "up"])


def clean_nullable(df):
    return df.convert_dtypes().diff().assign(up=lambda d: d["close"] > 0)


def clean_single_precision(df):
    bars = df[["open", "high", "low", "close"]].to_numpy("float32")
    return pd.Series(bars @ np.float32([0.1, 0.2, 0.3, 0.4]), index=df.index).astype(float)


def clean_single_precision_fft(df):
    ret = df["close"].pct_change().fillna(0).to_numpy("float32")
    smooth = signal.fftconvolve(ret, np.ones(9, "float32"))[: len(ret)]
    return pd.Series(smooth.astype(float), index=df.index)


def clean_none_when_short(df):
    return df["close"].diff(300) if len(df) > 450 else None


def clean_stamped_ahead(df):
    return df["close"].shift(5, freq="D")


def clean_newest_first(df):
    return df["close"].diff().iloc[::-1]


def clean_flat_rows(df):
    return df.reset_index().assign(ret=lambda d: d["close"].pct_change()).dropna()


def clean_arrays(df):
    return np.cumsum(df["volume"].to_numpy()), df["close"].diff(), df[["low", "high"]].to_numpy()


def clean_dict(df):
    return {"daily": df["close"].diff(), "weekly": df["close"].resample("W").last()}


def clean_stacked(df):
    return df[["open", "close"]].stack().groupby(level=1).rolling(3).mean().droplevel(2)


def clean_large_offsets(df):
    return (df["volume"] * 1e6).cumsum() + df["close"].rolling(20).skew()


def clean_infinite(df):
    return 1 / df["close"].diff().round(-1)


def clean_dates(df):
    highs = df["close"] == df["close"].cummax()
    return pd.Series(df.index, index=df.index).where(highs).ffill()
