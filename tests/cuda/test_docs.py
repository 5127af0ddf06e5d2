"""The examples that do nothing without a GPU run as shown with one."""

import inspect

import pytest

from ..support import ROOT, assert_examples_hold
from ..test_interface import THINGS

DOCSTRINGS = {name: inspect.getdoc(thing) or "" for name, thing in THINGS.items()}


def test_the_manual():
    assert_examples_hold((ROOT / "docs/gpu.md").read_text(encoding="utf-8"), "gpu.md")


@pytest.mark.parametrize("name", [name for name in THINGS if "nd.cuda." in DOCSTRINGS[name]])
def test_docstrings(name):
    assert_examples_hold(DOCSTRINGS[name], name)
