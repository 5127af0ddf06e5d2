"""A library that does not match the package stops the import, with advice."""

import pathlib
import shutil
import subprocess
import sys

import pytest

import ndview as nd
from ndview._native import lib

from ..support import ROOT


@pytest.fixture
def library(tmp_path):
    """The library of a copy of the package."""
    shutil.copytree(pathlib.Path(nd.__file__).parent, tmp_path / "ndview")
    return tmp_path / "ndview/libndview.so"


def assert_import_fails(library, cause):
    command = [sys.executable, "-c", "import ndview"]
    done = subprocess.run(command, cwd=library.parents[1], capture_output=True, text=True)
    message = done.stderr.splitlines()[-1]
    assert message.startswith(f"ImportError: {library}")
    assert cause in message and "Run `make`" in message


def test_no_library(library):
    library.unlink()
    assert_import_fails(library, "has not been built")


def test_a_file_that_is_no_library(library):
    library.write_text("built for another machine")
    assert_import_fails(library, "does not load")


@pytest.mark.parametrize(("age", "cause"), [(1, "ABI version"), (0, "another release")])
def test_the_library_of_another_release(library, age, cause):
    source = f"int ndv_abi_version(void) {{ return {lib.NDV_ABI_VERSION - age}; }}"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", library], input=source.encode(), check=True)
    assert_import_fails(library, cause)


def test_a_checkout_that_changed_since_its_build(library, tmp_path):
    shutil.copytree(ROOT / "native/include", tmp_path / "native/include")
    with open(tmp_path / "native/include/ndview_private.h", "a") as header:
        header.write("enum { NDV_NEW };\n")
    assert_import_fails(library, "older than")
