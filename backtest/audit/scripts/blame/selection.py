"""Blame for assets, pairs or rows that were picked by data from after the cut."""

from collections import deque

from backtest.audit.scripts.blame.lines import Cause, assignments, on_its_line
from backtest.audit.scripts.blame.trail import Trail
from backtest.audit.scripts.movement import moved_screens
from backtest.audit.scripts.operations import Kind, kind_of
from backtest.audit.scripts.runner.rewriting import Site

_PICKING = (Kind.EXTREME, Kind.RANKING)


def of_screening(trail: Trail) -> Cause:
    pair = trail.pair
    screens = moved_screens(trail.samples, pair, trail.run, trail.violation.cut)
    if not screens:
        scored_at = [*pair.callers[:1], pair.site]
        return Cause("whole sample", [*where_picked(trail.sites, scored_at[0]), *scored_at])
    screen = screens[0]
    statistic = trail.statistic_behind(screen) or screen
    tested_at = [trail.nodes[number].site for number in reversed(pair.conditions)]
    users = (node for node in trail.nodes.values() if screen.number in (*node.parents, *node.keys))
    used_at = [node.site for node in users]
    sites = [statistic.site, screen.site, *used_at[:1], *tested_at, *statistic.callers[-1:]]
    return Cause("whole sample", sites)


def where_picked(sites: list[Site], scored_at: int) -> list[int]:
    """Names are constants, so go back through the source to a line that ranks or tests them."""
    waiting = deque([scored_at])
    seen = set()
    while waiting:
        site = waiting.popleft()
        if site in seen:
            continue
        seen.add(site)
        earlier = assignments(sites, site)
        tests = [guard for guard in sites[site].guards if sites[guard].name == "if"]
        if tests and sites[site].assigns and sites[site].loop is not None:
            return [tests[-1], *assignments(sites, tests[-1])[:1]]
        names = [sites[at].name for at in on_its_line(sites, site)]
        if "if" in names or any(kind_of(name, "") in _PICKING for name in names):
            return [site, *earlier[:1]]
        waiting += earlier
    return []
