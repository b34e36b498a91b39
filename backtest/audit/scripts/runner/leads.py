"""Find the columns of a script's data that were made from later rows, such as tomorrow's return.

Such a column is a *label*, and its *lead* is the number of rows that pass before its value is
known. A *measure* is a column of many values, such as a price; an *outcome* is a column that the
script forecasts. Columns go by their positions in `Source.numbers`. All matrices here have a row
for each time, oldest first, and a column for each column that is compared.
"""

from collections.abc import Collection

import numpy as np

from backtest.audit.scripts.runner.columns import (
    MAX_COMPARED_COLUMNS,
    NEARLY_ALWAYS,
    ColumnProfile,
    is_split_by,
)
from backtest.data import Array, Flags, Floats, Ints
from backtest.io.parse.names import field_of

# The horizons that labels are commonly made for, in rows.
_HORIZONS = (*range(1, 11), 12, 14, 15, 20, 21, 22, 24, 28, 30, 60, 63)
# No honest column correlates this much with the coming changes of another.
_FORETELLING_CORRELATION = 0.5
# An honest level is tied to the changes on both sides of it. A label must be tied this many times
# more closely to the coming ones than to the past ones.
_FORETELLING_RATIO = 2
# Changes over a horizon overlap, so the correlation means little in data of fewer horizons.
_MIN_HORIZONS_IN_DATA = 50


def find_leads(profile: ColumnProfile, known_later: Collection[str]) -> dict[int, int]:
    """Return the lead, in rows, of each label. Other columns are left out.

    A column that the user names in `known_later` has a lead of 1, unless the data shows another.
    """
    names = profile.names
    leads = {at: 1 for at, name in enumerate(names) if name in known_later}
    prices = {at for at, name in enumerate(names) if field_of(name)}
    never_labels = profile.structural | prices
    candidates = [at for at in range(len(names)) if at not in never_labels]
    candidates = _first_columns(candidates, preferred=profile.outcomes)
    measures = _first_columns(profile.measures, preferred=prices)
    if not candidates or not measures:
        return leads
    leads |= _leads_shown_by_measures(profile, candidates, measures, prices)

    # A column that gives a later outcome away is known no sooner than that outcome.
    later_outcomes = [at for at in leads if at in profile.outcomes]
    for outcome in later_outcomes:
        for at in measures:
            if at not in leads and at not in prices and _gives_away(profile, at, outcome):
                leads[at] = leads[outcome]
    return leads


def _first_columns(columns: list[int], preferred: Collection[int]) -> list[int]:
    """Return as many of the columns as can be compared, with the preferred ones first."""
    first = [at for at in columns if at in preferred]
    rest = [at for at in columns if at not in preferred]
    return (first + rest)[:MAX_COMPARED_COLUMNS]


def _leads_shown_by_measures(
    profile: ColumnProfile, candidates: list[int], measures: list[int], prices: Collection[int]
) -> dict[int, int]:
    """Return the lead of each candidate that copies a later measure, or that foretells one.

    Foretelling counts only for an outcome, and only if it is no copy. Other candidates are left
    out. The keys are positions in `Source.numbers`.
    """
    candidate_values = profile.sample[candidates].to_numpy()
    measure_values = profile.sample[measures].to_numpy()
    is_an_outcome = np.array([at in profile.outcomes for at in candidates])
    is_a_price = np.array([at in prices for at in measures])
    is_a_feature = np.array([at not in profile.outcomes for at in measures])
    # A column may equal a later one because that one is a lag. Only an outcome, or a copy of
    # a later price, is taken to be the one that is out of its time.
    may_be_a_copy = is_an_outcome[:, None] | is_a_price[None, :]
    with np.errstate(all="ignore"):
        copied = _copied_horizons(candidate_values, measure_values, may_be_a_copy)
        foretold = _foretold_horizons(candidate_values, measure_values[:, is_a_feature])
    leads = {}
    for at, candidate in enumerate(candidates):
        if copied[at]:
            leads[candidate] = int(copied[at])
        elif foretold[at] and is_an_outcome[at]:
            leads[candidate] = int(foretold[at])
    return leads


