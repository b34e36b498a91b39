"""The demo's results, told as one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import backtest
from backtest.cli.usercode import load_code
from backtest.portfolio.tearsheet import overview
from backtest.report.parts import Headline, Listing, Part, Report, Section, Table
from backtest.report.result import Result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tour(Result):
    order: backtest.OrderSelection
    audit: backtest.Audit
    script: Result
    validation: backtest.Validation
    averages: backtest.Validation
    planted: backtest.Validation

    def headline(self) -> Headline:
        return Headline(
            "Six questions, answered without hindsight.",
            "The first four are about the S&P 500, 1999 to 2018.",
        )

    def report(self) -> Report:
        questions: dict[str, Result] = {
            "1. How many past days help to forecast a day's return?": self.order,
            "2. Does a rule that buys dips see the future?": self.audit,
            "3. Can the score of a forecasting script be trusted?": self.script,
        }
        evidence: list[Part] = []
        for question, result in questions.items():
            evidence += [Section(question, result.headline()), *result.report().evidence]
        evidence += [
            Section(
                "4. Does momentum pay, once its lookback is chosen honestly?",
                self.validation.headline(),
            ),
            *overview(self.validation.performance, "walk-forward", "Walk-forward, net of costs"),
            Section(
                "5. Does it pay on monthly averages of the oil price?", self.averages.headline()
            ),
            *self.averages.listed_doubts(),
            Section(
                "6. Does it pay on made-up prices with a planted trend?", self.planted.headline()
            ),
            *_for_the_page(self.planted.report().evidence),
        ]
        return Report("backtest demo", self.headline(), evidence, self.notes)


def _for_the_page(parts: Sequence[Part]) -> list[Part]:
    return [replace(p, page_only=True) if isinstance(p, Table | Listing) else p for p in parts]


def planted_trend(days: int = 2520) -> pd.DataFrame:
    """Made-up prices, whose drift changes so slowly that momentum has a real edge."""
    rng = np.random.default_rng(0)
    drift = lfilter([0.0004], [1, -0.97], rng.normal(size=days))
    close = 100 * np.cumprod(1 + drift + rng.normal(0, 0.01, days))
    return pd.DataFrame({"close": close}, pd.bdate_range("2009-01-01", periods=days))


def tour() -> Tour:
    rules, _ = load_code(str(Path(__file__).with_name("demo_rules.py")))
    prices, momentum = backtest.load_sample("sp500"), rules["momentum"]
    oil = pd.DataFrame({"close": backtest.load_sample("wti").resample("ME").mean()})
    validation = backtest.validate(momentum, prices, grid={"lookback": range(25, 301, 25)})
    return Tour(
        order=backtest.select_order(prices["close"].pct_change().dropna(), 8),
        audit=backtest.audit(rules["buy_the_dip"], prices),
        script=backtest.audit_script(Path(__file__).with_name("demo_script.py"), n_jobs=2),
        validation=validation,
        averages=backtest.validate(momentum, oil, grid={"lookback": [1, 3, 6]}),
        planted=backtest.validate(momentum, planted_trend(), grid={"lookback": [10, 20, 40]}),
        notes=validation.notes,
        settings=validation.settings,
    )
