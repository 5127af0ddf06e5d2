"""ModernBERT-base on one long text. A peer counts only at a cosine to float32 of 0.99 or more."""

import contextlib
import functools
import io
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ndview import Error, get_num_threads
from ndview.models import Embedder

from . import peers
from .contest import Contest, Row
from .embedding import paragraphs
from .timing import Array

MODEL = "answerdotai/ModernBERT-base"
_LEAST_COSINE = 0.99


@functools.cache
def _model() -> Any:
    return peers.find("transformers").AutoModel.from_pretrained(MODEL).eval()


def _torch(dtype: str, ids: Array) -> Array:
    torch = peers.find("torch")
    with torch.inference_mode(), torch.autocast("cpu", enabled=dtype == "bfloat16"):
        hidden: Array = _model()(torch.from_numpy(ids))[0].float().numpy()
    return hidden


def _openvino(ids: Array) -> dict[str, Callable[[Array], Array]]:
    """Traced for this very length, and for int8 calibrated on this very text."""
    openvino, nncf, torch = map(peers.find, ["openvino", "nncf", "torch"])
    nncf.set_log_level(logging.ERROR)
    with torch.no_grad():
        example = torch.from_numpy(ids)
        model = openvino.convert_model(_model(), example_input=example, input=[ids.shape])
    with contextlib.redirect_stdout(io.StringIO()):  # its progress bars
        kind = nncf.ModelType.TRANSFORMER
        int8 = nncf.quantize(model, nncf.Dataset([ids]), model_type=kind, subset_size=1)
    options = {"INFERENCE_NUM_THREADS": get_num_threads(), "ENABLE_CPU_PINNING": False}

    def forward(graph: Any) -> Callable[[Array], Array]:
        request = openvino.Core().compile_model(graph, "CPU", options).create_infer_request()
        return lambda ids: request.infer(ids, share_inputs=True, share_outputs=True)[0]

    return {"openvino default": forward(model), "openvino int8": forward(int8)}


def _pooled(forward: Callable[[Array], Array], ids: Array) -> Array:
    vector: Array = forward(ids)[0].mean(0)
    return vector / np.linalg.norm(vector)


class _Contest(Contest):
    def verify(self) -> None:
        if not (cosine := self.ours() @ self.expected) >= _LEAST_COSINE:
            raise AssertionError(f"the cosine to float32 is only {cosine}")


def _contest(tokens: int) -> Contest:
    """Ours starts from the text, and the peers from its tokens."""
    if not all(map(peers.find, ["torch", "transformers", "openvino", "nncf"])):
        raise Error("needs torch, transformers, openvino and nncf")
    embedder = Embedder(MODEL, format="q8_0")
    ids = np.array([embedder.tokenize(" ".join(paragraphs(200)), truncate=True)])
    ids = np.concatenate([ids[:, : tokens - 1], ids[:, -1:]], 1)
    decoder = peers.find("transformers").AutoTokenizer.from_pretrained(MODEL)
    ours = partial(embedder.encode, decoder.decode(ids[0, 1:-1]), normalize=True)
    forwards = {"torch bfloat16": partial(_torch, "bfloat16"), **_openvino(ids)}
    calls = {name: partial(_pooled, forward, ids) for name, forward in forwards.items()}
    expected = _pooled(partial(_torch, "float32"), ids)
    cosines = {name: call() @ expected for name, call in {"ndview": ours, **calls}.items()}
    fair = {name: call for name, call in calls.items() if cosines[name] >= _LEAST_COSINE}
    note = ", ".join(f"{name} {cosine:.5f}" for name, cosine in cosines.items())
    return _Contest(ours, fair, expected, note=f"cosines: {note}")


ROWS = [Row(f"ModernBERT-base q8_0, {x} tokens", 1.5, partial(_contest, x)) for x in (512, 4096)]