def _copied_horizons(candidates: Floats, measures: Floats, may_be_a_copy: Flags) -> Ints:
    """Return, for each candidate, the nearest horizon at which it equals a measure's future; or 0.

    It may equal the measure's change or return up to then, or their sign. Where `may_be_a_copy`
    (candidates by measures) allows it, it may also equal the later value itself, or its sign.
    To equal means to have an absolute correlation above `NEARLY_ALWAYS`, so neither the units nor
    a minus sign matter. Horizons are in rows, and only those in `_HORIZONS` are tried.
    """
    nearest = np.zeros(candidates.shape[1], dtype=int)
    levels = _standardised(candidates)
    # Two trends correlate although neither is a copy, so values are compared by their steps.
    steps = _standardised(candidates - _shifted(candidates, 1))
    for horizon in reversed(_HORIZONS):  # so that a nearer one overwrites a farther one
        later = _shifted(measures, -horizon)
        is_the_later_value = _correlations(steps, later - _shifted(later, 1)) > NEARLY_ALWAYS
        is_the_later_sign = _correlations(levels, later > 0) > NEARLY_ALWAYS
        matches = (is_the_later_value | is_the_later_sign) & may_be_a_copy
        change = later - measures
        for move in (change, change / measures, np.sign(change), change > 0):
            matches |= _correlations(levels, move) > NEARLY_ALWAYS
        nearest[matches.any(axis=1)] = horizon
    return nearest


def _foretold_horizons(candidates: Floats, features: Floats) -> Ints:
    """Return, for each candidate, the horizon over which it foretells a feature's change; or 0.

    A file may lack the price behind its label. The label still tells how the features, which were
    made from that price, are about to move. Of several horizons, in rows, the one with the
    strongest correlation is returned.
    """
    longest = max(len(candidates) // _MIN_HORIZONS_IN_DATA, 1)
    horizons = np.array([horizon for horizon in _HORIZONS if horizon <= longest])
    levels = _standardised(candidates)

    def strongest_correlations(n_rows_back: int) -> Floats:
        changes = features - _shifted(features, n_rows_back)
        return np.asarray(_correlations(levels, changes).max(axis=1, initial=0))

    # Both are horizons by candidates.
    with_future = np.array([strongest_correlations(-horizon) for horizon in horizons])
    with_past = np.array([strongest_correlations(horizon) for horizon in horizons])
    needed = np.maximum(_FORETELLING_CORRELATION, _FORETELLING_RATIO * with_past.max(axis=0))
    foretells = with_future.max(axis=0) > needed
    return np.where(foretells, horizons[with_future.argmax(axis=0)], 0)


def _gives_away(profile: ColumnProfile, measure: int, outcome: int) -> bool:
    """Return whether an outcome can be read off a measure in the same row.

    An outcome of few values can, if it is the measure's class, such as its sign. Any other can, if
    it is the newest term of a moving sum or mean that the measure holds.
    """
    measure_values = profile.sample[measure]
    outcome_values = profile.sample[outcome]
    if outcome not in profile.measures:
        return is_split_by(outcome_values, measure_values)
    # Each step of a moving sum is the term that enters less the term that leaves.
    steps = _standardised(measure_values.diff().to_frame().to_numpy())
    steps_of_sums = np.column_stack([outcome_values.diff(window) for window in _HORIZONS])
    ending_now = _correlations(steps, steps_of_sums).max()
    # A sum that ends a row sooner is honest, and on smooth data nearly as close.
    ending_sooner = _correlations(steps, _shifted(steps_of_sums, 1)).max()
    return bool(ending_now > max(NEARLY_ALWAYS, ending_sooner))


def _shifted(values: Floats, n_rows: int) -> Floats:
    """Move the rows down, or up if `n_rows` is negative, as pandas' `shift` does.

    The rows that are left empty hold NaN. `n_rows` must not be 0, which would empty them all.
    """
    shifted = np.roll(values, n_rows, axis=0)
    if n_rows > 0:
        shifted[:n_rows] = np.nan
    else:
        shifted[n_rows:] = np.nan
    return shifted


def _correlations(standardised: Floats, others: Array) -> Floats:
    """Return the absolute correlations, with a row for each column of `standardised`.

    Near 1, two columns differ only in units or rounding.
    """
    return np.abs(standardised.T @ _standardised(others))


def _standardised(values: Array) -> Floats:
    """Scale each column to a mean of 0 and a length of 1. A missing value counts as the mean.

    An infinite value counts as missing. A column with no spread about its mean stays all zeros, and
    so correlates with nothing.
    """
    is_known = np.isfinite(values)
    known = np.where(is_known, values, 0.0)
    means = known.sum(axis=0) / np.maximum(is_known.sum(axis=0), 1)
    centred = (known - means) * is_known
    lengths = np.linalg.norm(centred, axis=0)
    return np.asarray(centred / np.maximum(lengths, np.finfo(float).tiny))
