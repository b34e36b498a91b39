"""What may have reached a score by a way that no cut can alter, or that nobody watched."""

from collections.abc import Iterator
from pathlib import Path

from backtest.audit.scripts.lineage.graph import Observed, Target, ancestry
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.operations import Kind, kind_of
from backtest.audit.scripts.readings import Readings
from backtest.audit.scripts.runner.timing import Known

_FEATURES = (Kind.WINDOW, Kind.CHANGE, Kind.FIT, Kind.AVERAGE, Kind.STATISTIC)


def ways_in(recording: Recording, readings: Readings) -> Iterator[str]:
    """A reason for each, with its remedy."""
    yield from _unaltered(recording, readings)
    yield from _ready_made(recording, readings)
    yield from _cached(recording)


def not_followed(recording: Recording) -> Iterator[str]:
    for site in recording.unwatched[:1]:
        yield (
            f"Code at {recording.location(site)} runs in another thread or process, where the "
            f"audit cannot watch it. Call it directly or through concurrent.futures, or leave it "
            f"out if no score depends on it."
        )
    for site, cause in list(recording.lapses.items())[:1]:
        yield (
            f"The audit could not follow the value at {recording.location(site)} ({cause}). That "
            f"is its own fault, and another way of writing the line may avoid it."
        )


def _unaltered(recording: Recording, readings: Readings) -> Iterator[str]:
    timings = recording.inputs.timings
    sizes = [len(readings.samples.ticks), *(len(source.ticks) for source in timings)]
    forecasts = (number for sample in readings.all_samples for number in sample.forecast_nodes)
    said = set()
    for node in ancestry(forecasts, recording.nodes).values():
        if node.site in said:
            continue
        place = recording.location(node.site)
        if node.is_loaded:
            said.add(node.site)
            yield (
                f"The model that is loaded at {place} may have been fitted on the scored rows. "
                f"Fit it in the script."
            )
        elif node.source and node.source[0] not in timings:
            is_made_up = node.source[0] in recording.inputs.made_up
            if not is_made_up and any(size / 2 < node.rows <= size for size in sizes):
                said.add(node.site)
                yield (
                    f"The table that is read at {place}, {Path(node.source[0].name).name}, has no "
                    f"dates, and so could not be altered. Give it a column of dates."
                )


def _ready_made(recording: Recording, readings: Readings) -> Iterator[str]:
    """A position that is nothing but a flag in the data."""
    for sample in readings.all_samples:
        pair = sample.pair
        if pair.target is Target.OUTCOME or not isinstance(pair.forecast, Observed):
            continue
        known = recording.when_known(pair.forecast.nodes)
        if Known.AS_A_FLAG in known and Known.AT_THE_CLOSE not in known:
            yield (
                f"The position at {recording.location(pair.site)} comes ready-made from the data, "
                f"and may know anything. Compute it in the script."
            )
            return


def _cached(recording: Recording) -> Iterator[str]:
    """Features that were read from a cache, so that the code that makes them did not run."""
    kinds = [kind_of(site.name, "") if site.is_call else None for site in recording.sites]
    if not any(kinds[at] is Kind.EXISTS for at in recording.ran):
        return
    skipped = [at for at in range(len(kinds)) if kinds[at] and at not in recording.ran]
    for writer in (at for at in skipped if kinds[at] is Kind.SAVE):
        guards = recording.sites[writer].guards
        beside = (at for at in skipped if recording.sites[at].guards == guards)
        if guards and any(kinds[at] in _FEATURES for at in beside):
            yield (
                f"The code that makes the file at {recording.location(writer)} did not run, since "
                f"the file is there. Move that file away for the audit."
            )
            return
