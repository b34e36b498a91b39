"""Pick the entries that open trades: the first, the first to start once that has ended, and so on.

Where a trade ends is found for many entries at once, but which entries matter is known only one
trade after another. If flags stay set for long stretches, few of them do. So chains of trades are
followed side by side, from evenly spaced entries. A chain stops when it comes to an entry that has
been seen, which is usually soon, since trades from nearby entries tend to end on the same bar. The
true chain is among them, as it is the one from the first entry.
"""

from collections.abc import Callable

import numpy as np

from backtest.data import Ints, distinct

# A batch of so many entries outweighs the fixed cost of numpy, and still fits in the CPU cache.
_BATCH = 8192
# If trades pass over fewer entries than this, it is quicker to take all the entries in their order
# than to leap about among the many that the chains would reach.
_MIN_MEAN_STEP = 4
_UNSEEN = -1


def chain_of(n_entries: int, follow: Callable[[Ints], Ints]) -> Ints:
    """Return the positions of entry 0, of the entry that follows it, and so on to the end.

    `follow` gives the next entry after each of some sorted ones: a later one, or `n_entries` if
    there is none. It is asked about each entry of the result, and about none twice.
    """
    following = _follow_chains(n_entries, follow)
    next_entry = following.data  # a memoryview gives plain integers, which makes the loop fast
    visited = []
    entry = 0
    while entry < n_entries:
        visited.append(entry)
        entry = next_entry[entry]
    return np.array(visited, dtype=int)


def _follow_chains(n_entries: int, follow: Callable[[Ints], Ints]) -> Ints:
    """Return the entry that follows each, or `_UNSEEN` for some that are not on the true chain."""
    spacing = n_entries // _BATCH
    if spacing <= 1:
        return follow(np.arange(n_entries))

    following = np.full(n_entries + 1, _UNSEEN)
    following[n_entries] = n_entries  # so that a chain stops at the end
    heads: Ints = np.arange(0, n_entries, spacing)
    reached = follow(heads)
    following[heads] = reached
    if (reached - heads).mean() >= _MIN_MEAN_STEP:
        # Chains may never meet, as when all trades last equally long. So give up on them once
        # they have taken twice the batches that all the entries would.
        for _ in range(2 * spacing):
            heads = distinct(reached[following[reached] == _UNSEEN])
            if not len(heads):
                return following
            reached = follow(heads)
            following[heads] = reached

    unseen = np.flatnonzero(following == _UNSEEN)
    for first in range(0, len(unseen), _BATCH):
        batch = unseen[first : first + _BATCH]
        following[batch] = follow(batch)
    return following
