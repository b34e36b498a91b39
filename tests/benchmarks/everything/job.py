"""What a job is, and how it is measured."""

import ctypes
import gc
import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

GROWTH = 10
MOST_GROWTH = 12
# A job runs again, up to this many times in all, while it has taken fewer seconds than this.
MOST_ROUNDS = 7
SECONDS_FOR_ROUNDS = 1.5
# Below this many megabytes, memory says more of caches and chunk sizes than of growth.
LEAST_MEGABYTES = 5.0


class Work(NamedTuple):
    """Calls without arguments. If there is a peer, both return the numbers that must agree."""

    ours: Callable
    theirs: Callable | None = None
    tolerance: float | None = 1e-7
    """How far they may differ, as a share of the largest. None if the peer does only a part."""


@dataclass(frozen=True)
class Job:
    name: str
    make: Callable
    """Takes a size and a folder to write in, and returns the `Work`, or just our call."""
    size: int
    peer: str = ""
    target: float | None = None
    """The most that it may take, in times the peer's time."""
    is_quadratic: bool = False
    """Whether the job itself is, as a fit on all the past in each of ever more folds is."""
    needs: str = ""
    """A package without which it cannot run."""


class Command:
    """A process, as a call. It keeps the peak memory of the largest process that it started."""

    def __init__(self, *arguments, folder):
        self.arguments = list(map(str, arguments))
        self.folder = folder
        self.megabytes = 0.0

    def __call__(self):
        process = subprocess.Popen(self.arguments, cwd=self.folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode == 0, self.arguments
        self.megabytes = usage.ru_maxrss / 1e3


class Measurement(NamedTuple):
    """Each list has an item for the usual size, and one for the large size."""

    job: Job
    seconds: list
    megabytes: list
    ratios: list
    """In times the peer's time. It is empty without a peer."""

    @property
    def growth(self):
        """Of the time, and of the memory."""
        memory = self.megabytes[1] / max(self.megabytes[0], LEAST_MEGABYTES)
        return self.seconds[1] / self.seconds[0], memory

    @property
    def grows_too_fast(self):
        return max(self.growth) > MOST_GROWTH and not self.job.is_quadratic

    @property
    def misses_target(self):
        return self.job.target is not None and max(self.ratios) > self.job.target

    def __str__(self):
        text = "{}: {:.3f} s, {:.3f} s; grows {:.1f}, memory {:.1f}".format(
            self.job.name, *self.seconds, *self.growth
        )
        if self.job.is_quadratic:
            text += " (quadratic)"
        if self.ratios:
            text += "; {:.2f}, {:.2f} times {}".format(*self.ratios, self.job.peer)
        if self.job.target is not None:
            text += f" (target {self.job.target:g}: {'MISSED' if self.misses_target else 'met'})"
        return text


def measure(job, folder):
    measurement = Measurement(job, [], [], [])
    for size in (job.size, GROWTH * job.size):
        own_folder = folder / str(size)
        own_folder.mkdir()
        work = job.make(size, own_folder)
        if not isinstance(work, Work):
            work = Work(work)
        sides = [work.ours] if work.theirs is None else [work.ours, work.theirs]
        if size == job.size:  # imports and compilers are left out
            for side in sides:
                side()
        held_before = _reset_peak()
        first_round = [_timed(work.ours)]
        added = _megabytes("VmHWM") - held_before
        first_round += map(_timed, sides[1:])
        first_times, answers = zip(*first_round, strict=True)
        seconds = _least_times(sides, first_times)
        if work.theirs is not None:
            _require_equal(*answers, work.tolerance)
            measurement.ratios.append(seconds[0] / seconds[1])
        measurement.seconds.append(seconds[0])
        is_command = isinstance(work.ours, Command)
        measurement.megabytes.append(work.ours.megabytes if is_command else added)
    return measurement


def _reset_peak():
    """Hand free memory back to Linux, start its peak anew, and return the megabytes still held."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _megabytes("VmRSS")


def _megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    [line] = [line for line in lines if line.startswith(field)]
    return int(line.split()[1]) / 1e3


def _least_times(sides, first_times):
    """Return each call's least time. They take turns, so that other load hits all alike."""
    rounds = [first_times]
    while len(rounds) < MOST_ROUNDS and np.sum(rounds) < SECONDS_FOR_ROUNDS:
        rounds.append([_timed(side)[0] for side in sides])
    return np.min(rounds, axis=0)


def _timed(call):
    start = _cpu_seconds()
    answer = call()
    return _cpu_seconds() - start, answer


def _cpu_seconds():
    """Of this process, and of the children that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _require_equal(ours, theirs, tolerance):
    if tolerance is not None:
        theirs = np.ravel(theirs).astype(float)
        margin = tolerance * np.nanmax(np.abs(theirs))
        np.testing.assert_allclose(np.ravel(ours).astype(float), theirs, rtol=0, atol=margin)
