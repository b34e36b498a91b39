"""What the operations of Python, numpy, pandas and scikit-learn do to rows, by their names.

An operation that is not listed is still compared between runs; it just gives no extra evidence.
"""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


PRODUCTS = _names("mul multiply rmul")
DOTS = _names("matmul dot inner einsum average")
DIFFERENCES = _names("sub subtract rsub")
QUOTIENTS = _names("truediv div divide true_divide")
EQUALITIES = _names("eq ne equal not_equal")
COMPARISONS = EQUALITIES | _names("lt le gt ge greater less between isin in notin isclose")
CLASSING = COMPARISONS | _names("sign cut digitize")
UNSIGNING = _names("abs absolute fabs square pow power norm maximum")
"""With `maximum`, as in a pinball loss."""
CHOOSING_CELLS = _names("where mask select fillna combine_first nan_to_num")
"""Each cell of the result is that of one operand."""
FILLS = _names("bfill backfill interpolate fillna")
CHANGES = _names("diff pct_change")
RUNNING = _names("cumsum cumprod cummax cummin accumulate nancumsum nancumprod")
WINDOWS = _names("rolling ewm expanding")
GROUPINGS = _names("groupby resample")
INDEXERS = _names("loc iloc at iat")

OWN_ROW = (
    PRODUCTS
    | DIFFERENCES
    | QUOTIENTS
    | CLASSING
    | UNSIGNING
    | CHOOSING_CELLS
    | CHANGES
    | RUNNING
    | _names(
        "add radd floordiv mod neg uadd invert not and or xor either logical_and logical_or "
        "logical_not minimum clip round around rint floor ceil log log1p log2 log10 exp expm1 "
        "sqrt tanh astype float int bool item map replace ffill qcut rank to_numeric"
    )
)
"""Each row of the result depends on the same row of each operand, whatever else it reads."""

EXTREMES = _names(
    "min max amin amax nanmin nanmax median nanmedian quantile nanquantile percentile "
    "nanpercentile ptp"
)
"""Statistics that depend on every row, though altering a few may not show it."""
POINTERS = _names("idxmin idxmax argmin argmax nanargmin nanargmax argsort")
SORTINGS = _names("sorted sort_values argsort")
RANKINGS = SORTINGS | _names("nlargest nsmallest")
CHOICES = POINTERS | RANKINGS | _names("min max")
TOTALS = _names("sum nansum prod nanprod last first mean")
"""Aggregated with these, by period or across assets, outcomes are still outcomes."""
SMOOTHING = (
    _names(
        "mean nanmean std nanstd var nanvar rank qcut convolve corr cov corrwith cummax cummin "
        "accumulate skew kurt"
    )
    | EXTREMES
)
RESHAPES = _names(
    "pivot pivot_table stack unstack melt ravel flatten reshape T transpose merge merge_asof join "
    "reindex asfreq sliding_window_view explode concat concatenate repeat tile xs last first unpack"
)
JOINS = _names("merge merge_asof join reindex")
BARING = _names("values to_numpy")
CARRYING = _names("use if setitem list fillna astype float")
CONSTRUCTORS = _names("array asarray DataFrame Series from_records from_dict stack vstack concat")
ITERATORS = _names("zip enumerate iterrows itertuples items")
MUTATORS = _names("shuffle sort pop popleft insert remove reverse update fill appendleft")
SOLVERS = _names("lstsq solve polyfit pinv inv curve_fit minimize linregress nnls")
COEFFICIENTS = _names("lstsq polyfit curve_fit linregress params coef_ intercept_")
FITS = _names("fit partial_fit fit_predict fit_transform fit_resample train")
TRANSFORMS = _names("transform fit_transform inverse_transform")
PREDICTIONS = _names("predict predict_proba predict_log_proba decision_function fit_predict")
SCORINGS = _names("score evaluate")
CROSS_VALIDATIONS = _names("cross_val_score cross_validate cross_val_predict")
CORRELATIONS = _names("corr corrwith corrcoef pearsonr spearmanr kendalltau crosstab")
METRIC_MODULES = ("sklearn.metrics", "statsmodels.tools.eval_measures", "sktime.performance")
SHUFFLES = _names("sample permutation shuffle choice rand random uniform randint integers split")
SHOWING = _names("print pprint display write echo info warning debug critical dump log")
DRAWING = _names("plot title set_title suptitle")
SAVING = _names("to_csv to_json to_excel savetxt")
CACHING = SAVING | _names("to_pickle to_parquet to_feather to_hdf dump save savez")
LOOKING_FOR_FILES = _names("exists isfile is_file")
GLANCES = _names("head tail describe")
STRUCTURE = _names(
    "len shape size ndim dtype dtypes name isna isnull notna notnull isnan isfinite isinf "
    "zeros_like ones_like empty_like full_like range isinstance type hasattr empty count "
    "nunique to_datetime dt is isnot duplicated"
)
"""Their results say nothing of the values."""
LABELS = _names("index columns keys")
