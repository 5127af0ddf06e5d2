"""`make test-nvidia`: our instructions and their models beside CUTLASS's, and nvcc's output."""

import ctypes
import os
import re
import subprocess

import numpy as np
import pytest

import ndview as nd

from ..support import ROOT, bf16, f16, f32, i32
from .support import emulator, fetch

BUILT = ROOT / "build/nvidia"
TOOLS = BUILT / "packages/nvidia/cu13/bin"
i8 = np.dtype("i1")
PRODUCTS = [(f16, f32), (bf16, f32), (i8, i32), (i8, i32)]  # as in cutlass.cu and probes.cu


@pytest.fixture(scope="module")
def layouts():
    lines = subprocess.check_output([BUILT / "cutlass"], text=True).splitlines()
    return [np.array(line.split(), int).reshape(32, -1) for line in lines]


def probe(instruction, *arrays):
    """Gives the last of the operands."""
    views = [nd.asarray(np.ascontiguousarray(x).view("u4"), device="cuda") for x in arrays]
    addresses = (ctypes.c_void_p * 3)(*(x.__cuda_array_interface__["data"][0] for x in views))
    assert emulator.emulator_probe(instruction, addresses) == 0
    return fetch(views[-1]).view(arrays[-1].dtype)


@pytest.mark.parametrize("number", range(len(PRODUCTS)))
def test_the_model_of_mma_has_cutlass_s_layouts(layouts, number):
    (dtype, sums), places = PRODUCTS[number], layouts[3 * number : 3 * number + 3]
    rng, depth = np.random.default_rng(0), places[1].size // 8
    a, b, c = (rng.integers(-128, 128, shape) for shape in [(16, depth), (8, depth), (16, 8)])
    fragments = (
        x.ravel("F")[at].astype(to)
        for x, at, to in zip((a, b, c), places, (dtype, dtype, sums), strict=True)
    )
    np.testing.assert_array_equal(probe(number, *fragments), (c + a @ b.T).ravel("F")[places[2]])


@pytest.mark.parametrize("flipped", [False, True])
def test_the_model_of_ldmatrix_has_cutlass_s_layouts(layouts, flipped):
    first = 3 * len(PRODUCTS) + 2 * flipped
    given, expected = ((bits[:, ::16] // 16).astype("u2") for bits in layouts[first : first + 2])
    np.testing.assert_array_equal(probe(len(PRODUCTS) + flipped, given, 0 * given), expected)


def machine_code(path):
    """Each kernel's instructions, by architecture and name."""
    command = [TOOLS / "cuobjdump", "-sass", path]
    listing = subprocess.check_output(command, text=True, env=os.environ | {"PATH": str(TOOLS)})
    listing = subprocess.check_output(["c++filt"], text=True, input=listing)
    return {
        (arch, name): re.findall(r"^\s+/\*\w+\*/\s+(.*?) *;", body, re.M)
        for arch, code in re.findall(r"code for sm_(\d+)(.*?)(?=code for sm_|\Z)", listing, re.S)
        for name, body in re.findall(r"Function : (.*?)\n(.*?)(?=Function : |\Z)", code, re.S)
    }


def test_our_assembly_compiles_to_what_cutlass_s_does():
    kernels = machine_code(BUILT / "cutlass")
    ours = [key for key in kernels if ", true>(" in key[1]]
    assert len(ours) == len(PRODUCTS) + 2
    for arch, name in ours:
        assert kernels[arch, name] == kernels[arch, name.replace(", true>(", ", false>(")], name


@pytest.mark.parametrize(
    ("source", "kernel", "instructions"),
    [
        ("attention_halves", "attend_to_halves", ["HMMA.16816.F32", "LDSM.16.MT88.4", "LDGSTS"]),
        ("weights_int8_tiles", "Int8Tiles<32", ["IMMA.16832.S8.S8", "LDSM.16.M88.4"]),
        ("weights_int8_tiles", "Int8Tiles<16", ["IMMA.16816.S8.S8", "LDSM.16.M88.4"]),
        ("weights_float_tiles", "FloatTiles", ["HMMA.16816.F32.BF16"]),
    ],
)
def test_each_default_architecture_has_the_instructions(source, kernel, instructions):
    """The build has already refused any spill."""
    kernels = machine_code(BUILT / f"native/cuda/{source}.cu.o")
    chosen = {key: "\n".join(code) for key, code in kernels.items() if kernel in key[1]}
    assert {arch for arch, _ in chosen} == {"80", "90", "120"}
    assert not [(key, x) for key, code in chosen.items() for x in instructions if x not in code]
