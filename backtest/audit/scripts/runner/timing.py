"""When each column of the data becomes known, and so which of its cells a cut alters."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.perturbations import Perturbation, pushed_apart
from backtest.audit.scripts.runner.sources import NewValues, Source
from backtest.audit.scripts.values import NEVER
from backtest.data import Array, Flags, Floats, Ints, wall_clock
from backtest.io.parse.names import field_of

Direction = Literal["up", "down"]

# A flag or a category has at most this many values.
_FEW_VALUES = 20
# A relation between two columns is taken as a rule if it holds for this share of the rows.
_NEARLY_ALWAYS = 0.98
# A category has no order. One that rises this steadily with a measurement is itself a quantity.
_QUANTITY_CORRELATION = 0.5
# No honest column correlates this much with the coming changes of another.
_FORETOLD = 0.5
# That can be told only from data that is this many horizons long.
_FEWEST_HORIZONS = 50
# The horizons that labels are commonly made for, in rows.
_HORIZONS = (*range(1, 11), 12, 14, 15, 20, 21, 22, 24, 28, 30, 60, 63)
# The comparisons of columns look at no more than this, so that they cost nothing on a large file.
_MOST_ROWS = 2000
_MOST_COLUMNS = 60
_MOST_PAIRED_COLUMNS = 8
_DATE_PARTS = ("year", "month", "day", "day_of_week", "day_of_year", "hour", "minute")


class Known(Enum):
    ALWAYS = auto()
    """The calendar, ids, and what the user names as known ahead."""
    AS_A_FLAG = auto()
    """A flag or a category, which a forecast may read at the row that it forecasts."""
    AT_THE_OPEN = auto()
    AT_THE_CLOSE = auto()


class Cut(NamedTuple):
    """The moment from which the data is altered.

    Moments count in half bars: a bar's close is at twice its tick, and its open one before.
    """

    tick: int
    includes_open: bool = False
    """Whether the open of that bar is altered too."""
    includes_flags: bool = False
    """Whether the flags of the later bars are altered too."""

    @property
    def moment(self) -> int:
        return 2 * self.tick - self.includes_open

    @classmethod
    def at(cls, moment: int) -> "Cut":
        return cls((int(moment) + 1) // 2, includes_open=bool(moment % 2))


EVERYTHING = Cut(NEVER // 4)
NOTHING = Cut(-(NEVER // 4))


class Alteration(NamedTuple):
    cut: Cut
    direction: Direction
    strength: float
    seed: int


@dataclass(frozen=True, eq=False)
class Timing:
    """For one source.

    `outcomes` holds the positions of the columns that the script's outcomes come from.
    """

    source: Source
    known_ahead: Collection[str] = ()
    known_later: Collection[str] = ()
    outcomes: Collection[int] = ()

    @cached_property
    def known(self) -> list[Known]:
        return [self._when_known(at) for at in range(len(self._names))]

    @property
    def assumed(self) -> list[str]:
        """The names of the columns that are taken as known in advance."""
        pairs = zip(self._names, self.known, strict=True)
        return [name for name, when in pairs if when is Known.AS_A_FLAG or name in self.known_ahead]

    def due(self, column: int) -> Ints:
        """The tick at which each cell of a column is known."""
        if not (lead := self.leads.get(column)):
            return self.source.ticks
        times = np.unique(self.source.ticks)
        later = np.r_[times, times[-1] + np.arange(1, lead + 1)]
        return np.asarray(later[times.searchsorted(self.source.ticks) + lead])

    def moments(self, column: int) -> Ints:
        """The moment at which each cell of a column is known. `NEVER` if it always is."""
        known = self.known[column]
        if known in (Known.ALWAYS, Known.AS_A_FLAG):
            return np.full(len(self.source.ticks), NEVER)
        return 2 * self.due(column) - (known is Known.AT_THE_OPEN)

    def altered(self, change: Alteration) -> NewValues:
        numbers = self.source.numbers
        future = Perturbation(change.direction)
        measures = numbers.iloc[:, self._varied]
        moved = pushed_apart(measures, self.source.ticks, future, change.seed, change.strength)
        new = {}
        for at, when in enumerate(self.known):
            if when is Known.ALWAYS or (when is Known.AS_A_FLAG and not change.cut.includes_flags):
                continue
            column = numbers.iloc[:, at]
            if at not in self._varied:
                classes = np.unique(column.dropna())
                others = np.roll(classes, 1 if change.direction == "up" else -1)
                values = column.map(dict(zip(classes, others, strict=True)))
            else:
                values = moved.iloc[:, self._varied.index(at)]
                if (column.dropna() % 1 == 0).all():
                    values = _whole(values, column)
            due = self.due(at)
            is_later = due > change.cut.tick
            is_open = when is Known.AT_THE_OPEN
            if when is Known.AT_THE_CLOSE or (is_open and change.cut.includes_open):
                is_later |= due == change.cut.tick
            new[at] = self._around_the_open(at, values, change.cut)[is_later].dropna()
        return new

    def _around_the_open(self, at: int, values: "pd.Series[float]", cut: Cut) -> "pd.Series[float]":
        """The bar at the cut keeps its open, so its low stays below that and its high above."""
        field = field_of(self._names[at])
        opens = [other for other, when in enumerate(self.known) if when is Known.AT_THE_OPEN]
        if field not in ("high", "low") or len(opens) != 1 or cut.includes_open:
            return values
        kept = self.source.numbers.iloc[:, opens[0]]
        is_past_the_open = values > kept if field == "low" else values < kept
        return values.mask(is_past_the_open & (self.source.ticks == cut.tick), kept)

    def _when_known(self, at: int) -> Known:
        name = self._names[at]
        if name in self.known_ahead or at in self._fixed:
            return Known.ALWAYS
        if field_of(name) == "open":
            return Known.AT_THE_OPEN
        if at in self._varied or at in self.leads or self._follows_a_measure(at):
            return Known.AT_THE_CLOSE
        is_only_outcome = at in self.outcomes and not set(self.outcomes) & set(self._varied)
        if is_only_outcome:
            return Known.AT_THE_CLOSE
        return Known.ALWAYS if at in self.source.words else Known.AS_A_FLAG

    @cached_property
    def _names(self) -> list[str]:
        return [str(name) for name in self.source.numbers.columns]

    @cached_property
    def _varied(self) -> list[int]:
        """The columns that take too many values to be flags or categories."""
        few = min(_FEW_VALUES, len(self.source.ticks) // 4)
        counts = self.source.numbers.nunique().tolist()
        varied = [at for at, count in enumerate(counts) if count > few]
        return [at for at in varied if at not in self._fixed and at not in self.source.words]

    @cached_property
    def _fixed(self) -> set[int]:
        """The columns that only count the rows, repeat the calendar, or tell series apart."""
        fixed = set()
        for at, (_, column) in enumerate(self.source.numbers.items()):
            values = column.to_numpy()
            is_outcome = at in self.outcomes and len(self.outcomes) == 1
            is_structural = _counts(values, self._order) or self._is_of_the_calendar(column)
            if column.nunique() < 2 or is_structural or (self._is_an_id(values) and not is_outcome):
                fixed.add(at)
        return fixed

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(self.source.ticks, kind="stable")

    @cached_property
    def _date_parts(self) -> list[Ints]:
        if not self.source.is_dated:
            return []
        times = pd.DatetimeIndex(wall_clock(self.source.times))
        parts = [getattr(times, part) for part in _DATE_PARTS]
        parts.append(times.isocalendar()["week"])
        return [np.asarray(part, dtype=np.int64) for part in parts]

    def _is_of_the_calendar(self, column: "pd.Series[float]") -> bool:
        """Whether a part of the date fixes it, as the month fixes a seasonal sine."""
        n_values = column.nunique()
        for part in self._date_parts:
            if n_values > np.ptp(part) + 1:
                continue
            is_the_part = np.ptp(column.to_numpy() - part) == 0
            recurs = len(np.unique(self.source.ticks)) >= 2 * len(np.unique(part))
            if is_the_part or (recurs and column.groupby(part).nunique().max() == 1):
                return True
        return False

    def _is_an_id(self, values: Floats) -> bool:
        """Whether it stays the same within each series of a panel."""
        ticks = self.source.ticks
        per_time = len(ticks) / len(np.unique(ticks))
        if per_time < 1.5:
            return False
        advances = np.diff(ticks) > 0
        if advances.mean() > 0.5:  # the file has one series after another
            return bool((values[1:] == values[:-1])[advances].mean() > 0.995)
        times = np.unique(ticks)
        for time in times[1 :: len(times) // 5 + 1]:
            now = values[ticks == time]
            before = values[ticks == times[times.searchsorted(time) - 1]]
            is_a_key = len(np.unique(now)) == len(now) and np.isin(now, before).mean() > 0.8
            if not (is_a_key or np.array_equal(now, before, equal_nan=True)):
                return False
        return True

    @cached_property
    def _sample(self) -> pd.DataFrame:
        """Rows of which each follows the one above it in time, wherever the file has such."""
        ticks = self.source.ticks
        is_by_series = (np.diff(ticks) > 0).mean() > 0.5
        rows = np.arange(len(ticks))
        if not is_by_series:  # then take the first series at each time
            rows = np.unique(ticks, return_index=True)[1]
        sample = self.source.numbers.iloc[rows[-_MOST_ROWS:]].reset_index(drop=True)
        return sample.set_axis(range(sample.shape[1]), axis=1)

    def _follows_a_measure(self, at: int) -> bool:
        """Whether a column of few values is another column's news in a coarser form."""
        classes = self._sample[at]
        has_order = classes.nunique() > 2 and at not in self.source.words
        for measure in self._measures():
            if _is_split_by(classes, measure):
                return True
            if has_order and abs(classes.rank().corr(measure.rank())) > _QUANTITY_CORRELATION:
                return True
        return False

    def _measures(self) -> Iterator["pd.Series[float]"]:
        columns = [self._sample[at] for at in self._varied[:_MOST_COLUMNS]]
        for column in columns:
            yield from (column, column.diff(), column / column.shift())
        for first, second in combinations(columns[:_MOST_PAIRED_COLUMNS], 2):
            yield from (first - second, first / second)

    @cached_property
    def leads(self) -> dict[int, int]:
        """For each column that holds a later outcome, how many rows later that is."""
        names = self._names
        leads = {at: 1 for at, name in enumerate(names) if name in self.known_later}
        free = [at for at in range(len(names)) if at not in self._fixed]
        labels = [at for at in free if not field_of(names[at])]
        labels = sorted(labels, key=lambda at: at not in self.outcomes)[:_MOST_COLUMNS]
        bases = sorted(self._varied, key=lambda at: not field_of(names[at]))[:_MOST_COLUMNS]
        if not labels or not bases:
            return leads
        table = self._sample[labels].to_numpy()
        base = self._sample[bases].to_numpy()
        # A column may equal a later one because that one is a lag. Only an outcome, or a copy of
        # a later price, is taken to be the one that is out of its time.
        is_outcome = np.array([at in self.outcomes for at in labels])
        is_price = np.array([bool(field_of(names[at])) for at in bases])
        may_lead = is_outcome[:, None] | is_price[None, :]
        is_a_feature = np.array([at not in self.outcomes for at in bases])
        with np.errstate(all="ignore"):
            horizons = _copied_from_later(table, base, may_lead)
            foretold = _foretold(table, base[:, is_a_feature]) * is_outcome
        for label, horizon in zip(labels, np.where(horizons, horizons, foretold), strict=True):
            if horizon:
                leads[label] = int(horizon)
        # A column that gives such an outcome away is known no sooner.
        for label in [at for at in leads if at in self.outcomes]:
            for at in (at for at in bases if at not in leads and not field_of(names[at])):
                if self._gives_away(self._sample[at], label):
                    leads[at] = leads[label]
        return leads

    def _gives_away(self, column: "pd.Series[float]", label: int) -> bool:
        """Whether a label is a column's class, or the newest term of its moving sum."""
        outcomes = self._sample[label]
        if label not in self._varied:
            return _is_split_by(outcomes, column)
        steps = _standardised(column.diff().to_frame().to_numpy())
        changes = np.column_stack([outcomes.diff(rows) for rows in _HORIZONS])
        now = _correlations(steps, changes).max()
        # A sum that ends a row sooner is honest, and on smooth data nearly as close.
        return bool(now > max(_NEARLY_ALWAYS, _correlations(steps, _shifted(changes, 1)).max()))


