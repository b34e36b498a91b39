"""The *server*: a process that imports a script's libraries and starts its runs.

It reads one pickled task from its input, and writes pickled messages to its output, the last of
which is None. Until it has given up the right to write outside its folder, it must import nothing
that starts a thread.
"""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from backtest.audit.scripts.runner.protection import cache_folders, refuse_writes_outside
from backtest.errors import BacktestError, FitError

# No chart opens a window, and sets of text have the same order in every run.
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

Send = Callable[[object], None]
Task = Callable[[Path, bool, Send], None]
"""It is given a scratch folder, whether writes outside that are refused, and a way to send."""


def call_in_server(task: Task) -> Iterator[Any]:
    """Call a task in a fresh interpreter, and yield the messages that it sends.

    So neither the script nor its libraries leave a trace in this interpreter. A `BacktestError`
    that the task raises is raised here.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        with (folder / "errors").open("w+b") as errors, _start_server(folder, errors) as server:
            assert server.stdin
            assert server.stdout
            try:
                pickle.dump(task, server.stdin)
                server.stdin.flush()
                while (message := pickle.load(server.stdout)) is not None:
                    if isinstance(message, BacktestError):
                        raise message
                    yield message
            except (EOFError, BrokenPipeError):
                raise FitError(
                    f"The audit broke off ({_last_line(errors) or 'it was killed'}).",
                    "If the memory ran out, give the script less data.",
                ) from None
            finally:
                server.terminate()


def _start_server(folder: Path, errors: IO[bytes]) -> subprocess.Popen[bytes]:
    """Start an interpreter that finds the same libraries as this one, and calls `serve`."""
    # The first entry is the folder of the program that asks for the audit, and not the script's.
    folders = [os.path.abspath(entry) for entry in sys.path[1:] if entry]
    # Python's own modules come first, or a user's `signal.py` would stop the server from starting.
    import_path = os.pathsep.join([sysconfig.get_path("stdlib"), *folders])
    environment = os.environ | _ENVIRONMENT | cache_folders(folder) | {"PYTHONPATH": import_path}
    folder_of_this_package = Path(__file__).parents[3]
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _START, folder_of_this_package, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=errors,
        env=environment,
        start_new_session=sys.platform == "linux",  # so it can clean up when this one is killed
    )


def _last_line(file: IO[bytes]) -> str:
    file.seek(0)
    text = file.read().decode(errors="replace")
    return text.strip().rpartition("\n")[2]


def serve(scratch_folder: str) -> None:
    """Be the server: give up writing outside the folder, then read one task and call it."""
    folder = Path(scratch_folder)
    is_protected = refuse_writes_outside(folder)
    # A library may print as it loads. So the messages get a copy of the standard output (file
    # descriptor 1), and the original is silenced.
    messages = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the runs end too

    def send(message: object) -> None:
        pickle.dump(message, messages)
        messages.flush()

    task = pickle.load(os.fdopen(0, "rb", closefd=False))
    try:
        try:
            task(folder, is_protected, send)
        except BacktestError as error:
            send(error)
        send(None)
    except BrokenPipeError:  # the audit was killed, and will not remove its folder
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)
