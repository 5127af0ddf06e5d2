"""The rows that generate text beside llama.cpp and ik_llama.cpp, from the same GGUF file.

Ours time whole calls of `Generator`, so scheduling, sampling and text count.
"""

import functools
import itertools
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from ndview import Error
from ndview.models import Generator

from . import gguf_peers, peers
from .contest import Contest, Row
from .gguf_files import gguf_file

FOLDER = "build/models"  # where the files are made, once
_MODELS = {
    "SmolLM2-135M": "smollm2",
    "SmolLM2-360M": "smollm2_360m",
    "SmolLM2-1.7B": "smollm2_1.7b",
    "Granite 1B-A400M": "granite",
    "wide Llama": "wide",
}
REPLY, CALLERS, _LONG = 32, 16, 3000

# What rounding the activations to 8 bits may cost, as a share of the logits' norm.
_MOST_ERROR = 0.1


def model_file(model: str, file_type: str) -> Path:
    if not all(map(peers.find, ["gguf", "tokenizers", "huggingface_hub"])):
        raise Error("needs gguf and the models extra")
    try:
        return gguf_file(FOLDER, f"{_MODELS[model]}-{file_type.lower()}", gguf_peers.quantiser())
    except OSError as error:
        raise Error(f"cannot fetch the model ({type(error).__name__})") from None


@functools.cache
def _check_logits(path: Path) -> None:
    """Against the same weights, unpacked."""
    with Generator(path) as ours, Generator(path, format="float16") as unpacked:
        text = "The quick brown fox jumps over the lazy dog."
        tokens = ours.tokenize(text) if ours.has_chat_template else _random_tokens(10)
        expected = unpacked.logits(tokens)
        off = np.linalg.norm(ours.logits(tokens) - expected) / np.linalg.norm(expected)
    if not off <= _MOST_ERROR:
        raise AssertionError(f"the logits are off by {off:.1%}")


def open_model(path: Path, tokens: int) -> Generator:
    """With speculation off. Its cache is small, so as to be all in use, as the peers' is."""
    token_bytes = 192 << 10 if "1.7b" in path.name else 48 << 10
    return Generator(path, speculate=False, cache_bytes=(tokens + 64) * token_bytes)


def _checked_model(path: Path, tokens: int) -> Generator:
    _check_logits(path)
    return open_model(path, tokens)


def _random_tokens(count: int) -> list[int]:
    return np.random.default_rng(0).integers(1000, 4000, count).tolist()


def _repeats(path: Path) -> int:
    return 1 if path.stat().st_size > 500e6 else 3


def reader(model: Generator, length: int) -> Callable[[], int]:
    """Reads an ever new prompt, and gives the number of its tokens that were cached."""
    tokens, starts = _random_tokens(length - 2), itertools.product(range(1000, 4000), repeat=2)
    return lambda: model.generate([*next(starts), *tokens], max_tokens=1).cached_tokens


def replier(model: Generator, **options: object) -> Callable[[list[int]], list[int]]:
    return lambda x: model.generate(x, max_tokens=REPLY, ignore_eos=True, **options).tokens


def _prompt(length: int, path: Path) -> Contest:
    if length < _LONG:
        rivals = gguf_peers.one_sequence(path, length, 0, _repeats(path))
    else:  # with no warming up, which would take as long again
        rivals = gguf_peers.batch(path, length, 1, 1, "PP")
    return Contest(reader(_checked_model(path, length), length), rivals, np.array(0))


def _decode(path: Path) -> Contest:
    ours = _checked_model(path, REPLY)
    prompt, reply = [1000], replier(ours)
    expected = ours.logits(prompt + reply(prompt)[:-1]).argmax(1)
    rivals = gguf_peers.one_sequence(path, 0, REPLY, _repeats(path))
    reads_all = not re.search(
        "granite|gpt_oss", path.name
    )  # a token reads only some of the experts
    bytes_read = REPLY * path.stat().st_size * reads_all
    return Contest(partial(reply, prompt), rivals, expected, 0, bytes_read)


def _decode_after_long_prompt(path: Path) -> Contest:
    """The first reply leaves the prompt in the cache."""
    reply = partial(replier(_checked_model(path, _LONG + REPLY)), _random_tokens(_LONG))
    return Contest(reply, gguf_peers.batch(path, _LONG, REPLY, 1, "TG"), np.array(reply()))


def _many_callers(path: Path) -> Contest:
    reply = replier(_checked_model(path, CALLERS * 2 * REPLY))
    prompts = [[1000 + caller] for caller in range(CALLERS)]
    callers, alone = ThreadPoolExecutor(CALLERS), np.array([reply(each) for each in prompts])
    rivals = gguf_peers.batch(path, 1, REPLY, CALLERS, "TG")
    return Contest(lambda: list(callers.map(reply, prompts)), rivals, alone)


_DECODE, _MANY = f"reply of {REPLY}", f"{CALLERS} replies of {REPLY}"
WORK: dict[str, Callable[[Path], Contest]] = {
    **{f"prompt of {length}": partial(_prompt, length) for length in (256, 512, _LONG)},
    _DECODE: _decode,
    f"reply after {_LONG}": _decode_after_long_prompt,
    _MANY: _many_callers,
}


def _rows(model: str, work: str, **targets: float) -> list[Row]:
    """A row for each file type."""

    def prepare(file_type: str) -> Contest:
        return WORK[work](model_file(model, file_type))

    return [
        Row(f"{model} {file_type}, {work}", target, partial(prepare, file_type))
        for file_type, target in targets.items()
    ]


_SMALL_PROMPT = 2.0 if peers.has_vnni() else 1.3
_CODED = ["IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_S", "IQ1_M", "MXFP4"]

ROWS = [
    *_rows("SmolLM2-1.7B", "prompt of 512", Q4_K_M=1.7, Q8_0=1.8),
    *_rows("SmolLM2-1.7B", _DECODE, Q4_K_M=1.3, Q8_0=1.1),
    *_rows("SmolLM2-1.7B", f"prompt of {_LONG}", Q4_K_M=1.7),
    *_rows("SmolLM2-1.7B", f"reply after {_LONG}", Q4_K_M=2.0),
    *_rows("SmolLM2-1.7B", _MANY, Q4_K_M=3.0),
    *_rows("SmolLM2-360M", "prompt of 512", Q4_K_M=2.0),
    *_rows("SmolLM2-360M", _DECODE, Q4_K_M=1.8),
    *_rows("SmolLM2-360M", _MANY, Q4_K_M=3.0),
    *_rows(
        "SmolLM2-135M", "prompt of 256", **dict.fromkeys(["Q8_0", "Q4_0", "Q4_K_M"], _SMALL_PROMPT)
    ),
    *_rows("SmolLM2-135M", _DECODE, F16=1.5, Q8_0=1.5, Q4_0=1.5, Q4_K_M=1.5),
    *_rows("SmolLM2-135M", _MANY, Q8_0=2.0, Q4_0=2.0),
    *_rows("wide Llama", "prompt of 256", Q8_0=1.3, Q4_K_M=1.3),
    *_rows("wide Llama", _DECODE, Q8_0=1.1, Q4_K_M=1.1),
    *_rows("wide Llama", "prompt of 256", **dict.fromkeys(_CODED, 1.3)),
    *_rows("wide Llama", _DECODE, **dict.fromkeys(_CODED, 1.1)),
    *_rows("Granite 1B-A400M", "prompt of 512", Q4_K_M=1.5),
    *_rows("Granite 1B-A400M", _DECODE, Q4_K_M=1.3),
]
