"""How the library treats the process that it lives in."""

import platform

import pytest

import ndview as nd

from .support import ISAS, python_output, run_python


@pytest.mark.parametrize("name", ISAS)
def test_the_environment_chooses_isa_and_threads(name):
    code = "import ndview as nd; print(nd.info()['isa'], nd.get_num_threads())"
    assert python_output(code, NDVIEW_ISA=name, NDVIEW_NUM_THREADS="5") == f"{name} 5"


@pytest.mark.parametrize(
    ("name", "value"),
    [("NDVIEW_ISA", "sse9"), ("NDVIEW_NUM_THREADS", "0"), ("NDVIEW_NUM_THREADS", "2x")],
)
def test_a_bad_setting_is_named(name, value):
    last_line = run_python("import ndview", **{name: value}).stderr.splitlines()[-1]
    assert name in last_line and value in last_line


@pytest.mark.parametrize("count", [0, 257, 2**70, 1.5])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(ValueError, match="1 to 256"):
        nd.set_num_threads(count)


def test_the_pool_obeys_affinity_and_openmp():
    report = "import ndview as nd; print(nd.get_num_threads())"
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert python_output(pin + report, NDVIEW_NUM_THREADS="") == "1"
    assert python_output(report, OMP_NUM_THREADS="1", NDVIEW_NUM_THREADS="") == "1"


def test_idle_workers_sleep():
    code = """
        import pathlib, time
        import ndview as nd
        nd.ones((512, 512)) @ nd.ones((512, 512))
        time.sleep(0.5)
        tasks = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/stat")]
        print(*[task.split()[2] for task in tasks if "(ndview)" in task])
    """
    assert python_output(code, NDVIEW_NUM_THREADS="3") == "S S"


def test_a_forked_child_has_a_pool_and_knows_what_was_half_written():
    code = """
        import os, threading, warnings
        import ndview as nd
        warnings.simplefilter("ignore")
        x, busy = nd.ones((300, 300)).share(), nd.ones(1).share()
        held, done = threading.Event(), threading.Event()

        def hold():
            with nd.locked(busy, read=[x]):
                held.set()
                done.wait()

        x @ x
        threading.Thread(target=hold).start()
        held.wait()
        if os.fork() == 0:
            x @= x
            try:
                busy.item()
            except nd.BorrowError as error:
                print(x[0, 0].item(), "forked" in str(error), flush=True)
            os._exit(0)
        os.wait()
        done.set()
        print((x @ x)[0, 0].item(), busy.item())
    """
    assert python_output(code, NDVIEW_NUM_THREADS="3").split() == ["300.0", "True", "300.0", "1.0"]


def test_the_callers_rounding_mode_is_ignored_and_kept():
    upward = {"x86_64": 0x800, "aarch64": 0x400000}[platform.machine()]
    code = f"""
        import ctypes
        import ndview as nd
        x, one, tiny = nd.full((200, 200), 0.1), 1.0, 5e-324
        nearest = (x @ x).tolist()
        print(tiny * 2 > 0)
        ctypes.CDLL("libm.so.6").fesetround({upward})
        print((x @ x).tolist() == nearest, one + tiny > one)
    """
    assert python_output(code).split() == ["True"] * 3


def test_the_cache_of_freed_blocks_is_capped():
    for megabytes in range(20, 120, 7):
        nd.empty(megabytes << 20, "u1")
    assert 0 < nd.info()["cached_bytes"] <= 256 << 20


def test_working_memory_does_not_grow_with_the_operands():
    code = """
        import re
        import ndview as nd

        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

        a = nd.ones((24000, 1200), nd.float16)[:, ::2]
        b, out = nd.ones((600, 600), nd.float16).T, nd.ones((24000, 600), nd.float16)
        before = peak()
        nd.matmul(a, b, out=out)
        nd.matmul(a.T, out, out=b)
        print(peak() - before)
    """
    assert int(python_output(code, NDVIEW_NUM_THREADS="2")) <= 2 * 16


def test_importing_loads_nothing_optional():
    nd.info()  # a fresh checkout parses the headers on its first import only
    code = "import sys, ndview; print({'ml_dtypes', 'pycparser', 'torch'} & set(sys.modules))"
    assert python_output(code) == "set()"


def test_ops_fit_on_a_small_thread_stack():
    code = """
        import threading
        import ndview as nd

        def work():
            x = nd.ones((8, 4096))
            print((x[0] @ x[1] + nd.take(x.softmax(), [1, 2], 0).T.sum()).item())

        threading.stack_size(64 << 10 if "x86" in __import__("platform").machine() else 128 << 10)
        threading.Thread(target=work).start()
    """
    assert python_output(code) == "4098.0"
