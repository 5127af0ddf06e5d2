import numpy as np
import pytest

import ndview as nd

from ..support import (
    Scattered,
    assert_rotated,
    assert_rounded_from,
    bf16,
    f16,
    f32,
    f64,
    in_threads,
    random_values,
    scattered,
    working_epsilon,
)

SUFFIXES = {"f32": f32, "f64": f64, "f16": f16, "bf16": bf16}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_matmul(lib, strided, suffix):
    rng = np.random.default_rng(0)
    for _ in range(20):
        a, b = (
            scattered(rng, rng.integers(-3, 4, s).astype(SUFFIXES[suffix]))
            for s in [(5, 7), (7, 19)]
        )
        c = Scattered(rng, np.ones((5, 19), a.dtype))
        matmul = getattr(lib, f"cpu_matmul_strided_{suffix}")
        assert matmul(*strided(a), *strided(b), *strided(c.array), 5, 19, 7) == lib.NDV_OK
        c.assert_guards_intact()
        assert (c.array.astype(f64) == a.astype(f64) @ b.astype(f64)).all()


@pytest.mark.parametrize(
    ("place", "value", "status", "message"),
    [
        (0, None, "ARGUMENT", b"null"),
        (6, None, "ARGUMENT", b"null"),
        (9, -1, "SHAPE", b"negative"),
        (11, -(2**31), "SHAPE", b"negative"),
        (1, 2**63 - 1, "SHAPE", b"address space"),
        (2, -(2**63), "SHAPE", b"address space"),
        (4, -(2**50), "SHAPE", b"address space"),
        (7, 0, "OVERLAP", b"overlaps itself"),
        (8, 3, "OVERLAP", b"overlaps itself"),
    ],
)
def test_bad_arguments_write_nothing(ffi, lib, strided, place, value, status, message):
    a, c = np.ones((2, 2), f32), np.full((2, 2), 7, f32)
    arguments = [*strided(a), *strided(a), *strided(c), 2, 2, 2]
    arguments[place] = ffi.NULL if value is None else value
    assert lib.cpu_matmul_strided_f32(*arguments) == getattr(lib, f"NDV_ERROR_{status}")
    assert message in ffi.string(lib.ndv_last_error())
    assert (c == 7).all()


def test_an_axis_of_one_element_may_have_any_stride(lib, strided):
    a, c, wild = np.full((1, 1), 3, f32), np.zeros((1, 1), f32), (-(2**63), 2**63 - 1)
    pointer, target = strided(a)[0], strided(c)[0]
    assert lib.cpu_matmul_strided_f32(pointer, *wild, pointer, *wild, target, *wild, 1, 1, 1) == 0
    assert c.item() == 9


def test_the_last_error_belongs_to_its_thread(ffi, lib):
    assert lib.ndv_set_num_threads(0) == lib.NDV_ERROR_ARGUMENT
    assert in_threads(lambda: ffi.string(lib.ndv_last_error())) == [b""]
    assert b"threads" in ffi.string(lib.ndv_last_error())


@pytest.mark.skipif(nd.cuda.is_available(), reason="CUDA is there")
def test_every_gpu_function_says_that_cuda_is_absent(ffi, lib):
    functions = [getattr(lib, name) for name in dir(lib) if name.startswith("gpu_")]
    assert len(functions) == sum(name.startswith("cpu_") for name in dir(lib)) > 0
    for function in functions:
        assert (
            function(*(ffi.cast(kind, 0) for kind in ffi.typeof(function).args))
            == lib.NDV_ERROR_DEVICE
        )
        assert b"CUDA" in ffi.string(lib.ndv_last_error())


@pytest.mark.parametrize(
    ("word", "value"),
    [(0, -1), (4, 99), (5, 0), (6, 99), (8, 2), (10, 99), (11, 3), (12, 33), (13, 1), (13, -2)],
)
def test_a_malformed_program_is_refused(ffi, lib, word, value):
    source, target = ffi.new("float[]", [1, 2]), ffi.new("float[2]")
    operands = [field for slot in (1, 0) for field in (slot, 0, lib.NDV_FLOAT32, 4, 1, 2, 4)]
    program = [2, 1, 0, 1, lib.NDV_OP_COPY, 1, 1, 0, *operands]
    damaged = [*program[:word], value, *program[word + 1 :]]
    assert lib.ndv_run(damaged, [source, target]) != 0 and list(target) == [0, 0]
    assert lib.ndv_run(program, [source, target]) == 0 and list(target) == [1, 2]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("op", "arity", "reference"),
    [
        ("copy", 1, lambda x: x),
        ("add", 2, np.add),
        ("softmax", 1, lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
    ],
)
def test_ops_of_one_shape(ffi, lib, strided, suffix, op, arity, reference):
    rng, dtype = np.random.default_rng(1), SUFFIXES[suffix]
    function = getattr(lib, f"cpu_{op}_strided_{suffix}")
    for _ in range(10):
        inputs = [scattered(rng, random_values(rng, (6, 21), dtype)) for _ in range(arity)]
        out = Scattered(rng, np.zeros((6, 21), dtype))
        arguments = [part for x in (*inputs, out.array) for part in strided(x)]
        assert function(*arguments, 6, -1) == lib.NDV_ERROR_SHAPE
        assert function(ffi.NULL, *arguments[1:], 6, 21) == lib.NDV_ERROR_ARGUMENT
        assert function(*arguments, 6, 21) == lib.NDV_OK
        out.assert_guards_intact()
        exact = reference(*(x.astype(f64) for x in inputs))
        assert_rounded_from(out.array, exact, 16 * working_epsilon(dtype) * np.abs(exact))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("sections", "half"), [([2, 4], True), (None, False)])
def test_rope(ffi, lib, strided, suffix, sections, half):
    rng, dtype = np.random.default_rng(2), SUFFIXES[suffix]
    x, y = scattered(rng, random_values(rng, (3, 5, 12), dtype)), np.zeros((3, 5, 12), dtype)
    pos, table = rng.integers(0, 7, (5, 2)), rng.random((7, 4))
    sin, cos = (f(table).astype(f64 if dtype == f64 else f32) for f in (np.sin, np.cos))

    def rope(head_dim=12, rows=7, axes=2, pairing=half):
        return getattr(lib, f"cpu_rope_strided_{suffix}")(
            *strided(x), *strided(y), *strided(pos), strided(sin)[0], *strided(cos),
            3, 5, head_dim, rows, sections or ffi.NULL, axes, pairing,
        )  # fmt: skip

    assert rope(rows=int(pos.max())) == lib.NDV_ERROR_BOUNDS
    assert rope(head_dim=11) == rope(axes=0) == lib.NDV_ERROR_SHAPE
    assert rope(pairing=2) == lib.NDV_ERROR_ARGUMENT and not y.any()
    assert rope() == lib.NDV_OK
    angles = [table[pos[:, axis], :size] for axis, size in enumerate(sections or [3, 3])]
    assert_rotated(y, x, np.hstack(angles), half)
