"""A cause of a leak, and the lines around it that a reader would look at next."""

from collections.abc import Collection
from typing import NamedTuple

from backtest.audit.scripts.kinds import LeakKind
from backtest.audit.scripts.runner.rewriting import Site
from backtest.audit.scripts.runner.timing import Cut


class Cause(NamedTuple):
    kind: LeakKind
    sites: list[int]
    """The likeliest first."""
    cut: Cut | None = None
    earliest: int | None = None
    """The tick of the first outcome whose forecast moved, if that lies before the cut."""
    column: object = None
    is_traced: bool = True
    """False if forecasts moved far back, although no value was seen to look ahead."""


def on_its_line(sites: list[Site], site: int) -> list[int]:
    line = sites[site].line
    cell = sites[site].cell
    return [at for at, other in enumerate(sites) if other.line == line and other.cell is cell]


def assignments(sites: list[Site], site: int, names: Collection[str | None] = ()) -> list[int]:
    """The sites above that last assigned some variables, or all that a site's line reads."""
    beside = on_its_line(sites, site)
    wanted = set(names)
    if not names:
        for other in (sites[at] for at in beside):
            wanted.update(other.variables[:1] if other.assigns else other.variables)
    wanted.discard(None)
    found = []
    for at in reversed(range(beside[0])):
        if sites[at].assigns and (assigned := wanted & set(sites[at].variables[1:])):
            wanted -= assigned
            found.append(at)
    return found


def history(sites: list[Site], site: int, name: str | None) -> list[int]:
    """The sites that made a variable, and the table that it came from, and so on back."""
    found = []
    while name and (assigned := assignments(sites, site, [name])):
        site = assigned[0]
        found.append(site)
        # What the line's first operation starts from, as `table` in `table[columns].values`.
        operations = (sites[at] for at in on_its_line(sites, site) if at > site)
        names = [one for operation in operations for one in operation.variables if one]
        names = [one for one in names if assignments(sites, site, [one])]
        targets = sites[site].variables[1:]
        # In `X_train, X_test, y_train, y_test = split(X, y)`, each half has its own operand.
        is_a_split = len(targets) == 4 and len(names) > 1
        name = names[targets.index(name) // 2 if is_a_split else 0] if names else None
    return found


def passed_as(sites: list[Site], site: int, keywords: Collection[str]) -> list[int]:
    """The sites that made the variables which a call is given under some keywords."""
    call = sites[site]
    given = zip(call.keywords, call.variables, strict=False)
    names = [name for keyword, name in given if keyword in keywords and name]
    return assignments(sites, site, names) if names else []
