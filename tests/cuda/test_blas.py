"""Which products go to cuBLAS."""

import pytest

import ndview as nd

from ..support import FLOATS, bf16, f32, i32, run_python
from .support import EMULATED, assert_same_on_both, blas, emulating, journal, needs_emulator

TAKEN = {
    "plain": lambda new: new(5, 7) @ new(7, 6),
    "transposed": lambda new: new(7, 5).T @ new(6, 7).T,
    "padded": lambda new: new(10, 9)[::2, 1:8] @ new(7, 9)[:, 3:],
    "column-major out": lambda new: nd.matmul(new(5, 7), new(7, 6), out=new(6, 5).T),
    "stepped vector": lambda new: new(14)[::2] @ new(7, 6),
    "outer": lambda new: new(5, 1) @ new(1, 6),
    "batched": lambda new: new(2, 3, 5, 7) @ new(2, 3, 7, 6),
    "one a for all": lambda new: new(5, 7) @ new(3, 7, 6),
    "one b for all": lambda new: new(3, 5, 7) @ new(7, 6),
    "bias": lambda new: nd.gemm(new(5, 7), new(7, 6), new(6), alpha=2, beta=-1),
}
KEPT = {
    "stepped": lambda new: new(10, 14)[::2, ::2] @ new(7, 6),
    "reversed": lambda new: new(5, 7)[::-1] @ new(7, 6),
    "broadcast": lambda new: new(7).broadcast_to((5, 7)) @ new(7, 6),
    "reversed batch": lambda new: new(3, 5, 7) @ new(3, 7, 6)[::-1],
    "two batch axes": lambda new: new(2, 1, 5, 7) @ new(3, 7, 6),
    "interleaved out": lambda new: nd.matmul(
        new(3, 5, 7), new(3, 7, 6), out=new(5, 3, 6).swapaxes(0, 1)
    ),
    "no depth": lambda new: new(5, 0) @ new(0, 6),
    "mixed": lambda new: new(5, 7, dtype=f32) @ new(7, 6, dtype=bf16),
    "integers": lambda new: new(5, 7, dtype=i32) @ new(7, 6, dtype=i32),
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", TAKEN | KEPT)
def test_layout(name, dtype):
    with blas(True), journal() as entries:
        assert_same_on_both((TAKEN | KEPT)[name], dtype)
    assert not EMULATED or entries.count("cublas") == (name in TAKEN)


@needs_emulator
def test_our_kernel_takes_what_cublas_does_not_support():
    with blas(True), emulating("force_blas_status", 15):
        assert_same_on_both(TAKEN["bias"])


@needs_emulator
@pytest.mark.parametrize(("status", "error"), [(3, MemoryError), (13, nd.DeviceError)])
def test_its_other_failures_are_raised(status, error):
    failing = emulating("force_blas_status", status)
    with blas(True), failing, pytest.raises(error, match=f"cuBLAS error {status}"):
        assert_same_on_both(TAKEN["plain"])


def test_a_wrong_path_is_named():
    done = run_python("import ndview; ndview.ones(1, device='cuda')", NDVIEW_CUBLAS="libm.so.6")
    assert "DeviceError: NDVIEW_CUBLAS: libm.so.6 is not cuBLAS" in done.stderr
