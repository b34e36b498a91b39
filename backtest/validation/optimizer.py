"""A portfolio optimiser as a fitted strategy.

An optimiser needs a table of returns without holes. An asset is *absent* on the bars before it
lists, and during a long gap in its prices. Zeros there would make it look riskless. So the
optimiser gets only bars on which none of its assets is absent, and an asset waits until enough of
those would be left.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from backtest.data import Column, DataLike, Flags, abbreviate, any_in_row, periods_per_year
from backtest.errors import DataError, SettingsError, require_choice
from backtest.models.protocol import Model, clone_model
from backtest.notes import Note
from backtest.portfolio.settings import KINDS
from backtest.validation.context import current_trading_fold, fixed_by_fit, kind_of, returns_of
from backtest.validation.previous_weights import (
    Holding,
    narrow_starting_weights,
    recipients_in,
    set_previous_weights,
    unreached_in,
)

# An asset may lack a return for fewer bars than this at either end of the window, as over a week of
# holidays, and still count as listed there.
_PAUSE_BARS = 5
# A gap inside the window is an absence if it takes more than this share of it. A shorter one is
# filled with zeros, since dropping the bars of every halt would leave a broad universe with none.
_LONG_GAP_SHARE = 0.1
# An asset joins once it leaves the optimiser a year of bars, and at least the two numbers below.
# These are judgements: a longer wait keeps a listing out, and a shorter one costs the others their
# history. The first is three years of monthly bars. The second keeps the covariance invertible.
_MIN_BARS = 36
_MIN_BARS_PER_ASSET = 2
# This share of the longest history is always enough, so that a short window takes listings too.
_ENOUGH_SHARE = 0.5

_SHORT_HISTORIES = Note(
    "assumed",
    "Not every asset has prices throughout each training window. The optimiser got only the bars "
    "that its assets share, and an asset was left out until those made half of the window, or a "
    f"year with at least {_MIN_BARS} bars and {_MIN_BARS_PER_ASSET} for each asset.",
)


@dataclass
class OptimizerStrategy(Model):
    """A strategy that fits a portfolio optimiser in each fold, and holds its weights.

    Pass it to `validate`. For example,
    ``cv=RollingOrigin("1Y", "1ME"), rebalance="1ME"`` fits and trades at each month's end.

    Parameters
    ----------
    estimator
        Anything with ``fit(returns)`` and ``weights_``, such as skfolio's `MeanRisk`; or a search
        or a pipeline around one.
    kind
        What the data holds: "prices", "returns" or "excess_returns". Under `validate`, a fit on
        the run's data takes the run's `kind`.
    members
        The assets that may be held, by default all. Under `validate`, they must also be in its
        `universe` at the fold's first close.

    Attributes
    ----------
    estimator_, weights_
        After `fit`, the fitted copy of the optimiser, and its weights by asset.
    left_out_
        The assets that it did not get, because their histories are still too short.

    Notes
    -----
    An asset needs a return in the last five bars of the training window. If it lists late, or has
    a gap of more than a tenth of the window, the optimiser gets only the bars that all its assets
    share. Such an asset is left out until those make half of the window, or a year with at least
    36 bars and two for each asset. In a shorter gap the returns are zero, as the next one holds the
    move. Without `rebalance`, the weights are kept constant through the fold.

    An optimiser with `needs_previous_weights`, as skfolio's have with `max_turnover` or
    `transaction_costs`, gets the weights of the fold before as its `previous_weights`. Its own
    serve the first fold. That holds inside a pipeline, a search and an ensemble's `estimators`, and
    the folds then run in order. In a grid, each candidate follows on from its own weights, so a
    change of candidate may exceed a turnover limit.

    Examples
    --------
    >>> import backtest as bt
    >>> import pandas as pd
    >>> class InverseVolatility:
    ...     def fit(self, returns):
    ...         self.weights_ = 1 / returns.std() / (1 / returns.std()).sum()
    >>> prices = pd.DataFrame({"a": [100, 101, 99.99], "b": [100, 103, 99.91]})
    >>> bt.OptimizerStrategy(InverseVolatility()).fit(prices).weights(prices).round(2).to_dict()
    {'a': 0.75, 'b': 0.25}
    """

    estimator: Any
    kind: str = "prices"
    members: tuple[Hashable, ...] | None = None

    def __post_init__(self) -> None:
        require_choice(KINDS, kind=self.kind)
        if isinstance(self.estimator, type) or not hasattr(self.estimator, "fit"):
            raise SettingsError(
                "OptimizerStrategy needs an object with fit(returns).",
                "Pass one such as skfolio's MeanRisk().",
            )

    def __repr__(self) -> str:
        return f"OptimizerStrategy({type(self.estimator).__name__})"

    def fit(self, history: DataLike) -> Self:
        """Fit a copy of the optimiser on the assets' returns.

        Parameters
        ----------
        history
            The training rows.

        Returns
        -------
        OptimizerStrategy
            The strategy itself.
        """
        self.kind = kind_of(history, self.kind)
        returns = _bars_with_returns(history, self.kind)
        eligible = self._eligible(returns)
        shared = _shared_history(eligible)
        self.left_out_: tuple[Hashable, ...] = ()
        if shared.shape != eligible.shape:
            self.left_out_ = tuple(eligible.columns.difference(shared.columns, sort=False))
            current_trading_fold().notes.append(_SHORT_HISTORIES)

        self.estimator_ = clone_model(self.estimator)
        needs_previous = _pass_previous_weights(self.estimator_, returns, shared.columns)
        self.estimator_.fit(shared)
        self.weights_ = _fitted_weights(self.estimator_, shared.columns)
        if needs_previous:
            is_named = hasattr(_final_optimiser(self.estimator_), "feature_names_in_")
            holding = Holding(self.weights_, returns.index[-1], is_named)
            current_trading_fold().handed_on.append(holding)
        return self

    def _eligible(self, returns: pd.DataFrame) -> pd.DataFrame:
        """Return the columns of the assets that may be held, and that still have prices."""
        is_eligible = ~np.isnan(returns.to_numpy(float)[-_PAUSE_BARS:]).all(axis=0)
        for members in (self.members, current_trading_fold().members):
            if members is not None:
                is_eligible = is_eligible & returns.columns.isin(members)
        if not is_eligible.any():
            raise DataError(
                "No asset that may be held has prices at the end of the training window.",
                "Check that members and the universe name the price columns, and cover that time.",
            )
        return returns if is_eligible.all() else returns.loc[:, is_eligible]

    @fixed_by_fit
    def weights(self, history: DataLike) -> Column:
        """Give the weights that the last fit found.

        Parameters
        ----------
        history
            Not used, since the weights change only with a fit.

        Returns
        -------
        Series
            One weight for each asset that the optimiser got, as a fraction of equity.
        """
        return self.weights_


def _bars_with_returns(history: DataLike, kind: str) -> pd.DataFrame:
    """Return a new table of the assets' returns, on the bars on which any of them has one."""
    returns = returns_of(history, kind)
    has_return = any_in_row(~np.isnan(returns.to_numpy(float)))
    if kind == "prices" and has_return[1:].all():  # the table is new already, and a slice is quick
        return returns.iloc[1:]
    return returns.take(np.flatnonzero(has_return))


