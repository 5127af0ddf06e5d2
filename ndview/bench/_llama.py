"""The SmolLM2 rows, which run docs/examples/llama.py beside transformers."""

import functools
import runpy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import Error
from . import _peers as peers
from ._contest import Contest, Row
from ._timing import Call

_EXAMPLE = Path(__file__).parents[2] / "docs/examples/llama.py"


@functools.cache
def _models() -> tuple[Any, dict[str, Any]]:
    """The example's model, and transformers' in both dtypes, since either may be the faster."""
    if not _EXAMPLE.exists():
        raise Error("needs docs/examples/llama.py from a checkout")
    transformers = peers.find("torch") and peers.find("transformers")
    if not transformers:
        raise Error("needs torch and transformers")
    example = runpy.run_path(str(_EXAMPLE))
    try:
        folder = example["find_model"](example["DEFAULT_MODEL"])
    except OSError as error:
        raise Error(f"cannot fetch the model ({type(error).__name__})") from None
    transformers.logging.disable_progress_bar()
    load = partial(transformers.AutoModelForCausalLM.from_pretrained, folder)
    rivals = {"HF float32": load(dtype="float32"), "HF bfloat16": load(dtype="bfloat16")}
    return example["Llama"](folder, 256), rivals


def _forward(model: Any, tokens: list[int], cache: Any = None) -> Any:
    torch = peers.find("torch")
    with torch.inference_mode():
        # The cache's keyword differs from version to version.
        return model(torch.tensor([tokens]), None, None, cache, logits_to_keep=1)


def _stepper(model: Any, tokens: list[int]) -> Call:
    """Reads the last token again at each call."""
    cache = peers.find("transformers").DynamicCache(config=model.config)
    _forward(model, tokens[:-1], cache)

    def step() -> None:
        _forward(model, tokens[-1:], cache)
        cache.crop(-1)

    return step


def _contest(length: int, decode: bool) -> Contest:
    """Reads `length` tokens, or with `decode` only the last of them."""
    ours, rivals = _models()
    tokens = np.random.default_rng(0).integers(1000, 9000, length).tolist()
    expected = _forward(rivals["HF float32"], tokens).logits[0, -1].numpy()
    if not decode:
        calls = {name: partial(_forward, model, tokens) for name, model in rivals.items()}
        layers = [x for name, x in ours.weights.items() if ".layers." in name]
        flops = 2 * length * sum(weight.size for weight in layers)
        return Contest(partial(ours.prefill, tokens), {**calls}, expected, flops=flops)

    ours.prefill(tokens[:-1])
    steps = {name: _stepper(model, tokens) for name, model in rivals.items()}
    read = sum(weight.nbytes for weight in ours.weights.values())
    return Contest(partial(ours.decode, tokens[-1], length - 1), steps, expected, bytes_moved=read)


ROWS = [
    Row("SmolLM2-135M decode, token 64", 3.5, partial(_contest, 64, decode=True)),
    Row("SmolLM2-135M prefill, 256 tokens", 1.5, partial(_contest, 256, decode=False)),
]
