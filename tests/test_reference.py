"""Every public name has a full docstring, and docs/reference.md is made from them."""

import dataclasses
import inspect
import re
from functools import cached_property
from typing import get_args

import pytest

from tests import reference

NAMES = reference.public_names()


def names_of(is_wanted):
    return pytest.mark.parametrize("name", [name for name in NAMES if is_wanted(NAMES[name])])


def documented(thing, title):
    pairs = reference.entries(reference.sections(thing).get(title, ""))
    return {name.lstrip("*") for head, text in pairs if text for name in reference.names_in(head)}


def undocumented_parameters(thing):
    """``**options: Unpack[Options]`` may be documented by its own name, or keyword by keyword."""
    known, missing = documented(thing, "Parameters"), []
    for one in reference.parameters(thing):
        unpacked = get_args(one.annotation) if one.kind is one.VAR_KEYWORD else ()
        keywords = [key for options in unpacked for key in getattr(options, "__annotations__", ())]
        if one.name not in known:
            missing += [name for name in keywords or [one.name] if name not in known]
    return missing


def test_the_page_is_up_to_date():
    is_current = reference.PAGE.read_text(encoding="utf-8") == reference.page()
    assert is_current, "docs/reference.md is stale. Run: python -m tests.reference"


def test_the_page_has_no_memory_addresses():
    assert not re.search(r" at 0x|<factory>", reference.page())


@names_of(callable)
def test_a_public_name_has_an_example(name):
    assert ">>> import backtest as bt" in reference.sections(NAMES[name]).get("Examples", "")


@names_of(inspect.isfunction)
def test_a_function_says_what_it_returns(name):
    assert reference.sections(NAMES[name]).get("Returns")


@names_of(reference.is_called)
def test_every_parameter_is_documented(name):
    assert undocumented_parameters(NAMES[name]) == []


@names_of(reference.is_result)
def test_a_result_names_its_fields_and_properties(name):
    cls = NAMES[name]
    is_dataclass = dataclasses.is_dataclass(cls)
    fields = [field.name for field in dataclasses.fields(cls)] if is_dataclass else cls._fields
    properties = dict(inspect.getmembers(cls, lambda m: isinstance(m, property | cached_property)))
    public = {one for one in (*fields, *properties) if not one.startswith("_")}
    assert public - {"settings", "notes"} - documented(cls, "Attributes") == set()


def test_a_parameter_that_is_left_out_is_noticed():
    def scale(values, low, high, *, clip=False, **options):
        """Scale the values.

        Parameters
        ----------
        low, high
            The range of the values.
        **options
            The rest.
        """

    assert undocumented_parameters(scale) == ["values", "clip"]
    assert reference.signature("scale", scale) == (
        "scale(values, low, high, *, clip=False, **options)"
    )
