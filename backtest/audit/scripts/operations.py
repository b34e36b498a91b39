"""The one table of what operations do, by their names. No other module knows a name.

The table serves to find scores and to word findings. An operation that it lacks is still
followed, by its values. If such an operation mixes a signal with returns, the result is treated
as a possible score, and so cannot pass unchecked.
"""

from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple


class Kind(Enum):
    # What says nothing of the values
    STRUCTURE = auto()
    LABELS = auto()
    # Arithmetic
    SUM = auto()
    DIFFERENCE = auto()
    PRODUCT = auto()
    DOT = auto()
    QUOTIENT = auto()
    MAGNITUDE = auto()
    EQUALITY = auto()
    COMPARISON = auto()
    WHERE = auto()
    # Along the rows
    CHANGE = auto()
    RUNNING = auto()
    WINDOW = auto()
    GROUPING = auto()
    TOTAL = auto()
    AVERAGE = auto()
    STATISTIC = auto()
    EXTREME = auto()
    RANKING = auto()
    # Moving cells about
    SUBSCRIPT = auto()
    STORE = auto()
    INDEXER = auto()
    ITERATOR = auto()
    APPEND = auto()
    SPLIT = auto()
    PLAIN = auto()
    """Any other rearrangement, or function of single cells."""
    FORMULA = auto()
    """Any other computation."""
    # Models
    FIT = auto()
    TRANSFORM = auto()
    PREDICT = auto()
    COEFFICIENTS = auto()
    SCORE = auto()
    CROSS_VALIDATION = auto()
    ROLLING_FORECAST = auto()
    METRIC = auto()
    CORRELATION = auto()
    SEARCH_RESULT = auto()
    BACKPROPAGATION = auto()
    # Backtesting libraries
    ENGINE = auto()
    OPTIMISE = auto()
    ORDER = auto()
    SIMULATION = auto()
    # The world outside
    PRINT = auto()
    PREVIEW = auto()
    DRAW = auto()
    NEW_CHART = auto()
    SAVE = auto()
    LOAD = auto()
    EXISTS = auto()
    EXECUTOR = auto()
    WORKER = auto()
    NAMED = auto()


ROW_BY_ROW = {
    *(Kind.SUM, Kind.DIFFERENCE, Kind.PRODUCT, Kind.QUOTIENT, Kind.MAGNITUDE, Kind.WHERE),
    *(Kind.EQUALITY, Kind.COMPARISON, Kind.CHANGE, Kind.PLAIN, Kind.SUBSCRIPT, Kind.STORE),
    Kind.APPEND,
}
"""Each row of their results comes from one or two rows of their operands."""


class _Row(NamedTuple):
    kind: Kind
    names: str
    """Empty for everything in the modules."""
    modules: str = ""
    """Where the operation must come from, if its name alone says too little."""


