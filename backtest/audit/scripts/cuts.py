"""Where to cut, with the likeliest places first."""

from collections.abc import Iterator

import numpy as np

from backtest.audit.scripts.lineage.graph import Branches, Observed, Target, ancestry
from backtest.audit.scripts.readings import Readings
from backtest.audit.scripts.runner.timing import Cut, Known
from backtest.audit.scripts.samples import Samples
from backtest.audit.scripts.scores import Sample
from backtest.audit.scripts.values import NEVER
from backtest.data import Flags, Ints

# Each of these is a share of the way through some times.
# The first cut is late, so that most scored rows lie before it and can show a far-reaching leak.
_FIRST_CUT = 0.7
_EARLY_AND_LATE = (0.15, 0.95)
# Where the cuts fall if the scored rows cannot be dated. Test rows are usually the last.
_THROUGH_THE_DATA = (0.97, 0.88, 0.75, 0.5, 0.2)
_THROUGH_THE_CHANGES = (0.5, 0.8, 0.25, 0.65, 0.35)
# A position that changes on more of its bars than this is caught at any cut.
_SELDOM = 0.25
# How many different sites of pairs get cuts of their own, at each step.
_MOST_SITES = 4
_LAST_ROWS = 3


def cuts_for(readings: Readings) -> Iterator[Cut]:
    """Each is chosen when it is asked for, so it knows what the earlier ones showed."""
    return (cut for cut in _candidates(readings) if cut not in readings.runs)


def _candidates(readings: Readings) -> Iterator[Cut]:
    samples = readings.samples

    def importance(sample: Sample) -> tuple[int, int, int]:
        span = samples.span(sample)
        return sample.pair.evidence, span[-1], len(span)

    def is_unread(sample: Sample) -> bool:
        return not readings.violations(sample) and not readings.is_cleared(sample)

    def unbroken() -> list[Sample]:
        """One sample from each site at which no cut has found a leak."""
        by_site: dict[int, Sample] = {}
        for sample in dated:
            if not readings.violations(sample):
                by_site.setdefault(sample.pair.site, sample)
        return list(by_site.values())[:_MOST_SITES]

    dated = [sample for sample in readings.all_samples if len(samples.span(sample))]
    undated = [sample for sample in readings.all_samples if not len(samples.span(sample))]
    dated.sort(key=importance, reverse=True)

    # One cut for each sample, unless another's has served it.
    for sample in filter(is_unread, dated):
        yield _within(samples, sample, _FIRST_CUT)
    for share in _THROUGH_THE_DATA:
        if not dated or any(map(is_unread, undated)):
            yield Cut(int(samples.ticks[int(share * len(samples.ticks))]))
    # A chart of a model may begin among its training rows, and end past them.
    for sample in [one for one in dated if readings.violations(one) and samples.facts(one).fits][
        :1
    ]:
        yield _at(samples, sample, samples.span(sample)[-_LAST_ROWS:][0])
    # Then the places where a leak on a few rows would show.
    for sample in unbroken():
        yield from _before_the_end_of_training(samples, sample)
        yield from _at_an_anchor(samples, sample)
        yield from _after_a_filled_warm_up(samples, sample)
    for share in _THROUGH_THE_CHANGES:
        for sample in unbroken():
            if len(changes := _changes(samples, sample)):
                yield _at(samples, sample, changes[int(share * len(changes))])
    for sample in unbroken()[:1]:
        yield from _with_early_news(samples, sample)
        yield from _after_a_gap(samples, samples.span(sample))
        yield from (_within(samples, sample, share) for share in _EARLY_AND_LATE)


def _within(samples: Samples, sample: Sample, share: float) -> Cut:
    """Never at the first of several outcomes, so that some lie before the cut."""
    span = samples.span(sample)
    at = max(int(share * len(span)), min(1, len(span) - 1))
    return _at(samples, sample, span[at])


def _at(samples: Samples, sample: Sample, moment: int) -> Cut:
    """The cut at the first moment that the forecast for an outcome may not know."""
    cut = Cut.at(moment)
    if sample.pair.target is not Target.PRICE:
        return cut
    if cut.includes_open:
        return cut._replace(includes_open=False)
    later = samples.ticks[samples.ticks > cut.tick]
    return Cut(int(later[0]), includes_open=True) if len(later) else cut


