"""Write docs/reference.md from the docstrings: ``python -m tests.reference``."""

import dataclasses
import inspect
import re
import textwrap
from collections import Counter
from pathlib import Path

import numpy as np

import backtest as bt
from backtest.report.result import Result

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
INTRODUCTION = """\
# Reference

<!-- Written from the docstrings by `python -m tests.reference`. Edit those, not this page. -->

Every public name is here, with the text that `help(name)` shows. All results also have
[the same few methods](#what-all-results-share). For the command line, see
[Commands, cores and limits](commands.md)."""
SHARED = """\
A result is frozen. Its `settings` say how to reproduce it, and its `notes`, each a
[`Note`](#note), say what was assumed, repaired or left unchecked."""

# A name goes to the group with the longest module path that fits it.
JOBS = {
    "Validate a strategy": {
        "Judge": "validation",
        "Simulate": "portfolio validation.sweep",
        "Signals that rank assets": "validation.signal",
        "Returns from elsewhere": "validation.track_record",
        "Fitted strategies": "validation.predictive validation.optimizer",
        "Count the trials": "study",
    },
    "Choose a lookback or a model": {
        "Choose": "selection validation.compare",
        "Evaluate": "evaluation",
        "Splitters": "splits",
        "Models": "models",
        "Statistics": "stats",
    },
    "Audit a pipeline": {
        "Functions": "audit.functions audit.result",
        "Scripts": "audit.scripts",
        "In tests": "testing",
    },
    "Data": {"Load and restamp": "io data"},
    "Errors": {"Errors and notes": "errors notes"},
}
# The library's own modules call these methods on each other. They are not meant for users.
INTERNAL = {
    "BacktestError": "within",
    "Message": "spelled",
    "Audit": "caveats",
    "Location": "at beside listing",
    "Leak": "listing",
    "Repair": "listing",
    "Signals": "settings",
    "Validation": "listed_doubts",
    "Study": "development record_opening recording rehearse admit record_sweep recording_returns",
    "Evaluation": "counts on_points_of overlap_of scored_rows usual_losses",
    "AR": "forecast_nested training_regressors training_values",
    "*": "around_batch bounds forecast_origins forecast_windows headline plan report",
}
_RECORDS = ("Doubt", "Finding", "Leak", "Location", "Repair", "Score", "Smoother")
_LISTS = ("Parameters", "Other Parameters", "Attributes", "Returns", "Yields", "Raises")


def public_names():
    """Each public function and class, by the name that follows ``backtest.``."""
    names = {name: getattr(bt, name) for name in bt.__all__}
    names |= {f"stats.{name}": getattr(bt.stats, name) for name in bt.stats.__all__}
    return names | {"testing.assert_no_lookahead": bt.testing.assert_no_lookahead}


def is_result(thing):
    return inspect.isclass(thing) and (issubclass(thing, Result) or thing.__name__ in _RECORDS)


def is_called(thing):
    """Whether users call it. They only receive results, errors and notes."""
    if not inspect.isclass(thing):
        return True
    return not (
        is_result(thing) or issubclass(thing, Exception | str) or vars(thing).get("_is_protocol")
    )


def parameters(thing):
    found = inspect.signature(thing).parameters.values()
    return [one for one in found if one.name != "self" and not one.name.startswith("_")]


def methods(cls):
    """The methods for users, by name, without those that every result has."""
    found = {}
    for owner in cls.__mro__:
        if owner.__module__.startswith("backtest.") and (owner is not Result or cls is Result):
            hidden = f"{INTERNAL['*']} {INTERNAL.get(owner.__name__, '')}".split()
            for name in vars(owner):
                if name[0] != "_" and name not in hidden:
                    found[name] = getattr(cls, name)
    return {name: f for name, f in found.items() if inspect.isfunction(f) or inspect.ismethod(f)}


def sections(thing):
    """The parts of a NumPy docstring, by title. The opening text has the title ""."""
    text = inspect.cleandoc(thing.__doc__ or "")
    opening, *rest = re.split(r"^(\w[\w ]*)\n-{3,}$", text, flags=re.M)
    parts = {"": opening} | dict(zip(rest[::2], rest[1::2], strict=True))
    return {title: part.strip("\n") for title, part in parts.items()}


def entries(section):
    """The (heading, description) pairs of a section such as Parameters."""
    pairs = re.findall(r"^(\S.*)\n((?:(?: .*)?\n)*)", section + "\n", flags=re.M)
    return [(heading, textwrap.dedent(text).strip("\n")) for heading, text in pairs]


def names_in(heading):
    return [name.strip() for name in heading.partition(" :")[0].split(",")]


