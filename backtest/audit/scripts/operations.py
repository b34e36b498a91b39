"""The one table of what operations do, by their names, and what is known of certain libraries.

An *operation* is a call, an operator, an attribute or a subscript in the user's script. Operators
go by their names in the module `operator`, so `a * b` and `a.mul(b)` are both "mul". The rest of
the audit asks for an operation's `Kind`. To teach it a new metric or library, add a row here.

The table serves to find scores and to word findings. An operation that it lacks is still
followed, by its values. If such an operation mixes a signal with returns, the result is treated
as a possible score, and so cannot pass unchecked.
"""

from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple


class Kind(Enum):
    """What an operation does. `_TABLE` lists the operations of each kind."""

    __hash__ = object.__hash__  # an enum's own is slow, and kinds are looked up all the time

    # What says nothing of the values
    STRUCTURE = auto()  # a shape, a type, or where values are missing
    LABELS = auto()  # the names of the rows or columns
    # Arithmetic
    SUM = auto()
    DIFFERENCE = auto()
    PRODUCT = auto()
    DOT = auto()
    QUOTIENT = auto()
    MAGNITUDE = auto()  # drops the sign, as an absolute or a squared error does
    EQUALITY = auto()
    COMPARISON = auto()
    WHERE = auto()  # picks cells by a condition
    # Along the rows
    CHANGE = auto()  # from one row to the next
    RUNNING = auto()  # a cumulative sum or product
    WINDOW = auto()
    GROUPING = auto()
    TOTAL = auto()
    AVERAGE = auto()
    STATISTIC = auto()  # any other summary of many rows
    EXTREME = auto()
    RANKING = auto()
    # Moving cells about
    SUBSCRIPT = auto()
    STORE = auto()  # `table[key] = value`
    INDEXER = auto()  # `.loc` and its like, before the brackets
    ITERATOR = auto()
    APPEND = auto()  # puts a value into a list or an object
    SPLIT = auto()  # splits, samples or shuffles rows
    PLAIN = auto()  # any other rearrangement, or function of single cells
    FORMULA = auto()  # any other computation
    # Models
    FIT = auto()
    TRANSFORM = auto()
    PREDICT = auto()
    COEFFICIENTS = auto()  # a regression's, or a call that gives them
    SCORE = auto()  # a model scores itself
    CROSS_VALIDATION = auto()
    ROLLING_FORECAST = auto()  # a library fits and forecasts from many origins
    METRIC = auto()
    CORRELATION = auto()
    SEARCH_RESULT = auto()  # the scores that a grid search has kept
    BACKPROPAGATION = auto()  # marks a loss as one that a network learns from
    # Backtesting libraries
    ENGINE = auto()  # runs a strategy bar by bar
    OPTIMISE = auto()  # runs it for many settings, and picks the best
    ORDER = auto()
    SIMULATION = auto()  # is given all of its signals or weights at once
    # The world outside
    PRINT = auto()
    PREVIEW = auto()  # a glance at a table
    DRAW = auto()
    NEW_CHART = auto()
    SAVE = auto()
    LOAD = auto()
    EXISTS = auto()  # asks whether a file is there
    EXECUTOR = auto()  # a pool, whose work the audit does in the watched thread
    WORKER = auto()  # another process, which cannot be watched
    NAMED = auto()  # the forecast and outcome that the user has named


ROW_BY_ROW = {
    Kind.SUM,
    Kind.DIFFERENCE,
    Kind.PRODUCT,
    Kind.QUOTIENT,
    Kind.MAGNITUDE,
    Kind.WHERE,
    Kind.EQUALITY,
    Kind.COMPARISON,
    Kind.CHANGE,
    Kind.PLAIN,
    Kind.SUBSCRIPT,
    Kind.STORE,
    Kind.APPEND,
}
"""The kinds for which each row of the result comes from one or two rows of the operands."""


