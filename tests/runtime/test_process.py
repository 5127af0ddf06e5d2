"""How the library treats the process that it lives in."""

import platform
import sys
import sysconfig

import pytest

import ndview as nd

from ..support import ISAS, python_output, run_python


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


#: Where <fenv.h> keeps the control register, and the bits for each mode that is not the default.
FLOAT_MODES = {
    "x86_64": (28, {"down": 0x2000, "up": 0x4000, "toward zero": 0x6000, "flush": 0x8040}),
    "aarch64": (0, {"down": 2 << 22, "up": 1 << 22, "toward zero": 3 << 22, "flush": 1 << 24}),
}


@pytest.mark.parametrize("mode", ["down", "up", "toward zero", "flush"])
def test_numbers_are_rounded_alike_in_every_floating_point_mode(mode):
    offset, modes = FLOAT_MODES[platform.machine()]
    code = f"""
        import ctypes
        import numpy as np
        import ndview as nd
        from ndview._native.float_mode import is_default_float_mode
        from ndview._ops.matmul import plan_gemm

        numbers = [0.1, -0.1, 0.7, 1e-40, 2**24 + 1, 2**60 + 1, -0.0]
        one, tiny = nd.ones((1, 1)), nd.full(1, 1e-40)

        def filled(x, dtype):
            view = nd.empty(2, dtype)
            view[0], view[[1]] = x, x
            return view

        def compute():
            yield from [nd.asarray(numbers), nd.abs(numbers), nd.arange(0.1, 9, 0.7, nd.float64)]
            yield from [np.float64(tiny.item()), np.array(tiny.tolist()), np.array(tiny, "f8")]
            for x in numbers:
                yield from [nd.full(1, x, nd.float32), filled(x, nd.float32), filled(x, "bfloat16")]
                yield from [nd.gemm(one, one, alpha=x), nd.gemm(one, one, x, beta=x)]

        libm, default = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(64)
        libm.fegetenv(default)
        changed = ctypes.create_string_buffer(default.raw)
        ctypes.c_uint32.from_buffer(changed, {offset}).value |= {modes[mode]}
        libm.fesetenv(changed)
        found = [bytes(x.reshape(-1)) for x in compute()]  # first, so that no plan is cached
        print(is_default_float_mode())
        libm.fesetenv(default)
        plan_gemm.cache_clear()
        print([place for place, x in enumerate(compute()) if bytes(x.reshape(-1)) != found[place]])
    """
    assert python_output(code).split("\n") == ["False", "[]"]


def test_importing_loads_nothing_optional():
    nd.info()  # a fresh checkout parses the headers on its first import only
    code = (
        "import sys, ndview; print({'ml_dtypes', 'pycparser', 'threadpoolctl'} & set(sys.modules))"
    )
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


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_the_gil_stays_off():
    assert not sys._is_gil_enabled()
