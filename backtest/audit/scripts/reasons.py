"""Why a run leaves the audit in doubt, and what the user can do about it."""

from collections.abc import Iterable, Iterator
from typing import Any

from backtest.audit.scripts.runner.run import Failure, Outcome
from backtest.data import abbreviate
from backtest.notes import Message, Option

NAME_THEM = Message(
    "Name the forecast and its outcome, as top-level expressions, with ",
    Option("forecast"),
    " and ",
    Option("outcome"),
    ".",
)


def of_failure(failure: Failure, budget: float, timeout: float) -> Message:
    """For a run on unaltered data that did not finish."""
    place = failure.place
    cause = failure.cause
    match failure.kind:
        case "time" if timeout < budget:
            problem = f"A run took over {timeout:g} seconds. "
            return Message(problem, "Give it less data, or raise ", Option("timeout"), ".")
        case "time":
            problem = (
                f"One run took over the budget of {budget:g} seconds, so nothing was checked. "
            )
            return Message(problem, "Give it less data, or raise ", Option("budget"), ".")
        case "exit":
            problem = f"It stops{place} ({cause}). If it needs arguments, give them with "
            return Message(problem, Option("arguments"), ".")
        case "names":
            return Message(f"The forecast or the outcome cannot be found ({cause}). ", NAME_THEM)
        case "program":
            return Message(
                f"The program that it starts{place} fails ({cause}). Under the audit, no program "
                f"can write to your files. Run that step beforehand, or give it a relative path."
            )
        case "prompt":
            return Message(f"It waits for an answer{place}. Write the answer into the script.")
        case "audit":
            return Message(f"The audit itself failed on it ({cause}).")
        case "crash":
            return Message(f"Its process ended with {cause}. Make it run with less memory.")
    return Message(f"It fails{place} ({cause}), also unwatched. Make it run to its end first.")


def of_watching(failure: Failure) -> str:
    """For a script that fails only while it is watched."""
    return (
        f"It runs by itself, but fails{failure.place} ({failure.cause}) while the audit watches "
        f"it. That is the audit's fault. Another way of writing that line may avoid it."
    )


def of_side_effects(outcome: Outcome[Any]) -> Iterator[str]:
    """For what a run did, or was kept from doing."""
    if outcome.changed:
        yield (
            f"It changed {abbreviate(list(map(str, outcome.changed)))} on the real disk, and this "
            f"system cannot refuse such writes. So it was run only once, on unaltered data. Have "
            f"it write to a relative path."
        )
    yield from of_refusals(outcome.refused)
    for line in outcome.skipped[:1]:
        yield (
            f"The audit runs no shell lines and few magics, so it left out {line} ({line.source}). "
            f"Run that beforehand and remove it, or write it in Python."
        )


def of_refusals(paths: Iterable[str]) -> Iterator[str]:
    if distinct := list(dict.fromkeys(paths)):
        named = abbreviate([path for path in distinct if path] or ["a real file"])
        yield (
            f"It tried to write to {named}, which was refused so that no altered data could reach "
            f"your files. Have it write to a relative path."
        )
