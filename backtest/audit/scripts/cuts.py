"""Choose where to cut, with the likeliest places first.

A *cut* is the moment from which the data is altered. A leak on every row shows at any cut, but one
on a few rows shows only at a cut beside them, so most of this module looks for such rows.

A *sample* is the scored rows of a forecast and its outcome, and its *span* is the moments of those
outcomes, in order. A *tick* is a time of the data. A *moment* counts half bars: a bar's close is
at twice its tick, and its open one before.
"""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from backtest.audit.scripts.lineage.graph import Branches, Observed, Target, ancestry
from backtest.audit.scripts.runner.timing import Cut, Known
from backtest.audit.scripts.samples import Layout, Sample
from backtest.audit.scripts.values import NEVER
from backtest.audit.scripts.violations import AlteredRuns
from backtest.data import Flags, Floats, Ints, distinct

# The next five are shares of the way through some times.
# The first cut is late, so that most scored rows lie before it and can show a far-reaching leak.
_FIRST_CUT = 0.7
# Where the cuts fall if the scored rows cannot be dated. Test rows are usually the last.
_THROUGH_THE_DATA = (0.97, 0.88, 0.75, 0.5, 0.2)
# Which of a position's changes get cuts, spread so that any first few cover the sample.
_THROUGH_THE_CHANGES = (0.5, 0.8, 0.25, 0.65, 0.35)
# The last cuts go near the two ends, for a leak that is confined to one of them.
_EARLY_AND_LATE = (0.15, 0.95)
# Where any row will do.
_MIDDLE = 0.5
# A position that changes on more of its bars than this needs no cuts at its changes.
_SELDOM = 0.25
# Each cut costs two runs, so at each step only this many samples, or tables of data, get their own.
_MOST_SAMPLES = 4
_MOST_TABLES = 4
# A week's total that is given to each of its days shows at every cut but on a Monday. So few cuts
# may all start such a period by chance, and then one more is made beside the first: two neighbours
# cannot both start one.
_ENOUGH_FOR_ANY_PERIOD = 7
# A cut this many rows from the end of a chart tells whether the chart ends out of sample.
_LAST_ROWS = 3


def choose_cuts(runs: AlteredRuns) -> Iterator[Cut]:
    """Yield the cuts to try, other than those that have been.

    Each is chosen only when it is asked for, so that it can depend on what the earlier ones showed.
    """
    layout = runs.layout

    def importance(sample: Sample) -> tuple[int, int, int]:
        """Sure scores come first, then those that end latest, as tests do, then the longest."""
        span = layout.span(sample)
        return sample.pair.evidence, span[-1], len(span)

    dated = [sample for sample in runs.samples if len(layout.span(sample))]
    dated.sort(key=importance, reverse=True)
    undated = [sample for sample in runs.samples if not len(layout.span(sample))]

    for cuts in (_first_cuts(runs, dated, undated), _cuts_for_rare_leaks(runs, dated)):
        for cut in cuts:
            if cut not in runs.by_cut:
                yield cut


def _first_cuts(runs: AlteredRuns, dated: list[Sample], undated: list[Sample]) -> Iterator[Cut]:
    """Yield a cut for each sample, unless another's cut has already accused or cleared it.

    The undated samples share cuts at fixed shares of the data's times. Last comes a cut near the
    end of the first accused sample that has a model.
    """
    layout = runs.layout

    def is_undecided(sample: Sample) -> bool:
        return not runs.violations(sample) and not runs.is_cleared(sample)

    for sample in dated:
        if is_undecided(sample):
            yield _part_way_through(layout, sample, _FIRST_CUT)
    for share in _THROUGH_THE_DATA:
        if not dated or any(map(is_undecided, undated)):
            yield Cut(int(layout.ticks[int(share * len(layout.ticks))]))

    # A chart of a model may begin among its training rows and end past them, which is no leak.
    accused_models = (one for one in dated if runs.violations(one) and layout.facts(one).fits)
    accused = next(accused_models, None)
    if accused:
        last_rows = layout.span(accused)[-_LAST_ROWS:]
        yield _cut_for_outcome(layout, accused, last_rows[0])


