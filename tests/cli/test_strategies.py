import json
from pathlib import Path

import pandas as pd
import pytest

import backtest as bt

EXAMPLES = Path(__file__).parents[2] / "strategies_examples"
MOMENTUM = EXAMPLES / "momentum.py"
CROSS_SECTION = [
    *("wide.csv", "--rebalance", "1ME", "--table", "members=members.csv"),
    *("--universe", "members.csv", "--cost-bps", "spreads.csv"),
]


@pytest.fixture
def prices(run, sp500):
    sp500.iloc[:900].to_csv("prices.csv")
    closes = {name: bt.load_sample(name)["close"] for name in ("sp500", "nasdaq")}
    pd.DataFrame(closes).iloc[:900].to_csv("wide.csv")
    Path("members.csv").write_text("date,sp500,nasdaq\n1999-01-04,1,1\n2002-06-03,0,1\n")
    Path("spreads.csv").write_text("ticker,bps\nsp500,2\nnasdaq,8\n")
    return "prices.csv"


@pytest.mark.thorough
@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.py")), ids=lambda file: file.stem)
def test_each_example_gets_a_verdict(run, prices, file):
    data = {"rotation": ["wide.csv"], "pair": ["wide.csv"], "cross_section": CROSS_SECTION}
    status, out, _ = run("validate", file, *data.get(file.stem, [prices]), "--no-study", "--json")
    result = json.loads(out)
    assert (status, result["verdict"] in ("pass", "fail")) == (0, True)
    assert result["performance"]["exposure"] > 0
    assert not Path(".backtest").exists()


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("leaky/*.py")), ids=lambda file: file.stem)
def test_each_leaky_example_is_caught_at_its_line(run, prices, file):
    status, out, _ = run("validate", file, prices)
    guilty = len(file.read_text().splitlines()) - 1
    assert status == 1
    assert f"{file.name}:{guilty}:" in out


def test_the_weights_command_writes_tomorrow_s_weights_to_a_new_file(run, prices):
    command = ("weights", EXAMPLES / "cross_section.py", *CROSS_SECTION, "--csv")
    status, out, _ = run(*command, "next.csv")
    assert (status, "100% long" in out) == (0, True)
    assert pd.read_csv("next.csv", index_col="id")["weight"].to_dict() == {"sp500": 0, "nasdaq": 1}
    assert run(*command, "last.csv", "--last-folds", 3)[0] == 0
    assert Path("last.csv").read_text() == Path("next.csv").read_text()
    before = Path(prices).read_bytes()
    assert (run(*command, prices)[0], Path(prices).read_bytes()) == (2, before)
    assert run("weights", next(EXAMPLES.glob("leaky/*.py")), prices)[0] == 1


def test_members_may_come_as_a_file_of_first_and_last_days(run, prices):
    Path("spells.csv").write_text(
        "ticker,from,to\nsp500,1999-01-04,2002-05-31\nnasdaq,1999-01-04,\n"
    )
    command = ("validate", EXAMPLES / "rotation.py", "wide.csv", "--no-study", "--json")
    first, second = (run(*command, "--universe", file)[1] for file in ("spells.csv", "members.csv"))
    assert json.loads(first)["choices"] == json.loads(second)["choices"]


def test_the_command_keeps_a_study_and_honours_its_vault(run, prices):
    assert run("study", "show")[0] == 2
    assert "is sealed" in run("study", "seal", prices, "--last", "6M")[1]
    _, out, _ = run("validate", MOMENTUM, prices)
    assert "Recorded in the study .backtest/study.db" in out
    assert "The data was cut before 2002-02-04" in out
    status, out, _ = run("study", "open", MOMENTUM, prices)
    assert (status, "2002-02-04 to 2002-08-02" in out) == (0, True)
    status, _, err = run("study", "open", MOMENTUM, prices)
    assert (status, "--again" in err) == (2, True)
    assert "opened again" in run("study", "open", MOMENTUM, prices, "--again")[1]
    runs = json.loads(run("study", "show", "--json")[1])["runs"]
    assert [one["kind"] for one in runs] == ["development", "vault", "vault"]


@pytest.mark.thorough
def test_the_demo_tours_all_three_jobs_and_keeps_no_study(run):
    status, out, _ = run("demo")
    assert status == 0
    for words in (
        "by BIC",
        "once mended",
        "center=True",
        "walk-forward net Sharpe",
        "planted trend",
    ):
        assert words in out
    for words in ("momentum fails", "momentum is inconclusive", "momentum passes"):
        assert words in out
    assert [file.name for file in Path().iterdir()] == ["backtest-demo.html"]
    assert Path("backtest-demo.html").stat().st_size < 1_500_000


def test_a_report_never_replaces_a_data_file(run, prices):
    before = Path(prices).read_bytes()
    status, _, err = run("order", prices, "--report", prices)
    assert (status, "must be an .html file" in err) == (2, True)
    assert Path(prices).read_bytes() == before


def test_lookback_scores_the_windows_given(run):
    status, out, _ = run(
        "lookback", "nile", "--model", "mean", "--lookbacks", "10,30Y,expanding", "--json"
    )
    assert (status, [row["lookback"] for row in json.loads(out)["table"]]) == (
        0,
        [10, "30Y", "expanding"],
    )


def test_files_in_percent_and_a_file_of_bill_returns_can_be_given(run):
    factors = bt.load_sample("factors").iloc[-240:]
    market = factors.iloc[:, :1]
    (100 * factors).to_csv("factors.csv")
    (100 * market).to_csv("market.csv")
    Path("rule.py").write_text("def strategy(data):\n    return data.rolling(6).mean() > 0\n")
    percent = ("--percent", "market.csv", "--percent", "factors.csv")

    command = ("validate", "rule.py", "market.csv", "--kind", "returns", "--risk-free")
    assert "--percent FILE" in run(*command, "0")[2]
    assert "--percent FILE" in run(*command, "factors.csv", *percent[:2])[2]
    _, output, _ = run(*command, "factors.csv", *percent, "--json")
    expected = bt.validate(
        lambda data: data.rolling(6).mean() > 0,
        market,
        kind="returns",
        risk_free=factors.iloc[:, -1],
    )
    assert json.loads(output)["performance"]["sharpe"] == pytest.approx(expected.performance.sharpe)

    assert run("returns", "market.csv", "--risk-free", "factors.csv", *percent)[0] == 0
    market.iloc[:200].to_csv("past.csv")
    market.iloc[200:].to_csv("live.csv")
    assert run("track", "past.csv", "live.csv", "--risk-free", "factors")[0] == 0
    assert "does not name a file" in run("returns", "market.csv", "--percent", "typo.csv")[2]
