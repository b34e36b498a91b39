import time
import tracemalloc

import numpy as np


def best_times(*jobs, rounds=5):
    """Each job's least time. They take turns, so that other load on the machine hits all alike."""
    return np.min([[_timed(job) for job in jobs] for _ in range(rounds)], axis=0)


def _timed(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def peak_megabytes(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def faster(work, ours, peer, theirs, target):
    """Print how many times as fast we are, against the least that is wanted."""
    ratio = theirs / ours
    met = "met" if ratio >= target else "MISSED"
    print(
        f"{work}: {_shown(ours)}; {peer} {_shown(theirs)}; {ratio:,.1f} times as fast (target "
        f"{target:,}: {met})"
    )


def within(work, value, unit, limit):
    print(f"{work}: {value:,.2f} {unit} (limit {limit:,}: {'met' if value <= limit else 'MISSED'})")


def _shown(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.1f} ms"