_ENGINES = "backtesting backtrader bt"
_TABLE = (
    _Row(
        Kind.STRUCTURE,
        "len shape size ndim dtype dtypes name isna isnull notna notnull isnan isfinite isinf "
        "zeros_like ones_like empty_like full_like range isinstance type hasattr empty count "
        "nunique to_datetime dt is isnot duplicated info memory_usage strftime super",
    ),
    _Row(Kind.LABELS, "index columns keys"),
    _Row(Kind.SUM, "add radd"),
    _Row(Kind.DIFFERENCE, "sub subtract rsub"),
    _Row(Kind.PRODUCT, "mul multiply rmul"),
    _Row(Kind.DOT, "matmul dot inner vdot vecdot einsum average"),
    _Row(Kind.QUOTIENT, "truediv floordiv div divide true_divide floor_divide"),
    _Row(Kind.MAGNITUDE, "abs absolute fabs square pow power norm maximum"),
    _Row(Kind.EQUALITY, "eq ne equal not_equal"),
    _Row(Kind.COMPARISON, "lt le gt ge greater less between isin in notin sign cut digitize"),
    _Row(Kind.WHERE, "where mask select"),
    _Row(Kind.CHANGE, "diff pct_change ediff1d"),
    _Row(Kind.RUNNING, "cumsum cumprod nancumsum nancumprod cum_sum cum_prod"),
    _Row(Kind.WINDOW, "rolling ewm expanding"),
    _Row(Kind.GROUPING, "groupby resample"),
    _Row(Kind.TOTAL, "sum nansum fsum prod nanprod product"),
    _Row(Kind.AVERAGE, "mean nanmean fmean agg aggregate pivot_table"),
    _Row(
        Kind.STATISTIC,
        "std nanstd stdev var nanvar median nanmedian quantile nanquantile percentile ptp skew "
        "nanpercentile kurt cov rank qcut cummax cummin accumulate convolve gradient value_counts",
    ),
    _Row(
        Kind.EXTREME,
        "min max amin amax nanmin nanmax idxmin idxmax argmin argmax nanargmin nanargmax",
    ),
    _Row(Kind.RANKING, "sorted sort sort_values argsort nlargest nsmallest"),
    _Row(Kind.SUBSCRIPT, "getitem getattr"),
    _Row(Kind.SUBSCRIPT, "get", "builtins pandas"),
    _Row(Kind.STORE, "setitem"),
    _Row(Kind.INDEXER, "loc iloc at iat"),
    _Row(Kind.ITERATOR, "zip enumerate iterrows itertuples items reversed iter next"),
    _Row(Kind.APPEND, "append appendleft extend insert setattr", "builtins collections"),
    _Row(Kind.SPLIT, "train_test_split random_split sample permutation shuffle"),
    _Row(Kind.SPLIT, "split", "sklearn"),
    _Row(Kind.PLAIN, "add_constant to_categorical", "statsmodels keras"),
    _Row(Kind.FORMULA, "eval apply combine pipe apply_along_axis reduce", "pandas numpy functools"),
    _Row(Kind.FORMULA, "map starmap", "builtins itertools"),
    _Row(Kind.FIT, "fit partial_fit fit_predict fit_transform fit_resample auto_arima"),
    _Row(Kind.FIT, "train", "xgboost lightgbm catboost"),
    _Row(Kind.TRANSFORM, "transform inverse_transform", "sklearn"),
    _Row(
        Kind.PREDICT,
        "predict predict_proba predict_log_proba decision_function forecast get_forecast "
        "get_prediction predict_in_sample predict_on_batch",
    ),
    _Row(Kind.COEFFICIENTS, "lstsq polyfit curve_fit linregress params coef_ intercept_"),
    _Row(Kind.SCORE, "score evaluate", "sklearn keras tf_keras xgboost lightgbm catboost"),
    _Row(Kind.CROSS_VALIDATION, "cross_val_score cross_validate cross_val_predict", "sklearn"),
    _Row(Kind.ROLLING_FORECAST, "cross_validation historical_forecasts backtesting_forecaster"),
    # These describe a clustering, or distances. They set no forecast against an outcome.
    _Row(Kind.STATISTIC, "", "sklearn.metrics.cluster._unsupervised sklearn.metrics.pairwise"),
    _Row(Kind.METRIC, "performance_metrics", "prophet"),
    _Row(Kind.METRIC, "dist", "math"),
    _Row(
        Kind.METRIC,
        "",
        "sklearn.metrics statsmodels.tools.eval_measures sktime.performance_metrics "
        "utilsforecast.losses utilsforecast.evaluation pmdarima.metrics darts.metrics "
        "torch.nn.modules.loss keras.src.losses keras.src.metrics",
    ),
    _Row(Kind.CORRELATION, "corr corrwith corrcoef pearsonr spearmanr kendalltau crosstab"),
    _Row(Kind.SEARCH_RESULT, "best_score_ cv_results_"),
    _Row(Kind.BACKPROPAGATION, "backward", "torch"),
    _Row(Kind.ENGINE, "run", _ENGINES),
    _Row(Kind.OPTIMISE, "optimize", "backtesting"),
    _Row(
        Kind.ORDER,
        "buy sell close cancel buy_bracket sell_bracket order_target_size order_target_value "
        "order_target_percent",
        _ENGINES,
    ),
    _Row(Kind.SIMULATION, "from_signals from_orders", "vectorbt"),
    _Row(Kind.SIMULATION, "WeighTarget SelectWhere", "bt"),
    _Row(
        Kind.PRINT,
        "print pprint display __shown__ write writelines write_text echo debug warning critical "
        "print_exception metric title set_title suptitle text annotate",
    ),
    _Row(Kind.PRINT, "info log error", "logging loguru rich"),
    _Row(Kind.PRINT, "dump", "json yaml"),
    _Row(Kind.PREVIEW, "head tail describe"),
    _Row(
        Kind.DRAW,
        "plot scatter bar barh hist step fill_between semilogy plot_date imshow line area "
        "lineplot scatterplot barplot histplot heatmap regplot Scatter Scattergl Bar add_scatter "
        "plot_series line_chart",
    ),
    _Row(Kind.NEW_CHART, "figure subplots subplot show savefig Figure make_subplots"),
    _Row(
        Kind.SAVE,
        "to_csv to_json to_excel to_pickle to_parquet to_feather to_hdf savetxt save savez dump",
    ),
    _Row(Kind.LOAD, "load load_model read_pickle"),
    _Row(Kind.EXISTS, "exists isfile is_file"),
    _Row(Kind.EXECUTOR, "ThreadPoolExecutor ProcessPoolExecutor", "concurrent"),
    _Row(Kind.EXECUTOR, "Pool ThreadPool", "multiprocessing"),
    _Row(Kind.WORKER, "Process", "multiprocessing"),
    _Row(Kind.WORKER, "run call check_call check_output Popen", "subprocess"),
    _Row(Kind.WORKER, "system popen", "posix nt os"),
    _Row(Kind.NAMED, "__named__"),
)
# What these packages do beyond the table is taken to leave a price a price, and a return a return.
_PLAIN_PACKAGES = {
    *("", "builtins", "math", "copy", "collections", "_operator"),
    *("numpy", "pandas", "polars", "torch"),
}

