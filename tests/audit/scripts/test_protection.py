"""Altered data never reaches a real file, and no run outlives its audit."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import backtest as bt
from backtest.audit.scripts import server
from tests.audit.scripts.idioms import HONEST, READ

CAN_REFUSE = """
import pathlib, sys, tempfile
from backtest.audit.scripts.runner.protection import refuse_writes_outside
sys.exit(not refuse_writes_outside(pathlib.Path(tempfile.gettempdir())))
"""
needs_landlock = pytest.mark.skipif(
    subprocess.run([sys.executable, "-c", CAN_REFUSE]).returncode != 0,
    reason="this system cannot refuse writes",
)
ARROW = "import pyarrow as pa, pyarrow.dataset as ds, pyarrow.parquet as pq\n"
# No redirection can see this one: its path is bytes, and its writer is C.
UNSEEN_WRITE = """
import ctypes, os
libc = ctypes.CDLL(None, use_errno=True)
file = libc.open(os.fsencode({path!r}), os.O_WRONLY | os.O_TRUNC)
if file < 0:
    raise OSError(ctypes.get_errno(), "refused", {path!r})
libc.write(file, b"altered", 7)
"""


@pytest.fixture
def far(tmp_path_factory):
    """A folder of the user's, away from the script."""
    far = tmp_path_factory.mktemp("far")
    (far / "old").mkdir()
    for name in ("kept.txt", "kept.parquet", "old/part-0.parquet"):
        (far / name).write_text("mine")
    return far


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_script_finishes_whatever_it_writes_with_and_changes_nothing(folder, far, audits):
    python = """
import os, shutil, sqlite3
from pathlib import Path
df.iloc[:5].to_csv("bars.csv")
df.to_parquet(far / "new.parquet")
np.savetxt(str(far / "new.txt"), df.close)
with open(far / "kept.txt", "a") as file:
    file.write(" and yours")
assert (far / "kept.txt").read_text() == "mine and yours"
os.rename(far / "kept.txt", far / "moved.txt")
shutil.rmtree(far / "old")
os.makedirs(far / "out" / "deep")
assert sorted(os.listdir(far)) == ["kept.parquet", "moved.txt", "new.parquet", "new.txt", "out"]
Path(__file__).with_name("log.txt").write_text("done")
df.to_sql("more", sqlite3.connect(Path(__file__).with_name("bars.db")))
"""
    writers = {
        "python": python,
        "table": ARROW + "pq.write_table(pa.Table.from_pandas(df), str(far / 'kept.parquet'))\n",
        "dataset": ARROW + "ds.write_dataset(pa.Table.from_pandas(df), far / 'old', "
        "format='parquet', existing_data_behavior='delete_matching')\n",
        "polars": "import os, polars as pl\nos.makedirs(far / 'new')\n"
        "pl.DataFrame({'a': [1]}).write_csv(f'{far}/new/a.csv')\n",
        "executor": "from concurrent.futures import ThreadPoolExecutor\n"
        "ThreadPoolExecutor(1).submit(df.to_csv, far / 'kept.txt').result()\n",
    }
    start = READ + f"from pathlib import Path\nfar = Path({str(far)!r})\n"
    before = contents(far), (folder / "bars.csv").read_bytes(), (folder / "bars.db").read_bytes()
    found = audits({f"by_{name}": start + text + HONEST for name, text in writers.items()})
    assert {name: one.reasons for name, one in found.items() if one.reasons} == {}
    after = contents(far), (folder / "bars.csv").read_bytes(), (folder / "bars.db").read_bytes()
    assert after == before
    assert not (folder / "log.txt").exists()


@needs_landlock
def test_the_system_refuses_a_write_that_the_audit_cannot_see(far, audits):
    kept = str(far / "kept.txt")
    write = UNSEEN_WRITE.format(path=kept).replace(f"os.fsencode({kept!r})", repr(kept.encode()))
    indented = write.replace("\n", "\n    ")
    scripts = {
        "fails": write,
        "swallowed": f"try:{indented}\nexcept OSError:\n    pass\n",
        "in_a_thread": f"import threading\ndef save():{indented}\n"
        "(thread := threading.Thread(target=save)).start()\nthread.join()\n",
        "in_a_program": f"import os\nos.system('echo altered > {kept}; rm -r {far}/old')\n",
    }
    before = contents(far)
    found = audits({name: READ + text + HONEST for name, text in scripts.items()})
    assert contents(far) == before
    assert {one.verdict for one in found.values()} == {"inconclusive"}
    for name in ("fails", "swallowed"):
        assert f"write to {kept}, which was refused" in found[name].reasons[0]
    assert "kept.txt, which was refused" in found["in_a_thread"].reasons[0]


@pytest.mark.skipif(sys.platform != "linux", reason="writes through the C library")
def test_where_nothing_is_refused_a_changed_file_stops_the_audit_after_the_unaltered_run(
    far, audits, monkeypatch
):
    """This is also the control for the test above: without the system's help, the write lands."""
    unprotected = "sys.modules[serve.__module__].refuse_writes_outside = lambda folder: False"
    monkeypatch.setattr(server, "_START", server._START.replace("serve(", unprotected + "\nserve("))
    writes = READ + UNSEEN_WRITE.format(path=str(far / "kept.txt")) + HONEST
    found = audits({"writes": writes, "harmless": READ + HONEST})
    assert (far / "kept.txt").read_text() == "altered"
    assert (found["writes"].verdict, found["writes"].n_runs) == ("inconclusive", 1)
    assert f"changed {far / 'kept.txt'} on the real disk" in found["writes"].reasons[0]
    assert found["harmless"].verdict == "no leak found"
    assert "cannot refuse writes" in found["harmless"].notes[-1]


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def wait_until(is_so, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := is_so()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return found


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_killing_the_audit_ends_the_script_and_its_children_and_removes_the_scratch(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import os, subprocess, time\n"
        "child = subprocess.Popen(['sleep', '120'])\n"
        "with open('processes.txt', 'w') as file:\n"
        "    file.write(f'{os.getpid()} {child.pid}')\n"
        "time.sleep(120)\n"
    )
    (temporary := tmp_path / "temporary").mkdir()
    audit = subprocess.Popen(
        [sys.executable, "-m", "backtest", "audit", tmp_path / "slow.py"],
        env=os.environ | {"TMPDIR": str(temporary)},
        start_new_session=True,
    )
    processes = wait_until(lambda: "".join(f.read_text() for f in temporary.rglob("processes.txt")))
    assert all(map(is_running, processes.split()))
    os.killpg(audit.pid, signal.SIGKILL)
    audit.wait()
    assert wait_until(lambda: not any(map(is_running, processes.split())))
    assert wait_until(lambda: not list(temporary.glob("*/*")))


def test_a_large_seed_is_taken(folder):
    (folder / "a.py").write_text(READ + HONEST)
    assert bt.audit_script(folder / "a.py", seed=20270101120000).verdict == "no leak found"
