import json
import subprocess
import sys

import pytest

import backtest as bt


def test_order_picks_nine_for_the_sunspots(run):
    status, out, _ = run("order", "sunspots")
    assert status == 0
    assert out.startswith("Order 9 by AIC, AICc, BIC")
    assert "2,470.6*" in out


@pytest.mark.parametrize("target", [None, "levels"])
def test_a_close_column_is_modelled_as_returns_unless_told_otherwise(run, target):
    prices = bt.load_sample("sp500")[:400]
    prices.rename(columns=str.title).to_csv("prices.csv")
    _, out, _ = run("order", "prices.csv", "--json", *(["--target", target] if target else []))
    result, y = json.loads(out), prices["close"] if target else prices["close"].pct_change()[1:]
    expected = bt.select_order(y).table["cv_mse"].tolist()
    assert [row["cv_mse"] for row in result["table"]] == pytest.approx(expected)
    assert f"Modelled the {target or 'returns'} of close" in result["notes"][0]


def test_evaluate_gives_the_librarys_answer(run):
    flags = ["--model", "ar:2", "--train-size", "60Y", "--test-size", "3", "--refit", "2"]
    result = json.loads(run("evaluate", "sunspots", *flags, "--json")[1])
    y = bt.load_sample("sunspots")
    expected = bt.evaluate(bt.AR(2), y, cv=bt.RollingOrigin(60, 3), refit=2)
    assert result["scores"]["mse"] == pytest.approx(expected.score())


def test_folds_are_drawn(run):
    with open("tiny.csv", "w") as file:
        file.write("t,x\n" + "".join(f"{t},{t}\n" for t in range(10)))
    out = run("folds", "tiny.csv", "--train-size", 4, "--test-size", 3, "--gap", 1)[1]
    assert "0 ====.###\n1    ====.##\n" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["order", "absent.csv"], "no file absent.csv"),
        (["order", "macro"], "--column"),
        (["order", "sunspots", "--target", "returns"], "zero or negative at 3 rows"),
        (["order", "nile", "--max-order", "60"], "Lower --max-order"),
        (["order", "nile", "--min-train", "6m"], "not a span"),
        (["order", "nile", "--wrong"], "--wrong"),
        (["evaluate", "nile", "--model", "ar"], "not a model"),
        (["folds", "nile", "--min-train", "5", "--train-size", "5"], "only one"),
    ],
)
def test_bad_input_exits_with_two_and_a_message(run, arguments, message):
    status, out, err = run(*arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_an_equity_curve_is_refused_as_returns_with_a_flag_that_works(run):
    close = bt.load_sample("sp500")["close"].rename("fund").tail(600)
    close.to_frame().assign(remark="fine").to_csv("equity.csv")
    close.pct_change().dropna().to_frame().assign(remark="fine").to_csv("returns.csv")
    assert "add --kind prices" in run("returns", "equity.csv")[2]
    assert run("returns", "equity.csv", "--kind", "prices")[1] == run("returns", "returns.csv")[1]


def test_help_loads_no_heavy_library():
    code = (
        "import sys; from backtest.cli import main; main(['--help']);"
        "assert not {'numpy', 'pandas', 'sklearn', 'statsmodels', 'joblib'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "order" in done.stdout


def test_every_public_name_loads():
    assert all(getattr(bt, name).__name__ == name for name in bt.__all__)
