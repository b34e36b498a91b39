"""The `Evaluation` of forecasts that were made elsewhere."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from backtest.data import Floats, pluralise
from backtest.errors import SettingsError
from backtest.evaluation.result import Evaluation
from backtest.notes import Message, Note, Option
from backtest.report.parts import Headline
from backtest.stats.losses import Loss

ON_TRUST = "No code was audited: the forecasts are taken on trust."
UNAUDITED = Note(
    "unchecked",
    "No code was audited, so it is taken on trust that each forecast used nothing after its "
    "cutoff. A pretrained model may have been trained on these very outcomes.",
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class UnauditedEvaluation(Evaluation):
    """An `Evaluation` that says that it was not audited, and that may lack the series' history."""

    _has_history: bool
    _fold_table: pd.DataFrame

    @cached_property
    def folds(self) -> pd.DataFrame:
        return self._fold_table.copy()

    def _require_history(self, purpose: str) -> None:
        if not self._has_history:
            raise SettingsError(
                f"{purpose} needs each series' values up to the cutoffs, which the table lacks.",
                Message("Give them as ", Option("history", ...), "."),
            )

    def _scale(self, loss: Loss) -> Floats:
        """NaN without a history, so that a summary leaves out the scaled losses."""
        if self._has_history:
            return super()._scale(loss)
        return np.full(len(self.predictions), np.nan)

    def scored_rows(self, loss: Loss) -> pd.DataFrame:
        if loss.power:
            self._require_history(f"The loss {loss.name}")
        return super().scored_rows(loss)

    def headline(self) -> Headline:
        folds = pluralise(len(self.folds), "fold")
        finding = f"{self.model} has an rmse of {self.score('rmse'):.5g} over {folds}."
        return Headline(finding, super().headline().rest, ON_TRUST)
