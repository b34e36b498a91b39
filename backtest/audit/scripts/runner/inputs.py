"""What a script's first run takes from outside, kept so that later runs get the same.

A *source* is a table that the script takes in. Later runs get it with its later rows altered, and
make no download or query again. A *place* is one execution of one operation in the script.
"""

import io
import pickle
import random
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.response import addinfourl

import numpy as np
import pandas as pd

from backtest.audit.scripts.runner.parsed import ParsedFile
from backtest.audit.scripts.runner.rewriting import Place, Site
from backtest.audit.scripts.runner.sources import NewValues, ReturnedTable, Source, TextFile
from backtest.audit.scripts.runner.timing import Timing


class Change(Protocol):
    """How the data of a later run differs from the real data."""

    def new_values(self, timing: Timing) -> NewValues: ...


class Generators(NamedTuple):
    """The states of the global random generators of Python and of numpy."""

    python: Any
    numpy: Any

    @classmethod
    def now(cls) -> "Generators":
        return cls(random.getstate(), np.random.get_state())  # noqa: NPY002

    def restore(self) -> None:
        random.setstate(self.python)
        np.random.set_state(self.numpy)  # noqa: NPY002


@contextmanager
def keeping_generators() -> Iterator[None]:
    """Undo any random draws made inside, so that the script gets the numbers it would have got."""
    generators = Generators.now()
    try:
        yield
    finally:
        generators.restore()


class _Page(NamedTuple):
    """A response that urllib has fetched."""

    body: bytes
    headers: Message
    url: str
    status: int


class _Fetch(NamedTuple):
    """A download or a query that the first run has made, and whose result is kept."""

    site: Site
    pickled: bytes
    is_a_request: bool
    """Whether it was seen to go to the network. Compiled code can do so unseen."""


