"""Workers give the serial results and the serial errors."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import joblib
import pandas as pd
import psutil
import pytest
import sklearn
from distributed import Client, LocalCluster
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import backtest as bt
from tests.generated import market, momentum, noise

CV, Y = bt.ExpandingWindow(60, 5), noise(160)
WIDE = pd.DataFrame({n: noise(160, n) for n in range(5)})


def everything(n_jobs):
    smoothed = make_pipeline(FunctionTransformer(lambda X: X.ewm(2).mean()), Ridge())
    grid = {"lookback": [5, 20, 40]}
    results = [
        bt.evaluate(bt.AutoAR(3), Y, cv=CV, refit=3, n_jobs=n_jobs),
        bt.evaluate(bt.Drift(), WIDE, cv=CV, n_jobs=n_jobs),
        bt.evaluate(smoothed, noise(160, 9), WIDE, cv=CV, label_end=1, n_jobs=n_jobs),
        bt.select({p: bt.AR(p) for p in range(5)}, Y, cv=CV, n_jobs=n_jobs),
        bt.evaluate(bt.Lagged(Ridge(), 2, pooled=True), WIDE, cv=CV, quantiles=0.9, n_jobs=n_jobs),
        bt.audit(lambda y: y.shift(-2), Y, n_jobs=n_jobs),
        bt.sweep(momentum, market(300), grid=grid, n_jobs=n_jobs),
        bt.validate(momentum, market(300), grid=grid, n_jobs=n_jobs),
    ]
    return [result.to_dict() for result in results]


def failure(n_jobs):
    class Fragile(bt.Naive):
        def fit(self, y, X=None):
            if len(y) >= 95:
                raise ZeroDivisionError("too long")
            super().fit(y)

    with pytest.raises(bt.FitError, match=r"fold 7 .*too long") as raised:
        bt.evaluate(Fragile(), Y, cv=CV, n_jobs=n_jobs)
    return str(raised.value)


@pytest.mark.thorough
def test_cores_give_the_serial_results_and_errors():
    assert everything(2) == everything(1)
    assert failure(2) == failure(1)


def test_workers_get_scikit_learn_s_configuration():
    by_name = make_pipeline(StandardScaler(), FunctionTransformer(lambda X: X[["a"]]), Ridge())
    with sklearn.config_context(transform_output="pandas"):
        serial, spread = (
            bt.evaluate(
                by_name,
                Y,
                WIDE.iloc[:, 1:].set_axis(list("bacd"), axis=1),
                cv=CV,
                label_end=0,
                n_jobs=n,
            )
            for n in (1, 2)
        )
    assert spread.score() == serial.score()


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        **options,
    ) as started:
        yield started


@pytest.mark.thorough
@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_a_cluster_gives_the_serial_results_even_if_a_worker_is_lost(cluster, run, tmp_path):
    marker, parent = tmp_path / "died", os.getpid()

    class Mortal(bt.Drift):
        def fit(self, y, X=None):
            if len(y) == 110 and os.getpid() != parent and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            super().fit(y)

    serial, error = everything(1), failure(1)
    with Client(cluster) as client, joblib.parallel_config(backend="dask"):
        assert everything(1) == serial
        assert failure(1) == error
        survived = bt.evaluate(Mortal(), Y, cv=CV)
        client.wait_for_workers(2)
    assert marker.exists()
    assert survived.score() == bt.evaluate(bt.Drift(), Y, cv=CV).score()

    Path("only_here.py").write_text("def trend(close, n):\n    return (close.diff(n) > 0) * 1.0")
    Path("rule.py").write_text(
        "from only_here import trend\ngrid = {'n': [50, 100]}\n"
        "def strategy(data, n):\n    return trend(data['close'], n)"
    )
    command = ("validate", "rule.py", "sp500", "--no-study", "--json")
    remote = run(*command, "--scheduler", cluster.scheduler_address)
    assert remote[0] == 0, remote[2]
    assert json.loads(remote[1]) == json.loads(run(*command)[1])


@pytest.mark.thorough
@pytest.mark.parametrize("is_killed", [False, True])
def test_workers_end_with_the_command(tmp_path, is_killed):
    (tmp_path / "slow.py").write_text(
        "import pathlib, time\n"
        "def slow(data):\n"
        "    if len(data) < 100:\n"
        "        pathlib.Path('started').touch()\n"
        "        time.sleep(600)\n"
        "    return data"
    )
    command = [sys.executable, "-m", "backtest", "audit", "slow.py", "nile", "--jobs", "2"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (tmp_path / "started").exists() and process.poll() is None:
            time.sleep(0.1)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.kill() if is_killed else os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    assert workers
    assert is_killed or (process.returncode, errors) == (130, "Interrupted.\n")
    left = psutil.wait_procs(workers, timeout=10)[1]
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in left)
