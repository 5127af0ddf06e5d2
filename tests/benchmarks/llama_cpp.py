"""llama.cpp through its C interface, with none of the Python of its wrapper's own `Llama` class."""

import logging
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ndview import Error, get_num_threads

from . import peers
from .timing import Array

_MOST_TOKENS = 512  # in a batch; llama.cpp's own default


class LlamaCpp:
    """A model with room for `sequences` of `context` tokens each, on ndview's number of threads."""

    def __init__(
        self, path: Path, sequences: int = 1, context: int = 512, flash_attention: bool = False
    ) -> None:
        self._c = c = peers.find("llama_cpp")
        logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
        c.llama_backend_init()
        model = c.llama_model_load_from_file(bytes(path), c.llama_model_default_params())
        if not model:
            raise Error(f"llama.cpp cannot open {path}")
        weakref.finalize(self, c.llama_model_free, model)
        options = c.llama_context_default_params()
        options.n_ctx, options.n_seq_max = sequences * context, sequences
        options.n_threads = options.n_threads_batch = get_num_threads()
        options.flash_attn_type = int(flash_attention)
        self._context = c.llama_init_from_model(model, options)
        weakref.finalize(self, c.llama_free, self._context)
        self._batch = c.llama_batch_init(_MOST_TOKENS, 0, 1)
        weakref.finalize(self, c.llama_batch_free, self._batch)
        self._vocabulary = c.llama_model_get_vocab(model)

    def tokenize(self, text: str) -> list[int]:
        """With BOS if the model adds it, and with special tokens recognised."""
        data = text.encode()
        ids = (self._c.llama_token * (2 * len(data) + 4))()
        count = self._c.llama_tokenize(self._vocabulary, data, len(data), ids, len(ids), True, True)
        return list(ids[:count])

    def logits(self, prompt: Sequence[int]) -> Array:
        self._clear()
        return self._decode([(0, *placed, True) for placed in enumerate(prompt)]).copy()

    def generate(self, prompts: Sequence[Sequence[int]], count: int) -> list[list[int]]:
        """The next `count` greedy tokens of each prompt, decoded as one batch."""
        self._clear()
        entries = [
            (sequence, position, token, position == len(prompt) - 1)
            for sequence, prompt in enumerate(prompts)
            for position, token in enumerate(prompt)
        ]
        steps = []
        for step in range(count):
            steps.append(chosen := self._decode(entries).argmax(1).tolist())
            entries = [(i, len(prompts[i]) + step, token, True) for i, token in enumerate(chosen)]
        return [list(reply) for reply in zip(*steps, strict=True)]

    def _clear(self) -> None:
        self._c.llama_memory_clear(self._c.llama_get_memory(self._context), False)

    def _decode(self, entries: Sequence[tuple[int, int, int, bool]]) -> Array:
        """Each entry is a sequence, a position, a token, and whether its logits are wanted."""
        c, batch = self._c, self._batch
        assert len(entries) <= _MOST_TOKENS
        batch.n_tokens = len(entries)
        for row, entry in enumerate(entries):
            batch.seq_id[row][0], batch.pos[row], batch.token[row], batch.logits[row] = entry
            batch.n_seq_id[row] = 1
        if status := c.llama_decode(self._context, batch):
            raise Error(f"llama.cpp failed with status {status}")
        shape = sum(wanted for *_, wanted in entries), c.llama_vocab_n_tokens(self._vocabulary)
        return np.ctypeslib.as_array(c.llama_get_logits(self._context), shape)
