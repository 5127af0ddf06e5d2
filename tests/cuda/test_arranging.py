"""Arranging and einsum on views that are on a GPU, where their constants are not."""

import numpy as np
import pytest

import ndview as nd

from ..support import assert_same_bits
from .support import fetch

CALLS = {
    "stack": lambda x: nd.stack(nd.unstack(nd.flip(x, 0)), 1),
    "roll": lambda x: nd.roll(x.T, 5),
    "tile": lambda x: nd.tile(x, (2, 1, 2)),
    "repeat": lambda x: x.repeat(2).repeat([1, 2] * 12),
    "take_along_axis": lambda x: nd.take_along_axis(x, [[0, -1]], 1),
    "constant": lambda x: nd.pad(x, (1, 2), constant_values=[[7, 8], [9, 6]]),
    "edge": lambda x: nd.pad(x, 2, "edge"),
    "reflect": lambda x: nd.pad(x, 7, "reflect"),
    "tril": lambda x: nd.tril(x, 1),
    "meshgrid": lambda x: nd.meshgrid(x[0], x[:, 0])[1],
    "like": lambda x: nd.zeros_like(x) + nd.ones_like(x) * nd.full_like(x, 3),
    "eye": lambda x: nd.eye(3, k=1, device=x.device) * nd.linspace(0, 1, 3, device=x.device),
    "bits": lambda x: x.T.ravel().view(nd.int64),
    "einsum": lambda x: nd.einsum("ij,kj,kl->il", x, x, x),
    "einsum into": lambda x: nd.einsum("ij,ji,kl->kl", x, x.T, x, out=nd.empty_like(x)),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_gpu_gives_what_the_cpu_does(name):
    call, x = CALLS[name], nd.arange(12.0).reshape(3, 4)
    for run in call, nd.compile(call):
        result = run(x.to("cuda"))
        assert result.device == "cuda:0"
        assert_same_bits(fetch(result), call(x))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_repeats_may_be_on_either_device(device):
    counts = nd.asarray([2, 0, 1], device=device)
    assert nd.arange(3, device="cuda").repeat(counts).tolist() == [0, 0, 2]


def test_a_tensor_like_an_array_may_go_on_a_gpu():
    assert nd.ones_like(np.zeros(2), device="cuda").device == "cuda:0"
