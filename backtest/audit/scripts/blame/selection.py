"""Blame a choice that was made with later data: of assets, of rows, or of a search's winner.

A *site* is an operation in the source, given by its position in the list `sites`. A *screen* is a
value that decides which assets or rows are scored at all, such as a ranking or a filter.
"""

from collections import deque

from backtest.audit.scripts.blame.backtrace import Backtrace
from backtest.audit.scripts.blame.lines import Cause, last_assignments, sites_on_line
from backtest.audit.scripts.lineage.graph import Choice
from backtest.audit.scripts.movement import moved_screens
from backtest.audit.scripts.operations import Kind, kind_of
from backtest.audit.scripts.runner.rewriting import Site
from backtest.audit.scripts.scores import ReportedScore

# Such as `idxmax` and `nlargest`.
_PICKING = (Kind.EXTREME, Kind.RANKING)


def blame_tuning(choice: Choice, score: ReportedScore, sites: list[Site]) -> Cause:
    """Blame the lines that pick the winner, that score the candidates, and that score the winner.

    Scoring is often done inside a function. Of that operation and the calls that it is in, the one
    that stands nearest to the choice is named. The assignments to what the winner's line reads come
    last. The cause has no cut, since a search is blamed from the first run alone.
    """
    chooser = sites[choice.site]

    def distance_from_choice(site: int) -> tuple[bool, int]:
        is_in_another_cell = sites[site].cell is not chooser.cell
        return is_in_another_cell, abs(sites[site].line - chooser.line)

    blamed = [choice.site]
    if choice.search:
        candidates_scored_at = [*choice.scored_at, *choice.search.callers, choice.search.site]
        blamed.append(min(candidates_scored_at, key=distance_from_choice))
    winner = score.samples[0].pair
    winner_scored_at = min([*winner.callers, winner.site], key=distance_from_choice)
    return Cause("tuning", [*blamed, winner_scored_at, *last_assignments(sites, winner_scored_at)])


def blame_screening(trace: Backtrace) -> Cause:
    """Blame assets or rows that were picked on the whole sample, as by `mean().nlargest(3)`.

    The oldest screen that moved is blamed, after the statistic behind it if there is one. If no
    screen moved, the source is searched for the line that picked the assets.
    """
    pair = trace.pair
    screens = moved_screens(trace.layout, pair, trace.run, trace.cut)
    if not screens:  # the run held other assets, and no recorded value shows why
        scored_at = [*pair.callers[:1], pair.site]
        return Cause("whole sample", [*where_picked(trace.sites, scored_at[0]), *scored_at])

    screen = screens[0]
    statistic = trace.statistic_behind(screen) or screen
    users = [node for node in trace.nodes.values() if screen.number in (*node.parents, *node.keys)]
    sites = [statistic.site, screen.site]
    if users:
        sites.append(users[0].site)
    sites += [trace.nodes[condition].site for condition in reversed(pair.conditions)]
    sites += statistic.callers[-1:]
    return Cause("whole sample", sites)


def where_picked(sites: list[Site], used_at: int) -> list[int]:
    """Return the site that ranked or tested what a site uses, and the one that made its input.

    An asset's name is a constant, and has no recorded origin. So this searches back through the
    assignments in the source, nearest first. The list is empty if it finds no such site. The second
    site is only the nearest assignment to a variable that the first one's line reads, and is left
    out if there is none.
    """
    waiting = deque([used_at])
    seen = set()
    while waiting:
        site = waiting.popleft()
        if site in seen:
            continue
        seen.add(site)

        # `if gain > top: best = name`, inside a loop
        tests = [guard for guard in sites[site].guards if sites[guard].name == "if"]
        if tests and sites[site].assigns and sites[site].loop is not None:
            return [tests[-1], *last_assignments(sites, tests[-1])[:1]]

        # `best = gains.idxmax()`, or `[name for name in names if gains[name] > 0]`
        inputs_made_at = last_assignments(sites, site)
        operations = [sites[at].name for at in sites_on_line(sites, site)]
        if "if" in operations or any(kind_of(name, "") in _PICKING for name in operations):
            return [site, *inputs_made_at[:1]]
        waiting += inputs_made_at
    return []
