"""The process that imports a script's libraries and starts its runs, and how to talk to it.

It reads its task from its input, and writes its news to its output. Until it has given up the
right to write outside its folder, it must import nothing that starts a thread.
"""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from backtest.audit.scripts.runner.protection import cache_folders, refuse_writes_outside
from backtest.errors import BacktestError, FitError

_ENVIRONMENT = {
    "MPLBACKEND": "Agg",
    "PLOTLY_RENDERER": "json",
    "BOKEH_BROWSER": "none",
    "PYTHONHASHSEED": "0",
    "JOBLIB_MULTIPROCESSING": "0",  # so that joblib's workers run where they are watched
}
# This package comes first only while it loads, since the user may have a module of its name.
_START = """
import sys
sys.path.insert(0, sys.argv[1])
import backtest
del sys.path[0]
from backtest.audit.scripts.server import serve
serve(sys.argv[2])
"""


def news_of(task: Callable[..., None]) -> Iterator[Any]:
    """Call ``task(folder, is_protected, tell)`` in a fresh interpreter, and yield what it tells.

    So neither the script nor its libraries leave a trace in this one.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        search = os.pathsep.join(os.path.abspath(entry) for entry in sys.path[1:] if entry)
        environment = os.environ | _ENVIRONMENT | cache_folders(folder) | {"PYTHONPATH": search}
        home = Path(__file__).parents[3]
        with (
            (folder / "errors").open("w+b") as errors,
            subprocess.Popen(
                [sys.executable, "-P", "-c", _START, home, folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment,
                start_new_session=sys.platform == "linux",  # to clean up when this one is killed
            ) as server,
        ):
            assert server.stdin
            assert server.stdout
            try:
                pickle.dump(task, server.stdin)
                server.stdin.flush()
                while (news := pickle.load(server.stdout)) is not None:
                    if isinstance(news, BacktestError):
                        raise news
                    yield news
            except (EOFError, BrokenPipeError):
                errors.seek(0)
                last = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise FitError(
                    f"The audit broke off ({last or 'it was killed'}).",
                    "If the memory ran out, give the script less data.",
                ) from None
            finally:
                server.terminate()


def serve(name: str) -> None:
    folder = Path(name)
    is_protected = refuse_writes_outside(folder)
    news = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # a library may print as it loads
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the runs end too

    def tell(message: object) -> None:
        pickle.dump(message, news)
        news.flush()

    task = pickle.load(os.fdopen(0, "rb", closefd=False))
    try:
        try:
            task(folder, is_protected, tell)
        except BacktestError as error:
            tell(error)
        tell(None)
    except BrokenPipeError:  # the audit was killed, and will not remove its folder
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)