VALIDATION_KEYWORDS = ("eval_set", "evals", "valid_sets", "validation_data")
"""Under these a fit is given rows that it watches, and does not learn from."""
PRICE_KEYWORD = "price"
"""Under this a simulation is given the prices that it fills at, if they are not the closes."""

CLOCKS: dict[str, Callable[[Any], Any]] = {
    "backtesting": lambda strategy: strategy.data.index[-1],
    "backtrader": lambda strategy: strategy.datetime.datetime(0),
}
"""How to ask a strategy of each library which bar it is on."""


@cache
def kind_of(name: str, module: str) -> Kind:
    """What an operation does, given the module that it comes from; "" for an operator."""
    for row in _TABLE:
        is_named = not row.names or name in row.names.split()
        homes = row.modules.split()
        is_at_home = not homes or any(f"{module}.".startswith(f"{home}.") for home in homes)
        if is_named and is_at_home:
            return row.kind
    return Kind.PLAIN if keeps_meaning(module) else Kind.FORMULA


@cache
def kind_of_attribute(name: str) -> Kind:
    """A column may be called anything, so most attributes are just another way to subscript."""
    kind = kind_of(name, "")
    special = (Kind.STRUCTURE, Kind.LABELS, Kind.INDEXER, Kind.COEFFICIENTS, Kind.SEARCH_RESULT)
    return kind if kind in special else Kind.SUBSCRIPT


def keeps_meaning(module: str) -> bool:
    return module.partition(".")[0] in _PLAIN_PACKAGES


def points_to_the_best(name: str) -> bool:
    """Whether an extreme says whose it is, and not only how large."""
    return name.startswith(("idx", "arg", "nanarg"))


def is_a_reader(module: str) -> bool:
    """Whether a function of pandas or polars is told where the data is, and not given it."""
    return module.startswith(("pandas.io", "polars.io"))


def is_a_random_draw(module: str) -> bool:
    return module.startswith("numpy.random")


def is_logical(name: str) -> bool:
    return name in ("and", "or")


def is_a_power(name: str) -> bool:
    return name in ("pow", "power")


def stops_early(model: Any, keywords: dict[str, Any]) -> bool:
    """Whether a fit decides by the rows that it watches when to stop, or which step to keep."""
    settings = dict(model.get_params()) if hasattr(model, "get_params") else {}
    settings |= keywords
    if settings.get("early_stopping_rounds") or settings.get("early_stopping_round"):
        return True
    if type(model).__module__.startswith("catboost"):  # it keeps the best step unless told not to
        return settings.get("use_best_model") is not False
    for callback in settings.get("callbacks") or ():
        watches_validation = str(getattr(callback, "monitor", "val")).startswith("val")
        stops = any(hasattr(callback, name) for name in ("patience", "stopping_rounds", "rounds"))
        if stops and watches_validation:
            return True
    return False


def reads_every_feature(model: Any) -> bool:
    """Whether a model surely uses all the columns that it is given, as one that picks does not."""
    if not hasattr(model, "get_params"):
        return False
    parts = [model, *model.get_params().values()]
    for step in (part for part in parts if hasattr(part, "transform")):
        picks = hasattr(step, "transformers") or hasattr(step, "func")
        if picks or not type(step).__module__.startswith(("sklearn", "xgboost", "lightgbm")):
            return False
    return hasattr(model, "n_features_in_")


def is_a_network(callee: Any) -> bool:
    """Whether calling it makes a prediction, as with a model of PyTorch or Keras."""
    return not isinstance(callee, type) and (
        hasattr(type(callee), "state_dict") or hasattr(type(callee), "trainable_weights")
    )


def runs_a_grid(engine: Any) -> bool:
    """Whether backtrader was given a grid of settings, so that one run holds many strategies."""
    return bool(getattr(engine, "_dooptimize", False))


def can_skip_fit(model: Any) -> bool:
    """arch's models hold all of the data, and are told in `fit` which part to learn from."""
    return not type(model).__module__.startswith("arch.")
