"""Jobs that a user would otherwise give to another tool, each with a target where one is set."""

import sys
from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline

import backtest as bt
from tests.benchmarks.everything import inputs
from tests.benchmarks.everything.commands import backtest
from tests.benchmarks.everything.inputs import closes, trend
from tests.benchmarks.everything.job import Command, Job, Work


def predicted(*arguments, **keywords):
    return bt.evaluate(*arguments, **keywords).predictions["predicted"]


def optimiser(name, n_months, folder):
    from skfolio import optimization
    from skfolio.model_selection import WalkForward, cross_val_predict

    model = getattr(optimization, name)()
    prices = closes(253 + 21 * n_months, 30)
    returns = prices.pct_change().dropna()

    def ours():
        strategy = bt.OptimizerStrategy(model)
        result = bt.validate(strategy, prices, cv=bt.RollingOrigin(253, 21), cost_bps=0)
        return result.performance.returns

    def theirs():
        return cross_val_predict(model, returns, cv=WalkForward(21, 252)).returns

    return Work(ours, theirs)


def forecast_strategy(model, n_bars, folder):
    close = closes(n_bars, freq="h")
    cv = bt.ExpandingWindow(n_bars // 5, n_bars // 10)
    ours = partial(bt.validate, bt.ForecastStrategy(model), close, cv=cv)
    return Work(ours, partial(bt.validate, trend, close, cv=cv), tolerance=None)


def late_listings(n_assets, folder):
    prices = closes(2500, n_assets)
    first_rows = np.random.default_rng(0).integers(0, 1500, n_assets)
    first_rows[0] = 0
    path = inputs.saved(prices.where(np.arange(2500)[:, None] >= first_rows), folder)
    theirs = partial(pd.read_csv, path, index_col="date", parse_dates=True)
    return Work(partial(bt.read_frame, path), theirs)


def signals(n_bars, folder):
    import vectorbt

    data = inputs.bars(closes(n_bars, freq="min"))
    close = data["close"]
    is_up = close.rolling(10).mean() > close.rolling(30).mean()
    was_up = is_up.shift(fill_value=False)
    flags = is_up & ~was_up, was_up & ~is_up

    def ours():
        orders = bt.Signals(*flags, stop_loss=0.002, take_profit=0.004)
        result = bt.simulate(orders, data, cost_bps=0)
        assert np.isfinite(result.sharpe)
        return result.trades["entry_price"]

    def theirs():
        prices = data.drop(columns="close").to_dict("series")
        stops = {"sl_stop": 0.002, "tp_stop": 0.004}
        result = vectorbt.Portfolio.from_signals(close, *flags, **prices, **stops, freq="min")
        assert np.isfinite(result.sharpe_ratio())
        return result.trades.records["entry_price"]

    return Work(ours, theirs)


def garch(is_rolling, n_origins, folder):
    from arch import arch_model

    window = 2000
    refit = 250
    returns = inputs.clustered_returns(window + n_origins)
    cv = bt.RollingOrigin(window) if is_rolling else bt.ExpandingWindow(window)

    def theirs():
        variances = []
        for split in range(window, len(returns), refit):
            start = split - window if is_rolling else 0
            model = arch_model(returns.iloc[start : split + refit - 1], mean="Zero")
            fit = model.fit(last_obs=split - start, disp="off")
            variances += fit.forecast(start=split - start - 1).variance["h.1"].tolist()
        return variances

    # The optimiser stops at slightly other parameters on returns that are scaled.
    return Work(partial(predicted, bt.GARCH(), returns**2, cv=cv, refit=refit), theirs, 1e-3)


def har(n_rows, folder):
    squares = inputs.clustered_returns(n_rows) ** 2
    means = [squares.rolling(window).mean().shift() for window in (1, 5, 22)]
    design = np.column_stack([np.ones(n_rows), *means])
    target = squares.to_numpy()

    def theirs():
        return [design[at] @ nnls(design[22:at], target[22:at])[0] for at in range(100, n_rows)]

    return Work(partial(predicted, bt.HAR(), squares, cv=bt.ExpandingWindow(100)), theirs)


def ewma(n_rows, folder):
    squares = inputs.clustered_returns(n_rows) ** 2
    cv = bt.ExpandingWindow(100)
    ours = partial(predicted, bt.EWMA(), squares, cv=cv)
    np.testing.assert_allclose(ours(), squares.ewm(alpha=0.06).mean()[99:-1])
    return Work(ours, partial(predicted, bt.AR(1), squares, cv=cv), tolerance=None)


def fifty_orders(n_rows, folder):
    y = inputs.series(n_rows)
    cv = bt.ExpandingWindow(300)
    models = bt.from_grid(bt.AR, {"order": range(1, 51)})

    # `select_order` fits every order on the rows of the largest, so only that one agrees.
    def ours():
        return bt.select(models, y, cv=cv).table["loss"].iloc[-1]

    return Work(ours, lambda: bt.select_order(y, 50, cv=cv).table["cv_mse"].iloc[-1])


def tuned(model, parameter, n_folds, folder):
    window = 460
    y, X = inputs.features(window + 30 * n_folds)
    penalties = [0.001, 0.01, 0.1, 1]
    candidates = {one: clone(model).set_params(**{parameter: one}) for one in penalties}
    cv = bt.RollingOrigin(window, 30)
    inner = TimeSeriesSplit(5, test_size=30)
    search = GridSearchCV(model, {parameter: penalties}, cv=inner, scoring="neg_mean_squared_error")

    def theirs():
        fits = ((search.fit(X.iloc[train], y.iloc[train]), test) for train, test in cv.split(X))
        return np.concatenate([fit.predict(X.iloc[test]) for fit, test in fits])

    nested = bt.Tuned(candidates, cv=bt.LastFolds(5, 30))
    return Work(partial(predicted, nested, y, X, cv=cv, label_end=0), theirs)


def statsforecast(name, setting, own_model, days, n_series, folder):
    from statsforecast import StatsForecast, models

    model = getattr(models, name)(setting)
    table = inputs.long_table(n_series, days)

    def ours():
        rows = bt.evaluate(own_model or model, table, cv=bt.LastFolds(4, 14)).predictions
        return rows["predicted"].to_numpy().reshape(-1, n_series).T

    def theirs():
        rows = StatsForecast([model], "D").cross_validation(14, table, n_windows=4, step_size=14)
        return rows.iloc[:, -1]

    return Work(ours, theirs)


def script(code, n_rows, folder):
    inputs.saved(closes(n_rows, freq="min"), folder)
    path = inputs.written(code, folder, "rule.py")
    plain = Command(sys.executable, path, folder=folder)
    return Work(backtest("audit", path, folder=folder), plain, tolerance=None)


def lookbacks_of_lasso(n_rows, folder):
    y, X = inputs.features(500 + n_rows)
    table = X.to_numpy()
    target = y.to_numpy()

    def ours():
        result = bt.select_lookback(Lasso(0.01), y, X, lookbacks=[100, 500], label_end=0)
        return result.table["loss"]

    def error(window, row):
        fit = Lasso(0.01).fit(table[row - window : row], target[row - window : row])
        return fit.predict(table[row : row + 1])[0] - target[row]

    def theirs():
        errors = [[error(window, row) for row in range(500, len(y))] for window in (100, 500)]
        return np.square(errors).mean(axis=1)

    return Work(ours, theirs)


def error_quantiles(n_rows, folder):
    y = inputs.series(n_rows)
    levels = [0.05, 0.95]

    def theirs():
        return [y.diff().rolling(2000, min_periods=2).quantile(level) for level in levels]

    ours = partial(bt.evaluate, bt.Naive(), y, cv=bt.ExpandingWindow(500), quantiles=levels)
    return Work(ours, theirs, tolerance=None)


def confidence_set(n_rows, folder):
    from arch.bootstrap import MCS

    models = bt.from_grid(bt.AR, {"order": range(1, 51)})
    runs = bt.select(models, inputs.series(n_rows), cv=bt.ExpandingWindow(300)).evaluations
    errors = [run.predictions.eval("predicted - actual") for run in runs.values()]
    losses = np.square(errors).T
    return Work(
        partial(bt.compare, runs),
        lambda: MCS(losses, 0.1, method="max", seed=0).compute(),
        tolerance=None,
    )


def given_forecasts(n_series, folder):
    from utilsforecast import evaluation, losses

    table = inputs.forecasts(n_series)

    def ours():
        runs = bt.evaluate_forecasts(table).values()
        scores = [run.scores("mae", "rmse", by=["fold", "id"]) for run in runs]
        return [one["mae"].mean() for one in scores]

    def theirs():
        scores = evaluation.evaluate(table, [losses.mae, losses.rmse])
        return scores.loc[scores["metric"] == "mae", ["a", "b", "c"]].mean()

    return Work(ours, theirs)


SKFOLIO = {"peer": "skfolio's own walk", "target": 1.3, "needs": "skfolio"}
PLAIN_RULE = {"peer": "validate of a plain rule"}
STATSFORECAST = {"peer": "statsforecast", "needs": "statsforecast"}
JOBS = [
    Job("OptimizerStrategy(MeanRisk)", partial(optimiser, "MeanRisk"), 48, **SKFOLIO),
    Job(
        "OptimizerStrategy(InverseVolatility)",
        partial(optimiser, "InverseVolatility"),
        48,
        **SKFOLIO,
    ),
    Job("ForecastStrategy(AR)", partial(forecast_strategy, bt.AR(2)), 2500, target=3, **PLAIN_RULE),
    Job(
        "ForecastStrategy(Lagged(Ridge))",
        partial(forecast_strategy, bt.Lagged(Ridge(), 5)),
        2500,
        **PLAIN_RULE,
    ),
    Job("read_frame, late listings", late_listings, 200, "pandas", 2),
    Job("Signals on minutes", signals, 100_000, "vectorbt", 1, needs="vectorbt"),
    Job("GARCH with refit, rolling", partial(garch, True), 1000, "arch", 1.2),
    Job("GARCH with refit, expanding", partial(garch, False), 1000, "arch", 1.2, is_quadratic=True),
    Job("HAR, expanding", har, 1500, "a loop over nnls", 0.5),
    Job("EWMA, expanding", ewma, 10_000, "our own AR(1)", 2),
    Job("select of 50 AR orders", fifty_orders, 1000, "select_order", 2),
    Job("Tuned Lasso", partial(tuned, Lasso(), "alpha"), 8, "GridSearchCV", 1),
    Job(
        "Tuned PCA and Lasso",
        partial(tuned, make_pipeline(PCA(5), Lasso()), "lasso__alpha"),
        8,
        "GridSearchCV",
        1,
    ),
    Job(
        "statsforecast's SimpleExponentialSmoothing",
        partial(statsforecast, "SimpleExponentialSmoothing", 0.3, None, 365),
        500,
        target=1.2,
        **STATSFORECAST,
    ),
    Job(
        "statsforecast's WindowAverage",
        partial(statsforecast, "WindowAverage", 7, None, 365),
        500,
        target=1.2,
        **STATSFORECAST,
    ),
    Job(
        "SeasonalNaive against statsforecast's",
        partial(statsforecast, "SeasonalNaive", 7, bt.SeasonalNaive(7), 730),
        2000,
        target=0.5,
        **STATSFORECAST,
    ),
    Job("a script with a loop", partial(script, inputs.LOOP_SCRIPT), 500, "a plain run", 15),
    Job("a vectorised script", partial(script, inputs.VECTOR_SCRIPT), 100_000, "a plain run", 20),
    Job("select_lookback of Lasso", lookbacks_of_lasso, 100, "a loop on arrays"),
    Job("quantiles from errors", error_quantiles, 5000, "pandas' rolling quantile"),
    Job("compare of 50 models", confidence_set, 1000, "arch's MCS alone"),
    Job(
        "evaluate_forecasts, MAE and RMSE",
        given_forecasts,
        500,
        "utilsforecast",
        needs="utilsforecast",
    ),
]
