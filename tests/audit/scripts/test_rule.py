"""The rule by itself, on grids that are written out by hand. The cut is at the fourth row."""

import numpy as np
from hypothesis import given, strategies as st

from backtest.audit.scripts.rule import Grid, apply_rule
from backtest.audit.scripts.values import NEVER

CUT = 3


def flags(text):
    return np.array([[mark == "x"] for mark in text])


def read(forecasts, outcomes="...xxx", *, moments=range(6), may_tie=False, **others):
    """An x stands for a cell that moved."""
    facts = {"is_valid": "xxxxxx", "responds": "xxxxxx", "repeats": "......", "has_begun": "......"}
    grid = Grid(
        forecast_moved=flags(forecasts),
        outcome_moved=flags(outcomes),
        moments=np.array(moments)[:, None],
        **{name: flags(text) for name, text in (facts | others).items()},
    )
    check = apply_rule(grid, CUT, may_tie=may_tie)
    early, tied = (np.flatnonzero(cells).tolist() for cells in (check.early, check.tied))
    assert check.breaks_the_rule == bool(early or tied)
    return early, tied, check.forecast_comes_first


def test_a_forecast_that_moves_after_its_outcome_leads():
    assert read("....xx") == ([], [], True)


def test_a_forecast_that_moves_with_its_outcome_is_tied_unless_it_is_a_fill():
    assert read("...xxx") == ([], [3], False)
    assert read("...xxx", may_tie=True) == ([], [], True)


def test_a_forecast_that_moves_before_its_outcome_is_early_even_as_a_fill():
    assert read("..xxxx") == ([2], [3], False)
    assert read("..xxxx", may_tie=True)[0] == [2]


def test_without_dates_the_rows_order_places_the_cut_in_either_direction():
    undated = [NEVER] * 6
    assert read("...xxx", moments=undated) == ([], [3], False)
    assert read("xxx...", "xxx...", moments=undated) == ([], [2], False)
    assert read("xx....", "xxx...", moments=undated) == ([], [], True)


def test_an_undated_outcome_that_never_responds_is_not_taken_to_lie_before_the_cut():
    assert read("....xx", "...x.x", moments=[NEVER] * 6, responds="xxxx.x") == ([], [], True)
    assert read("....xx", "...x.x", moments=[NEVER] * 6)[0] == [4]


def test_outcomes_that_a_scaler_moved_are_placed_by_their_times():
    assert read("xxxxxx", "xxxxxx") == ([0, 1, 2], [3], False)
    assert read("....xx", "xxxxxx") == ([], [], True)


def test_a_forecast_may_not_know_the_inside_of_its_outcome():
    assert read("....xx", has_begun="....x.") == ([], [4], False)


def test_outcomes_that_all_depend_on_a_hedge_ratio_have_not_begun():
    assert read("....xx", has_begun="....xx") == ([], [], True)


def test_an_outcome_that_is_filled_forward_is_due_only_once():
    weekend = [0, 1, 2, 3, 3, 4]
    assert read("....xx", moments=weekend, repeats="....x.") == ([], [], True)
    assert read("....xx", moments=weekend)[1] == [4]


def test_a_cut_in_a_gap_between_the_scored_rows_shows_nothing():
    assert read("...xxx", moments=[0, 1, 2, 5, 6, 7]) == ([], [], False)


def test_what_could_not_be_compared_neither_accuses_nor_clears():
    assert read("xxxxxx", is_valid="......") == ([], [], False)


@given(lag=st.integers(-3, 2), order=st.permutations(range(6)))
def test_the_order_of_dated_rows_does_not_matter(lag, order):
    forecasts = "".join("x" if row - lag >= CUT else "." for row in order)
    outcomes = "".join("x" if row >= CUT else "." for row in order)
    early, tied, leads = read(forecasts, outcomes, moments=order)
    assert (bool(early), bool(tied), leads) == (lag < 0, lag <= 0, lag > 0)