def _copied_from_later(table: Floats, base: Floats, may_lead: Flags) -> Ints:
    """For each column, the nearest horizon at which it is a later value or move of a base; or 0."""
    found = np.zeros(table.shape[1], dtype=int)
    levels = _standardised(table)
    steps = _standardised(table - _shifted(table, 1))
    for horizon in reversed(_HORIZONS):
        later = _shifted(base, -horizon)
        change = later - base
        matches = _correlations(steps, later - _shifted(later, 1)) > _NEARLY_ALWAYS
        matches |= _correlations(levels, later > 0) > _NEARLY_ALWAYS
        matches &= may_lead
        for move in (change, change / base, np.sign(change), change > 0):
            matches |= _correlations(levels, move) > _NEARLY_ALWAYS
        found[matches.any(axis=1)] = horizon
    return found


def _foretold(labels: Floats, features: Floats) -> Ints:
    """A file may lack the price behind its label, which still tells how the features will move."""
    horizons = np.array(
        [one for one in _HORIZONS if one == 1 or one * _FEWEST_HORIZONS <= len(labels)]
    )
    levels = _standardised(labels)

    def strongest(rows: int) -> Floats:
        moves = features - _shifted(features, rows)
        return np.asarray(_correlations(levels, moves).max(axis=1, initial=0))

    ahead = np.array([strongest(-horizon) for horizon in horizons])
    behind = np.array([strongest(horizon) for horizon in horizons])
    is_foretold = ahead.max(axis=0) > np.maximum(_FORETOLD, 2 * behind.max(axis=0))
    return np.where(is_foretold, horizons[ahead.argmax(axis=0)], 0)


