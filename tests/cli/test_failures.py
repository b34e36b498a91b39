"""Whatever goes wrong, the status is true and nothing is lost."""

import json
import os
import sqlite3
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import matplotlib
import pandas as pd
import pytest
from matplotlib import pyplot

import backtest as bt
from backtest.study import store
from tests.generated import market, momentum, noise

RULE = (
    "grid = {'n': [5, 20]}\ndef strategy(data, n):\n    %s\n    return data['close'].diff(n) > 0\n"
)


def command(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.run([sys.executable, "-m", "backtest", *arguments], check=False, **options)


@pytest.fixture
def prices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    market(300).rename("Close").rename_axis("Date").to_csv("prices.csv")
    return "prices.csv"


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("odd"), SystemExit(1)], ids=repr)
def test_a_crash_is_not_a_leak(run, monkeypatch, error):
    def crash(*_, **__):
        raise error

    monkeypatch.setattr(bt.OrderSelection, "report", crash)
    status, out, err = run("order", "nile")
    assert (status, out, err[:7]) == (2, "", "error: ")


@pytest.mark.thorough
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_not_a_leak():
    with open("/dev/full", "w") as full:
        done = command("order", "nile", stdout=full)
    assert (done.returncode, done.stderr[:19]) == (2, "error: Cannot print")


@pytest.mark.thorough
def test_a_leak_stays_a_leak_when_nobody_reads_it(prices):
    Path("ahead.py").write_text("def ahead(data):\n    return data.shift(-1)\n")
    reading, writing = os.pipe()
    os.close(reading)
    assert command("audit", "ahead.py", prices, stdout=writing).returncode == 1
    os.close(writing)


@pytest.mark.thorough
def test_a_console_of_ascii_gets_the_result(tmp_path):
    bt.load_sample("nile").rename("m³").to_csv(tmp_path / "flow.csv")
    done = command("order", tmp_path / "flow.csv", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, r"m\xb3" in done.stdout) == (0, True)


@pytest.mark.thorough
def test_what_a_worker_prints_stays_out_of_the_json(prices):
    Path("rule.py").write_text(RULE % "print('debug'); __import__('atexit').register(print, 'bye')")
    done = command("validate", "rule.py", prices, "--no-study", "--jobs", "2", "--json")
    assert json.loads(done.stdout)["verdict"] == "fail"


@pytest.mark.parametrize("flags", [[], ["--study", "new.html"], ["--benchmark", "other.html"]])
def test_a_report_replaces_no_file_of_the_command(run, prices, flags):
    Path("rule.py").write_text(RULE % "pass")
    text = Path(prices).read_text()
    for name in ("data.html", "other.html"):
        Path(name).write_text(text)
    report = f"./{flags[-1] if flags else 'data.html'}"
    status, _, err = run("validate", "rule.py", "data.html", *flags, "--report", report)
    assert (status, "would replace" in err) == (2, True)
    assert Path("data.html").read_text() == Path("other.html").read_text() == text


def test_a_failed_write_keeps_the_old_report_and_none_replaces_a_study(tmp_path, monkeypatch):
    result, study = bt.select_order(noise(60), 1), bt.Study(tmp_path / "study.db")
    with pytest.raises(bt.DataError, match="is a study"):
        result.to_html(study.path)
    old = result.to_html(tmp_path / "report.html").read_bytes()

    def half(path, text, **_):
        path.write_bytes(text[:50].encode())
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", half)
    with pytest.raises(bt.DataError, match="No space"):
        result.to_html(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_bytes() == old
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.html", "study.db"]


def test_a_study_that_cannot_be_written_is_refused_before_the_run(tmp_path, monkeypatch):
    study, calls, connect = bt.Study(tmp_path / "study.db"), [], sqlite3.connect
    monkeypatch.setattr(
        sqlite3, "connect", lambda at, **more: connect(at.split("?")[0] + "?mode=ro", **more)
    )
    with pytest.raises(bt.DataError, match="Cannot use the study"):
        bt.validate(lambda close: calls.append(1) or momentum(close, 5), market(300), study=study)
    assert not calls


def test_a_network_share_is_part_of_the_path(tmp_path):
    assert store.address(PureWindowsPath(r"\\desk\quant\a b.db")) == "file:////desk/quant/a%20b.db"
    assert store.address(PureWindowsPath(r"C:\a.db")) == "file:///C:/a.db"


@pytest.mark.parametrize("asked", ["data['Close']", "data.Close", "data[['Open', 'Close']]"])
@pytest.mark.parametrize("name", ["audit", "validate"])
def test_a_renamed_column_is_explained(run, prices, name, asked):
    Path("rule.py").write_text(f"def strategy(data):\n    return {asked}.diff() > 0\n")
    status, _, err = run(name, "rule.py", prices)
    assert (status, "write 'close' for 'Close'" in err) == (2, True)


def test_the_remedy_for_a_lacking_zone_works():
    close = market(100).set_axis(pd.date_range("2021-01-04", periods=100, freq="h"))
    zoned, weights = close.tz_localize("Asia/Tokyo"), close * 0 + 1
    with pytest.raises(bt.DataError, match=r"tz_localize\('Asia/Tokyo'\) on the table of weights"):
        bt.simulate(weights, zoned)
    mended = bt.simulate(weights.tz_localize("Asia/Tokyo"), zoned)
    assert mended.cagr == bt.simulate(weights, zoned.tz_localize(None)).cagr


def test_escape_codes_stay_text():
    name = "\x1b[2Jwiped"
    found = bt.select({name: bt.Mean()}, noise(60), cv=bt.LastFolds(5, 1))
    with pytest.raises(bt.BacktestError) as raised:
        bt.audit(lambda table: table["x"], noise(60).to_frame(name))
    for text in (repr(found), found.summary(), str(raised.value)):
        assert ("\x1b" in text, "[2Jwiped" in text) == (False, True)


@pytest.mark.parametrize(("backend", "stays_open"), [("agg", True), ("inline", False)])
def test_a_plot_leaves_the_settings_alone_and_shows_once(monkeypatch, backend, stays_open):
    matplotlib.use("agg")
    with matplotlib.rc_context({"font.size": 17}):
        before = dict(matplotlib.rcParams)
        figure = bt.select_order(noise(60), 1).plot()
        assert dict(matplotlib.rcParams) == before
    monkeypatch.setattr(pyplot, "get_backend", lambda: backend)
    figure._repr_mimebundle_()  # as a notebook does with a cell's value
    assert pyplot.fignum_exists(figure.number) == stays_open
    pyplot.close(figure)
