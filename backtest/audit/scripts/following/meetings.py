"""Does a forecast, or a position, meet its outcome among an operation's operands?"""

from typing import Any, NamedTuple

import numpy as np

from backtest.audit.scripts.following import operations as ops
from backtest.audit.scripts.following.graph import Craft, MeetingKind, Role, Ties
from backtest.audit.scripts.following.operands import Operand
from backtest.audit.scripts.following.roles import is_regressed, role_of
from backtest.audit.scripts.following.values import (
    is_discrete,
    is_number,
    is_number_list,
    is_tabular,
    layout_of,
)
from backtest.data import Floats


def _craft(operand: Operand) -> float:
    """Of two that are as far from the data, the one that is shifted from the future is nearer."""
    if not operand.node:
        return Craft.SMOOTHED
    return float(operand.node.traits.craft.max(initial=0) - operand.node.traits.ahead.any() / 2)


def _size(operand: Operand) -> int:
    value = operand.value
    if is_tabular(value) or is_number_list(value):
        return layout_of(value).rows
    return int(is_number(value))


class Match(NamedTuple):
    """A meeting among an operation's operands, and the role of its result."""

    forecast: Operand
    outcome: Operand
    kind: MeetingKind
    role: Role | None
    """None for a mere difference, which becomes an error only when its sign is dropped."""
    ties: Ties = "barred"
    is_weak: bool = False


def match(op: str, operands: list[Operand], module: str, in_loop: bool) -> Match | None:
    numeric = [one for one in operands if _size(one)]
    if len(numeric) < 2 or not any(map(role_of, numeric)):
        return None
    if module.startswith(ops.METRIC_MODULES) or op in ops.CORRELATIONS:
        return _in_a_metric(op, *sorted(numeric[:2], key=lambda one: one.keyword == "y_pred"))
    if op in ops.PRODUCTS | ops.DOTS:
        return _in_a_product(op, numeric[0], numeric[1], in_loop)
    if op in ops.DIFFERENCES | ops.QUOTIENTS | ops.EQUALITIES:
        return _in_a_difference(op, *numeric[:2])
    return _in_a_selection(op, numeric) if op in ("where", "mask") else None


def _in_a_metric(op: str, first: Operand, second: Operand) -> Match | None:
    outcome, forecast = sorted((first, second), key=_craft)
    is_of_profits = role_of(forecast) == Role.PROFIT and _craft(forecast) < Craft.LEARNED
    if (_size(first) != _size(second) and op not in ("corr", "corrwith")) or is_of_profits:
        return None
    if not role_of(outcome) and _craft(forecast) <= Craft.SMOOTHED:
        outcome, forecast = forecast, outcome
    if op not in ops.CORRELATIONS or _craft(forecast) > Craft.SMOOTHED >= _craft(outcome):
        return Match(forecast, outcome, "error", Role.ERROR)
    if _craft(forecast) - _craft(outcome) < 0.5 or _craft(forecast) < Craft.ARITHMETIC:
        return None
    return Match(forecast, outcome, "error", Role.ERROR, "unclear", is_weak=True)


def _in_a_product(op: str, a: Operand, b: Operand, in_loop: bool) -> Match | None:
    roles = role_of(a), role_of(b)
    if is_regressed(op, [a, b]):
        return None
    returns = [one for one in (a, b) if is_a_return(one)]
    if (a.node and a.node is b.node) or (Role.ERROR in roles and not returns):
        return None
    prices = [one for one in (a, b) if role_of(one) == Role.LEVEL]
    profits = [one for one in (a, b) if role_of(one) == Role.PROFIT and _is_signed(one.cells)]
    if not (candidates := returns or prices or profits):
        return None
    outcome = min(candidates, key=_craft)
    position = b if outcome is a else a
    is_aligned = _size(position) == _size(outcome)
    if role_of(position) == Role.PROFIT and _size(outcome) == 1 and outcome.cells[0, 0] > 0.5:
        return None  # equity that compounds
    if not role_of(position) and not (is_aligned and _size(position) > 8 and returns):
        return None
    if not is_aligned and _size(position) == 1 and not in_loop:
        return None
    if not is_aligned and _size(outcome) == 1:
        return None
    if returns and (role_of(position) != Role.LEVEL or is_discrete(position.cells)):
        is_alike = role_of(position) == Role.CHANGE and _craft(position) - _craft(outcome) < 0.5
        if _size(outcome) > 8 and not _is_a_gain(outcome.cells):  # a spread or a range, as in costs
            return Match(position, outcome, "worth", Role.WORTH, "allowed")
        is_fixed = not is_aligned and not in_loop
        role = Role.WORTH if op in ops.DOTS or is_fixed else Role.PROFIT
        return Match(
            position, outcome, "profit", role, "unclear" if is_alike else "barred", is_alike
        )
    if prices and (role_of(position) >= Role.SIGNAL or is_discrete(position.cells)):
        is_held = op not in ops.DOTS or is_aligned
        return Match(position, outcome, "worth", Role.WORTH, "allowed") if is_held else None
    if profits and role_of(position) in (Role.SIGNAL, Role.WORTH) and is_aligned:
        return Match(position, outcome, "profit", Role.PROFIT)
    return None


