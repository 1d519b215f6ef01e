"""The public functions and methods document their parameters and what they return."""

import inspect
import re

import pytest

import perfnb
from perfnb.pytest_plugin.checks import PerfCheck

PUBLIC = {name: getattr(perfnb, name) for name in perfnb.__all__}
MEMBERS = {
    f"{owner.__name__}.{name}": member
    for owner in (perfnb.Report, perfnb.Recording, PerfCheck, type(perfnb.rule))
    for name, member in vars(owner).items()
    if not name.startswith("_") or name == "__getitem__"
}
FUNCTIONS = {name: each for name, each in (PUBLIC | MEMBERS).items() if inspect.isfunction(each)}


def test_everything_public_has_a_docstring():
    assert [name for name, each in (PUBLIC | MEMBERS).items() if not each.__doc__] == []


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_lists_the_parameters_and_the_result(name):
    signature, text = inspect.signature(FUNCTIONS[name]), inspect.getdoc(FUNCTIONS[name])
    listed = re.findall(r"^    (\w+)(?: or \w+)?: ", re.split("Returns:|Raises:", text)[0], re.M)
    assert listed == [parameter for parameter in signature.parameters if parameter != "self"]
    assert ("Returns:" in text) == (signature.return_annotation not in (None, "None"))
