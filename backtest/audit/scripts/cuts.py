"""Where to cut, with the likeliest places first."""

from collections.abc import Iterator

import numpy as np

from backtest.audit.scripts.lineage.graph import Branches, Observed, Target
from backtest.audit.scripts.rule import Judge
from backtest.audit.scripts.runner.timing import Cut, Known
from backtest.audit.scripts.samples import Samples
from backtest.audit.scripts.scores import Sample
from backtest.audit.scripts.values import NEVER
from backtest.data import Ints

# Where the cuts fall if the scored rows cannot be dated. Test rows are usually the last.
_SHARES_OF_THE_DATA = (0.97, 0.88, 0.75, 0.5, 0.2)
_SHARES_OF_THE_CHANGES = (0.5, 0.8, 0.25, 0.65, 0.35)
# A position that changes on more of its bars than this is caught at any cut.
_SELDOM = 0.25
# How many different lines of pairs get cuts of their own, at each step.
_MOST_SAMPLES = 4


def cuts_for(judge: Judge) -> Iterator[Cut]:
    """Each is chosen when it is asked for, so it knows what the earlier ones showed."""
    for cut in _candidates(judge):
        if cut not in judge.runs:
            yield cut


def _candidates(judge: Judge) -> Iterator[Cut]:
    samples = judge.samples
    dated = [sample for sample in judge.all_samples if len(samples.span(sample))]
    dated.sort(key=lambda one: (one.pair.evidence, samples.span(one)[-1], len(samples.span(one))))
    dated.reverse()

    def open_questions() -> list[Sample]:
        """One sample from each line that no cut has found a leak in."""
        unbroken = (sample for sample in dated if not judge.violations(sample))
        return list({one.pair.site: one for one in reversed(list(unbroken))}.values())[::-1][:_MOST_SAMPLES]

    for sample in dated[:1]:
        yield _at(samples, sample, samples.span(sample), 0.7)
    for sample in dated:
        if not judge.violations(sample) and not judge.is_cleared(sample):
            yield _at(samples, sample, samples.span(sample), 0.6)
    for share in _SHARES_OF_THE_DATA:
        undecided = [one for one in judge.all_samples if one not in dated and not judge.violations(one)]
        if not dated or not all(map(judge.is_cleared, undecided)):
            yield Cut(int(samples.ticks[int(share * len(samples.ticks))]))
    for sample in open_questions():
        yield from _before_the_end_of_training(samples, sample)
    for share in _SHARES_OF_THE_CHANGES:
        for sample in open_questions():
            changes = _changes(samples, sample)
            if len(changes) and not judge.violations(sample):
                yield _at(samples, sample, changes, share)
    for sample in open_questions()[:1]:
        span = samples.span(sample)
        yield from (_at(samples, sample, span, share) for share in (0.15, 0.95))
        yield from _after_a_gap(samples, span)
        yield from _with_early_news(samples, sample)
    for sample in dated:  # a chart may begin among the training rows, and end past them
        if judge.violations(sample) and samples.facts(sample).fits:
            span = samples.span(sample)
            if max(cut.moment for cut in judge.runs if cut.moment <= span[-1]) < span[-3:][0]:
                yield _at(samples, sample, span[-3:], 0)
                break


def _at(samples: Samples, sample: Sample, moments: Ints, share: float) -> Cut:
    """The cut at the first moment that the forecast for one of these outcomes may not know."""
    at = int(share * len(moments))
    if moments is samples.span(sample) and len(moments) > 1:
        at = max(at, 1)  # so that some outcome lies before the cut
    moment = int(moments[at])
    if sample.pair.target is not Target.PRICE:
        return Cut.at(moment)
    if moment % 2:  # an open
        return Cut.at(moment + 1)
    later = samples.ticks[samples.ticks > moment // 2]
    return Cut(int(later[0]), includes_open=True) if len(later) else Cut.at(moment)


def _before_the_end_of_training(samples: Samples, sample: Sample) -> Iterator[Cut]:
    """Training labels that reach into the test rows show only there.

    One row of overlap is let pass, since a split in the middle of a panel's day has that.
    """
    trained = samples.training_span(sample)
    prediction = samples.facts(sample).prediction
    features = prediction.features if prediction else sample.pair.forecast.nodes
    nodes = samples.recording.nodes
    columns = [samples.clock.of_column(number) for number in features if nodes[number].rows]
    if len(trained) > 1 and columns and len({len(column) for column in columns}) == 1:
        known = np.max(columns, axis=0)
        if (known[known > NEVER] < trained[-2]).any():
            yield Cut.at(trained[-2])


def _changes(samples: Samples, sample: Sample) -> Ints:
    """The moments of the outcomes at which a position changes, if it seldom does."""
    moments = samples.laid_out(sample.parts, samples.moments)
    values = np.nan_to_num(samples.laid_out(sample.parts, samples.forecast_values))
    forecast = sample.pair.forecast
    span = samples.span(sample)
    if isinstance(forecast, Branches):  # the passes that go a rare way
        _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
        is_change = counts[inverse].reshape(values.shape) <= max(_SELDOM * len(values), 1)
        is_change |= len(span) < _SELDOM * np.ptp(samples.ticks.searchsorted(span // 2))
    elif isinstance(forecast, Observed) and forecast.needs_to_run:  # the first of each stretch
        bars = samples.ticks.searchsorted((moments + 1) // 2)
        is_change = np.diff(bars, axis=0, prepend=-2) > 1
    else:
        is_change = np.diff(values, axis=0, prepend=values[:1]) != 0
        if is_change.any(axis=1).mean() > _SELDOM and (values != 0).mean() > _SELDOM:
            return moments[:0, 0]
        is_entry = is_change & (values != 0)
        is_change = is_entry if (values != 0).mean() < _SELDOM else is_change
    return np.unique(moments[is_change & (moments > span[0])])


def _after_a_gap(samples: Samples, span: Ints) -> Iterator[Cut]:
    """A gap that is filled from later rows shows at the first value after it, or the next."""
    for source in list(samples.recording.inputs.timings)[:_MOST_SAMPLES]:
        order = np.argsort(source.ticks, kind="stable")
        is_missing = source.numbers.isna().to_numpy()[order]
        has_begun = np.maximum.accumulate(~is_missing, axis=0)
        ends = source.ticks[order][1:][(is_missing[:-1] & has_begun[:-1] & ~is_missing[1:]).any(axis=1)]
        ends = ends[(2 * ends > span[0]) & (2 * ends <= span[-1])]
        if len(ends):
            yield Cut(int(ends[len(ends) * 3 // 4]))


def _with_early_news(samples: Samples, sample: Sample) -> Iterator[Cut]:
    """Opens and flags are known a little before their bar's close, but not long before."""
    recording = samples.recording
    roots = {root for number in set(sample.forecast_nodes) for root in recording.nodes[number].roots}
    columns = (recording.nodes[root].source for root in roots)
    timings = recording.inputs.timings
    known = {timings[source].known[at] for source, at in filter(None, columns) if source in timings}
    changes = _changes(samples, sample)
    cut = _at(samples, sample, changes if len(changes) else samples.span(sample), 0.45)
    if Known.AT_THE_OPEN in known and sample.pair.target is Target.RETURN:
        yield cut._replace(includes_open=True)
    if Known.AS_A_FLAG in known:
        yield cut._replace(includes_flags=True)
