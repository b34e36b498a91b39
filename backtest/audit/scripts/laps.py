"""How far into its loops a run on altered data has to go.

A forecast is free to move if its outcome lies after the *cut*, from which the data is altered. So
if all that is scored is made pass by pass, in loops over the bars, the passes long after the cut
have nothing to show, and the run can end before them. A *lap* is the number of a pass, from 0.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from backtest.audit.scripts.comparer import LastLaps
from backtest.audit.scripts.lineage.graph import Branches, Pair, Target
from backtest.audit.scripts.runner.rewriting import Place
from backtest.audit.scripts.runner.timing import BEFORE_ALL_ROWS, Cut
from backtest.audit.scripts.samples import Layout, Sample
from backtest.data import distinct

# The rule also needs some outcomes from the cut on, to see that forecasts come before them. A trade
# needs none, since it may know its own price.
_TIMES_PAST_THE_CUT = 100


def last_laps(layout: Layout, samples: list[Sample], cut: Cut) -> LastLaps | None:
    """Return, for each loop, the last pass that the rule needs at a cut. None is for a whole run.

    The passes go by the times of their outcomes, so a loop may take its bars in any order.
    """
    if cut == BEFORE_ALL_ROWS:  # such a run serves every cut
        return None
    laps: LastLaps = {}
    for sample in samples:
        pairs = [pair for pair, _ in sample.parts]
        if not all(map(_is_made_pass_by_pass, pairs)):
            return None
        moments = np.concatenate([layout.outcome_moments(pair)[:, 0] for pair in pairs])
        latest_needed = cut.moment
        if sample.pair.target is not Target.PRICE:
            times_from_the_cut = distinct(moments[moments >= cut.moment])
            latest_needed = times_from_the_cut[:_TIMES_PAST_THE_CUT].max(initial=cut.moment)
        passes = [one for pair in pairs for one in _passes_of_rows(pair)]
        for loop, lap in compress(passes, moments <= latest_needed):
            laps[loop] = max(lap, laps.get(loop, 0))
    return laps


def _is_made_pass_by_pass(pair: Pair) -> bool:
    """Return whether each row of a pair is one pass of a loop, with one outcome."""
    if isinstance(pair.forecast, Branches):
        return True
    return bool(pair.within) and pair.shape == (1, 1) and not pair.has_a_table_of_outcomes


def _passes_of_rows(pair: Pair) -> Sequence[tuple[Place, int]]:
    """Return the loop and the lap of each row of a pair that is made pass by pass."""
    forecast = pair.forecast
    if isinstance(forecast, Branches):
        return [(forecast.loop, lap) for lap in forecast.laps]
    return [(pair.within[-1].place, pair.lap)]