def signature(name, thing):
    """Names and defaults only, since types print differently from one version to the next."""
    fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
    made = {f.name: f.default_factory() for f in fields if callable(f.default_factory)}
    words = []
    for one in parameters(thing):
        if one.kind is one.KEYWORD_ONLY and not any(word[0] == "*" for word in words):
            words.append("*")
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
        default = made.get(one.name, one.default)
        words.append(stars + one.name + ("" if default is one.empty else f"={_shown(default)}"))
    if len(line := f"{name}({', '.join(words)})") <= 96:
        return line
    rows = textwrap.wrap(" ".join(word.replace(" ", "\0") + "," for word in words), 92)
    return "\n    ".join([f"{name}(", *rows]).replace("\0", " ") + "\n)"


def _shown(default):
    if isinstance(default, np.ufunc):
        return f"np.{default.__name__}"
    return getattr(default, "__name__", None) or repr(default).replace("'", '"')


def _prose(text):
    blocks = []
    for block in filter(str.strip, re.split(r"\n\n+", text)):
        if block.lstrip().startswith(">>>"):
            blocks.append(f"```py\n{textwrap.dedent(block)}\n```")
        elif block.startswith(("  ", "==")):
            blocks.append(f"```text\n{textwrap.dedent(block)}\n```")
        else:
            pieces = re.split(r"(`[^`]+`)", re.sub(r"::$", ":", block.replace("``", "`")))
            pieces[::2] = [re.sub(r"([*<])(?! )", r"\\\1", piece) for piece in pieces[::2]]
            blocks.append("".join(pieces))
    return "\n\n".join(blocks).replace("\n```\n\n```py\n", "\n\n")


def _list(section):
    items = []
    for heading, text in entries(section):
        is_names = re.fullmatch(r"[*\w]+(, [*\w]+)*( :.*)?", heading)
        label = ", ".join(f"`{name}`" for name in names_in(heading)) if is_names else heading
        item = f"{label}: {_prose(text)}" if text else label
        items.append("- " + textwrap.indent(item, "  ").lstrip())
    return "\n".join(items)


def _docstring(thing):
    for title, text in sections(thing).items():
        if title:
            yield f"**{title}**"
        is_list = title in _LISTS and re.search(r"^ ", text, flags=re.M)
        yield _list(text) if is_list else _prose(text)


def _entry(name, thing, shown):
    """`shown` has the class under which each method stands, so that a shared one stands once."""
    yield f"### `{name}`"
    if is_called(thing):
        yield f"```py\n{signature(name, thing)}\n```"
    elif issubclass(thing, Exception):
        yield f"A kind of {' and of '.join(f'`{base.__name__}`' for base in thing.__bases__)}."
    yield from _docstring(thing)
    if inspect.isclass(thing):
        yield from _methods(name, thing, shown)


def _methods(name, cls, shown):
    brief, full = [], []
    for short, method in methods(cls).items():
        if not method.__doc__:
            brief.append(f"`{signature(short, method)}`")
        elif (first := shown.setdefault(method, name)) != name:
            brief.append(f"`{signature(short, method)}` as for `{first}`")
        else:
            full += [f"#### `{name}.{short}`", f"```py\n{signature(short, method)}\n```"]
            full += _docstring(method)
    if brief:
        yield f"**Methods:** {', '.join(brief)}."
    yield from full


def _groups():
    """By job and group, the names: functions first, and then classes."""
    groups = {job: {group: {} for group in JOBS[job]} for job in JOBS}
    homes = {
        f"backtest.{path}.": groups[job][group]
        for job in JOBS
        for group, paths in JOBS[job].items()
        for path in paths.split()
    }
    names = public_names()
    for name in sorted(names, key=lambda name: (inspect.isclass(names[name]), name.lower())):
        module = names[name].__module__ + "."
        homes[max(filter(module.startswith, homes), key=len)][name] = names[name]
    return groups


def page():
    index, body, shown, anchors = [], [], {}, Counter()
    for job, groups in _groups().items():
        body.append(f"## {job}")
        lines = []
        for group, names in groups.items():
            links = []
            for name, thing in names.items():
                anchor = name.lower().replace(".", "")  # a repeat is numbered, as on GitHub
                links.append(f"[`{name}`](#{anchor}{-anchors[anchor] or ''})")
                anchors[anchor] += 1
                body += _entry(name, thing, shown)
            lines.append(f"- {group}: {', '.join(links)}")
        index += [f"**{job}**", "\n".join(lines)]
    shared = ["## What all results share", SHARED, *_methods("result", Result, shown)]
    return "\n\n".join(filter(None, [INTRODUCTION, *index, *body, *shared])) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
