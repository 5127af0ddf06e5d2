"""ctypes, a C program, and the list of exported symbols."""

import ctypes
import pathlib
import re
import subprocess

import numpy as np
import pytest

import ndview as nd


def test_ctypes():
    lib = ctypes.CDLL(nd.library_path())
    lib.ndv_last_error.restype = ctypes.c_char_p
    matmul = lib.cpu_matmul_strided_f64
    matmul.argtypes = [ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_ssize_t] * 3 + [ctypes.c_int] * 3
    a, c = (ctypes.c_double * 4)(1, 2, 3, 4), (ctypes.c_double * 4)()
    assert lib.ndv_abi_version() == 1
    assert matmul(a, 16, 8, a, 8, 16, c, 16, 8, 2, 2, 2) == 0
    assert list(c) == [5, 11, 11, 25]
    assert matmul(None, 16, 8, a, 8, 16, c, 16, 8, 2, 2, 2) == 1
    assert b"null" in lib.ndv_last_error()


class View(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in ("dtype", "device", "rank")),
        *((name, ctypes.POINTER(ctypes.c_ssize_t)) for name in ("shape", "strides")),
    )


def test_ctypes_with_views():
    lib = ctypes.CDLL(nd.library_path())
    x, out = np.arange(12.0).reshape(3, 4).T[::-1], np.zeros((4, 3))
    views = [View(y.ctypes.data, 1, 0, 2, y.ctypes.shape, y.ctypes.strides) for y in (out, x)]
    assert lib.ndv_api_level() == 2
    assert lib.ndv_softmax(*map(ctypes.byref, views), 2, None) == 2 and not out.any()
    assert lib.ndv_softmax(*map(ctypes.byref, views), 0, None) == 0
    assert out.tobytes() == nd.softmax(x, 0).tobytes()


@pytest.mark.parametrize("standard", ["c99", "c11", "c++11"])
def test_a_c_program(build_c, standard):
    source = pathlib.Path(__file__).with_name("client.c")
    language = "c++" if "++" in standard else "c"
    assert build_c(source, f"-x{language}", f"-std={standard}", "-pedantic") == "all checks held\n"


def test_exactly_the_declared_functions_are_exported():
    headers = "".join(path.read_text() for path in pathlib.Path(nd.get_include()).glob("*.h"))
    declared = set(re.findall(r"^NDV_API [^(]*?(\w+)\(", headers, re.M))
    listing = subprocess.check_output(["nm", "-D", "--defined-only", nd.library_path()], text=True)
    assert {line.split()[-1] for line in listing.splitlines()} == declared
