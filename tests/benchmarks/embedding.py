"""The all-MiniLM-L6-v2 rows. Every contender goes from texts to normalised vectors."""

import functools
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ndview import Error, get_num_threads
from ndview.models import Embedder
from ndview.models._loading.files import ModelFiles

from . import peers
from .contest import Contest, Row
from .timing import Array, Call

_MODEL, _ONNX_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
_MAX_TOKENS = 256
_BATCH_SIZES = 4, 8, 16, 32

_QUERY = "How do I keep bread from going stale?"
_SENTENCES = [
    "The ferry leaves the north pier at dawn, unless the wind is too strong.",
    "Prices rose again in March.",
    "Knead the dough for ten minutes, cover it, and let it rest somewhere warm.",
    "Photosynthesis turns light, water and carbon dioxide into sugar.",
    "Nobody had told the goalkeeper.",
    "The committee postponed its vote on the bridge until the engineers had filed their report.",
    "A hash table finds a key in constant time, on average.",
    "She tuned the cello slowly, one string after another.",
]

#: Takes padded token ids and their mask, and gives each token's vector.
Forward = Callable[[Array, Array], Array]


def paragraphs(count: int) -> list[str]:
    """Each has one to seven sentences, which makes about 55 tokens on average."""
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(_SENTENCES, size)) for size in rng.integers(1, 8, count)]


@functools.cache
def _tokenizer() -> Any:
    tokenizer = peers.find("tokenizers").Tokenizer.from_str(
        ModelFiles(_MODEL).text("tokenizer.json")
    )
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MAX_TOKENS)
    return tokenizer


def _torch() -> Forward | None:
    torch, transformers = peers.find("torch"), peers.find("transformers")
    if not torch or not transformers:
        return None
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    model = transformers.AutoModel.from_pretrained(_MODEL, add_pooling_layer=False)

    def forward(ids: Array, mask: Array) -> Array:
        with torch.inference_mode():
            hidden: Array = model(torch.from_numpy(ids), torch.from_numpy(mask))[0].numpy()
        return hidden

    return forward


def _onnx(file: str) -> Forward | None:
    runtime = peers.find("onnxruntime")
    path = runtime and ModelFiles(_ONNX_MODEL).path(f"onnx/{file}")
    if not path:
        return None
    options = runtime.SessionOptions()
    options.intra_op_num_threads = get_num_threads()
    session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def forward(ids: Array, mask: Array) -> Array:
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        hidden: Array = session.run(None, feed)[0]
        return hidden

    return forward


def _encode(forward: Forward, texts: list[str], batch_size: int) -> Array:
    """Sorts the texts by their tokens' count, so that each batch has little padding."""
    tokens = [encoding.ids for encoding in _tokenizer().encode_batch_fast(texts)]
    order = sorted(range(len(texts)), key=lambda index: -len(tokens[index]))
    vectors = np.empty((len(texts), 384), np.float32)
    for start in range(0, len(texts), batch_size):
        chosen = order[start : start + batch_size]
        ids = np.zeros((len(chosen), len(tokens[chosen[0]])), np.int64)
        for row, index in zip(ids, chosen, strict=True):
            row[: len(tokens[index])] = tokens[index]
        mask = ids != 0
        sums = mask[:, None].astype(np.float32) @ forward(ids, mask.astype(np.int64))
        vectors[chosen] = sums[:, 0] / np.linalg.norm(sums, axis=2)
    return vectors


def _at_its_best(forward: Forward, texts: list[str]) -> Call:
    calls = [partial(_encode, forward, texts, size) for size in _BATCH_SIZES]
    return min(calls, key=lambda call: min(timeit.repeat(call, number=1, repeat=2)))


class _QuantisedContest(Contest):
    def verify(self) -> None:
        cosine = (np.asarray(self.ours()) * self.expected).sum(1).min()
        if not cosine >= 0.999:
            raise AssertionError(f"the cosine to float32 is only {cosine}")


def _contest(count: int, format: str | None) -> Contest:
    texts = paragraphs(count) if count > 1 else [_QUERY]
    ours = partial(Embedder(_MODEL, format=format).encode, texts, truncate=True)
    rivals = {"onnxruntime": _onnx("model.onnx"), "torch": _torch()}
    reference = rivals["torch"] or rivals["onnxruntime"]
    if format:
        rivals = {"onnxruntime int8": _onnx("model_quantized.onnx")}
    calls = {name: _at_its_best(forward, texts) for name, forward in rivals.items() if forward}
    if not calls or not reference:
        raise Error("needs onnxruntime")
    return (_QuantisedContest if format else Contest)(ours, calls, _encode(reference, texts, 8))


ROWS = [
    Row("MiniLM, 128 paragraphs, float32", 1.3, partial(_contest, 128, None)),
    Row("MiniLM, 128 paragraphs, q8_0", 1.3, partial(_contest, 128, "q8_0")),
    Row("MiniLM, one query, float32", 1.2, partial(_contest, 1, None)),
    Row("MiniLM, one query, q8_0", 1.0, partial(_contest, 1, "q8_0")),
]
