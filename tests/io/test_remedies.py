"""A remedy names keywords in Python and flags at the command line, and following it works."""

import json
import shlex
from dataclasses import dataclass

import pytest

from backtest import DataError, read_series
from backtest.cli import app
from backtest.cli.output import Output, results_only, spell, spelling_for
from backtest.cli.source import Target
from backtest.notes import Note, Option
from backtest.report.result import Result


def lines(header, row):
    """A file of twelve rows, in which {n} counts from 1."""
    return [header, *(row.format(n=n) for n in range(1, 13))]


@pytest.mark.parametrize(
    ("rows", "keyword", "flag"),
    [
        (
            lines("Date,x", "{n:02}/01/2020,{n}"),
            {"date_format": "%d/%m/%Y"},
            "--date-format %d/%m/%Y",
        ),
        (
            lines("Date,x", "{n:02}. 01. 2020,{n}"),
            {"date_format": "%d. %m. %Y"},
            "--date-format '%d. %m. %Y'",
        ),
        (lines("t;x", "{n};{n},234"), {"decimal": ","}, "--decimal ,"),
        (lines("t;x", "{n};{n},234"), {"decimal": "."}, "--decimal ."),
        ([*lines("t,x", "{n},{n}.5"), "13,NC"], {"missing": ["NC"]}, "--missing NC"),
        ([*lines("t,x", "{n},{n}.5"), "13,no bid"], {"missing": ["no bid"]}, "--missing 'no bid'"),
        ([*lines("t,x", "{n},{n}.5"), "13,-x-"], {"missing": ["-x-"]}, "--missing=-x-"),
    ],
)
def test_the_remedy_works_as_it_is_spelled(save, run, rows, keyword, flag):
    path, [(name, value)] = save(*rows), keyword.items()

    with pytest.raises(DataError) as caught:
        read_series(path)
    assert f"{name}={value!r}" in caught.value.remedy
    assert "--" not in caught.value.message
    assert caught.value.problem.startswith(f"{path}: ")
    assert len(read_series(path, **keyword)) == 12

    status, _, err = run("folds", path)
    assert (status, flag in err, f"{name}={value!r}" in err) == (2, True, False)
    assert run("folds", path, *shlex.split(flag))[0] == 0


@pytest.mark.parametrize(
    ("rows", "name", "flag", "value"),
    [
        (lines("t,a,b", "{n},1{n},2{n}"), "column", "--column", "b"),
        (lines("n,time,x", "{n},0.{n}5,{n}"), "time_column", "--time-column", "n"),
        ([*lines("t,k,x", "{n},7,{n}"), "12,8,3"], "id_column", "--id-column", "k"),
    ],
)
def test_a_remedy_may_leave_the_value_to_the_user(save, run, rows, name, flag, value):
    path, chosen = save(*rows), {} if name == "column" else {"column": "x"}
    with pytest.raises(DataError) as caught:
        read_series(path, **chosen)
    assert f"{name}=..." in caught.value.remedy
    assert len(read_series(path, **chosen, **{name: value})) >= 12

    command = ["evaluate", path, "--model", "naive", *(["--column", "x"] if chosen else [])]
    status, _, err = run(*command)
    assert (status, f" {flag} " in err, "=..." in err) == (2, True, False)
    assert run(*command, flag, value)[0] == 0


def test_a_note_names_a_keyword_in_python_and_a_flag_in_the_command(save, run, caplog):
    path = save(*lines("t,pnl", "{n},-2{n}00"), "13,-999")
    read_series(path)
    assert "give missing=['-999'] if" in caplog.text
    assert "give --missing=-999 if" in json.loads(run("folds", path, "--json")[1])["notes"][0]
    assert "Kept" not in run("folds", path, "--missing=-999")[1]


def test_notes_say_what_kind_they_are(save):
    path = str(save("t,close", "2,15", "1,10"))
    assert [note.kind for note in Target().series(path)[1]] == ["repaired", "assumed"]
    assert Target(target="levels").series(path)[1][-1].kind == "method"


@pytest.mark.parametrize(
    ("command", "option", "spelled"),
    [
        ("order", Option("max_order"), "--max-order"),
        ("order", Option("max_order", 0), "--max-order 0"),
        ("order", Option("max_order", 1), "--max-order 1"),
        ("order", Option("column", ...), "--column"),
        ("order", Option("column", "Adj Close"), "--column 'Adj Close'"),
        ("order", Option("missing", ["C", "-1"]), "--missing C --missing=-1"),
        ("lookback", Option("lookbacks", [60, "2Y"]), "--lookbacks 60,2Y"),
        ("evaluate", Option("n_jobs", 2), "--jobs 2"),
        ("study open", Option("again", True), "--again"),
        ("study open", Option("again", False), "again=False"),
        ("order", Option("n_jobs", 2), "n_jobs=2"),
        ("folds", Option("column", ...), "column=..."),
        ("folds", Option("data"), "data"),
        ("study", Option("again", True), "again=True"),
    ],
)
def test_an_option_is_a_flag_only_where_the_command_has_it(command, option, spelled):
    with spelling_for(app.parse_commands(command)[1][-1]):
        assert spell(option) == spelled
    assert spell(option) == str(option)


def test_shown_notes_are_spelled_and_keep_their_kind(capsys):
    @dataclass(frozen=True, kw_only=True)
    class Kinds(Result):
        def to_dict(self):
            return {note: getattr(note, "kind", None) for note in self.notes}

    result = Kinds(notes=(Note("warning", "Raise ", Option("max_order"), "."),))
    with spelling_for(app["order"]), results_only():
        Output(json=True).show(
            result, [Note("method", "max_order"), Note("assumed", Option("gap", 1))]
        )
    shown = json.loads(capsys.readouterr().out)
    assert shown == {"max_order": "method", "--gap 1": "assumed", "Raise --max-order.": "warning"}


@pytest.mark.parametrize("arguments", ["", "--version", "order --help", "study", "study open -h"])
def test_help_and_version_go_to_standard_output(run, arguments):
    status, out, err = run(*arguments.split())
    assert (status, bool(out), err) == (0, True, "")
