"""Which scores report the winner of a search, on the very rows that chose it.

Altered data seldom changes which candidate wins, so this rule does not wait for it to.
"""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from backtest.audit.scripts.lineage.graph import Choice, Node, Observed, Pair
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.samples import Samples
from backtest.audit.scripts.scores import Finder, ReportedScore, Sample
from backtest.audit.scripts.values import NEVER, Cells
from backtest.data import Ints

MANY_RIVALS = 4
"""The best of fewer candidates than this is a comparison, and no search."""
# This many of a choice's scores are enough to tell whether they are rivals.
_RIVALS_LOOKED_AT = 12
# A later score may share a few rows with the search, as an indicator's warm-up does.
_OVERLAP = 0.5
# Searched rows that make up less of a score than this hardly lift it.
_SLIGHT_OVERLAP = 0.1
# Fewer scored rows than this may be trades, whose times differ from one candidate to the next.
_MANY_ROWS = 100


def mark_tuned_scores(recording: Recording, scores: list[ReportedScore], samples: Samples) -> None:
    finder = Finder(recording)
    for score in scores:
        best = next((pair for pair in score.pairs if pair.is_best_of_many), None)
        if best:
            score.tuned_by = Choice(best.site, best.order, search=best)
    for choice in recording.choices:
        later = [
            score for score in scores if score.shown.order >= choice.order and not score.tuned_by
        ]
        rivals = _rivals(choice, recording, finder, samples) if later else []
        if not rivals:
            continue
        choice.search = choice.search or rivals[0].pair
        for score in _reporting_the_winner(choice, rivals, later, samples):
            score.tuned_by = choice


def _rivals(choice: Choice, recording: Recording, finder: Finder, samples: Samples) -> list[Sample]:
    """The samples of all the candidates, if many of them were scored on the same outcomes."""
    if choice.search:
        recording.searches.append(choice)
        return [Sample([(choice.search, None)])]
    candidates = _candidates([recording.nodes[number] for number in choice.scores], recording)
    outcomes: Counter[Hashable] = Counter()
    taken: set[Hashable] = set()
    for candidate in candidates[:: len(candidates) // _RIVALS_LOOKED_AT + 1]:
        its_samples = finder.samples_behind([candidate])
        its_pairs = _keys(its_samples)
        if not its_pairs or its_pairs & taken:
            continue
        if grids := [sample for sample in its_samples if sample.pair.is_of_a_grid]:
            recording.searches.append(choice)
            return grids
        taken |= its_pairs
        last = max(its_samples, key=lambda sample: sample.parts[-1][0].order)
        is_a_table_of_results = 0 < candidate.rows <= _width(last.pair)
        outcomes[_fingerprint(last, samples)] += _width(last.pair) if is_a_table_of_results else 1
    n_rivals = max(outcomes.values(), default=0)
    if n_rivals < 2:
        return []
    choice.scored_at = [candidates[0].site]
    recording.searches.append(choice)
    return finder.samples_behind(candidates) if n_rivals >= MANY_RIVALS else []


def _candidates(scores: list[Node], recording: Recording) -> list[Node]:
    """A column that was put together from single scores stands for those."""
    found: list[Node] = []
    for node in scores:
        column = node
        while column.rows and not column.items and len(column.parents) == 1:
            parent = recording.nodes[column.parents[0]]
            if not parent.rows or (parent.rows != column.rows and not column.is_copy):
                break
            column = parent
        items = [recording.nodes[item] for item in column.items if item >= 0]
        if items and len(scores) > 1 and found:
            continue  # one column of a table of results is enough
        found += items or [node]
    return list(dict.fromkeys(found))


def _keys(samples: list[Sample]) -> set[Hashable]:
    """What tells pairs apart. Those of one loop's accounts are made anew by each walk."""
    pairs = (pair for sample in samples for pair, _ in sample.parts)
    return {getattr(pair.forecast, "loop", pair) for pair in pairs}


def _width(pair: Pair) -> int:
    """How many forecasts a pair has for each of its outcomes."""
    outcomes = getattr(pair.outcome, "probe", None)
    cells = outcomes.value if outcomes else None
    n_outcomes = cells.values.shape[1] if isinstance(cells, Cells) else 1
    if isinstance(pair.outcome, Observed) and pair.outcome.columns is not None:
        n_outcomes = len(set(pair.outcome.columns.tolist()))
    return pair.shape[1] // n_outcomes


def _fingerprint(sample: Sample, samples: Samples) -> Hashable:
    """What rivals share: the columns that their outcomes come from, and the last of those."""
    outcome = sample.parts[-1][0].outcome
    cells = outcome.probe.value if isinstance(outcome, Observed) else None
    if isinstance(cells, Cells):
        return np.float32(cells.values[np.isfinite(cells.values)][-3:]).tobytes()
    span = samples.span(sample)
    is_an_account = len(span) > 1  # whose last trade may come at any time
    return samples.outcome_roots(sample), None if is_an_account else span.tobytes()


def _reporting_the_winner(
    choice: Choice, rivals: list[Sample], scores: list[ReportedScore], samples: Samples
) -> list[ReportedScore]:
    all_keys = _keys(rivals)
    sites = {sample.pair.site for sample in rivals}
    roots = samples.outcome_roots(rivals[0])
    searched = np.unique(
        np.concatenate([samples.span(sample) for sample in rivals[:_RIVALS_LOOKED_AT]])
    )
    # What one line shows counts together, since a loop may print every candidate in turn.
    by_line: dict[Hashable, set[Hashable]] = {}
    for score in scores:
        line = score.shown.place[0], score.shown.callers
        by_line.setdefault(line, set()).update(_keys(score.samples) & all_keys)
    found = []
    for score in scores:
        shown = by_line[score.shown.place[0], score.shown.callers]
        own = [sample for sample in score.samples if _keys([sample]) & all_keys]
        others = [sample for sample in score.samples if sample not in own]
        is_the_winner = score.value is not None or choice.picks_one
        is_one_of_a_table = len(all_keys) == 1 and is_the_winner and not rivals[0].pair.folds
        is_one_of_a_table |= rivals[0].pair.is_of_a_grid
        picks_from_them = bool(own) and (2 * len(shown) <= len(all_keys) or is_one_of_a_table)
        reruns = [
            sample
            for sample in others
            if sample.pair.order > choice.order and samples.outcome_roots(sample) & roots
            if choice.picks_one or sample.pair.site in sites
        ]
        scored = [*(own if picks_from_them else ()), *reruns]
        is_undated = picks_from_them and not len(searched)
        if is_undated or any(_overlaps(samples.span(sample), searched) for sample in scored):
            found.append(score)
    return found


def _overlaps(scored: Ints, searched: Ints) -> bool:
    """Whether a score's rows are mostly those of the search, or take in most of those."""
    scored = scored[scored > NEVER]
    if not len(scored) or not len(searched):
        return False
    is_inside = (scored >= searched[0]) & (scored <= searched[-1])
    is_covered = (searched >= scored[0]) & (searched <= scored[-1])
    is_shared = np.isin(scored, searched)
    # Shuffled test rows lie between the searched ones, and are none of them.
    if len(searched) > len(scored) > _MANY_ROWS and is_shared.mean() <= _SLIGHT_OVERLAP:
        is_inside &= is_shared
    takes_them_in = is_covered.mean() > _OVERLAP and is_inside.mean() > _SLIGHT_OVERLAP
    return bool(is_inside.mean() > _OVERLAP or takes_them_in)
