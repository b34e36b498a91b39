"""`Case`: a walk forward, in the form in which the doubts take it apart.

Its tables have a row for each test bar on which some asset has a price, and a column for each
traded asset. Returns are fractions per bar.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from backtest.data import Dataset, Flags, Floats, Ints
from backtest.portfolio.ledger import account
from backtest.portfolio.market.assets import Assets
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.orders import Instructions
from backtest.stats.regression import Alpha, alpha_weights, regress
from backtest.validation.doubts.moments import mean_of_rows
from backtest.validation.doubts.variables import Variable, variables_of
from backtest.validation.out_of_sample import OutOfSample
from backtest.validation.walk_forward import WalkForward


@dataclass(frozen=True, eq=False)
class Case:
    """What was held and what it earned, and the means to work out the alpha had either differed."""

    sample: OutOfSample
    listings: Assets
    """The assets on all the data, to tell which of them leave. That may reach into a vault."""

    @property
    def walk(self) -> WalkForward:
        return self.sample.walk

    @property
    def bars(self) -> Bars:
        return self.sample.bars

    @property
    def assets(self) -> Assets:
        return self.sample.ledger.assets

    @property
    def alpha(self) -> Alpha:
        """The whole alpha, net of costs, on which the verdict rests."""
        return self.sample.alpha

    @property
    def rows(self) -> Ints:
        """The numbers, among all the bars, of those that the tables here have."""
        return self.sample.observed_rows

    @cached_property
    def variables(self) -> list[Variable]:
        """The numbers in the strategy's data."""
        return variables_of(self.walk.schedule.data, self.assets.names)

    @cached_property
    def held(self) -> Floats:
        """Each asset's weight as each bar opens."""
        return self.sample.ledger.fills.held[self.rows]

    @cached_property
    def has_return(self) -> Flags:
        """The cells that have a return: from a price, or from a delisting."""
        return np.asarray(self.assets.priced | (self.assets.returns != 0))[self.rows]

    @cached_property
    def price_moves(self) -> Floats:
        """The returns from close to close without any income. It has a row for every bar."""
        if self.assets.income is None:
            return self.assets.returns
        return self.assets.returns - self.assets.income

    @cached_property
    def returns(self) -> Floats:
        """The returns from the fill before each bar to the next fill, with a row for every bar."""
        if self.assets.overnight is None:
            return self.assets.returns
        night, day = self.assets.legs()
        next_night = np.vstack([night[1:], np.zeros_like(night[:1])])
        return (1 + day) * (1 + next_night) - 1

    @cached_property
    def moves(self) -> Floats:
        """Those returns above cash, on the test bars. They are zero where there is no price."""
        excess = self.returns[self.rows] - self.bars.cash[self.rows, None]
        return np.where(self.has_return, excess, 0.0)

    @cached_property
    def costs(self) -> Floats:
        """What trading and borrowing took from each bar's return."""
        ledger = self.sample.ledger
        return np.asarray(ledger.fills.gross - ledger.net)[self.rows]

    @cached_property
    def gains_at_levels(self) -> Floats:
        """What stops and targets gained by leaving inside a bar, against holding to its end."""
        fills = self.sample.ledger.fills
        exits = fills.level_exits()
        cells = (exits.bar, exits.asset)
        to_level = exits.price / self.assets.fill_prices(*cells) - 1
        gains = np.zeros_like(self.returns)
        gains[cells] = fills.held[cells] * (to_level - self.returns[cells])
        return gains[self.rows]

    def orders_on(self, data: Dataset) -> Instructions:
        """Return the orders that the traded rules, as chosen and fitted, give on other data."""
        return self.walk.orders_on(data)

    def holdings_of(self, orders: Instructions) -> Floats:
        """Return what other orders would have held at the true prices, with a row for every bar."""
        return account(orders, self.bars).fills.held

    def delayed_holdings(self, n_bars: int) -> Floats:
        """Return the holdings on the test bars, had each come so many bars later."""
        earlier_rows = np.maximum(self.rows - n_bars, 0)
        return self.sample.ledger.fills.held[earlier_rows]

    def alphas_by_delay(self, longest: int) -> Floats:
        """Return the net alpha per bar with the holdings delayed by 0, 1, ... `longest` bars.

        An alpha is a weighted sum of returns, so one cross-correlation gives it at every delay.
        """
        weighted_moves = np.zeros_like(self.returns)
        weighted_moves[self.rows] = self.moves * alpha_weights(self.sample.factors)[:, None]
        size = next_fast_len(len(weighted_moves) + longest)
        of_moves = rfft(weighted_moves, size, axis=0)
        of_held = rfft(self.sample.ledger.fills.held, size, axis=0)
        gains = irfft(np.einsum("ij,ij->i", of_moves, of_held.conj()), size)[: longest + 1]
        return np.asarray(self.alpha.alpha + (gains - gains[0]) / len(self.rows))

    def alpha_if(
        self, *, held: Floats | None = None, moves: Floats | None = None, extra: Floats | float = 0
    ) -> Alpha:
        """Return the net alpha with other holdings or other moves, and `extra` added to each bar.

        The costs stay as they were. Buy and hold, if that is the benchmark, gets the mean of the
        changes in the moves. The error is that of `cautious_alpha`, and so may be above that of
        `alpha`.
        """
        factors = self.sample.factors
        if moves is None:
            moves = self.moves
        elif self.sample.benchmark.is_buy_and_hold:
            changes = moves - self.moves
            factors = factors + mean_of_rows(changes, self.has_return | (changes != 0))
        gains = gains_of(self.held if held is None else held, moves)
        return cautious_alpha(self.sample.excess + gains - self._gains + extra, factors)

    @cached_property
    def _gains(self) -> Floats:
        return gains_of(self.held, self.moves)

    def describe_fall(self, left: Alpha) -> str:
        """Return the words for the alpha's fall from its whole size to what is left."""
        whole = self.alpha
        per_year = self.assets.per_year
        return (
            f"the alpha goes from {whole.alpha * per_year:.1%} a year (t = {whole.t:.2f}) to "
            f"{left.alpha * per_year:.1%} (t = {left.t:.2f})"
        )


def gains_of(held: Floats, moves: Floats) -> Floats:
    """Return each bar's sum of holdings times moves."""
    return np.asarray(np.einsum("ij,ij->i", held, moves))


def cautious_alpha(returns: Floats, factors: Floats) -> Alpha:
    """Regress returns on factors, with an error no smaller than that of independent returns.

    A bounce between bid and ask makes gains alternate, which flatters the Newey-West error.
    """
    fit = regress(returns, factors)
    independent_error = float(fit.residuals.std()) / len(returns) ** 0.5
    return fit._replace(error=max(fit.error, independent_error))
