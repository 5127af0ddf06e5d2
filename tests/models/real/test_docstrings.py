"""The examples of ndview.models run as shown, in its docstrings and in the manual."""

import asyncio
import doctest
import re

import pytest

from ndview import models

from ...support import ROOT
from ...test_interface import MODELS

pytestmark = pytest.mark.filterwarnings("ignore")

DOCUMENTED = {
    name: thing
    for name, thing in MODELS.items()
    if isinstance(thing, property) or "ndview" in getattr(thing, "__module__", "")
}


@pytest.fixture(scope="module")
def scope():
    """An example may use `model`."""
    model = models.Generator("HuggingFaceTB/SmolLM2-135M-Instruct")
    return {"asyncio": asyncio, "model": model} | {x: getattr(models, x) for x in models.__all__}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_it_has_an_example_that_runs(name, scope):
    examples = doctest.DocTestParser().get_doctest(DOCUMENTED[name].__doc__, scope, name, name, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert attempted and not failed


@pytest.mark.parametrize(
    ("page", "printed"),
    [("models.md", "Paris"), ("decoding.md", "{'name': 'Ada', 'age': 36}\n negative\n")],
)
def test_the_manual_s_programs_run(page, printed, capsys):
    text, scope = (ROOT / "docs" / page).read_text("utf-8"), {}
    for program in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(program, scope)
    assert printed in capsys.readouterr().out
