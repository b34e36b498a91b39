"""Run the benchmarks: ``uv run --group peers python -m tests.benchmarks [NAME ...]``.

Each prints ratios to a peer, or to its own inputs, that was timed in the same run.
"""

import os
import sys
from importlib import import_module

NAMES = [
    "kernel",
    "loop",
    "lookback",
    "batches",
    "scoring",
    "trading",
    "universe",
    "stops",
    "auditing",
    "scripts",
    "reading",
    "ledger",
    "cores",
    "everything",
]

if __name__ == "__main__":
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    os.environ["POLARS_MAX_THREADS"] = "1"
    for name in sys.argv[1:] or NAMES:
        module, *arguments = name.split(":")
        import_module(f"tests.benchmarks.{module}").main(*arguments)
