"""One block of Qwen2-VL's vision tower, with 2-D RoPE, on a 24 x 34 grid of patches.

The weights are random here. With a real checkpoint, pass those that `nd.load` gives under
"visual.blocks.0.", less that prefix.
"""

import time
from collections.abc import Mapping

import numpy as np

import ndview as nd

WIDTH, HEADS, PATCH = 1280, 16, 14
IMAGE = 24 * PATCH, 34 * PATCH

# Half of a head's 40 pairs turn with a patch's row, and half with its column.
rope = nd.Rope(WIDTH // HEADS, pairing="half", sections=(20, 20), scheme="max_section")


@nd.fuse
def quick_gelu(x: nd.View) -> nd.View:
    return x * nd.sigmoid(1.702 * x)


def block(x: nd.View, pos: nd.View, weights: Mapping[str, nd.View]) -> nd.View:
    """x is (patches, WIDTH), and pos holds each patch's row and column."""

    def layer(name: str) -> tuple[nd.View, nd.View]:
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    patches = x.shape[0]
    qkv = nd.linear(nd.layer_norm(x, *layer("norm1"), eps=1e-6), *layer("attn.qkv"))
    qkv = qkv.reshape(patches, 3, HEADS, -1).transpose(1, 2, 0, 3)  # a view; nothing moves
    qk = rope(qkv[:2], pos)
    heads = nd.attention(qk[0], qk[1], qkv[2])
    x = x + nd.linear(heads.swapaxes(0, 1).reshape(patches, WIDTH), *layer("attn.proj"))
    hidden = nd.linear(nd.layer_norm(x, *layer("norm2"), eps=1e-6), *layer("mlp.fc1"))
    return x + nd.linear(quick_gelu(hidden), *layer("mlp.fc2"))


def random_weights(rng: np.random.Generator) -> dict[str, nd.View]:
    shapes = {
        "norm1": (WIDTH,),
        "attn.qkv": (3 * WIDTH, WIDTH),
        "attn.proj": (WIDTH, WIDTH),
        "norm2": (WIDTH,),
        "mlp.fc1": (4 * WIDTH, WIDTH),
        "mlp.fc2": (WIDTH, 4 * WIDTH),
    }
    weights = {}
    for name, shape in shapes.items():
        spread = 1 if len(shape) == 1 else shape[1] ** -0.5
        weights[f"{name}.weight"] = spread * rng.standard_normal(shape, np.float32)
        weights[f"{name}.bias"] = 0.1 * rng.standard_normal(shape[0], np.float32)
    return {name: nd.asarray(weight).astype(nd.bfloat16) for name, weight in weights.items()}


def main() -> None:
    rng = np.random.default_rng(0)
    weights, pos = random_weights(rng), nd.pos_2d_qwen2vl_vit(IMAGE, PATCH)
    x = nd.asarray(rng.standard_normal((pos.shape[0], WIDTH), np.float32))
    start = time.perf_counter()
    y = block(x, pos, weights)
    print(f"{x.shape} -> {y.shape} in {1000 * (time.perf_counter() - start):.0f} ms")


if __name__ == "__main__":
    main()
