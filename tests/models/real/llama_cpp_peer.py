"""llama.cpp through its C interface, with none of the Python of its wrapper's own `Llama` class."""

import logging
import weakref

import numpy as np

import ndview as nd

_MOST_TOKENS = 512  # in a batch; llama.cpp's own default


class LlamaCpp:
    def __init__(self, path):
        import llama_cpp

        self._c = c = llama_cpp
        logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
        c.llama_backend_init()
        model = c.llama_model_load_from_file(bytes(path), c.llama_model_default_params())
        assert model, f"llama.cpp cannot open {path}"
        weakref.finalize(self, c.llama_model_free, model)
        options = c.llama_context_default_params()
        options.n_ctx, options.flash_attn_type = _MOST_TOKENS, 0
        options.n_threads = options.n_threads_batch = nd.get_num_threads()
        self._context = c.llama_init_from_model(model, options)
        weakref.finalize(self, c.llama_free, self._context)
        self._batch = c.llama_batch_init(_MOST_TOKENS, 0, 1)
        weakref.finalize(self, c.llama_batch_free, self._batch)
        self._vocabulary = c.llama_model_get_vocab(model)

    def tokenize(self, text):
        """With BOS if the model adds it, and with special tokens recognised."""
        data = text.encode()
        ids = (self._c.llama_token * (2 * len(data) + 4))()
        count = self._c.llama_tokenize(self._vocabulary, data, len(data), ids, len(ids), True, True)
        return list(ids[:count])

    def logits(self, prompt):
        """A row for each token."""
        c, batch = self._c, self._batch
        assert len(prompt) <= _MOST_TOKENS
        c.llama_memory_clear(c.llama_get_memory(self._context), False)
        batch.n_tokens = len(prompt)
        for row, token in enumerate(prompt):
            batch.token[row], batch.pos[row], batch.logits[row] = token, row, True
            batch.n_seq_id[row], batch.seq_id[row][0] = 1, 0
        assert c.llama_decode(self._context, batch) == 0
        shape = len(prompt), c.llama_vocab_n_tokens(self._vocabulary)
        return np.ctypeslib.as_array(c.llama_get_logits(self._context), shape).copy()