@dataclass(eq=False)
class Inputs:
    """All that a script has taken in. The first run fills it, and later runs are served from it."""

    counts_draws: bool = False
    """Whether arrays of random numbers count as data."""
    files: dict[Path, TextFile] = field(default_factory=dict)
    parsed: dict[Path, ParsedFile] = field(default_factory=dict)
    """What `read_csv` has made of some of those files."""
    tables: dict[Place, ReturnedTable] = field(default_factory=dict)
    """The sources that came as results, by the place of the operation that returned them."""
    made_up: list[Source] = field(default_factory=list)
    """The tables that the script itself made. They count only if nothing else does."""
    has_draws: bool = False
    """Whether the script drew an array of random numbers that is long enough to be its data."""
    timings: dict[Source, Timing] = field(default_factory=dict)
    """When the columns are known, for each source that is to be altered."""
    replies: dict[Place, bytes] = field(default_factory=dict)
    """The pickled results of the calls that are not made again."""
    pages: dict[tuple[str, Any], _Page] = field(default_factory=dict)
    """What urllib has fetched, by the address and the data that was sent."""
    opened: list[tuple[Path, bool]] = field(default_factory=list)
    """Each path that Python opened, and whether for writing: in order, and with repeats."""
    requests: int = 0
    """The connections opened plus the HTTP sends. One download may add several."""
    fetches: dict[Place, _Fetch] = field(default_factory=dict)
    """Those of the `replies` that come from no file, in order."""
    _earlier_fetches: list[_Fetch] = field(default_factory=list)

    @property
    def sources(self) -> list[Source]:
        """The sources to alter, with the files first.

        Made-up tables count only if nothing came from outside. Of the sources that then count,
        those without dates are left out if any has dates.
        """
        found: list[Source] = [*self.files.values(), *self.tables.values()]
        from_outside = [source for source in found if source not in self.made_up]
        candidates = from_outside or found
        dated = [source for source in candidates if source.is_dated]
        return dated or candidates

    def content(self, path: Path, change: Change | None) -> bytes | None:
        """Return the altered bytes of a file, or None if it is to stay as it is.

        It stays so if `change` is None, or if it is no source that has a timing.
        """
        source = self.files.get(path)
        if change is None or source not in self.timings:
            return None
        return source.content(path, change.new_values(self.timings[source]))

    def parsed_table(self, path: Path, change: Change | None) -> pd.DataFrame | None:
        """Return what `read_csv` would make of a file's `content`, or None if it has to read it."""
        source = self.files.get(path)
        if change is None or source not in self.timings:
            return self.parsed[path].table({})
        return self.parsed[path].table(change.new_values(self.timings[source]))

    def table(self, place: Place, value: Any, change: Change | None) -> Any:
        """Return an altered copy of `value`, the table that this run got at a place.

        `value` itself is returned if `change` is None, or if the place's source has no timing.
        """
        source = self.tables[place]
        if change is None or source not in self.timings:
            return value
        return source.table(value, change.new_values(self.timings[source]))

    def keep(self, place: Place, result: object) -> None:
        """Keep a call's result for `reply`, with the state that it left the random generators in.

        A result that does not survive pickling, such as a connection, is not kept. Later runs then
        make that call again.
        """
        with suppress(Exception):  # whatever pickling raises
            # A plain tuple, since a module of the script's may hide this package from pickle.
            generators = tuple(Generators.now())
            pickled = pickle.dumps((result, generators))
            pickle.loads(pickled)
            self.replies[place] = pickled

    def keep_fetched(self, site: Site, place: Place, result: object, is_a_request: bool) -> None:
        """Do as `keep` does for a download or a query, and keep it for edited copies too."""
        self.keep(place, result)
        if place in self.replies:
            self.fetches.setdefault(place, _Fetch(site, self.replies[place], is_a_request))

    def reply(self, place: Place) -> Any:
        """Return a copy of a kept result, and set the random generators as the call left them."""
        return _replayed(self.replies[place])

    def take_over_fetches(self, original: "Inputs") -> None:
        """Serve the first run of an edited copy with what the script itself has fetched."""
        self.pages = dict(original.pages)
        self._earlier_fetches = list(original.fetches.values())

    def fetched_earlier(self, site: Site) -> Callable[..., Any] | None:
        """Return a stand-in for a call that the unedited script made too, or else None.

        An edit renumbers the sites, so a call goes by how it is written, and by its turn.
        """
        for at, fetch in enumerate(self._earlier_fetches):
            if _outline(fetch.site) == _outline(site):
                return partial(self._replay_fetch, self._earlier_fetches.pop(at))
        return None

    def _replay_fetch(self, fetch: _Fetch, /, *_: object, **__: object) -> Any:
        if fetch.is_a_request:
            self.requests += 1
        return _replayed(fetch.pickled)

    def keep_pages(self) -> None:
        """From now on, let urllib fetch each page only once in this process.

        `keep` cannot serve for urllib, whose responses cannot be pickled. A fetch that raises is
        not kept, and so is made again.
        """
        fetch = urllib.request.OpenerDirector.open

        def fetch_once(opener: Any, url: Any, data: Any = None, *args: Any, **keywords: Any) -> Any:
            # `url` is either text or a `Request`, which holds the address and the data.
            address = getattr(url, "full_url", url)
            sent = data or getattr(url, "data", None)
            if (address, sent) not in self.pages:
                with fetch(opener, url, data, *args, **keywords) as response:
                    page = _Page(response.read(), response.headers, response.url, response.status)
                    self.pages[address, sent] = page
            page = self.pages[address, sent]
            return addinfourl(io.BytesIO(page.body), page.headers, page.url, page.status)

        urllib.request.OpenerDirector.open = fetch_once  # type: ignore[assignment,method-assign]


def _replayed(pickled: bytes) -> Any:
    result, generators = pickle.loads(pickled)
    Generators(*generators).restore()
    return result


def _outline(call: Site) -> tuple[object, ...]:
    """Return what tells a call from the others in its cell, wherever an edit has moved it."""
    return call.cell.name, call.name, call.variables, call.keywords, call.literals
