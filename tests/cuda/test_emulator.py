"""The emulator notices the faults that it is there to find. test_streams.py has missing waits."""

import ctypes
from itertools import product

import pytest

import ndview as nd

from ..support import ROOT
from .support import assert_same_on_both, emulating, emulator, needs_emulator
from .test_kernels import VARIANTS

pytestmark = needs_emulator

# For each file with barriers, the programs of test_kernels.py that would race without them.
PROGRAMS_WITH_BARRIERS = {
    "attention.cu": ["attention", "wide attention"],
    "attention_halves.cu": ["float16 attention", "halves in many sequences"],
    "attention_one_query.cu": ["one query in many sequences"],
    "convolution.cu": ["convolution in tiles"],
    "copy.cu": ["transposing copy"],
    "matmul_tiles.cu": ["small tiles"],
    "thread_group.cuh": ["long rows"],
    "topk.cu": ["topk"],
    "weights_experts.cu": ["experts"],
    "weights_few_rows.cu": ["one integer row", "a norm and a product"],
    "weights_int8_tiles.cu": ["tiles of short groups"],
    "weights_tiles.cuh": ["split integer tiles"],
}
BARRIERS = [
    f"{path.name}:{number}"
    for path in sorted((ROOT / "native/cuda").iterdir())
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if "__syncthreads()" in line or "__syncwarp()" in line
]


@pytest.mark.parametrize("barrier", BARRIERS)
def test_removing_any_barrier_is_caught(barrier):
    with (
        emulating("watch_global_memory"),
        emulating("remove_barrier", f"native/cuda/{barrier}".encode(), b""),
        pytest.raises(nd.DeviceError, match="a race"),
    ):
        for name in PROGRAMS_WITH_BARRIERS[barrier.split(":")[0]]:
            assert_same_on_both(VARIANTS[name][0])


def test_not_waiting_for_an_asynchronous_copy_is_caught():
    with emulating("ignore_waits_for_copies"), pytest.raises(nd.DeviceError, match="a race"):
        assert_same_on_both(VARIANTS["float16 attention"][0])


WRONG_LAYOUTS = ["a", "b", "c", "ldmatrix"]  # in the order of tensor_cores.cpp


@pytest.mark.parametrize(
    ("name", "operand"),
    [
        *product(
            ["split integer tiles", "tiles of short groups", "float16 attention"], WRONG_LAYOUTS
        ),
        *product(["tiles of float32"], WRONG_LAYOUTS[:3]),
    ],
)
def test_a_wrong_layout_of_a_fragment_fails_the_tests(name, operand):
    with (
        emulating("spoil_layout", 1 + WRONG_LAYOUTS.index(operand)),
        pytest.raises(AssertionError, match="Not equal to tolerance"),
    ):
        assert_same_on_both(VARIANTS[name][0])


@pytest.mark.parametrize(
    ("offset", "complaint"), [(4, "misaligned"), (32, "outside any"), (-16, "outside any")]
)
def test_a_careless_vector_access_is_caught(offset, complaint):
    x = nd.ones(8, device="cuda")
    start = x.__cuda_array_interface__["data"][0]
    assert emulator.emulator_clear_vector(ctypes.c_void_p(start + 16)) == 0
    assert x.tolist() == [1] * 4 + [0] * 4
    assert emulator.emulator_clear_vector(ctypes.c_void_p(start + offset)) == 0
    with pytest.raises(nd.DeviceError, match=complaint):
        nd.cuda.synchronize()


def test_reusing_the_source_of_a_pending_upload_is_caught():
    x, source = nd.zeros(1, nd.int32, device="cuda"), ctypes.c_int32(1)
    start = ctypes.c_void_p(x.__cuda_array_interface__["data"][0])
    assert emulator.emulator_start_upload(start, ctypes.byref(source), 4) == 0
    source.value = 2
    with pytest.raises(nd.DeviceError, match="source was reused"):
        nd.cuda.synchronize()


def test_another_gpu_can_reach_exported_memory():
    x = nd.ones(8, device="cuda")
    start = ctypes.c_void_p(x.__cuda_array_interface__["data"][0])
    assert emulator.emulator_clear_vector_from_peer(start) == 0
    assert x.tolist() == [0] * 4 + [1] * 4
