"""Whatever kind of table comes in, the numbers are those of its pandas twin."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, strategies as st
from scipy import sparse
from sklearn.linear_model import LassoCV, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import backtest as bt
from backtest.data import Dataset
from tests.generated import market, momentum, noise, seeds

CV = bt.ExpandingWindow(50, 10)
WIDE = pd.DataFrame({"a": market(100), "b": market(100, 1)}).rename_axis("ds")
LONG = WIDE.reset_index().melt("ds", var_name="unique_id", value_name="y")


def flat(table):
    return table.rename_axis("date").reset_index()


KINDS = {
    "polars": lambda table: pl.from_pandas(flat(table)),
    "polars dates": lambda table: pl.from_pandas(flat(table)).cast({"date": pl.Date}),
    "a column": flat,
    "ISO text": lambda table: flat(table).astype({"date": str}),
    "US text": lambda table: flat(table).assign(date=table.index.strftime("%m/%d/%Y")),
}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_a_column_of_dates_times_the_table(kind):
    y = WIDE[["a"]]
    got, right = (bt.evaluate(bt.AR(1), table, cv=CV).predictions for table in (kind(y), y))
    pd.testing.assert_frame_equal(got, right, check_dtype=False)
    assert bt.select_order(kind(y), 2).best == bt.select_order(y, 2).best
    with pytest.raises(bt.DataError, match="not sorted by time"):
        bt.evaluate(bt.AR(1), kind(y[::-1]), cv=CV)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_the_dates_are_no_feature_and_time_a_bare_target(kind, table):
    y, X = table
    cv = bt.ExpandingWindow("6M", "1M")
    got = bt.evaluate(Ridge(), y.to_numpy(), kind(X), cv=cv, label_end=0)
    assert got.score() == pytest.approx(bt.evaluate(Ridge(), y, X, cv=cv, label_end=0).score())


def test_a_pipeline_gets_polars_and_is_guarded_as_ever(table):
    def shifted(steps):
        step = FunctionTransformer(lambda X: X.select(pl.all().shift(steps).fill_null(0)))
        y, X = table[0].to_numpy(), KINDS["polars"](table[1])
        return bt.evaluate(make_pipeline(step, Ridge()), y, X, cv=CV, label_end=0)

    assert "uses earlier rows" in shifted(1).notes[-1]
    with pytest.raises(bt.LeakageError, match="reads later test rows"):
        shifted(-1)


@pytest.mark.parametrize(
    "long",
    [
        LONG,
        LONG.sample(frac=1, random_state=0),
        pl.from_pandas(LONG),
        bt.as_panel(LONG.set_axis(["day", "shop", "sales"], axis=1), time="day", id="shop"),
    ],
    ids=["by id", "shuffled", "polars", "as_panel"],
)
def test_a_long_table_is_a_panel(long):
    got, right = (bt.evaluate(bt.Drift(), y, cv=CV).scores(by="id") for y in (long, WIDE))
    np.testing.assert_allclose(got, right)


def test_the_other_columns_of_a_long_table_are_its_features():
    long = LONG.assign(x=noise(200).to_numpy())
    panel = long.set_index(["ds", "unique_id"]).sort_index()
    right = bt.evaluate(Ridge(), panel["y"], panel[["x"]], cv=CV, label_end=0).score()
    for y, X in [(long, None), (long["y"], long.drop(columns="y")), (long, long[["x"]].to_numpy())]:
        assert bt.evaluate(Ridge(), y, X, cv=CV, label_end=0).score() == pytest.approx(right)


@pytest.mark.parametrize("kind", [lambda long: long, pl.from_pandas], ids=["pandas", "polars"])
def test_a_function_of_a_long_table_gets_its_rows_in_their_own_order(kind):
    def within_ids(steps):
        def fn(long):
            if isinstance(long, pl.DataFrame):
                return long.with_columns(x=pl.col("y").shift(steps).over("unique_id"))
            return long.groupby("unique_id")["y"].shift(steps)

        return fn

    assert bt.audit(within_ids(1), kind(LONG)).verdict == "no leak found"
    assert bt.audit(within_ids(-2), kind(LONG)).findings[0].reach == 2
    assert bt.audit(within_ids(1), kind(LONG[::-1])).verdict == "leak"


def test_a_polars_strategy_gets_the_verdict_of_its_twin():
    prices = market(400).to_frame("close")

    def strategy(data):
        return data.select("date", weight=pl.col("close").pct_change(20).sign())

    got = bt.validate(strategy, KINDS["polars"](prices))
    assert got.reasons == bt.validate(lambda data: momentum(data["close"]), prices).reasons


def test_an_array_of_weights_serves_a_panel_as_it_serves_wide_prices():
    def rule(close):
        return (momentum(close, 5) / 2).to_numpy()

    on_panel = bt.validate(lambda p: rule(p["close"].unstack()), WIDE.stack().to_frame("close"))
    assert on_panel.reasons == bt.validate(rule, WIDE).reasons


@given(seeds, st.integers(0, 99), st.booleans())
def test_a_cut_of_a_long_table_holds_just_the_known_rows(seed, cut, as_polars):
    long = LONG.sample(frac=1, random_state=seed)
    known = Dataset.of(pl.from_pandas(long) if as_polars else long).until(cut)
    assert isinstance(known, pl.DataFrame if as_polars else pd.DataFrame)
    assert list(known["y"]) == long.loc[long["ds"] <= WIDE.index[cut], "y"].tolist()


def test_a_bound_splitter_keeps_a_panels_dates_whole():
    X = LONG.assign(x=noise(200).to_numpy())
    cv = bt.Purged(bt.ExpandingWindow(55, 15), label_end=3).on(X)
    for train, test in cv.split(np.zeros(200)):
        assert np.busday_count(X["ds"][train].max().date(), X["ds"][test].min().date()) == 3
    assert LassoCV(cv=cv, alphas=3).fit(X[["x"]], X["y"]).mse_path_.shape[1] == 3
    with pytest.raises(bt.DataError, match="bound to a table of 200 rows"):
        cv.split(np.zeros(150))


def test_sparse_features_give_what_dense_ones_do(table):
    y, X = table
    got = bt.evaluate(Ridge(solver="lsqr"), y, sparse.csr_array(X), cv=CV, label_end=0)
    assert got.score() == pytest.approx(bt.evaluate(Ridge(), y, X, cv=CV, label_end=0).score())


def test_times_match_whatever_unit_they_are_stored_in(table):
    y, X = table
    got = bt.evaluate(Ridge(), y, X.set_axis(X.index.as_unit("s")), cv=CV, label_end=0)
    assert got.score() == bt.evaluate(Ridge(), y, X, cv=CV, label_end=0).score()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (WIDE.set_axis([np.nan, "b"], axis=1), "name is missing"),
        (flat(WIDE).assign(filed=WIDE.index), "several columns of dates: date, filed"),
        (LONG.set_axis(["day", "shop", "sales"], axis=1), "not sorted by time.*as_panel"),
        (pd.concat([LONG, LONG.tail(1)]), "repeats 1 row"),
        (pl.from_pandas(LONG).lazy(), "collect"),
        (pd.DataFrame({"date": ["01/02/2020", "01/03/2020"], "y": [1, 2]}), "just one way"),
    ],
)
def test_what_cannot_be_understood_is_refused(data, message):
    with pytest.raises(bt.DataError, match=message):
        bt.audit(lambda table: table, data)


def test_months_numbered_as_202401_keep_a_missing_one_in_its_place():
    months = pd.date_range("2000", periods=60, freq="MS").delete(40)
    y = pd.Series(months.month.to_numpy(float), 100 * months.year + months.month)
    assert bt.evaluate(bt.SeasonalNaive(12), y, cv=bt.ExpandingWindow(36, 12)).score("mae") == 0


def test_a_long_table_names_its_own_remedy_for_repeated_rows():
    rows = pd.DataFrame({"unique_id": "a", "ds": pd.date_range("2000", periods=9), "y": 1.0})
    with pytest.raises(bt.DataError, match=r"drop_duplicates\(\['ds', 'unique_id'\]"):
        bt.evaluate(bt.Naive(), pd.concat([rows, rows[-1:]]), cv=bt.ExpandingWindow(5))
