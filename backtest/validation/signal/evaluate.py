"""`evaluate_signal`: check the arguments, audit and measure each candidate, and make the result.

A *candidate* is the signal with one combination of the grid's parameters. A *horizon* is a number
of bars. Closes are given by their positions among the prices' times.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from backtest.audit.functions.captured import CapturedData
from backtest.audit.functions.findings import Audit
from backtest.data import (
    DataLike,
    Dataset,
    TableLike,
    abbreviate,
    fingerprint,
    pluralise,
    show_time,
)
from backtest.errors import DataError, SettingsError, require_count
from backtest.models.grids import Grid
from backtest.notes import Message, Note, Option
from backtest.parallel import parallel_map, require_jobs
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.market.prices import close_or_all
from backtest.portfolio.settings import TradingSettings, Varying
from backtest.validation.auditor import captured_by
from backtest.validation.grid import candidates_of, strategy_name
from backtest.validation.signal.cross_sections import MIN_ASSETS, CrossSections, Design
from backtest.validation.signal.groups import Groups, group_numbers
from backtest.validation.signal.means import Means
from backtest.validation.signal.result import AuditOutcome, SignalEvaluation
from backtest.validation.signal.values import audited_values, ready_made_values
from backtest.validation.strategies import RuleStrategy
from backtest.validation.warm_up import WarmUp, WarmUps

_READY_MADE = "The table"
_NOT_AUDITED = Note(
    "unchecked",
    "The values came ready-made, so they were not audited here. Each is taken to have been known "
    "at its stamp; if it was not, every figure flatters.",
)


def evaluate_signal(
    signal: Callable[..., object] | TableLike,
    data: DataLike,
    *,
    grid: Grid | None = None,
    horizons: int | Iterable[int] = (1, 5, 21),
    buckets: int = 5,
    groups: Groups | None = None,
    universe: TableLike | None = None,
    kind: str = "prices",
    delisting_return: Varying | None = None,
    periods_per_year: float | None = None,
    vouch: str | Collection[str] = (),
    seed: int = 0,
    n_jobs: int = 1,
) -> SignalEvaluation:
    """Audit a signal, and measure how well it ranks the assets' later returns.

    A signal is a score for each asset at each close, such as its momentum. It is set against the
    return from that close to the one a horizon later.

    Parameters
    ----------
    signal
        ``signal(data, **params)``, which returns a frame by time and asset, or a Series by
        (time, id). NaN means no signal, and not zero. Or such a table itself, such as a vendor's
        scores or `Validation.predictions`, which cannot be audited.
    data
        What the signal gets, which holds the prices of three or more assets as for `simulate`.
    grid
        The values of each parameter, such as ``{"days": [20, 250]}``. Every combination is
        audited, and all are compared from the close at which the last has warmed up.
    horizons
        The numbers of bars over which to measure the later returns.
    buckets
        Into how many equal parts the signal sorts the assets at each close.
    groups
        A label such as the sector: a dict or a Series by asset, or a table by time and asset, in
        which a label holds until the next. Each return is then measured against its group's mean.
    universe, kind, delisting_return, periods_per_year, vouch
        As for `simulate`. Only the members of the universe at a close are ranked there.
    seed
        Seeds the audit.
    n_jobs
        How many processes share the candidates.

    Returns
    -------
    SignalEvaluation
        The `ic`, the returns of the `buckets`, their `spread` and their `turnover`.

    Raises
    ------
    LeakageError
        If the signal looks ahead.

    Notes
    -----
    An asset is ranked at a close if it has a signal and a price there. If its prices end inside a
    horizon, it earns up to the last one, and then `delisting_return`. Equal signals share their
    mean rank, and one bucket. A close is left out if it has fewer than three assets, if their
    signals are all equal, or if the longest horizon runs past the data.

    Each t rests on the cosine standard error of Lazarus, Lewis, Stock and Watson (2018), which
    allows for overlapping horizons and a persistent signal. It is scaled so that 1.96 is its 5%
    critical value, however short the record.

    Examples
    --------
    >>> import backtest as bt
    >>> import numpy as np, pandas as pd
    >>> moves = np.random.default_rng(0).normal(0, 0.01, (300, 20))
    >>> prices = pd.DataFrame(np.exp(moves.cumsum(0)), pd.bdate_range("2020", periods=300))
    >>> result = bt.evaluate_signal(lambda prices: prices.pct_change(20), prices)
    >>> result.ic[["horizon", "ic", "t"]].round(2)
       horizon    ic     t
    0        1 -0.01 -0.41
    1        5 -0.02 -0.87
    2       21 -0.02 -0.30
    """
    require_count(2, buckets=buckets)
    require_count(0, seed=seed)
    require_jobs(n_jobs)
    terms = TradingSettings(
        kind=kind,
        universe=universe,
        delisting_return=delisting_return,
        periods_per_year=periods_per_year,
        vouch=vouch,
        gaps="carry",  # to drop an asset for a gap inside the horizon would take hindsight
    )
    terms.require_vouched_among(("prices",))
    bars = Bars.of(Dataset.of(data, "The prices"), terms)
    numbers = None if groups is None else group_numbers(groups, bars)
    design = Design(bars, _sorted_horizons(horizons), int(buckets), numbers)
    _require_enough_data(design)

    if callable(signal):
        measured = _measure_function(signal, grid, design, seed, n_jobs)
    else:
        measured = _measure_table(signal, grid, design)
    return _result(measured, design, seed)


def _sorted_horizons(horizons: int | Iterable[int]) -> tuple[int, ...]:
    is_several = isinstance(horizons, Iterable) and not isinstance(horizons, str)
    listed = list(cast("Iterable[int]", horizons)) if is_several else [cast(int, horizons)]
    if not listed:
        raise SettingsError(
            "There is no horizon.", Message("Give ", Option("horizons", (1, 5, 21)), ".")
        )
    for horizon in listed:
        require_count(1, horizons=horizon)
    return tuple(sorted({int(horizon) for horizon in listed}))


def _require_enough_data(design: Design) -> None:
    n_bars, n_assets = close_or_all(design.bars.prices).shape
    if n_assets < MIN_ASSETS:
        raise DataError(
            f"A signal is judged by how it ranks {MIN_ASSETS} or more assets, and the prices hold "
            f"{n_assets}.",
            "Give a column of prices for each asset. To time one or two, use validate.",
        )
    if n_assets < design.n_buckets:
        raise DataError(
            f"{n_assets} assets cannot fill {design.n_buckets} buckets.",
            Message("Give ", Option("buckets", n_assets), " or fewer."),
        )
    if design.n_closes < 1:
        raise DataError(
            f"The prices have {pluralise(n_bars, 'bar')}, too few for a horizon of "
            f"{max(design.horizons)}.",
            Message("Shorten the ", Option("horizons"), ", or load more history."),
        )


class _Measured(NamedTuple):
    """The candidates of a signal, with the figures and the audit of each. A table has no audit."""

    name: str
    candidates: list[RuleStrategy]
    sections: list[CrossSections]
    audits: list[Audit]


def _measure_function(
    signal: Callable[..., object], grid: Grid | None, design: Design, seed: int, n_jobs: int
) -> _Measured:
    given = candidates_of(signal, grid, len(design.bars.times))
    if any(candidate.is_fitted for candidate in given):
        raise _fitted_error()
    candidates = cast("list[RuleStrategy]", given)
    run = partial(_audit_and_measure, design, captured_by(given, design.bars.data), seed)
    sections, audits = zip(*parallel_map(run, candidates, "candidates", n_jobs), strict=True)
    return _Measured(strategy_name(signal), candidates, list(sections), list(audits))


def _audit_and_measure(
    design: Design, captured: CapturedData, seed: int, candidate: RuleStrategy
) -> tuple[CrossSections, Audit]:
    values, audit = audited_values(candidate, design.bars, captured, seed)
    return design.measure(values), audit


def _measure_table(table: object, grid: Grid | None, design: Design) -> _Measured:
    if hasattr(type(table), "fit"):
        raise _fitted_error()
    if table is None:
        raise SettingsError(
            "The signal is None, as are the predictions of a strategy that makes none.",
            "Pass a function of the data, or a table of values by time and asset.",
        )
    if grid:
        raise SettingsError(
            "The signal's values are already made, so a grid cannot set their parameters.",
            "Pass the function that makes them.",
        )
    values = ready_made_values(table, design.bars)
    candidate = RuleStrategy(_READY_MADE, "default", {}, lambda _: values)
    return _Measured(_READY_MADE, [candidate], [design.measure(values)], [])


def _fitted_error() -> SettingsError:
    return SettingsError(
        "This signal has to be fitted, and would be scored on the rows that it learned from.",
        "Validate it as an EstimatorStrategy, and pass the result's predictions.",
    )


def _result(measured: _Measured, design: Design, seed: int) -> SignalEvaluation:
    sections = _on_common_closes(measured.sections, design)
    means = Means(design, measured.candidates, sections)
    ic = means.ic()
    if ic["ic"].isna().all():
        raise _nothing_to_rank_error(sections)
    strength = ic["t"] if ic["t"].notna().any() else ic["ic"]
    best_row = int(strength.abs().argmax())
    best = best_row // len(design.horizons)
    buckets = means.buckets()

    notes = [
        *_notes_on_audits(measured.audits),
        _note_on_sample(sections[best], design, has_grid=len(sections) > 1),
        *sections[best].notes,  # those of the other candidates would be much the same
        *_notes_on_undefined(ic, buckets),
    ]
    terms = design.bars.terms.settings()
    used_terms = ("kind", "universe", "delisting_return", "vouch")
    return SignalEvaluation(
        signal=measured.name,
        audit=_audit_outcome(measured.audits),
        ic=ic,
        buckets=buckets,
        spread=means.spread(),
        turnover=means.turnover(),
        best=measured.candidates[best].params,
        best_horizon=int(ic["horizon"].iloc[best_row]),
        pvalue=float(np.minimum(ic["pvalue"].iloc[best_row] * ic["t"].count(), 1)),
        _best_row=best_row,
        _ic_by_time=means.ic_by_time(),
        _audits=tuple(measured.audits),
        notes=tuple(dict.fromkeys(notes)),
        settings={
            "horizons": design.horizons,
            "buckets": design.n_buckets,
            "groups": None if design.groups is None else fingerprint(design.groups),
            **{name: terms[name] for name in used_terms if name in terms},
            "seed": seed,
            "data": design.bars.data.fingerprint,
        },
    )


def _on_common_closes(sections: list[CrossSections], design: Design) -> list[CrossSections]:
    """Cut off the closes before all the candidates have warmed up, as `sweep` does.

    One that warms up too late to be waited for is left with no close.
    """
    if len(sections) == 1:
        return sections
    firsts = [int(one.closes.min(initial=design.n_closes)) for one in sections]
    warm_ups = WarmUps.of([WarmUp(first, is_marked=True) for first in firsts])
    start, sits_out = warm_ups.compared_in(min(firsts), design.n_closes)
    starts = np.where(sits_out, design.n_closes, start)
    return [one.since(own_start) for one, own_start in zip(sections, starts, strict=True)]


def _nothing_to_rank_error(sections: Sequence[CrossSections]) -> DataError:
    if any(len(one.closes) for one in sections):
        return DataError(
            "At every close, the later returns are all equal, or equal within each group.",
            "Check the prices, and put several assets in each group.",
        )
    return DataError(
        f"No close has {MIN_ASSETS} or more assets with a price and with signals that differ, and "
        f"the longest horizon still to come.",
        Message("Check the signal's values and times, or shorten the ", Option("horizons"), "."),
    )


def _audit_outcome(audits: Sequence[Audit]) -> AuditOutcome:
    if not audits:
        return "not audited"
    return "inconclusive" if any(audit.reasons for audit in audits) else "no leak found"


def _notes_on_audits(audits: Sequence[Audit]) -> Iterator[Note]:
    if not audits:
        yield _NOT_AUDITED
        return
    function_by_reason = {reason: audit.function for audit in audits for reason in audit.reasons}
    for reason, function in function_by_reason.items():
        yield Note("unchecked", f"The audit of {function} is inconclusive. ", reason)
    if not function_by_reason:
        cuts = pluralise(sum(audit.n_cuts for audit in audits), "cut")
        yield Note(
            "method", f"No leak was found at {cuts}, with each stamp taken as a release time."
        )
    for audit in audits:
        yield from audit.caveats()


def _note_on_sample(sections: CrossSections, design: Design, *, has_grid: bool) -> Note:
    first, last = map(show_time, design.bars.times[sections.closes[[0, -1]]])
    text = (
        f"Measured at {pluralise(len(sections.closes), 'close')} from {first} to {last}, with "
        f"{sections.n_assets.mean():,.0f} assets on average."
    )
    if has_grid:
        text += " The candidates are compared after the longest warm-up."
    if design.groups is not None:
        text += " Each return is measured against the mean of its group."
    return Note("method", text)


def _notes_on_undefined(ic: pd.DataFrame, buckets: pd.DataFrame) -> Iterator[Note]:
    has_ic = ic["ic"].notna()
    if not has_ic.all():
        labels = abbreviate(ic["candidate"][~has_ic].unique())
        yield Note("undefined", f"There is no IC for {labels}: too few closes can be ranked.")
    lacks_t = has_ic & ic["t"].isna()
    if lacks_t.any():
        horizons = abbreviate(ic["horizon"][lacks_t].unique().tolist())
        yield Note("undefined", f"The record is too short for a t at the horizons {horizons}.")
    is_scored = buckets["candidate"].isin(ic["candidate"][has_ic])
    empty = buckets["bucket"][is_scored & buckets["mean_return"].isna()].unique().tolist()
    if empty:
        text = f"The signal takes too few distinct values to fill the buckets {abbreviate(empty)}."
        yield Note("undefined", text)
