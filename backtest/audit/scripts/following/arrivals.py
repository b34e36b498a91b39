"""Notice what a script takes in: dated tables to alter, and other data that cannot be."""

from pathlib import Path
from typing import Any, NamedTuple

from backtest.audit.scripts.following.lineage import Lineage
from backtest.audit.scripts.following.operands import Operand, Operation
from backtest.audit.scripts.following.values import is_tabular
from backtest.audit.scripts.watching.inputs import Inputs
from backtest.audit.scripts.watching.sources import download
from backtest.introspection.fitted import learned_state
from backtest.introspection.ownership import package_of


class Effects(NamedTuple):
    """What a call did besides giving its result."""

    name: str
    files: list[tuple[Path, bool]]
    """Those that it opened, and whether for writing."""
    is_remote: bool
    is_users: bool
    may_be_skipped: bool
    """Whether later runs can do without it, given its result."""


class Arrivals:
    def __init__(self, inputs: Inputs, lineage: Lineage) -> None:
        self._inputs, self._lineage = inputs, lineage
        self._written: dict[Path, list[Operand]] = {}

    def opened(self, path: Path, writes: bool) -> None:
        if writes:
            self._written.setdefault(path, [])
        elif (
            path not in self._written and path.suffix != ".py" and "site-packages" not in path.parts
        ):
            self._inputs.file(path)

    def notice(self, action: Operation, call: Effects, result: Any) -> None:
        """Mark the operation, or give it the operands that were written to a file that it reads."""
        inputs, lineage = self._inputs, self._lineage
        for path, writes in call.files:
            if writes:
                self._written[path] = [lineage.settled(one) for one in action.given]
            elif inputs.files.get(path) or (path in self._written and not inputs.requests):
                writers = [one for one in self._written.get(path, []) if one.node]
                action.given = [*writers, *action.given]
                action.marks |= set() if writers else {"source"}
        if call.is_remote and not call.files:
            inputs.keep(action.place, result)
        is_new = is_tabular(result) or (action.op == "load" and bool(learned_state(result)))
        if action.marks or not is_new or lineage.operand(result).node:
            return
        if not any(leaf.node for leaf in lineage.leaves(*action.given, *action.returned)):
            self._take_in(action, call, result)

    def _take_in(self, action: Operation, call: Effects, result: Any) -> None:
        inputs = self._inputs
        is_read = action.op.startswith(("read_", "load")) or bool(call.files)
        is_of_tables = any(is_tabular(one.value) for one in action.given)
        is_built = package_of(action.module) in ("pandas", "polars") or is_of_tables
        if is_built and not (is_read or inputs.requests):
            return
        if source := download(call.name, result):
            inputs.downloads[action.place] = source
            if call.is_users and not (is_read or inputs.requests):
                inputs.made_up.add(action.place)
            if source in inputs.sources:
                action.marks.add("source")
            if call.may_be_skipped and action.place not in inputs.replies:
                inputs.keep(action.place, result)
        elif is_read and not call.is_users and (is_tabular(result) or not self._has_fitted()):
            action.marks.add("unaltered")

    def _has_fitted(self) -> bool:
        """If so, a model that is loaded is taken for the one that the script has just saved."""
        return bool(self._written) and any("fit" in node.marks for node in self._lineage.nodes)
