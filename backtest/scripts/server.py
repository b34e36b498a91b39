"""The process that imports a script's libraries, and starts its runs.

It reads the paths and the request from its input, and writes its news to its output.
"""

import os
import pickle
import signal
import sys

from backtest.errors import BacktestError
from backtest.scripts.inquiry import inquire


def serve() -> None:
    paths, request = pickle.load(sys.stdin.buffer)
    news = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # a library may print as it loads
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the runs end too

    def tell(*message: object) -> None:
        pickle.dump(message, news)
        news.flush()

    for path in paths:
        try:
            tell(inquire(path, request, tell))
        except BacktestError as error:
            tell(error)


if __name__ == "__main__":
    serve()
