"""Whatever has a kernel has a C function, and each of those takes random calls."""

import re

import pytest

from ndview._expressions.nodes import OPS

from ..support import ROOT
from .test_ops import DECLARED

FUNCTIONS = set(dict(DECLARED))


def code_of(pattern):
    text = "".join(path.read_text() for path in ROOT.glob(pattern))
    return re.sub(r"/\*.*?\*/", "", text, flags=re.S)


@pytest.mark.parametrize(
    ("enum", "left_out"),
    [
        # Two serve programs of several instructions, and the third only calls the user's function.
        ("ndv_opcode", {"NDV_OP_CHECK", "NDV_OP_SHIFT", "NDV_OP_CALL", "NDV_OP_COUNT"}),
        ("ndv_step_code", {"NDV_STEP_COUNT"}),
        ("ndv_reduction", set()),
    ],
)
def test_a_c_function_uses_each(ffi, enum, left_out):
    used = set(re.findall(r"\w+", code_of("native/api/*.c")))
    used |= {f"NDV_STEP_{word}" for word in re.findall(r"\w+", code_of("native/api/*.def"))}
    assert set(ffi.typeof(enum).relements) - used == left_out


def test_each_elementwise_op_of_python_has_a_c_function():
    renamed = {"power": "pow", "invert": "bitwise_invert", "positive": "copy"}
    assert {renamed.get(op, op) for op in OPS} <= FUNCTIONS


def test_each_c_function_takes_random_calls():
    rows = code_of("tests/native/view_functions.def") + code_of("native/api/elementwise.def")
    assert set(re.findall(r"^\w+\( *(\w+),", rows, re.M)) == FUNCTIONS
