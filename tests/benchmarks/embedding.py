"""The all-MiniLM-L6-v2 rows. Every contender goes from texts to normalised vectors."""

import contextlib
import functools
import io
import logging
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ndview import Error, get_num_threads
from ndview.models import Embedder

from . import peers
from .contest import Contest, Row
from .timing import Array, Call

MODEL, _ONNX_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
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


def _fetch(repo: str, name: str) -> str:
    return peers.find("huggingface_hub").hf_hub_download(repo, name)


@functools.cache
def _tokenizer() -> Any:
    tokenizer = peers.find("tokenizers").Tokenizer.from_file(_fetch(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MAX_TOKENS)
    return tokenizer


def _torch() -> Forward | None:
    torch, transformers = peers.find("torch"), peers.find("transformers")
    if not torch or not transformers:
        return None
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    model = transformers.AutoModel.from_pretrained(MODEL, add_pooling_layer=False)

    def forward(ids: Array, mask: Array) -> Array:
        with torch.inference_mode():
            hidden: Array = model(torch.from_numpy(ids), torch.from_numpy(mask))[0].numpy()
        return hidden

    return forward


def _feed(ids: Array, mask: Array) -> dict[str, Array]:
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def _onnx(file: str) -> Forward | None:
    if not (runtime := peers.find("onnxruntime")):
        return None
    options = runtime.SessionOptions()
    options.intra_op_num_threads = get_num_threads()
    path = _fetch(_ONNX_MODEL, f"onnx/{file}")
    session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda ids, mask: session.run(None, _feed(ids, mask))[0]


def _quantised_by_nncf(model: Any) -> Any:
    """It is calibrated on the very texts that are timed."""
    nncf = peers.find("nncf")
    nncf.set_log_level(logging.ERROR)
    ids = [np.array([x.ids]) for x in _tokenizer().encode_batch_fast([_QUERY, *paragraphs(63)])]
    samples = nncf.Dataset([_feed(each, np.ones_like(each)) for each in ids])
    with contextlib.redirect_stdout(io.StringIO()):  # its progress bars
        return nncf.quantize(model, samples, model_type=nncf.ModelType.TRANSFORMER, subset_size=64)


@functools.cache
def _openvino(precision: str) -> Forward | None:
    """By default it computes in bfloat16, if the CPU can."""
    openvino = peers.find("openvino")
    if not openvino or not peers.find("nncf"):
        return None
    core, options = openvino.Core(), {"INFERENCE_NUM_THREADS": get_num_threads()}
    model = core.read_model(_fetch(_ONNX_MODEL, "onnx/model.onnx"))
    if precision == "float32":
        options["INFERENCE_PRECISION_HINT"] = "f32"
    if precision == "int8":
        model = _quantised_by_nncf(model)
    # Pinning would leave this thread on one core for the next contender.
    compiled = core.compile_model(model, "CPU", options | {"ENABLE_CPU_PINNING": False})
    infer = partial(compiled.create_infer_request().infer, share_inputs=True, share_outputs=True)
    return lambda ids, mask: infer(_feed(ids, mask))[0]


_PEERS: dict[str, Callable[[], Forward | None]] = {
    "torch": _torch,
    "onnxruntime": partial(_onnx, "model.onnx"),
    "onnxruntime int8": partial(_onnx, "model_quantized.onnx"),
    **{f"openvino {x}": partial(_openvino, x) for x in ("float32", "default", "int8")},
}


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


def _least_cosine(vectors: Array, expected: Array) -> float:
    return float((vectors * expected).sum(1).min())


class _QuantisedContest(Contest):
    def verify(self) -> None:
        if not (cosine := _least_cosine(self.ours(), self.expected)) >= 0.999:
            raise AssertionError(f"the cosine to float32 is only {cosine}")


def _contest(count: int, format: str | None, names: list[str]) -> Contest:
    texts = paragraphs(count) if count > 1 else [_QUERY]
    ours = partial(Embedder(MODEL, format=format).encode, texts, truncate=True)
    calls = {x: _at_its_best(forward, texts) for x in names if (forward := _PEERS[x]())}
    if not calls or not (reference := _torch() or _onnx("model.onnx")):
        raise Error("needs onnxruntime, openvino and nncf")
    expected = _encode(reference, texts, 8)
    cosines = {x: _least_cosine(call(), expected) for x, call in {"ndview": ours, **calls}.items()}
    note = ", ".join(
        f"{name} {cosine:.5f}" for name, cosine in cosines.items() if cosine < 0.999995
    )
    kind = _QuantisedContest if format else Contest
    return kind(ours, calls, expected, note=note and f"cosines: {note}")


def _rows(title: str, format: str | None, names: list[str], *targets: float | None) -> list[Row]:
    work = {"128 paragraphs": 128, "one query": 1}
    return [
        Row(f"MiniLM, {texts}, {title}", target, partial(_contest, count, format, names))
        for (texts, count), target in zip(work.items(), targets, strict=True)
    ]


ROWS = [
    *_rows("q8_0", "q8_0", ["onnxruntime int8", "openvino int8", "openvino default"], 1.6, 1.5),
    *_rows("float32", None, ["torch", "onnxruntime", "openvino float32"], 1.5, 1.3),
    *_rows("float32 beside bfloat16", None, ["openvino default"], None, None),
]
