import contextlib
import os
import subprocess

import pytest
from hypothesis import HealthCheck, settings

import ndview as nd

from .native.twin import Twin
from .support import ISAS, using

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "thorough", settings.get_profile("seeded"), derandomize=False, max_examples=3000
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--twin", help="a command that runs tests/native/twin.c; see twins.mk")
    parser.addoption("--twin-isa", help="the instruction set that the twin must be using")


@pytest.fixture(scope="session", autouse=True)
def twin(request):
    command = request.config.getoption("--twin")
    if not command:
        yield
        return
    with contextlib.closing(Twin(command)) as twin:
        assert twin.isa == request.config.getoption("--twin-isa")
        yield


@pytest.fixture(params=ISAS)
def isa(request):
    """Runs the test on each instruction set that this CPU has."""
    with using(isa=request.param):
        yield request.param


@pytest.fixture(params=["local", "shared"])
def handle(request):
    """A function that copies its argument into each kind of handle."""
    return nd.SharedView if request.param == "shared" else lambda x: nd.asarray(x, copy=True)


@pytest.fixture
def build_c(tmp_path):
    """Builds a C file against the public header, runs it, and gives its output."""

    def build_and_run(source, *flags):
        program, library = tmp_path / "program", nd.library_path()
        compiler = ["cc", "-Wall", "-Wextra", "-Werror", *flags, f"-I{nd.get_include()}"]
        linking = [library, f"-Wl,-rpath,{os.path.dirname(library)}", "-o", program]
        subprocess.run([*compiler, source, *linking], check=True)
        return subprocess.check_output([program], text=True)

    return build_and_run


@pytest.fixture
def no_twin(request):
    if request.config.getoption("--twin"):
        pytest.skip("cannot be mirrored in another process")
