"""The process that imports a script's libraries, and starts its runs.

It reads the paths and the options from its input, and writes its news to its output.
"""

import os
import pickle
import signal
import sys
from pathlib import Path

from backtest.audit.scripts.runner.protection import refuse_writes_outside
from backtest.errors import BacktestError, cause


def serve() -> None:
    refuse_writes_outside(Path(os.environ["TMPDIR"]))
    from backtest.audit.scripts.inquiry import inquire
    from backtest.audit.scripts.result import ScriptAudit

    paths, options = pickle.load(os.fdopen(0, "rb", closefd=False))
    news = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # a library may print as it loads
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the runs end too

    def tell(*message: object) -> None:
        pickle.dump(message, news)
        news.flush()

    for path in paths:
        try:
            tell(inquire(path, options, tell))
        except BacktestError as error:
            tell(error)
        except Exception as error:  # which is no fault of the script, and stops no other
            reason = f"The audit itself failed on it ({cause(error)}). Try a smaller part of it."
            tell(ScriptAudit(script=path.name, verdict="inconclusive", reasons=(reason,)))


if __name__ == "__main__":
    serve()
