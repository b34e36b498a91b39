"""What the first run takes from outside, so that later runs get the same with another future."""

import io
import pickle
import random
import sys
import urllib.request
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.response import addinfourl

import numpy as np

from backtest.audit.scripts.watching.rewriting import Place
from backtest.audit.scripts.watching.sources import (
    Alteration,
    DatedTable,
    Download,
    TextFile,
    text_file,
)
from backtest.data import is_dated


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


@dataclass(eq=False)
class Inputs:
    files: dict[Path, TextFile | None] = field(default_factory=dict)
    downloads: dict[Place, Download] = field(default_factory=dict)
    made_up: set[Place] = field(default_factory=set)
    """The downloads that the script's own functions made. They count if nothing else does."""
    replies: dict[Place, bytes] = field(default_factory=dict)
    """The results of the calls that are not made again."""
    pages: dict[tuple[str, Any], tuple[bytes, Any, str, int]] = field(default_factory=dict)
    requests: int = 0
    """How often the run has gone to the network."""

    @property
    def sources(self) -> list[DatedTable]:
        """Tables that merely number their rows count only if none has dates."""
        real = [one for place, one in self.downloads.items() if place not in self.made_up]
        found = [*filter(None, self.files.values()), *real] or list(self.downloads.values())
        return [one for one in found if is_dated(one.times)] or found

    @property
    def is_made_up(self) -> bool:
        return any(self.downloads[place] in self.sources for place in self.made_up)

    def file(self, path: Path) -> TextFile | None:
        if path not in self.files:
            self.files[path] = text_file(path)
        return self.files[path]

    def content(self, path: Path, change: Alteration | None) -> bytes | None:
        source = self.files.get(path)
        return (
            source.content(path, change) if change and source and source in self.sources else None
        )

    def table(self, place: Place, value: Any, change: Alteration | None) -> Any:
        source = self.downloads[place]
        return source.table(value, change) if change and source in self.sources else value

    def keep(self, place: Place, result: object) -> None:
        """A connection cannot be kept, and so is made again."""
        with suppress(Exception):  # whatever pickling raises
            pickle.loads(kept := pickle.dumps((result, Generators.now())))
            self.replies[place] = kept

    def reply(self, place: Place) -> Any:
        result, generators = pickle.loads(self.replies[place])
        generators.restore()
        return result

    def listen(self) -> None:
        """Count requests, and keep urllib's pages, whose responses cannot be pickled."""
        fetch = urllib.request.OpenerDirector.open

        def count(event: str, _: object) -> None:
            self.requests += event in ("socket.connect", "http.client.send")

        def fetch_once(opener: Any, url: Any, data: Any = None, *args: Any, **keywords: Any) -> Any:
            key = getattr(url, "full_url", url), data or getattr(url, "data", None)
            if key not in self.pages:
                with fetch(opener, url, data, *args, **keywords) as page:
                    self.pages[key] = page.read(), page.headers, page.url, page.status
            body, *facts = self.pages[key]
            return addinfourl(io.BytesIO(body), *facts)  # type: ignore[arg-type]

        sys.addaudithook(count)
        urllib.request.OpenerDirector.open = fetch_once  # type: ignore[assignment,method-assign]