class _Row(NamedTuple):
    """Some operations of one kind. Names and modules are separated by spaces."""

    kind: Kind
    names: str
    """Empty for everything in the modules."""
    modules: str = ""
    """Where the operation must come from, if its name alone says too little."""

    def matches(self, name: str, module: str) -> bool:
        """Return whether this row covers an operation. A module covers its submodules."""
        if self.names and name not in self.names.split():
            return False
        if not self.modules:
            return True
        return any(f"{module}.".startswith(f"{listed}.") for listed in self.modules.split())


_ENGINES = "backtesting backtrader bt"
# The first row that matches decides.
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
    "",  # an operator
    "builtins",
    "math",
    "copy",
    "collections",
    "_operator",
    "numpy",
    "pandas",
    "polars",
    "torch",
}
# An attribute keeps its kind only if it is one of these.
_ATTRIBUTE_KINDS = (
    Kind.STRUCTURE,
    Kind.LABELS,
    Kind.INDEXER,
    Kind.COEFFICIENTS,
    Kind.SEARCH_RESULT,
)
# A callback that stops a fit early has one of these, as those of Keras, LightGBM and XGBoost do.
_STOPPING_ATTRIBUTES = ("patience", "stopping_rounds", "rounds")

VALIDATION_KEYWORDS = ("eval_set", "evals", "valid_sets", "validation_data")
"""Under these a fit is given rows that it watches, and does not learn from."""
PRICE_KEYWORD = "price"
"""Under this a simulation is given the prices that it fills at, if they are not the closes."""

CLOCKS: dict[str, Callable[[Any], Any]] = {
    "backtesting": lambda strategy: strategy.data.index[-1],
    "backtrader": lambda strategy: strategy.datetime.datetime(0),
}
"""How to ask a strategy of each library which bar it is on."""

LIBRARY_GAINS = (
    *("sharpe", "sharperatio", "dailysharpe", "monthlysharpe"),
    *("return", "returns", "totalreturn", "rtot", "ravg", "rnorm", "rnorm100"),
    *("returnann", "annualreturn", "annualizedreturn", "cagr"),
    *("equityfinal", "endvalue", "finalvalue", "getvalue", "value", "totalprofit"),
    *("sortino", "sortinoratio", "calmar", "calmarratio", "sqn", "expectancy"),
)
"""What libraries call a strategy's gains, in bare lower case; the most telling first."""


@cache
def kind_of(name: str, module: str) -> Kind:
    """Return what an operation does, given the module that it comes from; "" for an operator.

    An operation that the table lacks is `PLAIN` if it comes from a package such as numpy or pandas,
    and otherwise a `FORMULA`. With "", the rows that ask for a module do not match.
    """
    for row in _TABLE:
        if row.matches(name, module):
            return row.kind
    return Kind.PLAIN if keeps_meaning(module) else Kind.FORMULA


@cache
def kind_of_attribute(name: str) -> Kind:
    """Return what reading an attribute does.

    A column may be called anything, so `df.score` is mostly just another way to subscript.
    """
    kind = kind_of(name, "")
    return kind if kind in _ATTRIBUTE_KINDS else Kind.SUBSCRIPT


@cache
def keeps_meaning(module: str) -> bool:
    """Return whether a module's unlisted operations leave a price a price, as `fillna` does."""
    package = module.partition(".")[0]
    return package in _PLAIN_PACKAGES


def points_to_the_best(name: str) -> bool:
    """Return whether an extreme says whose it is, as `idxmax` does, and not only how large."""
    return name.startswith(("idx", "arg", "nanarg"))


def is_a_reader(module: str) -> bool:
    """Return whether a module's functions are told where the data is, as `read_csv` is."""
    return module.startswith(("pandas.io", "polars.io"))


def is_a_random_draw(module: str) -> bool:
    return module.startswith("numpy.random")


def is_logical(name: str) -> bool:
    return name in ("and", "or")


def is_a_power(name: str) -> bool:
    return name in ("pow", "power")


def rank_of_gain(name: str) -> int:
    """Return the position of a name such as "Return [%]" in `LIBRARY_GAINS`, or else its length."""
    bare = "".join(filter(str.isalnum, name.lower()))
    return LIBRARY_GAINS.index(bare) if bare in LIBRARY_GAINS else len(LIBRARY_GAINS)


