"""Find the scores that report the winner of a search, on the very rows that chose it.

    best = max(windows, key=lambda window: profit(window).sum())    # a *choice* among *candidates*
    print(profit(best).sum())                                       # tuned: the same rows again

Candidates are *rivals* if they are scored on the same outcomes, and a choice among rivals is a
*search*. Altered data seldom changes which rival wins, so this is decided from the first run alone.

A *pair* is a forecast and its outcome, and a *sample* is its scored rows. *Moments* are times.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from backtest.audit.scripts.lineage.graph import Branches, Choice, Node, Observed, Pair
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.samples import Layout, Part, Sample
from backtest.audit.scripts.scores import ReportedScore, ScoreFinder
from backtest.audit.scripts.values import NEVER, Cells
from backtest.data import Ints

# The best of fewer rivals than this is an ordinary comparison of models, and is not accused.
_FEWEST_RIVALS = 4
# This many of a choice's candidates are enough to tell whether they are rivals.
_CANDIDATES_LOOKED_AT = 12
# Outcomes are told apart by their last few values, since rivals lose different rows to warm-up.
_LAST_OUTCOMES_COMPARED = 3
# More than this share of the rows must be common to a score and a search. An honest score on later
# rows may share a few, as an indicator's warm-up does.
_OVERLAP = 0.5
# Searched rows that make up no more of a score than this hardly lift it.
_SLIGHT_OVERLAP = 0.1
# Up to this many scored rows may be trades, whose times differ from one candidate to the next.
_MOST_TRADES = 100


def mark_tuned_scores(recording: Recording, scores: list[ReportedScore], layout: Layout) -> None:
    """Set `tuned_by` on each score that reports a winner on the rows that chose it.

    This also fills `recording.searches`.
    """
    for score in scores:
        # `search.best_score_` is the best of many by its nature.
        best = next((pair for pair in score.pairs if pair.is_best_of_many), None)
        if best:
            score.tuned_by = Choice(best.site, best.order, search=best)

    finder = ScoreFinder(recording)
    for choice in recording.choices:
        untuned = [score for score in scores if not score.tuned_by]
        shown_later = [score for score in untuned if score.shown.order >= choice.order]
        if not shown_later:
            continue
        rivals = _find_rivals(choice, finder, layout)
        if not rivals:
            continue
        choice.search = choice.search or rivals[0].pair
        for score in _Search(choice, rivals, layout).scores_of_the_winner(shown_later):
            score.tuned_by = choice


def _find_rivals(choice: Choice, finder: ScoreFinder, layout: Layout) -> list[Sample]:
    """Return the samples of a choice's candidates, or none if too few of them are rivals.

    A choice among even two rivals is added to `recording.searches`, since a winner that changes
    with the data can explain why forecasts moved. Its `scored_at` is then set too. A library's own
    search, or its run on a grid of settings, counts however few candidates it has.
    """
    recording = layout.recording
    if choice.search:  # a library's own search, such as GridSearchCV
        recording.searches.append(choice)
        return [Sample([Part(choice.search, None)])]

    candidates = _candidates(choice, recording)
    rivals_by_outcomes: Counter[Hashable] = Counter()
    for candidate, samples in _some_distinct_candidates(candidates, finder):
        grids = [sample for sample in samples if sample.pair.is_of_a_grid]
        if grids:  # one run of a backtesting library, on a whole grid of settings
            recording.searches.append(choice)
            return grids
        latest = max(samples, key=lambda sample: sample.parts[-1].pair.order)
        # `positions.mul(returns, axis=0).sum()` scores a rival in each column of `positions`.
        n_forecasts = _forecasts_per_outcome(latest.pair)
        has_a_row_for_each = 0 < candidate.rows <= n_forecasts
        rivals_by_outcomes[_outcomes_key(latest, layout)] += (
            n_forecasts if has_a_row_for_each else 1
        )

    n_rivals = max(rivals_by_outcomes.values(), default=0)
    if n_rivals < 2:
        return []
    choice.scored_at = [candidates[0].site]
    recording.searches.append(choice)
    if n_rivals < _FEWEST_RIVALS:
        return []
    return finder.samples_behind(candidates)


def _candidates(choice: Choice, recording: Recording) -> list[Node]:
    """Return the scores that a choice was among, with a column of results taken apart."""
    candidates: list[Node] = []
    for number in choice.scores:
        score = recording.nodes[number]
        if score.is_a_cell:  # `errors[name]` stands for the results that it was looked up in
            score = recording.nodes[score.reads[0].column]
        items = _single_scores_in(score, recording)
        if not items:
            candidates.append(score)
        elif not candidates:  # one column of a table of results is enough
            candidates += items
    return list(dict.fromkeys(candidates))


def _single_scores_in(column: Node, recording: Recording) -> list[Node]:
    """Return the numbers that a column was put together from, or none if it was not.

    It looks back through sorting and cell-wise steps, as in `pd.Series(errors).sort_values()`.
    """
    while column.rows and not column.items and len(column.parents) == 1:
        parent = recording.nodes[column.parents[0]]
        keeps_the_rows = parent.rows == column.rows or column.is_copy
        if not parent.rows or not keeps_the_rows:
            break
        column = parent
    return [recording.nodes[item] for item in column.items if item >= 0]


def _some_distinct_candidates(
    candidates: list[Node], finder: ScoreFinder
) -> Iterator[tuple[Node, list[Sample]]]:
    """Yield a few evenly spaced candidates with their samples, no two of which share a pair.

    The mean and the Sharpe ratio of one strategy are thus not counted as two candidates.
    """
    step = len(candidates) // _CANDIDATES_LOOKED_AT + 1
    seen: set[Hashable] = set()
    for candidate in candidates[::step]:
        samples = finder.samples_behind([candidate])
        keys = _pair_keys(samples)
        if keys and keys.isdisjoint(seen):
            seen |= keys
            yield candidate, samples


def _pair_keys(samples: list[Sample]) -> set[Hashable]:
    """Return a key for each pair of some samples.

    A loop's pair is made anew by each `ScoreFinder`, so the loop is its key.
    """
    keys: set[Hashable] = set()
    for sample in samples:
        for pair, _ in sample.parts:
            keys.add(pair.forecast.loop if isinstance(pair.forecast, Branches) else pair)
    return keys


def _forecasts_per_outcome(pair: Pair) -> int:
    """Return how many columns of forecasts a pair has for each column of outcomes."""
    outcome = pair.outcome
    n_outcomes = 1
    if isinstance(outcome, Observed):
        if outcome.columns is not None:
            n_outcomes = len(set(outcome.columns.tolist()))
        elif isinstance(outcome.probe.value, Cells):
            n_outcomes = outcome.probe.value.values.shape[1]
    return pair.shape[1] // n_outcomes


def _outcomes_key(sample: Sample, layout: Layout) -> Hashable:
    """Return a key that is equal for samples that are scored on the same outcomes.

    For a table of outcomes, it is their last values. Otherwise it is the columns of the data that
    they come from and, for a single outcome, its time.
    """
    outcome = sample.parts[-1].pair.outcome
    cells = outcome.probe.value if isinstance(outcome, Observed) else None
    if isinstance(cells, Cells):
        known = cells.values[np.isfinite(cells.values)]
        return np.float32(known[-_LAST_OUTCOMES_COMPARED:]).tobytes()
    span = layout.span(sample)
    roots = layout.outcome_roots(sample)
    if len(span) > 1:  # a loop's trades, whose times differ between rivals
        return roots, None
    return roots, span.tobytes()


class _Search:
    """A choice among many rivals, and the rows on which it was made."""

    def __init__(self, choice: Choice, rivals: list[Sample], layout: Layout) -> None:
        self._choice = choice
        self._layout = layout
        self._first_pair = rivals[0].pair
        self._pair_keys = _pair_keys(rivals)
        self._sites = {sample.pair.site for sample in rivals}
        self._outcome_roots = layout.outcome_roots(rivals[0])
        spans = [layout.span(sample) for sample in rivals[:_CANDIDATES_LOOKED_AT]]
        self._searched_moments = np.unique(np.concatenate(spans))

    def scores_of_the_winner(self, scores: list[ReportedScore]) -> list[ReportedScore]:
        """Return the scores that single out or rerun a result of the search, on its own rows."""
        # What one line shows counts together, since a loop may print every candidate in turn.
        rivals_by_line: dict[Hashable, set[Hashable]] = defaultdict(set)
        for score in scores:
            rivals_by_line[_line_of(score)] |= _pair_keys(score.samples) & self._pair_keys

        found = []
        for score in scores:
            n_rivals_shown = len(rivals_by_line[_line_of(score)])
            if self._reports_the_winner(score, n_rivals_shown):
                found.append(score)
        return found

    def _reports_the_winner(self, score: ReportedScore, n_rivals_shown: int) -> bool:
        """Return whether a score is the winner's own from the search, or a rerun on its rows."""
        from_the_search = [one for one in score.samples if _pair_keys([one]) & self._pair_keys]
        others = [one for one in score.samples if one not in from_the_search]
        winners = [one for one in others if self._is_a_rerun(one)]
        if from_the_search and self._singles_out_the_best(score, n_rivals_shown):
            if not len(self._searched_moments):  # there are no times to compare
                return True
            winners = from_the_search + winners
        return any(_overlaps(self._layout.span(one), self._searched_moments) for one in winners)

    def _singles_out_the_best(self, score: ReportedScore, n_rivals_shown: int) -> bool:
        """Return whether a score picks from the search's results. To list them all is honest."""
        shows_at_most_half = 2 * n_rivals_shown <= len(self._pair_keys)
        if shows_at_most_half or self._first_pair.is_of_a_grid:
            return True
        # The rivals may all be columns of one pair, and then cannot be counted by their pairs.
        are_one_table = len(self._pair_keys) == 1 and not self._first_pair.folds
        shows_one = score.value is not None or self._choice.picks_one
        return are_one_table and shows_one

    def _is_a_rerun(self, sample: Sample) -> bool:
        """Return whether a sample may be the winner's, run again as in `profit(best)`."""
        if sample.pair.order <= self._choice.order:
            return False
        if not self._layout.outcome_roots(sample) & self._outcome_roots:
            return False
        # A sort or a bare maximum names no winner. Then it takes the code that scored the rivals.
        return self._choice.picks_one or sample.pair.site in self._sites


