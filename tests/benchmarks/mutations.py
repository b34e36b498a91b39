"""Plant one fault at a time in a copy of the package, and check that the tests notice."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
FAULTS = {
    "a splitter trains on one row too many": (
        "splits/plan.py",
        "Windows(bounds[0], bounds[1])",
        "Windows(bounds[0], bounds[1] + 1)",
        "splits",
    ),
    "a splitter ignores its gap": (
        "splits/forward.py",
        "test_start.plus(gap, -1)",
        "test_start",
        "splits",
    ),
    "the engine skips the purge": (
        "engine/planning.py",
        "if ends is not None or (notes",
        "if False and (notes",
        "engine",
    ),
    "the purge keeps one row too many": (
        "splits/purged.py",
        "axis.positions[plan.test.start], side",
        "axis.positions[plan.test.start] + 1, side",
        "splits",
    ),
    "the loop reuses one model": (
        "engine/loop.py",
        "model = fresh(task.model)\n                        task.fit",
        "model = task.model\n                        task.fit",
        "engine",
    ),
    "a fold's rows are a view of the whole table": (
        "data/copies.py",
        'values[run].copy(order="F")',
        "values[run]",
        "engine",
    ),
    "the kernel centres on the global mean": (
        "linear/gram.py",
        "np.median(recent, axis=1)",
        "np.full(len(recent), y.mean())",
        "linear",
    ),
    "inner folds are not purged": (
        "selection/tuned.py",
        "outer.label_ends(problem.axis)",
        "problem.axis.positions",
        "selection",
    ),
    "weights earn their own bar": (
        "portfolio/fills.py",
        "(orders, cash, lag)",
        "(orders, cash, lag - 1)",
        "portfolio",
    ),
    "a choice sees its first test bar": (
        "validation/choice.py",
        "[], train.stop, np.empty",
        "[], train.stop + 1, np.empty",
        "validation",
    ),
    "a choice trades one close early": (
        "validation/schedule.py",
        "slice(int(starts[fold]) - 1, int(stop))",
        "slice(int(starts[fold]) - 2, int(stop) - 1)",
        "validation",
    ),
    "an audit's cut keeps the next row": (
        "data/dataset.py",
        'range(start, at.searchsorted(cut, side="right"))',
        'range(start, at.searchsorted(cut + 1, side="right"))',
        "audit/functions",
    ),
    "a cut that fails counts as clean": (
        "audit/functions/search.py",
        '(cut.outcome == "failed" and at >= first)',
        "False",
        "audit/functions",
    ),
    "the probability of overfitting is inverted": (
        "stats/overfitting.py",
        "(lead < 0).sum()",
        "(lead > 0).sum()",
        "stats",
    ),
    "validate reports its complement": (
        "validation/evidence.py",
        "pbo = probability_from_sums",
        "pbo = 1 - probability_from_sums",
        "validation",
    ),
    "SPA ignores the benchmark": (
        "validation/evidence.py",
        "spa_sums(hedged(excess))",
        "spa_sums(excess)",
        "validation",
    ),
    "a quantile sees the next error": (
        "engine/running.py",
        "errors.horizon[wanted], origins,",
        "errors.horizon[wanted], origins + 1,",
        "engine",
    ),
    "a trade pays the next close's cost": (
        "portfolio/rates.py",
        "np.vstack([at_closes[:1], at_closes[:-1]])",
        "at_closes",
        "portfolio",
    ),
    "a window confirms any cut": (
        "audit/functions/windows.py",
        "self._agreed(other, cut, _COMPARED) >= _COMPARED",
        "True",
        "validation",
    ),
    "a forecast may move with its outcome": (
        "audit/scripts/rule.py",
        "return bool(self.early.any() or self.tied.any())",
        "return bool(self.early.any())",
        "audit/scripts",
    ),
    "a cut spares its own bar": (
        "audit/scripts/runner/timing.py",
        "is_later |= due == change.cut.tick",
        "pass",
        "audit/scripts",
    ),
    "a squared residual is no score": (
        "audit/scripts/lineage/tables.py",
        "if residuals and (drops_the_sign or is_squared):",
        "if False:",
        "audit/scripts",
    ),
    "blame names the last value that looks ahead": (
        "audit/scripts/blame/trail.py",
        "first_tainted(steps, self.inputs, self._looks_ahead)",
        "steps[-1:]",
        "audit/scripts",
    ),
    "a thread passes unwatched": (
        "audit/scripts/unchecked.py",
        "recording.unwatched[:1]",
        "()",
        "audit/scripts",
    ),
}


def is_caught(file, old, new, tests):
    with tempfile.TemporaryDirectory() as folder:
        for name in ("backtest", "tests"):
            shutil.copytree(
                ROOT / name, Path(folder) / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        shutil.copy(ROOT / "pyproject.toml", folder)
        path = Path(folder) / "backtest" / file
        source = path.read_text()
        assert source.count(old) == 1, f"{file} has changed; plant this fault anew"
        path.write_text(source.replace(old, new))
        command = [sys.executable, "-m", "pytest", "-x", "-n0", "-m", "", f"tests/{tests}"]
        return subprocess.run(command, cwd=folder, capture_output=True).returncode == 1


def main():
    for tests in {fault[-1] for fault in FAULTS.values()}:  # or every fault would seem caught
        assert not is_caught("errors.py", "class FitError", "class FitError", tests), tests
    missed = 0
    for name, fault in FAULTS.items():
        caught = is_caught(*fault)
        missed += not caught
        print(f"{name}: {'caught' if caught else 'MISSED'}", flush=True)
    if missed:
        sys.exit(f"The tests missed {missed} of {len(FAULTS)} faults.")
