"""The examples in the manual and in docstrings run as shown, and so do the commands."""

import doctest
import json
import re
import subprocess
import sys

import numpy as np
import pytest

import ndview as nd

from .support import ROOT, python_output

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def assert_examples_hold(text, name):
    examples = doctest.DocTestParser().get_doctest(text, {"nd": nd, "np": np}, name, name, 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples).failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    text = page.read_text(encoding="utf-8")
    assert_examples_hold(text, page.name)
    assert all((page.parent / link).exists() for link in re.findall(r"\]\(([^):#]+)\)", text))


@pytest.mark.parametrize("module", [nd, nd.cuda])
def test_docstrings(module):
    for name in module.__all__:
        if callable(public := getattr(module, name)):
            assert_examples_hold(public.__doc__, name)


def test_the_c_example(build_c, tmp_path):
    source = tmp_path / "example.c"
    source.write_text(
        re.search(r"```c\n(.*?)```", (ROOT / "docs/c-abi.md").read_text("utf-8"), re.S)[1]
    )
    assert build_c(source) == "14 32 32 77\n"


def test_the_threaded_server():
    output = python_output((ROOT / "docs/examples/threaded_server.py").read_text("utf-8"))
    assert output.splitlines() == ["500 requests, 4000 rows", "mean probabilities sum to 1.000"]


def test_the_benchmark_filters_rows_and_writes_json(tmp_path):
    command = [
        sys.executable,
        "-m",
        "ndview.bench",
        "--rounds",
        "1",
        "--json",
        tmp_path / "out.json",
    ]
    done = subprocess.run([*command, "4^3, local"], cwd=ROOT, capture_output=True, text=True)
    assert "a @ b 4^3, LocalView" in done.stdout, done.stderr
    (row,) = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert {"ndview", "numpy"} <= row["seconds"].keys()
    refused = subprocess.run([*command, "nothing"], cwd=ROOT, capture_output=True, text=True)
    assert "no row matches" in refused.stderr
