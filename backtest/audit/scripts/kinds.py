"""The kinds of leak in a script, each with what it means and what to do about it."""

from typing import Literal

from backtest.notes import Message, Option

Judgement = Literal["clean", "leak", "in sample", "unchecked"]
LeakKind = Literal[
    "target in features",
    "same-time features",
    "known label",
    "shuffled split",
    "whole sample",
    "later rows",
    "scaler",
    "training rows",
    "tuning",
    "early stopping",
    "newest first",
    "unpurged labels",
    "same bar",
]

_IF_PLANNED = Message(
    " If a column is planned in advance, name it with ",
    Option("known_ahead"),
    ". If it holds a later outcome, keep it out of the features and name it with ",
    Option("known_later"),
    ".",
)
EXPLANATIONS: dict[LeakKind, tuple[str, str]] = {
    "target in features": (
        "The target, or a column made from it, is among the features, so the model is told the "
        "answer.",
        "Take it out of the features.",
    ),
    "same-time features": (
        "The forecast uses data from the very time that it forecasts, which is not known until "
        "the answer is.",
        Message("Lag that data with shift(1), or forecast the next row.", _IF_PLANNED),
    ),
    "known label": (
        "The label belongs to the same time as the features, so it is already known when they are.",
        Message(
            "Take the label from a later row, with shift(-1), or lag the features.", _IF_PLANNED
        ),
    ),
    "shuffled split": (
        "The split does not follow time, so the model trains on rows from after those that it is "
        "tested on.",
        "Train on earlier rows and test on later ones: split with shuffle=False, and fold with "
        "TimeSeriesSplit, since KFold trains on later rows even unshuffled.",
    ),
    "whole sample": (
        "A figure that is taken from the whole sample is used on earlier rows, which could not "
        "have known it.",
        "Take it from the training rows alone, or use expanding() or rolling().",
    ),
    "later rows": (
        "The forecast or position for a row is made from later rows.",
        "Use only that row and earlier ones.",
    ),
    "scaler": (
        "A scaler, or another step that learns from data, is fitted with the test rows.",
        "Fit it on the training rows alone, and only transform the test rows.",
    ),
    "training rows": (
        "The score counts rows that the model was fitted on, or that are older than some of those.",
        "Score or trade only the rows that come after the training rows.",
    ),
    "tuning": (
        "The best candidate is chosen on the rows that are then scored, so the score includes its "
        "luck.",
        "Choose on earlier rows, and score the choice on later ones.",
    ),
    "early stopping": (
        "The fit watches the test rows to decide when to stop, so the model is tuned on them.",
        "Give it the last of the training rows as its validation set.",
    ),
    "newest first": (
        "The rows run from newest to oldest, so what the code takes for the past is the future.",
        "Sort the rows by date, oldest first, as soon as they are read.",
    ),
    "unpurged labels": (
        "The labels of the last training rows look several rows ahead, into the test period.",
        "Leave a gap before the test rows that is as long as the label looks ahead.",
    ),
    "same bar": (
        "A position earns the return of the bar that it was decided from, which is over by then.",
        "Hold it from the next bar on, with shift(1).",
    ),
}
