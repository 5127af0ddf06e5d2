"""Files from llama.cpp's own quantiser load, multiply correctly, and still run after a save."""

import numpy as np
import pytest

import ndview as nd

from ...benchmarks.gguf_files import gguf_file
from ...support import ROOT

gguf = pytest.importorskip("gguf")
llama_cpp = pytest.importorskip("llama_cpp")

FOLDER = ROOT / "build/models"


def llama_cpp_logits(path):
    model = llama_cpp.Llama(
        str(path), n_ctx=64, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False
    )
    try:
        tokens = model.tokenize("<|im_start|>user\nIs the café open?".encode(), special=True)
        model.eval(tokens)
        return tokens, model.scores[: len(tokens)].copy()
    finally:
        model.close()


@pytest.mark.parametrize("name", ["smollm2-f16", "smollm2-q4_0", "smollm2-q4_k_m", "wide-q4_k_m"])
def test_llama_cpp_gives_the_same_logits_after_a_load_and_a_save(tmp_path, name):
    original, saved = gguf_file(FOLDER, name), tmp_path / "saved.gguf"
    tensors = nd.load(original)
    for tensor in tensors.values():
        if isinstance(tensor, nd.Weight):
            nd.pack(tensor)  # so that saving has to undo the layout in memory
    metadata = nd.load_metadata(original) | {"general.name": "A name of another length"}
    nd.save(saved, tensors, metadata=metadata)
    (tokens, logits), (expected_tokens, expected) = map(llama_cpp_logits, (saved, original))
    assert tokens == expected_tokens and expected.std() > 0.1
    np.testing.assert_array_equal(logits, expected)


@pytest.mark.parametrize(
    ("name", "formats"),
    [("smollm2-q4_k_m", {"q4_k", "q5_0", "q6_k", "q8_0"}), ("wide-q4_k_m", {"q4_k", "q6_k"})],
)
def test_every_matrix_multiplies_correctly(name, formats):
    path, rng = gguf_file(FOLDER, name), np.random.default_rng(0)
    weights = nd.load(path)
    matrices = [tensor for tensor in gguf.GGUFReader(path).tensors if len(tensor.shape) == 2]
    assert {weights[matrix.name].format for matrix in matrices} == formats
    for matrix in matrices:
        weight, values = weights[matrix.name], gguf.dequantize(matrix.data, matrix.tensor_type)
        np.testing.assert_array_equal(weight.unpack().numpy(), values)
        x = rng.standard_normal((9, values.shape[1]), np.float32)
        exact = x.astype(np.float64) @ values.T.astype(np.float64)
        product = np.asarray(nd.linear(x, weight))
        assert np.linalg.norm(product - exact) < 0.01 * np.linalg.norm(exact), matrix.name
        np.testing.assert_array_equal(nd.linear(x[4], weight), product[4])
