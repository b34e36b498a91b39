"""Walk a function forward. Its weights are computed once, and the audit vouches for them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from backtest.data import Data
from backtest.leakage.audit import examine, require_no_leak
from backtest.leakage.comparison import Reference
from backtest.leakage.findings import Audit
from backtest.leakage.outside import Outside
from backtest.parallel import each
from backtest.trading.candidates import Candidate
from backtest.trading.records import Record, best_of, record_of, traded_assets, training_scores
from backtest.trading.setup import Setup
from backtest.trading.stitching import Piece, Walk, stitch
from backtest.trading.targets import Targets, as_traded, targets_of

_CUTS = 32


def walk_rules(setup: Setup, candidates: list[Candidate], outside: Outside, n_jobs: int) -> Walk:
    probed = each(partial(_probe, setup, outside), candidates, "candidates", n_jobs)
    records, plan = [record for record, _ in probed], setup.plan
    assets = traded_assets(setup, records)
    scores = training_scores(setup, assets, records, range(len(plan)))
    chosen = best_of(scores)
    distinct = list(dict.fromkeys(chosen.tolist()))
    picks = [candidates[at] for at in distinct]
    audits = each(partial(_audit, setup, outside), picks, "audits", n_jobs)
    pieces: dict[int, Piece] = {}
    for at in distinct:  # computed again, because the weights of a whole grid would fill the memory
        targets = _run(setup, candidates[at])[1]
        pieces |= {
            fold: Piece.of(targets, setup, fold) for fold in np.flatnonzero(chosen == at).tolist()
        }
    warm = max((record.warm for record in records if record.warm < plan.test.start[0]), default=0)
    return Walk(
        targets=stitch(setup, assets, [pieces[fold] for fold in range(len(plan))]),
        chosen=chosen,
        scores=scores,
        returns=np.array([record.net for record in records]).T,
        hindsight=slice(max(warm, assets.first_bar), int(plan.test.stop[-1])),
        audits=audits + [audit for _, audit in probed if audit],
        notes=[],
    )


def _run(setup: Setup, candidate: Candidate) -> tuple[Data, Targets]:
    with candidate.blamed():
        weights = candidate.weights(setup.timeline.until(setup.timeline.last))
        return weights, targets_of(weights, setup.market)


def _probe(setup: Setup, outside: Outside, candidate: Candidate) -> tuple[Record, Audit | None]:
    """Run a candidate on all the data, and at two cuts. A difference gets the full audit."""
    (weights, targets), market = _run(setup, candidate), setup.market
    subject = setup.subject(candidate.weights, candidate.name, setup.timeline)
    full = subject.output(as_traded(weights, market, len(market.times)), setup.timeline.last)
    cuts = map(Reference(subject, full).cut, _telling_cuts(targets, setup))
    shown = [cut.position for cut in cuts if cut and cut.changes]
    return record_of(targets, market), _audit(setup, outside, candidate, shown) if shown else None


def _telling_cuts(targets: Targets, setup: Setup) -> list[int]:
    """A close at which a position has just been taken, and one at which it has just been left."""
    size = np.abs(targets.weights[:-1]).sum(axis=1)
    change = np.diff(size, prepend=0.0)
    kinds = [np.flatnonzero(flags) for flags in (change > 0, change < 0, size >= 0)]
    middles = [int(setup.cuts[rows[len(rows) // 2]]) for rows in kinds if len(rows)]
    return list(dict.fromkeys(middles[:2]))


def _audit(setup: Setup, outside: Outside, candidate: Candidate, also: Sequence[int] = ()) -> Audit:
    subject = setup.subject(candidate.weights, candidate.name, setup.timeline)
    result = examine(subject, _CUTS, setup.seed, outside=outside, also=also)
    require_no_leak(result)
    return result
