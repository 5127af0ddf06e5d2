"""The examples that do nothing without a GPU run as shown with one."""

import inspect

import pytest

import ndview as nd

from ..support import ROOT, assert_examples_hold


def test_the_manual():
    assert_examples_hold((ROOT / "docs/gpu.md").read_text(encoding="utf-8"), "gpu.md")


@pytest.mark.parametrize("name", nd.cuda.__all__)
def test_docstrings(name):
    public = getattr(nd.cuda, name)
    members = [member for key, member in vars(public).items() if not key.startswith("_")]
    for documented in (public, *members):
        assert_examples_hold(inspect.getdoc(documented), name)
