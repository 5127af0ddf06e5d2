import contextlib
import os
import signal
import subprocess

import pytest
from hypothesis import HealthCheck, settings

import ndview as nd

from . import support
from .cuda import forwarding
from .cuda.reporting import ReportAtOnce
from .cuda.support import EMULATED, blas
from .native.twin import Twin, assert_ops_are_intercepted, intercepting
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
settings.register_profile("brief", settings.get_profile("seeded"), max_examples=75)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "cuda"], default="cpu", help="where ops run")
    parser.addoption("--report-at-once", action="store_true", help="print failures as they happen")
    parser.addoption("--twin", help="a command that runs tests/native/twin.c; see twins.mk")
    parser.addoption("--twin-kb", type=int, help="the largest call to mirror")
    parser.addoption("--twin-isa", help="the instruction set that the twin must be using")


@pytest.fixture(scope="session", autouse=True)
def twin(request):
    command = request.config.getoption("--twin")
    if not command:
        yield
        return
    with contextlib.closing(Twin(command, request.config.getoption("--twin-kb") << 10)) as twin:
        assert twin.isa == request.config.getoption("--twin-isa")
        assert_ops_are_intercepted()
        with intercepting(twin.run):
            yield


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C
    config.addinivalue_line("markers", "cpu_only: a promise or a feature that a GPU does not have")
    if config.getoption("--report-at-once"):
        config.pluginmanager.register(ReportAtOnce(config))
    if EMULATED:
        os.environ["NDVIEW_CUBLAS"] = nd.library_path()  # its stand-in
        os.environ["PYTHONSAFEPATH"] = "1"  # or child processes would import the checkout's
    support.on_gpu = config.getoption("--device") == "cuda"
    if support.on_gpu and not nd.cuda.is_available():
        raise pytest.UsageError(nd.info()["cuda"])
    if support.on_gpu and EMULATED and settings().max_examples == 150:
        settings.load_profile("brief")


def pytest_generate_tests(metafunc):
    if "isa" in metafunc.fixturenames:
        gpu_methods = ["cuda", "cublas"] if "matmul" in metafunc.module.__name__ else ["cuda"]
        metafunc.parametrize("isa", gpu_methods if support.on_gpu else ISAS, indirect=True)


def pytest_collection_modifyitems(config, items):
    """tests/cuda needs a GPU, and the CPU's own tests would learn nothing from one."""

    def applies(item):
        if support.on_gpu:
            return not item.get_closest_marker("cpu_only")
        return item.path.parent.name != "cuda"

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


@pytest.fixture(scope="session")
def forwarder():
    assert_ops_are_intercepted()
    with intercepting(forwarding.run):
        before = forwarding.launches
        assert (nd.arange(2) + 1).tolist() == [1, 2] and forwarding.launches > before
    return forwarding.run


@pytest.fixture(autouse=True)
def ops_on_the_device(request):
    """With `--device cuda`, the suites that were written for the CPU run their ops on the GPU."""
    with contextlib.ExitStack() as stack:
        if support.on_gpu:
            stack.enter_context(blas(False))
            if request.path.parent.name in ("ops", "rope", "expressions"):
                stack.enter_context(intercepting(request.getfixturevalue("forwarder")))
        yield


@pytest.fixture
def isa(request):
    """Runs the test on each instruction set that this CPU has, or in each way that the GPU has."""
    with blas(request.param == "cublas") if support.on_gpu else using(isa=request.param):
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
        subprocess.run([*compiler, source, "-x", "none", *linking, "-lm"], check=True)
        return subprocess.check_output([program], text=True)

    return build_and_run


@pytest.fixture
def no_twin(request):
    if request.config.getoption("--twin"):
        pytest.skip("cannot be mirrored in another process")
