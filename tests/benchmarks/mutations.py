"""Plant one leak at a time in a copy of the package, and check that the tests notice."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
LEAKS = {
    "a splitter trains on one row too many": (
        "splits/forward.py",
        "Windows(rows[0], rows[1])",
        "Windows(rows[0], rows[1] + 1)",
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
        "frames/copies.py",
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
        "trading/accounting.py",
        "min(lag or terms.lag, len",
        "min((lag or terms.lag) - 1, len",
        "trading",
    ),
    "a choice sees its first test bar": (
        "trading/records.py",
        "int(train.stop[fold])",
        "int(train.stop[fold]) + 1",
        "trading",
    ),
    "a choice trades one close early": (
        "trading/setup.py",
        "self.plan.test.start - 1",
        "self.plan.test.start - 2",
        "trading",
    ),
    "an audit's cut keeps the next row": (
        "leakage/timeline.py",
        'range(start, at.searchsorted(cut, side="right"))',
        'range(start, at.searchsorted(cut + 1, side="right"))',
        "leakage",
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
        assert source.count(old) == 1, f"{file} has changed; plant this leak anew"
        path.write_text(source.replace(old, new))
        command = [sys.executable, "-m", "pytest", "-x", "-n0", f"tests/{tests}"]
        return subprocess.run(command, cwd=folder, capture_output=True).returncode == 1


def main():
    for tests in {leak[-1] for leak in LEAKS.values()}:  # or every leak would seem to be caught
        assert not is_caught("errors.py", "class FitError", "class FitError", tests), tests
    for name, leak in LEAKS.items():
        print(f"{name}: {'caught' if is_caught(*leak) else 'MISSED'}", flush=True)