def _shared_history(returns: pd.DataFrame) -> pd.DataFrame:
    """Return the table for the optimiser: some of the assets, on the bars that they all have.

    The assets join one by one, the longest history first. One that would leave too few bars is
    passed over. The rows and columns keep their order, and no value is missing.
    """
    is_missing = np.isnan(returns.to_numpy(float))
    if not is_missing.any():
        return returns
    is_present = np.array([~_absences(of_asset) for of_asset in is_missing.T])  # a row per asset
    n_present = is_present.sum(axis=1)
    ample = max(periods_per_year(returns.index), _MIN_BARS, _MIN_BARS_PER_ASSET * len(n_present))
    enough = min(ample, _ENOUGH_SHARE * n_present.max())

    is_shared = np.ones(len(returns), dtype=bool)
    has_joined = np.zeros(len(n_present), dtype=bool)
    for asset in np.argsort(-n_present, kind="stable"):
        with_asset = is_shared & is_present[asset]
        if with_asset.sum() >= enough:
            is_shared = with_asset
            has_joined[asset] = True
    return returns.loc[is_shared, has_joined].fillna(0.0)


def _absences(is_missing: Flags) -> Flags:
    """Flag the bars on which an asset is absent, given those on which it has no return.

    The bar that ends a long gap counts too, since its return is the move of the whole gap.
    """
    is_absent = np.zeros(len(is_missing), dtype=bool)
    known = np.flatnonzero(~is_missing)
    if known[0] >= _PAUSE_BARS:
        is_absent[: known[0]] = True
    gap_lengths = np.diff(known) - 1
    longest_filled = max(_PAUSE_BARS, _LONG_GAP_SHARE * len(is_missing))
    for gap in np.flatnonzero(gap_lengths > longest_filled):
        is_absent[known[gap] + 1 : known[gap + 1] + 1] = True
    return is_absent


def _pass_previous_weights(estimator: Any, returns: pd.DataFrame, assets: pd.Index) -> bool:
    """Give an unfitted estimator the weights of the fold before, and return whether it uses them.

    `returns` has a column for every asset in the data, and `assets` are those that it will get.
    """
    fold = current_trading_fold()
    recipients = list(recipients_in(estimator))
    holding = fold.inheritance()
    for recipient in recipients:
        if holding is None:
            narrow_starting_weights(recipient, returns.columns, assets)
        else:
            set_previous_weights(recipient, holding, returns, assets)
    for name in unreached_in(estimator, recipients):
        text = (
            f"The optimiser's {name} got no previous_weights from the fold before, since it does "
            f"not weigh the portfolio's own assets. Its turnover limit and costs do not apply to "
            f"the trades between folds."
        )
        fold.notes.append(Note("warning", text))
    return bool(recipients)


def _final_optimiser(fitted: Any) -> Any:
    """Return what holds the weights: a search's best estimator, or a pipeline's last step."""
    if hasattr(fitted, "best_estimator_"):
        return _final_optimiser(fitted.best_estimator_)
    if hasattr(fitted, "steps"):
        return _final_optimiser(fitted.steps[-1][1])
    return fitted


def _fitted_weights(fitted: Any, assets: pd.Index) -> Column:
    """Return the weights of an estimator that was fitted on `assets`, as a Series by asset.

    Assets that a pipeline's earlier steps dropped are not in it. An optimiser without one finite
    weight for each of its assets is refused.
    """
    optimiser = _final_optimiser(fitted)
    if optimiser is not fitted:
        assets = pd.Index(getattr(optimiser, "feature_names_in_", assets))
    weights: Any = getattr(optimiser, "weights_", None)
    if isinstance(weights, pd.Series | dict) and pd.Series(weights).index.isin(assets).all():
        weights = pd.Series(weights).reindex(assets, fill_value=0.0)
    if np.shape(weights) != (len(assets),) or not np.isfinite(np.asarray(weights, float)).all():
        raise DataError(
            f"{type(optimiser).__name__} has no weights_ with one number for each of "
            f"{abbreviate(assets)}.",
            "Let its fit set them, for one portfolio, and raise an error where it finds none.",
        )
    return pd.Series(np.asarray(weights, float), assets)
