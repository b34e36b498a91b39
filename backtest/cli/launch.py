"""Start the `backtest` command, even where the user's own `backtest.py` comes first on the path.

The build copies this file to the top level, under a name that no user's module has.
"""

import sys
from pathlib import Path


def main() -> int:
    """Import the library with its own folder first on the path, and then run the command."""
    original_path = list(sys.path)
    for folder in original_path:
        if Path(folder, "backtest", "cli", "launch.py").exists():
            sys.path.insert(0, folder)
            break
    from backtest import cli

    sys.path[:] = original_path  # the user's code should find its modules as usual
    return cli.main()