def _cuts_for_rare_leaks(runs: AlteredRuns, dated: list[Sample]) -> Iterator[Cut]:
    """Yield cuts where a leak on a few rows would show, for the samples not yet accused."""
    layout = runs.layout
    for sample in _unaccused(runs, dated):
        yield from _before_the_end_of_training(layout, sample)
        yield from _at_an_anchor(layout, sample)
        yield from _after_a_filled_warm_up(layout, sample)

    rare_changes = cache(partial(_rare_changes, layout))
    for share in _THROUGH_THE_CHANGES:
        for sample in _unaccused(runs, dated):
            changes = rare_changes(sample)
            if len(changes):
                yield _cut_for_outcome(layout, sample, changes[int(share * len(changes))])

    unaccused = _unaccused(runs, dated)
    if not unaccused:
        return
    most_important = unaccused[0]
    yield from _with_opens_and_flags(layout, most_important, rare_changes(most_important))
    yield from _after_missing_values(layout, layout.span(most_important))
    for share in _EARLY_AND_LATE:
        yield _part_way_through(layout, most_important, share)
    if len(runs.by_cut) < _ENOUGH_FOR_ANY_PERIOD:
        yield _part_way_through(layout, most_important, _FIRST_CUT, rows_later=1)


def _unaccused(runs: AlteredRuns, samples: list[Sample]) -> list[Sample]:
    """Return the first few samples that break no rule so far, one for each scoring operation."""
    by_site: dict[int, Sample] = {}
    for sample in samples:
        if not runs.violations(sample):
            by_site.setdefault(sample.pair.site, sample)
    return list(by_site.values())[:_MOST_SAMPLES]


def _part_way_through(layout: Layout, sample: Sample, share: float, rows_later: int = 0) -> Cut:
    """Return the cut for the outcome that lies `share` of the way through a sample, or later."""
    span = layout.span(sample)
    position = min(int(share * len(span)) + rows_later, len(span) - 1)
    if len(span) > 1:  # some outcome should lie before the cut
        position = max(position, 1)
    return _cut_for_outcome(layout, sample, span[position])


def _cut_for_outcome(layout: Layout, sample: Sample, moment: int) -> Cut:
    """Return the cut at the first moment that the forecast for an outcome may not know.

    That is the outcome's own moment, except for a trade, which may know the price that it gets. At
    the last close of the data nothing later is left to alter, so the cut stays on that close.
    """
    cut = Cut.at(moment)
    if sample.pair.target is not Target.PRICE:
        return cut
    if cut.includes_open:  # a trade at the open may not know that bar's close
        return cut._replace(includes_open=False)
    later_ticks = layout.ticks[layout.ticks > cut.tick]
    if not len(later_ticks):
        return cut
    return Cut(int(later_ticks[0]), includes_open=True)  # nor one at the close, the next open


def _before_the_end_of_training(layout: Layout, sample: Sample) -> Iterator[Cut]:
    """Yield a cut for training labels that reach into the test rows, if they seem to.

    With `y = close.shift(-10)` and no gap before the test rows, the first forecasts are made before
    the last labels are known. One row of overlap is let pass, since a split in the middle of a
    panel's day has that. So the cut is at the last moment but one that the model learned from.
    """
    trained_on = layout.training_span(sample)
    prediction = layout.facts(sample).prediction
    features = prediction.features if prediction else sample.pair.forecast.nodes
    nodes = layout.recording.nodes
    columns = [layout.clock.of_column(number) for number in features if nodes[number].rows]
    have_one_length = len({len(column) for column in columns}) == 1
    if len(trained_on) < 2 or not have_one_length:
        return
    origins = np.max(columns, axis=0)  # for each forecast, when its features are known
    if (origins[origins > NEVER] < trained_on[-2]).any():
        yield Cut.at(trained_on[-2])


def _at_an_anchor(layout: Layout, sample: Sample) -> Iterator[Cut]:
    """Yield a cut at the first scored row, if a model's forecasts read a value from that very row.

    `test.iloc[0] + predicted_changes.cumsum()` should have begun at `train.iloc[-1]`.
    """
    if not layout.facts(sample).fits:
        return
    recording = layout.recording
    first_outcome = layout.span(sample)[0]
    for node in ancestry(sample.forecast_nodes, recording.nodes).values():
        is_read_once = node.is_a_cell and recording.sites[node.site].loop is None
        if is_read_once and layout.clock.of_number(node) == first_outcome:
            yield Cut.at(first_outcome)
            return


def _after_a_filled_warm_up(layout: Layout, sample: Sample) -> Iterator[Cut]:
    """Yield a cut at an indicator's first value, if scored rows before it were given that value.

    `close.rolling(50).mean().bfill()` leaks on its first 49 rows only.
    """
    nodes = layout.recording.nodes
    for node in ancestry(sample.forecast_nodes, nodes).values():
        if not node.parents or not node.rows:
            continue
        parent = nodes[node.parents[0]]
        if parent.rows != node.rows:
            continue
        first_known = int(np.isnan(parent.values).argmin())
        first_value = parent.values[first_known]
        # A zero is more likely to come from `fillna(0)`.
        is_filled_backward = first_known > 0 and first_value != 0 and node.values[0] == first_value
        if not is_filled_backward:
            continue
        moment = layout.clock.of_column(parent.number)[first_known]
        if moment > layout.span(sample)[0]:
            yield Cut.at(moment)
            return


