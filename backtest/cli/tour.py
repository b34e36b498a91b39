"""The demo's results, told as one."""

from dataclasses import dataclass
from pathlib import Path

import backtest
from backtest.cli.usercode import load_code
from backtest.report.parts import Headline, Part, Report, Section
from backtest.report.result import Result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tour(Result):
    order: backtest.OrderSelection
    audit: backtest.Audit
    script: Result
    validation: backtest.Validation

    def headline(self) -> Headline:
        return Headline(
            "Four questions about the S&P 500, 1999 to 2018, answered without hindsight."
        )

    def report(self) -> Report:
        questions: dict[str, Result] = {
            "1. How many past days help to forecast a day's return?": self.order,
            "2. Does a rule that buys dips see the future?": self.audit,
            "3. Can the score of a forecasting script be trusted?": self.script,
            "4. Does momentum pay, once its lookback is chosen honestly?": self.validation,
        }
        evidence: list[Part] = []
        for question, result in questions.items():
            evidence += [Section(question, result.headline()), *result.report().evidence]
        return Report("backtest demo", self.headline(), evidence, self.notes)


def tour() -> Tour:
    rules, _ = load_code(str(Path(__file__).with_name("demo_rules.py")))
    prices = backtest.load_sample("sp500")
    validation = backtest.validate(rules["momentum"], prices, grid={"lookback": range(25, 301, 25)})
    return Tour(
        order=backtest.select_order(prices["close"].pct_change().dropna(), 8),
        audit=backtest.audit(rules["buy_the_dip"], prices),
        script=backtest.audit_script(Path(__file__).with_name("demo_script.py"), n_jobs=2),
        validation=validation,
        notes=validation.notes,
        settings=validation.settings,
    )
