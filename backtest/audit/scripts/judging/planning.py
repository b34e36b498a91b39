"""Where to cut."""

from collections.abc import Iterator

import numpy as np

from backtest.audit.scripts.following.graph import Craft
from backtest.audit.scripts.judging.dating import Dates
from backtest.audit.scripts.judging.levels import NEVER
from backtest.audit.scripts.judging.scores import Sample
from backtest.data import Ints

_SHARES = (0.02, 0.4, 0.7, 0.86, 0.95)
"""Where the cuts fall if the scored rows cannot be dated."""


def first_cuts(dates: Dates) -> list[int]:
    """The most telling first: the last time, the first that is scored, and some in between."""
    last = len(dates.ticks) - 1
    spans = [span for sample in dates.samples if len(span := _scored_times(sample, dates))]
    are_dated = len(spans) == len(dates.samples)
    spans = sorted((span for span in spans if len(span) > 2), key=lambda s: (-s[-1], -len(s)))
    if are_dated and spans:
        cuts = [last, min(int(span[0]) for span in spans)]
    else:
        spans.append(np.arange(last + 1))
        cuts = [last, *(int(share * last) for share in _SHARES)]
    main = spans[0]
    moves = min(
        (times for s in dates.samples if len(times := _moves(s, dates, main))),
        key=lambda times: times[0],
        default=main,
    )
    middle = _within(moves, 0.5)
    suspects = [*list(_suspects(dates))[-2:], *list(_fills(dates, int(main[0])))[:1]]
    cuts += [
        middle,
        middle + 1,
        *[middle - 1] * (moves is not main),
        *(cut for some in suspects for cut in some),
    ]
    for span in spans:
        if not any(span[0] < cut <= span[-1] and cut != last for cut in cuts):
            cuts.append(_within(span, 0.5))
    cuts += [
        _within(moves, share) for share in (0.2, 0.8, 0.35, 0.65)[: 4 if moves is not main else 2]
    ]
    return [cut for cut in dict.fromkeys(cuts) if 0 <= cut <= last]


def _within(times: Ints, share: float) -> int:
    return int(times[int(share * len(times))])


def _scored_times(sample: Sample, dates: Dates) -> Ints:
    """None, unless most of its outcomes can be dated."""
    times = sample.outcomes(dates.own)
    distinct = np.unique(times[times > NEVER])
    is_dated = np.mean(times > NEVER) > 0.5 and distinct[0] < len(dates.ticks) - 1
    return distinct if is_dated or len(times) == 1 else distinct[:0]


def _moves(sample: Sample, dates: Dates, within: Ints) -> Ints:
    """The first times that a position may not know when it changes, if it seldom does."""
    values, width = sample.forecast_values(dates.nodes), sample.meeting.shape[1]
    times = sample.outcomes(dates.own) + (sample.meeting.ties == "allowed")
    changes: Ints = np.unique(
        times[width:][(values[width:] != values[:-width]) & (values[width:] != 0)]
    )
    changes = changes[(changes > within[0]) & (changes < within[-1])]
    return np.asarray(changes if 2 < len(changes) < np.ptp(within) / 4 else changes[:0])


def _suspects(dates: Dates) -> Iterator[list[int]]:
    """Cuts beside the rows that seem to know too much, which may be few."""
    for sample in dates.samples:
        knows, outcome = sample.forecasts(dates.latest), sample.outcomes(dates.own)
        origin = sample.outcomes(dates.rows) if sample.is_ahead else outcome
        is_learned, is_dated = sample.forecast_craft == Craft.LEARNED, origin > NEVER
        may_tie = is_learned or sample.meeting.ties == "allowed"
        # A split in the middle of a panel's day reaches one time ahead, and is let pass.
        if len(early := origin[is_dated & (knows > origin + is_learned)]):
            yield [_within(early, 0.5) + 1]
        elif not may_tie and len(tied := outcome[is_dated & (knows == outcome)]):
            yield [_within(tied, 0.5), _within(tied, 0.5) + 1]


def _fills(dates: Dates, start: int) -> Iterator[list[int]]:
    """Cuts just after a gap that was filled, among the scored rows."""
    for node in dates.nodes.values():
        if node.filled is not None:
            times = dates.rows[node.number][1:][node.filled[:-1] & ~node.filled[1:]]
            if len(times := np.sort(times[times > start])):
                yield [_within(times, 0.75), _within(times, 0.75) + 1]