def _shifted(values: Floats, rows: int) -> Floats:
    """As pandas' `shift`."""
    shifted = np.roll(values, rows, axis=0)
    shifted[slice(rows) if rows > 0 else slice(rows, None)] = np.nan
    return shifted


def _counts(values: Floats, order: Ints) -> bool:
    """Whether it numbers the rows or the times."""
    if not (values % 1 == 0).all():
        return False
    rises = any((np.diff(rows) >= 0).all() for rows in (values, values[::-1], values[order]))
    return rises and np.unique(np.diff(np.unique(values))).size <= 2


def _whole(moved: "pd.Series[float]", original: "pd.Series[float]") -> "pd.Series[float]":
    """Whole numbers, rounded away from where they were so that even a slight change shows."""
    moved = moved.clip(upper=2.0**62)
    rounded = moved.apply(np.ceil).where(moved > original, moved.apply(np.floor))
    return rounded.mask((rounded <= 0) & (original > 0), 1)


def _is_split_by(classes: "pd.Series[float]", measure: "pd.Series[float]") -> bool:
    """Whether each class has a range of the measure to itself."""
    table = pd.DataFrame({"class": classes, "measure": measure}).dropna().sort_values("measure")
    counts = table["class"].value_counts()
    outside_the_largest = len(table) - counts.max() if len(counts) else 0
    if outside_the_largest < _FEW_VALUES // 2:
        return False
    switches = (table["class"].diff().iloc[1:] != 0).sum()
    return bool(switches - (len(counts) - 1) <= 2 * (1 - _NEARLY_ALWAYS) * outside_the_largest)


def _correlations(standardised: Floats, others: Array) -> Floats:
    """For each pair of columns, without its sign. Near 1, only units or rounding differ."""
    return np.abs(standardised.T @ _standardised(others))


def _standardised(values: Array) -> Floats:
    """Columns with a mean of 0 and a length of 1, in which a gap counts as the mean."""
    is_known = np.isfinite(values)
    known = np.where(is_known, values, 0.0)
    centred = (known - known.sum(axis=0) / np.maximum(is_known.sum(axis=0), 1)) * is_known
    return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=0), np.finfo(float).tiny))
