"""The emulator notices the faults that it is there to find. test_streams.py has missing waits."""

import ctypes

import pytest

import ndview as nd

from ..support import ROOT
from .support import assert_same_on_both, emulating, emulator, needs_emulator
from .test_kernels import VARIANTS

pytestmark = needs_emulator

# For each file with barriers, the programs of test_kernels.py that would race without them.
PROGRAMS_WITH_BARRIERS = {
    "attention.cu": ["attention", "wide attention"],
    "copy.cu": ["transposing copy"],
    "matmul_tiles.cu": ["small tiles"],
    "thread_group.cuh": ["long rows"],
    "topk.cu": ["topk"],
    "weights_linear.cu": ["integer chains", "integer tiles"],
}
BARRIERS = [
    f"{path.name}:{number}"
    for path in sorted((ROOT / "native/cuda").iterdir())
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if "__syncthreads()" in line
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
