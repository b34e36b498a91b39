"""The demo's three results, told as one."""

from dataclasses import dataclass

import backtest
from backtest.cli.demo_rules import buy_the_dip, momentum
from backtest.report.parts import Part, Report, Section
from backtest.report.result import Result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tour(Result):
    order: backtest.OrderSelection
    audit: backtest.Audit
    validation: backtest.Validation

    def headline(self) -> str:
        return "Three questions about the S&P 500, 1999 to 2018, answered without hindsight."

    def report(self) -> Report:
        questions: dict[str, Result] = {
            "1. How many past days help to forecast a day's return?": self.order,
            "2. Does a rule that buys dips see the future?": self.audit,
            "3. Does momentum pay, once its lookback is chosen honestly?": self.validation,
        }
        evidence: list[Part] = []
        for question, result in questions.items():
            evidence += [Section(question, result.headline()), *result.report().evidence]
        return Report("backtest demo", self.headline(), evidence, self.notes)


def tour() -> Tour:
    prices = backtest.load_sample("sp500")
    validation = backtest.validate(momentum, prices, grid={"lookback": range(25, 301, 25)})
    return Tour(
        order=backtest.select_order(prices["close"].pct_change().dropna(), 8),
        audit=backtest.audit(buy_the_dip, prices),
        validation=validation,
        notes=validation.notes,
        settings=validation.settings,
    )