def _line_of(score: ReportedScore) -> Hashable:
    """Return a key for the operation that shows a score, and the calls that it is inside."""
    return score.shown.place[0], score.shown.callers


def _overlaps(scored: Ints, searched: Ints) -> bool:
    """Return whether a score's rows are mostly those of the search, or take in most of those.

    Both arguments are moments in ascending order. A moment counts if it lies between the other's
    first and last, since rivals trade at different times. The exception is what looks like shuffled
    test rows, which count only if they were searched themselves. It is False if either has no
    dates.
    """
    scored = scored[scored > NEVER]
    if not len(scored) or not len(searched):
        return False
    is_inside_the_search = (scored >= searched[0]) & (scored <= searched[-1])
    is_inside_the_score = (searched >= scored[0]) & (searched <= scored[-1])

    # Shuffled test rows lie between the searched ones, and are none of them.
    was_searched = np.isin(scored, searched)
    may_be_test_rows = len(searched) > len(scored) > _MOST_TRADES
    if may_be_test_rows and was_searched.mean() <= _SLIGHT_OVERLAP:
        is_inside_the_search &= was_searched

    share_searched = is_inside_the_search.mean()
    takes_in_the_search = is_inside_the_score.mean() > _OVERLAP and share_searched > _SLIGHT_OVERLAP
    return bool(share_searched > _OVERLAP or takes_in_the_search)
