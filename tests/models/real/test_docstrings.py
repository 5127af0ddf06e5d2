"""The examples of Generator run as shown, in its docstrings and in its page of the manual."""

import doctest
import re

import pytest

from ndview.models import Generator
from ndview.models._generation.generator import Stream

from ...support import ROOT
from ...test_interface import MODELS

pytestmark = pytest.mark.filterwarnings("ignore")

DOCUMENTED = {name: x for name, x in MODELS.items() if re.search("Generator|Completion", name)}
DOCUMENTED |= {"Stream": Stream, "Stream.close": Stream.close}


@pytest.fixture(scope="module")
def scope():
    """A method's example may use `model`."""
    return {"Generator": Generator, "model": Generator("HuggingFaceTB/SmolLM2-135M-Instruct")}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_it_has_an_example_that_runs(name, scope):
    examples = doctest.DocTestParser().get_doctest(DOCUMENTED[name].__doc__, scope, name, name, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert attempted and not failed


def test_the_manual_s_programs_run(capsys):
    page, scope = (ROOT / "docs/models.md").read_text("utf-8"), {}
    for program in re.findall(r"```python\n(.*?)```", page, re.S):
        exec(program, scope)
    assert "Paris" in capsys.readouterr().out
