"""A C programmer's way in: `make install` or `ndview config`, and then the decoder layer."""

import os
import shlex
import subprocess

import numpy as np
import pytest

import ndview as nd
from ndview._commands import main

from ..support import ROOT, f32

WIDTH, MLP_WIDTH, HEAD_DIM, HEADS, KV_HEADS, PROMPT, CONTEXT = 256, 704, 32, 8, 2, 12, 20


def made_up(seed, shape, scale=1):
    mixed = (np.arange(np.prod(shape), dtype=np.uint32) + (seed << 20)) * np.uint32(2654435761)
    hashed = (mixed ^ mixed >> 15) * np.uint32(2246822519)
    return nd.asarray((((hashed >> 16).astype(f32) / 32768 - 1) * scale).reshape(shape))


@pytest.fixture(scope="module")
def expected():
    """What docs/examples/decoder_layer.c should print, from the same layer in Python."""
    attention_norm, mlp_norm = made_up(1, WIDTH), made_up(2, WIDTH)
    shapes = [((HEADS + 2 * KV_HEADS) * HEAD_DIM, WIDTH), (WIDTH, HEADS * HEAD_DIM)]
    shapes += [(2 * MLP_WIDTH, WIDTH), (WIDTH, MLP_WIDTH)]
    qkv, output, gate_up, down = (
        nd.pack(made_up(seed, shape, 0.125), "q8_0") for seed, shape in enumerate(shapes, start=3)
    )
    rope = nd.Rope(HEAD_DIM, pairing="half")

    def layer(x, cache, start):
        end, positions = start + len(x), nd.arange(start, start + len(x))
        heads = nd.linear(nd.rms_norm(x, attention_norm, eps=1e-5), qkv)
        heads = heads.reshape(len(x), -1, HEAD_DIM).swapaxes(0, 1)
        q, k, v = nd.split(heads, [HEADS, HEADS + KV_HEADS], 0)
        cache[0, :, start:end], cache[1, :, start:end] = rope(k, positions), v
        attended = nd.attention(rope(q, positions), *cache[:, :, :end], causal=True)
        x = x + nd.linear(attended.swapaxes(0, 1).reshape(len(x), -1), output)
        gate, up = nd.split(nd.linear(nd.rms_norm(x, mlp_norm, eps=1e-5), gate_up), 2, 1)
        return x + nd.linear(nd.silu(gate) * up, down)

    lines = []
    for sequence in range(4):
        x, cache = (
            made_up(10 + sequence, (PROMPT, WIDTH)),
            nd.zeros((2, KV_HEADS, CONTEXT, HEAD_DIM)),
        )
        for start in (0, *range(PROMPT, CONTEXT)):
            x = layer(x, cache, start)[-1:]
        assert np.isfinite(x.numpy()).all()
        bits = x.numpy().view(np.uint32)[0].tolist()
        checksum = sum(word * 31**place for place, word in enumerate(reversed(bits))) % 2**64
        lines.append(f"sequence {sequence}: {checksum:016x}\n")
    return "".join(lines)


def output_of(*command, **environment):
    return subprocess.check_output(command, cwd=ROOT, env=os.environ | environment, text=True)


def make(*arguments):
    """With the library that is being tested, which it must not rebuild."""
    library = nd.library_path()
    output_of("make", f"LIBRARY={library}", "-o", library, *arguments, MAKEFLAGS="")


def run_the_layer(folder, flags, **environment):
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    linking = [*shlex.split(flags), "-pthread", "-lm", "-o", folder / "layer"]
    output_of("cc", *strict, "docs/examples/decoder_layer.c", *linking)
    return output_of(folder / "layer", **environment)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_the_layer_builds_against_an_installed_library(tmp_path, expected):
    prefix = tmp_path / "someone's prefix"
    make("install", f"PREFIX={prefix}")
    search = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    assert output_of("pkg-config", "--modversion", "ndview", **search) == f"{nd.__version__}\n"
    flags = output_of("pkg-config", "--cflags", "--libs", "ndview", **search)
    assert run_the_layer(tmp_path, flags, LD_LIBRARY_PATH=str(prefix / "lib")) == expected
    make("uninstall", f"PREFIX={prefix}")
    assert files_in(prefix) == []


def test_destdir_stays_out_of_the_pkg_config_file(tmp_path):
    make("install", f"DESTDIR={tmp_path}", "PREFIX=/opt/x", "LIBDIR=/opt/x/lib64")
    installed = ["include/ndview.h", "lib64/libndview.so", "lib64/pkgconfig/ndview.pc"]
    assert files_in(tmp_path) == [f"opt/x/{name}" for name in installed]
    flags = output_of("pkg-config", "--cflags", "--libs", tmp_path / "opt/x" / installed[-1])
    assert flags.split() == ["-I/opt/x/include", "-L/opt/x/lib64", "-lndview"]


def test_the_layer_builds_with_the_flags_of_ndview_config(tmp_path, expected, capsys):
    for options in ([], ["--cflags", "--libs"], ["--cflags"], ["--libs"]):
        main(["config", *options])
    default, both, cflags, libs = capsys.readouterr().out.splitlines()
    assert default == both == f"{cflags} {libs}"
    assert run_the_layer(tmp_path, both) == expected
