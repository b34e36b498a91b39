"""What may have reached a forecast by a way that no cut can alter."""

from collections.abc import Iterator

from backtest.audit.scripts.following import operations as ops
from backtest.audit.scripts.following.graph import Role, ancestry
from backtest.audit.scripts.judging.dating import Dates
from backtest.audit.scripts.judging.levels import NEVER
from backtest.audit.scripts.judging.rule import Judge
from backtest.audit.scripts.running import Recording

_FEATURES = ops.WINDOWS | ops.CHANGES | ops.FITS | {"shift", "mean", "transform"}


def ways_in(recording: Recording, dates: Dates, judge: Judge | None) -> Iterator[str]:
    yield from _unaltered(recording, dates)
    yield from _cached(recording)
    for sample, check in judge.checks.items() if judge else ():
        position = dates.nodes[sample.meeting.forecast.source]
        is_read = position.traits.role.max() == Role.LEVEL or position.traits.craft.max() == 0
        has_moved = (sample.forecasts(check.levels.likely) > NEVER).any()
        is_of_data = position.traits.role.max() > Role.CONSTANT
        if sample.meeting.kind == "profit" and is_read and is_of_data and not has_moved:
            yield (
                f"The position at {recording.location(sample.node.site)} comes ready-made from the "
                f"data, and may know anything. Compute it in the script."
            )
            return


def _unaltered(recording: Recording, dates: Dates) -> Iterator[str]:
    sizes = [len(dates.ticks), *(len(source.ticks) for source in dates.sources)]
    forecasts = (edge.source for sample in dates.samples for edge in sample.forecast_edges)
    for node in ancestry(forecasts, dates.nodes).values():
        if "unaltered" in node.marks and not node.is_numeric:
            yield (
                f"The model that is loaded at {recording.location(node.site)} may have been fitted "
                f"on the scored rows. Fit it in the script."
            )
        elif "unaltered" in node.marks and any(n / 2 < node.shape[0] <= n for n in sizes):
            yield (
                f"The table that is read at {recording.location(node.site)} has no dates, and so "
                f"could not be altered. Give it a column of dates."
            )


def _cached(recording: Recording) -> Iterator[str]:
    """Features that were read from a cache, so that the code that makes them did not run."""
    ran = {recording.sites[at].op for at in recording.ran}
    skipped = {at: site for at, site in enumerate(recording.sites) if at not in recording.ran}
    for at, writer in skipped.items() if ran & ops.LOOKING_FOR_FILES else ():
        beside = (site for site in skipped.values() if site.guards == writer.guards)
        if writer.op in ops.CACHING and writer.guards and any(s.op in _FEATURES for s in beside):
            yield (
                f"The code that makes the file at {recording.location(at)} did not run, since the "
                f"file is there. Move that file away for the audit."
            )
            return
