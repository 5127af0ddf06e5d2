"""The rows that generate text beside llama.cpp, from the same GGUF file.

Each times whole calls of `Generator`, so scheduling, sampling and text count. llama.cpp is driven
through its C interface, both with and without its flash attention.
"""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from ndview import Error
from ndview.models import Generator

from . import peers
from .contest import Contest, Row
from .gguf_files import gguf_file
from .llama_cpp import LlamaCpp
from .timing import Call

_FOLDER = "build/models"  # where the files are made, once
_CONTEXT = 512
_REPLY, _PROMPT, _CALLERS = 32, 256, 16

# What rounding the activations to 8 bits may cost, as a share of the logits' norm.
_MOST_ERROR = 0.1


def _open(name: str, sequences: int = 1) -> tuple[Path, Generator, dict[str, LlamaCpp]]:
    """The file, and the contenders on it. Ours is checked against its own weights in float32."""
    if not all(map(peers.find, ["llama_cpp", "gguf", "tokenizers", "huggingface_hub"])):
        raise Error("needs llama-cpp-python, gguf and the models extra")
    try:
        path = gguf_file(_FOLDER, name)
    except OSError as error:
        raise Error(f"cannot fetch the model ({type(error).__name__})") from None
    ours, rival = Generator(path, context=_CONTEXT), partial(LlamaCpp, path, sequences, _CONTEXT)
    rivals = {"llama.cpp": rival(), "llama.cpp FA": rival(flash_attention=True)}
    tokens = ours.tokenize("The quick brown fox jumps over the lazy dog.")
    expected = Generator(path, format="float32", context=_CONTEXT).logits(tokens)
    off = np.linalg.norm(ours.logits(tokens) - expected) / np.linalg.norm(expected)
    if not off <= _MOST_ERROR:
        raise AssertionError(f"the logits are off by {off:.1%}")
    return path, ours, rivals


def _calls(
    rivals: dict[str, LlamaCpp], prompts: Sequence[Sequence[int]], count: int
) -> dict[str, Call]:
    return {name: partial(rival.generate, prompts, count) for name, rival in rivals.items()}


def _replier(model: Generator) -> Callable[[list[int]], list[int]]:
    return lambda prompt: model.generate(prompt, max_tokens=_REPLY, ignore_eos=True).tokens


def _decode(name: str) -> Contest:
    path, ours, rivals = _open(name)
    prompt, reply = [1000], _replier(ours)
    expected = ours.logits(prompt + reply(prompt)[:-1]).argmax(1)
    read = _REPLY * path.stat().st_size
    return Contest(partial(reply, prompt), _calls(rivals, [prompt], _REPLY), expected, 0, read)


def _prompt(name: str) -> Contest:
    path, ours, rivals = _open(name)
    tokens = np.random.default_rng(0).integers(1000, 4000, _PROMPT).tolist()
    starts = itertools.product(range(1000, 4000), repeat=2)  # ever new, so that nothing is reused

    def read() -> int:
        return ours.generate([*next(starts), *tokens[2:]], max_tokens=1).cached_tokens

    return Contest(read, _calls(rivals, [tokens], 1), np.array(0), 0, path.stat().st_size)


def _many_callers(name: str) -> Contest:
    path, ours, rivals = _open(name, _CALLERS)
    prompts, reply = [[1000 + caller] for caller in range(_CALLERS)], _replier(ours)
    callers, alone = ThreadPoolExecutor(_CALLERS), np.array([reply(each) for each in prompts])
    theirs, read = _calls(rivals, prompts, _REPLY), _REPLY * path.stat().st_size
    return Contest(lambda: list(callers.map(reply, prompts)), theirs, alone, 0, read)


def _rows(
    model: str, types: str, work: str, target: float, prepare: Callable[[str], Contest]
) -> list[Row]:
    title = {"smollm2": "SmolLM2", "wide": "wide Llama"}[model]
    return [
        Row(f"{title} {each}, {work}", target, partial(prepare, f"{model}-{each.lower()}"))
        for each in types.split()
    ]


_DECODING, _READING = f"reply of {_REPLY}", f"prompt of {_PROMPT}"

ROWS = [
    *_rows("smollm2", "F16 Q8_0 Q4_0 Q4_K_M", _DECODING, 1.5, _decode),
    *_rows("smollm2", "Q8_0 Q4_0 Q4_K_M", _READING, 2.0 if peers.has_vnni() else 1.3, _prompt),
    *_rows("smollm2", "Q8_0 Q4_0", f"{_CALLERS} replies of {_REPLY}", 2.0, _many_callers),
    *_rows("wide", "Q8_0 Q4_K_M", _DECODING, 1.1, _decode),
    *_rows("wide", "Q8_0 Q4_K_M", _READING, 1.3, _prompt),
]