def names_a_gain(name: str) -> bool:
    return rank_of_gain(name) < len(LIBRARY_GAINS)


def counts_hits(name: str) -> bool:
    """Return whether an operation that scores classes gives more for better forecasts.

    By scikit-learn's convention, that holds for whatever it calls a score.
    """
    return name.endswith(("score", "score_")) or name in ("eq", "equal")


def reverses_order(name: str) -> bool:
    """Return whether an operation negates a value, looks for its low side, or finds a position."""
    is_of_the_low_side = name in ("neg", "invert", "lt", "le", "less", "min", "amin", "nanmin")
    return is_of_the_low_side or points_to_the_best(name)


def picks_the_highest(name: str) -> bool:
    """Return whether an operation gives a maximum, a running peak, or the top of a ranking."""
    is_a_maximum = name in ("max", "amax", "nanmax", "cummax", "accumulate")
    return is_a_maximum or kind_of(name, "") is Kind.RANKING


def formats_text(name: str) -> bool:
    """Return whether an operation may write numbers into text. "mod" is the operator `%`."""
    return name in ("format", "mod", "str", "repr", "to_string", "to_markdown", "dumps")


def stops_early(model: Any, keywords: dict[str, Any]) -> bool:
    """Return whether a fit's validation rows decide when it stops, or which step it keeps.

    `keywords` are those of the call to `fit`. Otherwise the validation rows are only logged.
    """
    settings = dict(model.get_params()) if hasattr(model, "get_params") else {}
    settings |= keywords
    if settings.get("early_stopping_rounds") or settings.get("early_stopping_round"):
        return True
    if type(model).__module__.startswith("catboost"):  # it keeps the best step unless told not to
        return settings.get("use_best_model") is not False
    for callback in settings.get("callbacks") or ():
        # Keras' callbacks say what they watch, such as "val_loss". Others watch validation rows.
        watches_validation = str(getattr(callback, "monitor", "val")).startswith("val")
        can_stop = any(hasattr(callback, name) for name in _STOPPING_ATTRIBUTES)
        if can_stop and watches_validation:
            return True
    return False


def reads_every_feature(model: Any) -> bool:
    """Return whether a fitted model surely uses all the columns that it is given.

    A pipeline may not, if it has a `ColumnTransformer`, a `FunctionTransformer`, or a step from an
    unknown library.
    """
    if not hasattr(model, "get_params"):
        return False
    for part in (model, *model.get_params().values()):
        if not hasattr(part, "transform"):
            continue
        may_drop_columns = hasattr(part, "transformers") or hasattr(part, "func")
        is_known = type(part).__module__.startswith(("sklearn", "xgboost", "lightgbm"))
        if may_drop_columns or not is_known:
            return False
    return hasattr(model, "n_features_in_")


def only_describes(model: Any, fitted: Any) -> bool:
    """Whether a model transforms or decomposes its data, and predicts nothing.

    `fitted` is what its `fit` returned.
    """
    if hasattr(model, "predict"):
        return False
    return hasattr(model, "transform") or hasattr(type(fitted), "seasonal")


def is_a_network(callee: Any) -> bool:
    """Return whether calling an object makes a prediction, as with a model of PyTorch or Keras."""
    if isinstance(callee, type):  # calling the class makes a model
        return False
    return hasattr(type(callee), "state_dict") or hasattr(type(callee), "trainable_weights")


def runs_a_grid(engine: Any) -> bool:
    """Return whether backtrader was given a grid of settings, so that one run holds many."""
    return bool(getattr(engine, "_dooptimize", False))


def can_skip_fit(model: Any) -> bool:
    """Return whether later runs may load a model's fit from the first run, and not repeat it.

    arch's models hold all of the data, and are told in `fit` which part to learn from. A loaded one
    would forecast from the unaltered data.
    """
    return not type(model).__module__.startswith("arch.")
