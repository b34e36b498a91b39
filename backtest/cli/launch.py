"""Start the `backtest` command, even where the user's own `backtest.py` comes first on the path.

The build copies this file to the top level, under a name that no user's module has.
"""

import sys
from pathlib import Path


def main() -> int:
    homes = [entry for entry in sys.path if Path(entry, "backtest", "cli", "launch.py").exists()]
    search_path = list(sys.path)
    sys.path[:0] = homes[:1]
    from backtest import cli

    sys.path[:] = search_path
    return cli.main()
