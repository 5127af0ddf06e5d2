"""The examples in the manual run as shown, and so do the commands."""

import re

import pytest

from .support import ROOT, assert_examples_hold, python_output

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    text = page.read_text(encoding="utf-8")
    assert_examples_hold(text, page.name)
    for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]+))?\)", text):
        target = page.parent / (path or page.name)
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_the_c_example(build_c, tmp_path):
    source = tmp_path / "example.c"
    source.write_text(
        re.search(r"```c\n(.*?)```", (ROOT / "docs/c-abi.md").read_text("utf-8"), re.S)[1]
    )
    assert build_c(source) == "14 32 32 77\n"


def test_the_threaded_server():
    output = python_output((ROOT / "docs/examples/threaded_server.py").read_text("utf-8"))
    assert output.splitlines() == ["500 requests, 4000 rows", "mean probabilities sum to 1.000"]


def test_the_shared_index():
    output = python_output((ROOT / "docs/examples/shared_index.py").read_text("utf-8"))
    assert output == "2000 vectors from 8 threads, and none lost"