def is_a_return(operand: Operand) -> bool:
    """A forward sum of returns is one too, though a window went into it."""
    if not operand.node or is_discrete(operand.cells):
        return False
    traits, role = operand.node.traits, role_of(operand)
    is_forward = role == Role.SIGNAL and traits.ahead.all() and _craft(operand) < Craft.SMOOTHED
    return role == Role.CHANGE or bool(is_forward and _is_signed(operand.cells))


def _is_a_gain(cells: Floats) -> bool:
    """Net, or gross."""
    return _is_signed(cells) or bool(np.nanmin(cells, initial=1) > 0.3 and np.nanmean(cells) < 1.2)


def _is_signed(cells: Floats) -> bool:
    return bool((cells < 0).any() and (cells > 0).any())


def _in_a_difference(op: str, a: Operand, b: Operand) -> Match | None:
    outcome, forecast = sorted((a, b), key=lambda one: _craft(one) + (role_of(one) >= Role.WORTH))
    if not (0 < role_of(outcome) <= Role.SIGNAL and role_of(forecast) not in (0, Role.ERROR)):
        return None
    if op in ops.QUOTIENTS and a.node and a.node.traits.gap.any():  # a relative error
        return None
    is_learned, lead = _craft(forecast) > Craft.SMOOTHED, _craft(forecast) - _craft(outcome)
    if (_size(a) == 1) != (_size(b) == 1) or _craft(outcome) > Craft.SMOOTHED:
        return None
    if op in ops.EQUALITIES and role_of(forecast) == Role.PROFIT and not is_learned:
        return None
    if op in ops.EQUALITIES:
        found = Match(forecast, outcome, "error", Role.ERROR, is_weak=not is_learned)
        return found if lead > 0 else None
    if is_learned or role_of(forecast) == Role.WORTH:
        return Match(forecast, outcome, "error", None)
    is_alike = (role_of(forecast), role_of(outcome)) != (Role.CHANGE, Role.LEVEL)
    if lead >= 1 and is_alike and not is_discrete(outcome.cells):
        return Match(forecast, outcome, "error", None, is_weak=True)
    return None


def _in_a_selection(op: str, numeric: list[Operand]) -> Match | None:
    """As in ``where(is_long, returns, 0)``."""
    flags = [one for one in numeric if _is_flags(one.value) and role_of(one) >= Role.SIGNAL]
    returns = [one for one in numeric if _size(one) > 1 and is_a_return(one)]
    if not (flags and returns) or flags[0].cells.shape != returns[0].cells.shape:
        return None
    chosen, outcome = flags[0].cells != 0, returns[0].cells
    known = np.abs(outcome) > 0
    if len(np.unique((chosen == (outcome > 0))[known])) < 2:  # it picks the gains, or the losses
        return None
    is_weak = _craft(flags[0]) <= Craft.CLASSED and not _is_shifted(flags[0])
    found = Match(flags[0], returns[0], "profit", Role.PROFIT, "unclear" if is_weak else "barred")
    return None if chosen[known].mean() > 0.95 else found._replace(is_weak=is_weak)


def _is_shifted(operand: Operand) -> bool:
    return bool(operand.node and operand.node.steps)


def _is_flags(value: Any) -> bool:
    return is_tabular(value) and np.asarray(value[:1]).dtype.kind == "b"
