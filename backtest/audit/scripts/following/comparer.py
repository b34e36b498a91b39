"""The watcher of every run after the first: it finds the cells that differ from the first run's."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from backtest.audit.scripts.following.graph import RESULT, Node
from backtest.audit.scripts.following.values import frozen, is_number, is_numeric, moved, parts_of
from backtest.audit.scripts.watching.inputs import Inputs
from backtest.audit.scripts.watching.rewriting import Place
from backtest.audit.scripts.watching.sources import Alteration
from backtest.audit.scripts.watching.watcher import OpenOperation, Watcher
from backtest.audit.tolerance import differences
from backtest.data import Flags


class Changes(NamedTuple):
    """By the numbers of the nodes. Those that are the same in both runs are left out."""

    moved: dict[int, Flags]
    lost: dict[int, Flags]
    """The cells that could not be compared, because this run lacks them."""


class Comparer(Watcher):
    def __init__(
        self, inputs: Inputs, folder: Path, nodes: Iterable[Node], change: Alteration | None
    ) -> None:
        super().__init__(inputs, folder)
        self._change, self._changes = change, Changes({}, {})
        self._numbers: list[tuple[Node, float]] = []
        self._wanted: dict[Place, list[Node]] = {}
        for node in nodes:
            self._wanted.setdefault(node.key[0], []).append(node)

    def content(self, path: Path) -> bytes | None:
        return self.inputs.content(path, self._change)

    def callee(self, site: int, function: Any) -> Any:
        super().callee(site, function)
        if self.is_watching and (place := self.steps[-1].place) in self.inputs.replies:
            return lambda *_, **__: self.inputs.reply(place)
        return function

    def finished(self, step: OpenOperation, result: Any) -> Any:
        if step.place in self.inputs.downloads:
            result = self.inputs.table(step.place, result, self._change)
        for node in self._wanted.pop(step.place, ()):
            self._compare(node, step, result)
        return result

    def _compare(self, node: Node, step: OpenOperation, result: Any) -> None:
        assert node.frozen
        slot, other = node.key[1], None
        with suppress(Exception):  # this run has a value of another kind there, or none
            if slot < RESULT:
                value = parts_of(result)[RESULT - 1 - slot]
            else:
                value = result if slot == RESULT else step.values[slot]
            value = value if is_numeric(value) else value.obj  # behind an indexer
            if is_number(value) and node.shape == (1, 1):
                self._numbers.append((node, float(value)))
                return
            other = frozen(value)
        for flags, found in zip(moved(node.frozen, other), self._changes, strict=True):
            if flags.any():
                found[node.number] = flags

    def changes(self) -> Changes:
        for node in (node for nodes in self._wanted.values() for node in nodes):
            self._changes.lost[node.number] = np.ones((1, 1), dtype=bool)
        before = np.array([n.frozen.values[0] for n, _ in self._numbers if n.frozen]).reshape(-1, 1)
        after = np.array([value for _, value in self._numbers]).reshape(-1, 1)
        every = np.ones((1, 1), dtype=bool)
        for at in np.flatnonzero(differences(before, after, np.zeros(1))):
            self._changes.moved[self._numbers[at][0].number] = every
        return self._changes