def _before_the_end_of_training(samples: Samples, sample: Sample) -> Iterator[Cut]:
    """Training labels that reach into the test rows show only there.

    One row of overlap is let pass, since a split in the middle of a panel's day has that.
    """
    trained = samples.training_span(sample)
    prediction = samples.facts(sample).prediction
    features = prediction.features if prediction else sample.pair.forecast.nodes
    nodes = samples.recording.nodes
    columns = [samples.clock.of_column(number) for number in features if nodes[number].rows]
    if len(trained) > 1 and len({len(column) for column in columns}) == 1:
        origins = np.max(columns, axis=0)
        if (origins[origins > NEVER] < trained[-2]).any():
            yield Cut.at(trained[-2])


def _at_an_anchor(samples: Samples, sample: Sample) -> Iterator[Cut]:
    """Forecasts of changes are added to a last value, which may be one of the scored rows."""
    recording = samples.recording
    first = samples.span(sample)[0]
    for node in ancestry(sample.forecast_nodes, recording.nodes).values():
        is_read_once = node.is_a_cell and recording.sites[node.site].loop is None
        if is_read_once and samples.facts(sample).fits and samples.clock.of_number(node) == first:
            yield Cut.at(first)
            return


def _after_a_filled_warm_up(samples: Samples, sample: Sample) -> Iterator[Cut]:
    """A backward fill gives an indicator's first value to the rows before it."""
    nodes = samples.recording.nodes
    for node in ancestry(sample.forecast_nodes, nodes).values():
        parent = nodes[node.parents[0]] if node.parents else None
        if parent is None or not node.rows or parent.rows != node.rows:
            continue
        first = int(np.isnan(parent.values).argmin())
        if first and node.values[0] == parent.values[first] != 0:
            moment = samples.clock.of_column(parent.number)[first]
            if moment > samples.span(sample)[0]:
                yield Cut.at(moment)
                return


def _changes(samples: Samples, sample: Sample) -> Ints:
    """The moments of the outcomes at which a position changes, if it seldom does."""
    moments = samples.laid_out(sample.parts, samples.moments)
    values = np.nan_to_num(samples.laid_out(sample.parts, samples.forecast_values))
    forecast = sample.pair.forecast
    bars = samples.ticks.searchsorted((moments + 1) // 2)
    is_change: Flags
    if isinstance(forecast, Branches):  # the passes that go a rare way, or all if trades are rare
        _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
        is_change = counts[inverse].reshape(values.shape) <= max(_SELDOM * len(values), 1)
        is_change |= len(values) < _SELDOM * np.ptp(bars)
    elif isinstance(forecast, Observed) and forecast.needs_to_run:  # the first of each stretch
        is_change = np.diff(bars, axis=0, prepend=-2) > 1
    else:
        is_change = np.diff(values, axis=0, prepend=values[:1]) != 0
        is_held = values != 0
        if is_held.mean() < _SELDOM:
            is_change &= is_held
        elif is_change.any(axis=1).mean() > _SELDOM:
            is_change[:] = False
    return np.unique(moments[is_change & (moments > samples.span(sample)[0])])


def _after_a_gap(samples: Samples, span: Ints) -> Iterator[Cut]:
    """A gap that is filled from later rows shows at the first value after it."""
    for source in list(samples.recording.inputs.timings)[:_MOST_SITES]:
        order = np.argsort(source.ticks, kind="stable")
        is_known = source.numbers.notna().to_numpy()[order]
        is_in_a_gap = np.maximum.accumulate(is_known, axis=0) & ~is_known
        ends = source.ticks[order][1:][(is_in_a_gap[:-1] & is_known[1:]).any(axis=1)]
        ends = ends[(2 * ends > span[0]) & (2 * ends <= span[-1])]
        if len(ends):
            yield Cut(int(ends[int(_FIRST_CUT * len(ends))]))


def _with_early_news(samples: Samples, sample: Sample) -> Iterator[Cut]:
    """Opens and flags are known a little before their bar's close, but not long before."""
    known = samples.recording.when_known(sample.forecast_nodes)
    changes = _changes(samples, sample)
    cut = _within(samples, sample, 0.5)
    if len(changes):
        cut = _at(samples, sample, changes[len(changes) // 3])
    if Known.AT_THE_OPEN in known and sample.pair.target is Target.RETURN:
        yield cut._replace(includes_open=True)
    if Known.AS_A_FLAG in known:
        yield cut._replace(includes_flags=True)