def _rare_changes(layout: Layout, sample: Sample) -> Ints:
    """Return the moments of the outcomes at which a position changes, if it seldom does.

    A rule that enters a few times a year may look ahead only on the bars of its entries. They are
    distinct and in order, and leave out the sample's first moment. The result is empty if the
    position changes often.
    """
    moments = layout.gather(sample.parts, layout.outcome_moments)
    positions = np.nan_to_num(layout.gather(sample.parts, layout.forecast_values))
    bar_numbers = layout.ticks.searchsorted((moments + 1) // 2)
    forecast = sample.pair.forecast
    if isinstance(forecast, Branches):
        is_change = _rare_passes(positions, bar_numbers)
    elif isinstance(forecast, Observed) and forecast.needs_to_run:
        # The line runs only while a position is held, so an entry follows a skipped bar. Starting
        # from bar -2 makes the first row an entry too.
        is_change = np.diff(bar_numbers, axis=0, prepend=-2) > 1
    else:
        is_change = _rare_position_changes(positions)
    return distinct(moments[is_change & (moments > layout.span(sample)[0])])


def _rare_passes(branch_hashes: Floats, bar_numbers: Ints) -> Flags:
    """Return the passes of a loop that went a rare way; or all, if few bars have a trade."""
    n_passes = len(branch_hashes)
    if n_passes < _SELDOM * np.ptp(bar_numbers):
        return np.ones(branch_hashes.shape, dtype=bool)
    _, inverse, counts = np.unique(branch_hashes, return_inverse=True, return_counts=True)
    occurrences = counts[inverse].reshape(branch_hashes.shape)
    return np.asarray(occurrences <= max(_SELDOM * n_passes, 1))


def _rare_position_changes(positions: Floats) -> Flags:
    """Return the cells at which positions change, or none if they change on many rows.

    If most cells hold no position, the result is the changes other than exits, however many rows
    have one.
    """
    is_change: Flags = np.diff(positions, axis=0, prepend=positions[:1]) != 0
    is_held: Flags = positions != 0
    if is_held.mean() < _SELDOM:  # mostly out of the market, so leave out the exits
        return is_change & is_held
    if is_change.any(axis=1).mean() > _SELDOM:
        return np.zeros_like(is_change)
    return is_change


def _after_missing_values(layout: Layout, span: Ints) -> Iterator[Cut]:
    """Yield, for each table of data, a cut at a value that follows missing ones within a span.

    `interpolate()` and `bfill()` leak only where values are missing. Only the first few tables are
    looked at, and values that are missing at a column's start do not count. Of several such values,
    one late in the span is taken.
    """
    for source in list(layout.recording.inputs.timings)[:_MOST_TABLES]:
        oldest_first = np.argsort(source.ticks, kind="stable")
        ticks = source.ticks[oldest_first]
        is_known = source.numbers.notna().to_numpy()[oldest_first]
        has_started = np.maximum.accumulate(is_known, axis=0)
        is_missing = has_started & ~is_known
        follows_a_missing_value = (is_missing[:-1] & is_known[1:]).any(axis=1)
        candidates = ticks[1:][follows_a_missing_value]
        closes = 2 * candidates
        candidates = candidates[(closes > span[0]) & (closes <= span[-1])]
        if len(candidates):
            yield Cut(int(candidates[int(_FIRST_CUT * len(candidates))]))


def _with_opens_and_flags(layout: Layout, sample: Sample, changes: Ints) -> Iterator[Cut]:
    """Yield cuts that also alter the data which other cuts spare, if the forecasts read any.

    A bar's open is known before its close, but too late for a position that earns the return from
    the close before. A flag, such as a promotion, is known in advance for its own row only.
    `changes` are the sample's `_rare_changes`.
    """
    if len(changes):
        cut = _cut_for_outcome(layout, sample, changes[len(changes) // 3])
    else:
        cut = _part_way_through(layout, sample, _MIDDLE)
    known = layout.recording.when_known(sample.forecast_nodes)
    if Known.AT_THE_OPEN in known and sample.pair.target is Target.RETURN:
        yield cut._replace(includes_open=True)
    if Known.AS_A_FLAG in known:
        yield cut._replace(includes_flags=True)
