"""One run of a script, in a process of its own."""

import ast
import builtins
import importlib.machinery
import os
import random
import sys
import traceback
import webbrowser
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from backtest.audit.result import Location
from backtest.audit.scripts.following import operations as ops
from backtest.audit.scripts.following.comparer import Changes, Comparer
from backtest.audit.scripts.following.graph import Node, Shown, ancestry, signature
from backtest.audit.scripts.following.recorder import Recorder, TooLarge
from backtest.audit.scripts.watching.cells import CodeCell, cells_of
from backtest.audit.scripts.watching.inputs import Inputs
from backtest.audit.scripts.watching.rewriting import WATCHER, Rewriter, Site
from backtest.audit.scripts.watching.sources import Alteration
from backtest.audit.scripts.watching.watcher import Watcher
from backtest.errors import cause
from backtest.introspection.ownership import owner_of


class Script(NamedTuple):
    path: Path
    folder: Path
    """Where it runs."""
    seed: int
    arguments: tuple[str, ...] = ()
    named: CodeCell | None = None
    """A last cell, which names a forecast and its outcome."""


class Failure(NamedTuple):
    kind: Literal["error", "file", "prompt", "size", "time", "crash", "names", "exit"]
    cause: str = ""
    location: Location | None = None


class Recording(NamedTuple):
    sites: list[Site]
    nodes: dict[int, Node]
    """Those that something shown was made from, oldest first."""
    shown: list[Shown]
    inputs: Inputs
    lapses: dict[int, str]
    repeats: Counter[Any]
    """How often each outcome was met at each site, and each site chose between scores."""
    modules: list[str]
    """Those that libraries loaded only as they were used."""
    ran: set[int]
    """The sites that were reached."""

    def location(self, site: int) -> Location:
        return self.sites[site].cell.location(self.sites[site].line)


def record(script: Script, scratch: Path) -> Recording | Failure:
    watcher, loaded = Recorder(Inputs(), scratch), set(sys.modules)
    if failure := _run(script, watcher):
        return failure
    nodes, shown = watcher.lineage.nodes, watcher.follower.shown
    repeats = Counter(signature(node, nodes) for node in nodes if node.meeting or node.marks)
    kept = ancestry((number for one in shown for number in one.nodes), nodes)
    most = max((repeats[signature(node, nodes)] for node in nodes if node.meeting), default=0)
    for node in kept.values():  # a test on every bar is a stop or the like, and no contest
        if node.op in ops.OWN_ROW and repeats[signature(node, nodes)] > most:
            node.marks.discard("choice")
    modules = [name for name in sys.modules if not (name in loaded or name in watcher.user_modules)]
    facts = watcher.inputs, watcher.lapses, repeats, modules, set(watcher.counts)
    return Recording(watcher.sites, kept, shown, *facts)


def compare(
    script: Script, recording: Recording, change: Alteration | None, scratch: Path
) -> Changes | Failure:
    observed = (node for node in recording.nodes.values() if node.is_observed)
    watcher = Comparer(recording.inputs, scratch, observed, change)
    return _run(script, watcher) or watcher.changes()


def _run(script: Script, watcher: Watcher) -> Failure | None:
    cells = [*cells_of(script.path), *filter(None, [script.named])]
    programs = [_compiled(cell, watcher) for cell in cells]
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = str(watcher.scratch.mirror(script.path))
    sys.argv, sys.dont_write_bytecode = [main.__file__, *script.arguments], True
    sys.path[:0] = [str(script.path.parent), str(script.folder)]
    sys.meta_path.insert(0, _UserModules(watcher))
    vars(builtins).update({WATCHER: watcher, "display": _ignored, "__named__": _ignored})
    if cells and cells[0].number:
        vars(builtins).update(get_ipython=_NoShell)
    _unattended(script.seed)
    watcher.inputs.listen()
    watcher.scratch.enter(script.folder)
    for cell, program in zip(cells, programs, strict=True):
        try:
            exec(program, vars(main))
        except BaseException as error:
            if not (isinstance(error, SystemExit) and not error.code):
                return _failure(
                    error, [*cells, *(s.cell for s in watcher.sites)], cell is script.named
                )
            if script.named is None:
                break
    return None


def _compiled(cell: CodeCell, watcher: Watcher) -> CodeType:
    tree: ast.Module = Rewriter(cell, watcher.sites).rewritten(cell.tree())
    return compile(tree, cell.name, "exec", dont_inherit=True)


def _failure(error: BaseException, cells: Sequence[CodeCell], is_of_names: bool) -> Failure:
    by_name, location = {cell.name: cell for cell in cells}, None
    for frame, line in traceback.walk_tb(error.__traceback__):
        if cell := by_name.get(frame.f_code.co_filename):
            location = cell.location(line)
    kinds: dict[type, Any] = {
        FileNotFoundError: "file",
        EOFError: "prompt",
        TooLarge: "size",
        SystemExit: "exit",
    }
    kind: Any = "names" if is_of_names else kinds.get(type(error), "error")
    return Failure(kind, cause(error), location)


def _ignored(*_: object, **__: object) -> None:
    return None


class _NoShell:
    """Stands in for IPython, and runs neither magics nor shell lines."""

    def __getattr__(self, name: str) -> Any:
        return _ignored


def _unattended(seed: int) -> None:
    """Seed every generator, and let nothing be heard, seen or asked."""
    silence = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(silence, stream)
    webbrowser.open = _ignored  # type: ignore[assignment]
    if figures := sys.modules.get("matplotlib.figure"):  # drawing takes most of a short run
        figures.Figure.tight_layout = _ignored
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    seeds = random.Random(seed)
    np.random.bit_generator.randbits = seeds.getrandbits  # type: ignore[attr-defined]
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


class _UserModules:
    """Has the script's own modules rewritten too, as they are imported."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        watcher = self._watcher
        folders = [str(watcher.scratch.real(Path(os.path.abspath(at)))) for at in path or sys.path]
        if (spec := importlib.machinery.PathFinder.find_spec(name, folders)) is None:
            return None
        if not spec.origin:  # a folder without an __init__.py
            spec.submodule_search_locations = list(spec.submodule_search_locations or ())
        file = Path(spec.origin or (spec.submodule_search_locations or [""])[0])
        if owner_of({"__name__": name, "__file__": str(file)}) != "user":
            return None
        if type(spec.loader) is not importlib.machinery.SourceFileLoader:
            return spec
        watcher.user_modules.add(name)
        spec.loader.get_code = lambda _: _compiled(cells_of(file)[0], watcher)  # type: ignore[method-assign,assignment]
        spec.origin = str(watcher.scratch.mirror(file))
        return spec
