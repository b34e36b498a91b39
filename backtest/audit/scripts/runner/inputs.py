"""What the first run takes from outside, so that later runs get the same with another future."""

import io
import pickle
import random
import sys
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.response import addinfourl

import numpy as np

from backtest.audit.scripts.runner.rewriting import Place
from backtest.audit.scripts.runner.sources import ReturnedTable, Source, TextFile
from backtest.audit.scripts.runner.timing import Alteration, Timing


class Generators(NamedTuple):
    """The states of the global random generators."""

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
    """Leave the script the random numbers that it would have drawn."""
    generators = Generators.now()
    try:
        yield
    finally:
        generators.restore()


@dataclass(eq=False)
class Inputs:
    counts_draws: bool = False
    """Whether arrays of random numbers count as data."""
    files: dict[Path, TextFile] = field(default_factory=dict)
    tables: dict[Place, ReturnedTable] = field(default_factory=dict)
    made_up: list[Source] = field(default_factory=list)
    """The tables that the script itself made. They count only if nothing else does."""
    has_draws: bool = False
    timings: dict[Source, Timing] = field(default_factory=dict)
    """For the sources that are to be altered."""
    replies: dict[Place, bytes] = field(default_factory=dict)
    """The results of the calls that are not made again."""
    pages: dict[tuple[str, Any], tuple[bytes, Any, str, int]] = field(default_factory=dict)
    opened: list[tuple[Path, bool]] = field(default_factory=list)
    """Each path that Python opened, and whether for writing."""
    requests: int = 0
    """How often the run has gone to the network."""

    @property
    def sources(self) -> list[Source]:
        """Those to alter. Tables without dates count only if none has any."""
        found: list[Source] = [*self.files.values(), *self.tables.values()]
        real = [source for source in found if source not in self.made_up] or found
        return [source for source in real if source.is_dated] or real

    def content(self, path: Path, change: Alteration | None) -> bytes | None:
        source = self.files.get(path)
        if change is None or source not in self.timings:
            return None
        return source.content(path, self.timings[source].altered(change))

    def table(self, place: Place, value: Any, change: Alteration | None) -> Any:
        source = self.tables[place]
        if change is None or source not in self.timings:
            return value
        return source.table(value, self.timings[source].altered(change))

    def keep(self, place: Place, result: object) -> None:
        """A connection cannot be kept, and so is made again."""
        with suppress(Exception):  # whatever pickling raises
            kept = pickle.dumps((result, tuple(Generators.now())))
            pickle.loads(kept)
            self.replies[place] = kept

    def reply(self, place: Place) -> Any:
        result, generators = pickle.loads(self.replies[place])
        Generators(*generators).restore()
        return result

    def listen(self) -> None:
        """Count requests, and keep urllib's pages, whose responses cannot be pickled."""
        fetch = urllib.request.OpenerDirector.open

        def count(event: str, _: object) -> None:
            if event in ("socket.connect", "http.client.send"):
                self.requests += 1

        def fetch_once(opener: Any, url: Any, data: Any = None, *args: Any, **keywords: Any) -> Any:
            key = getattr(url, "full_url", url), data or getattr(url, "data", None)
            if key not in self.pages:
                with fetch(opener, url, data, *args, **keywords) as page:
                    self.pages[key] = page.read(), page.headers, page.url, page.status
            body, *facts = self.pages[key]
            return addinfourl(io.BytesIO(body), *facts)  # type: ignore[arg-type]

        sys.addaudithook(count)
        urllib.request.OpenerDirector.open = fetch_once  # type: ignore[assignment,method-assign]
