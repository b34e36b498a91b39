"""When each column of a script's data becomes known, and so which of its cells a cut alters.

A *tick* is the time of a row, or *bar*, as an integer. A bar's open is known before the rest of
it, so time is also counted in *moments*: a bar closes at twice its tick, and opens one moment
before. A *cut* is the moment from which a run gets altered data.

Columns go by their positions in `Source.numbers`. A *measure* is a column of many values, such as
a price; an *outcome* is a column that the script forecasts.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.perturbations import Perturbation, perturb_cells
from backtest.audit.scripts.runner.columns import ColumnProfile
from backtest.audit.scripts.runner.leads import find_leads
from backtest.audit.scripts.runner.sources import NewValues, Source
from backtest.audit.scripts.values import NEVER
from backtest.data import Flags, Ints
from backtest.io.parse.names import field_of

Direction = Literal["up", "down"]

# An altered whole number must still fit into a 64-bit integer.
_LARGEST_WHOLE_NUMBER = 2.0**62


class Known(Enum):
    """When the cells of a column count as known, each within its own bar."""

    ALWAYS = auto()
    """The calendar, ids, counters, constants, most columns of words, and what the user names as
    known ahead. It is never altered."""
    AS_A_FLAG = auto()
    """A flag or a category, which a forecast may read at the row that it forecasts."""
    AT_THE_OPEN = auto()
    AT_THE_CLOSE = auto()


class Cut(NamedTuple):
    """The moment from which the data is altered."""

    tick: int
    """The first bar whose close is altered."""
    includes_open: bool = False
    """Whether the open of that bar is altered too."""
    includes_flags: bool = False
    """Whether the flags of the later bars are altered too."""

    @property
    def moment(self) -> int:
        close = 2 * self.tick
        return close - 1 if self.includes_open else close

    @classmethod
    def at(cls, moment: int) -> "Cut":
        """Return the cut that alters all that becomes known at a moment or later."""
        tick = (int(moment) + 1) // 2
        is_an_open = bool(moment % 2)
        return cls(tick, includes_open=is_an_open)


# `NEVER` is the lowest 64-bit integer. A quarter of it can be doubled, and still lies above it.
BEFORE_ALL_ROWS = Cut(NEVER // 4)
"""A cut before all times, which alters every row."""
AFTER_ALL_ROWS = Cut(-(NEVER // 4))
"""A cut after all times, which alters no row."""


class Alteration(NamedTuple):
    """How the data of one run differs from the real data."""

    cut: Cut
    direction: Direction
    strength: float
    """How far the measures move: 1 for the full distance, less for a gentler change."""
    seed: int

    def new_values(self, timing: "Timing") -> NewValues:
        return timing.altered(self)


@dataclass(frozen=True, eq=False)
class Timing:
    """When the columns of one source are known, and what they hold once they are altered."""

    source: Source
    known_ahead: Collection[str] = ()
    """The columns that the user names as always known."""
    known_later: Collection[str] = ()
    """The columns that the user names as known only at the next row."""
    outcomes: Collection[int] = ()
    """The columns that the script's outcomes come from."""
    _moved: dict[tuple[Direction, float, int], NewValues] = field(default_factory=dict, init=False)

    @cached_property
    def _profile(self) -> ColumnProfile:
        return ColumnProfile(self.source, self.outcomes)

    @property
    def measures(self) -> list[int]:
        """The columns of many values, but for those that the user names as always known."""
        return [at for at in self._profile.measures if self.known[at] is not Known.ALWAYS]

    # When each column is known

    @cached_property
    def known(self) -> list[Known]:
        """For each column, when in its bar it is known. `leads` says which bar that is."""
        return [self._when_known(at) for at in range(len(self._profile.names))]

    @cached_property
    def leads(self) -> dict[int, int]:
        """For each column that was made from later rows, how many rows later it is known."""
        return find_leads(self._profile, self.known_later)

    @property
    def assumed(self) -> list[str]:
        """The names of the flags, and of the columns that the user names as known ahead."""
        pairs = zip(self._profile.names, self.known, strict=True)
        return [name for name, when in pairs if when is Known.AS_A_FLAG or name in self.known_ahead]

    def due(self, column: int) -> Ints:
        """Return the tick at which each cell of a column is known.

        That is the tick of its own row, unless the column has a lead, which counts distinct times.
        Whether the column is known in advance is not considered here: `moments` does that.
        """
        ticks = self.source.ticks
        lead = self.leads.get(column)
        if not lead:
            return ticks
        times = self.source.distinct_ticks
        # The last cells are known only after the data ends, at ticks that are made up here.
        past_the_end = times[-1] + np.arange(1, lead + 1)
        extended = np.concatenate([times, past_the_end])
        return np.asarray(extended[times.searchsorted(ticks) + lead])

    def moments(self, column: int) -> Ints:
        """Return the moment at which each cell of a column is known.

        A flag, or a column that is always known, has no such moment. It gets `NEVER`, which is
        lower than every moment, and so means here that the cell was known all along.
        """
        when = self.known[column]
        if when in (Known.ALWAYS, Known.AS_A_FLAG):
            return np.full(len(self.source.ticks), NEVER)
        closes = 2 * self.due(column)
        return closes - 1 if when is Known.AT_THE_OPEN else closes

    def _when_known(self, at: int) -> Known:
        """Return when in its bar a column is known. The first rule that fits decides."""
        profile = self._profile
        name = profile.names[at]
        if name in self.known_ahead or at in profile.structural:
            return Known.ALWAYS
        if field_of(name) == "open":
            return Known.AT_THE_OPEN
        if at in profile.measures or at in self.leads or profile.follows_a_measure(at):
            return Known.AT_THE_CLOSE
        # What is left has few values. If the outcomes come from no measure, it is the very thing
        # that is forecast; otherwise it may only have served to pick or scale them.
        if at in self.outcomes and set(self.outcomes).isdisjoint(profile.measures):
            return Known.AT_THE_CLOSE
        return Known.ALWAYS if at in self.source.words else Known.AS_A_FLAG

    # How a cut alters them

    def altered(self, change: Alteration) -> NewValues:
        """Return the new values of the cells that an alteration changes. Missing cells stay so.

        A column that is always known has no entry, and nor has a flag unless the cut includes
        flags. Each other column has a series, possibly empty, of only the cells that are to be
        written, indexed by row position.
        """
        cut = change.cut
        new = {}
        for at, values in self.moved(change).items():
            if self.known[at] is not Known.AS_A_FLAG or cut.includes_flags:
                possible = self._kept_around_the_open(at, values, cut).to_numpy()
                rows = np.flatnonzero(self._rows_from(cut, at) & ~np.isnan(possible))
                new[at] = pd.Series(possible[rows], rows, copy=False)
        return new

    def moved(self, change: Alteration) -> NewValues:
        """Return what each cell becomes once it is altered, in the columns that ever are.

        That does not depend on the cut, so it is kept for the next alteration.
        """
        key = change.direction, change.strength, change.seed
        if key in self._moved:
            return self._moved[key]
        numbers = self.source.numbers
        measures = self._profile.measures
        pushed = perturb_cells(
            numbers.iloc[:, measures],
            self.source.ticks,
            Perturbation(change.direction),
            change.seed,
            change.strength,
        )
        moved = {}
        for at, when in enumerate(self.known):
            if when is Known.ALWAYS:
                continue
            column = numbers.iloc[:, at]
            if at in measures:
                moved[at] = pushed.iloc[:, measures.index(at)]
                if _holds_whole_numbers(column):
                    moved[at] = _rounded_away(moved[at], column)
            else:
                moved[at] = _rotated_classes(column, change.direction)
        self._moved[key] = moved
        return moved

    def _rows_from(self, cut: Cut, at: int) -> Flags:
        """Return, for each row, whether its cell in a column is late enough to be altered."""
        due = self.due(at)
        when = self.known[at]
        if when is Known.AT_THE_CLOSE or (when is Known.AT_THE_OPEN and cut.includes_open):
            return due >= cut.tick
        return due > cut.tick

    def _kept_around_the_open(
        self, at: int, values: "pd.Series[float]", cut: Cut
    ) -> "pd.Series[float]":
        """Return a column's altered values, with the bar at the cut still a possible bar.

        That bar keeps its open, so its low may not rise above the open, nor its high fall below.
        """
        field = field_of(self._profile.names[at])
        if field not in ("high", "low") or cut.includes_open:
            return values
        open_columns = [other for other, when in enumerate(self.known) if when is Known.AT_THE_OPEN]
        if len(open_columns) != 1:  # nothing tells which open is this column's
            return values
        opens = self.source.numbers.iloc[:, open_columns[0]]
        is_past_the_open = values > opens if field == "low" else values < opens
        is_at_the_cut = self.source.ticks == cut.tick
        return values.mask(is_past_the_open & is_at_the_cut, opens)


def _rotated_classes(column: "pd.Series[float]", direction: Direction) -> "pd.Series[float]":
    """Replace each class by the next lower one for "up", or by the next higher one for "down".

    The order wraps around at its ends. So with two classes or more, every cell that is not missing
    changes, and the script meets no class that it does not know.
    """
    classes = np.unique(column.dropna())
    neighbours = np.roll(classes, 1 if direction == "up" else -1)
    return column.map(dict(zip(classes, neighbours, strict=True)))


def _holds_whole_numbers(column: "pd.Series[float]") -> bool:
    return bool((column.dropna() % 1 == 0).all())


def _rounded_away(moved: "pd.Series[float]", original: "pd.Series[float]") -> "pd.Series[float]":
    """Round each value away from its original, so that even a slight change shows.

    What was positive stays at least 1.
    """
    moved = moved.clip(upper=_LARGEST_WHOLE_NUMBER)
    rounded = moved.apply(np.ceil).where(moved > original, moved.apply(np.floor))
    return rounded.mask((rounded <= 0) & (original > 0), 1)
