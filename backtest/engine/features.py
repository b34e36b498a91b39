"""Look for the target among the features."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from backtest.data import Floats, TimedTable, is_sparse, ticks_of


def numeric_columns(X: TimedTable) -> pd.DataFrame:
    table = pd.DataFrame(X.values)
    if is_sparse(X.native):
        return table.iloc[:, :0]
    coded = {name: c.cat.codes for name, c in table.select_dtypes("category").items()}
    table = pd.DataFrame(dict(table.items()) | coded) if coded else table
    return table.infer_objects().select_dtypes(["number", "bool"], exclude=["timedelta", "complex"])


def copies_of_target(y: TimedTable, X: TimedTable) -> list[Hashable]:
    values, axis = y.values.to_numpy(), y.axis
    target = (values if values.dtype.kind in "biuf" else pd.factorize(values)[0]).astype(float)
    ticks = ticks_of(axis.times)[axis.positions]
    # Where time or its own last value already gives the target, so does an honest feature.
    clocks = (axis.positions, np.arange(len(target)), ticks - ticks[0], np.r_[np.nan, target[:-1]])
    if any(_is_affine(clock.astype(float), target) for clock in clocks):
        return []
    numeric = numeric_columns(X)
    columns = zip(numeric, numeric.to_numpy(float, na_value=np.nan).T, strict=True)
    return [name for name, column in columns if _is_affine(column, target)]


def _is_affine(feature: Floats, target: Floats) -> bool:
    known = np.isfinite(feature)
    if known.sum() < max(4, len(target) // 2):
        return False
    feature, target = feature[known] - feature[known].mean(), target[known] - target[known].mean()
    spread = np.square(feature).sum() * np.square(target).sum()
    return bool(spread > 0 and (feature * target).sum() ** 2 >= (1 - 1e-8) * spread)
