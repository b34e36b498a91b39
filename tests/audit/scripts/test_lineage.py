"""A value is known again by its content, and its rows are traced to their times."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from backtest.audit.scripts.lineage.graph import Role
from backtest.audit.scripts.lineage.operands import Where
from backtest.audit.scripts.lineage.registry import Registry
from backtest.audit.scripts.lineage.rows import Clock
from backtest.audit.scripts.operations import Kind, kind_of
from backtest.audit.scripts.runner.sources import returned_table
from backtest.audit.scripts.runner.timing import Timing
from backtest.audit.scripts.values import NEVER, column_hashes
from tests.generated import market

CLOSE = market(120).rename("close")
HERE = Where((0, 0, 0), (0,), ())


@pytest.fixture(scope="module")
def known():
    registry = Registry()
    source = returned_table("data", CLOSE)
    registry.add_source(source, HERE)
    return registry, Clock(registry.nodes, {source: Timing(source)}), source


@pytest.mark.parametrize(
    "disguised",
    [
        CLOSE.to_numpy()[20:],
        CLOSE.tolist(),
        CLOSE.astype("float32").rename("price"),
        {"book": [CLOSE.iloc[::-1].to_frame()]},
    ],
)
def test_a_column_is_known_in_any_container(known, disguised):
    [node] = known[0].operand(disguised, HERE).nodes
    assert (node.role, node.is_copy, node.roots) == (Role.LEVEL, True, {0})


@pytest.mark.parametrize("stranger", [CLOSE + 0.5, np.zeros(120), [1, 2, 3], np.arange(120) % 2])
def test_other_numbers_are_not_taken_for_it(known, stranger):
    assert known[0].operand(stranger, HERE).nodes == []


@given(shift=st.integers(-20, 20), rows=st.permutations(range(120)), is_shuffled=st.booleans())
def test_a_cell_keeps_its_time_through_shifts_and_shuffles(known, shift, rows, is_shuffled):
    registry, clock, source = known
    rows = np.array(rows if is_shuffled else range(120))
    [node] = registry.operand(CLOSE.shift(shift).to_numpy()[rows], HERE).nodes
    times = pd.Series(2 * source.ticks).shift(shift, fill_value=NEVER).to_numpy()[rows]
    is_known = times > NEVER
    assert (clock.of_column(node.number)[is_known] == times[is_known]).all()


def test_a_signature_tells_order_and_gaps_but_not_precision_or_the_sign_of_zero():
    columns = [[0.1, 0, np.nan], [np.float32(0.1), -0.0, -np.nan], [0, 0.1, np.nan], [0.1, 0, 0]]
    first, *others = column_hashes(np.array(columns, dtype=float).T)
    assert [other == first for other in others] == [True, False, False]


@pytest.mark.parametrize(
    ("name", "module", "kind"),
    [
        ("run", "backtrader.cerebro", Kind.ENGINE),
        ("run", "subprocess", Kind.WORKER),
        ("run", "btalib", Kind.FORMULA),
        ("log", "numpy", Kind.PLAIN),
        ("log", "logging", Kind.PRINT),
        ("anything", "sklearn.metrics._regression", Kind.METRIC),
    ],
)
def test_a_name_means_what_its_module_means_by_it(name, module, kind):
    assert kind_of(name, module) is kind
