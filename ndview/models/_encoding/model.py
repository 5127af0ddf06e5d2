"""What an embedder and a reranker share: the encoder, and a call's way through the worker."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._blocks.network import Network
from .._checkpoint import Checkpoint
from .._errors import ArgumentError, ArgumentTypeError
from .._extras import require
from .._model import Model
from .._text.tokenizer import Tokens
from .batches import Batcher, Head, Texts, batches
from .encoder import Encoder
from .pipeline import Pipeline

#: So few take less time to tokenize than to hand to another thread.
_FEW_CHARACTERS, _FEW_TEXTS = 1000, 4


class Call(NamedTuple):
    texts: Iterator[Tokens]  # which are tokenized as they are needed
    head: Head
    shape: tuple[int, int]  # of the result
    progress: bool
    characters: int  # in all the texts


class EncodingModel(Model):
    def _load(self, pipeline: Pipeline, checkpoint: Checkpoint, network: Network) -> None:
        family = pipeline.family
        self._fitter, self._prompts = pipeline.fitter, pipeline.prompts()
        self._pad_id, self._has_token_types = family.pad_id, pipeline.has_token_types
        calls: set[object] = set()  # that are under way
        self._calls = calls
        encoder = Encoder(network, self._device)
        checkpoint.refuse_unused([*family.harmless, r"lm_head\."])
        if checkpoint.is_quantised and not family.is_decoder:
            # Each SmoothedLinear measures its first input.
            empty = self._request([*self._fitter.texts("", [""], False)], lambda x, _: x)
            encoder([empty.indices], [0, empty.tokens], compiles=False)
        self._start(lambda: Batcher(encoder, calls))

    @property
    def max_tokens(self) -> int:
        """The most tokens in a text, or in a pair of them, with any prompt and special tokens.

        >>> Embedder("sentence-transformers/all-MiniLM-L6-v2").max_tokens
        256
        """
        return self._fitter.max_tokens

    def _prompt(self, name: str | None) -> str:
        if name not in list(self._prompts):
            names = [*filter(None, self._prompts)]
            raise ArgumentError(f"{self._files.name} has no prompt {name!r}, only {names}")
        return self._prompts[name]

    def _run(self, call: Call) -> NDArray[np.float32]:
        result = np.empty(call.shape, np.float32)
        with self._filling(result, call.progress) as store:
            for batch in batches(call.texts):
                store(self._outcome(self._request(batch, call.head)))
        return result

    def _outcome(self, request: Texts) -> Any:
        """A caller that has the model to itself does its own steps. Others share the worker's."""
        if len(self._calls) == 1:
            return self._worker.run_here(request)
        return self._worker.run([request])[0]

    async def _arun(self, call: Call) -> NDArray[np.float32]:
        result = np.empty(call.shape, np.float32)
        with self._filling(result, call.progress) as store:
            await self._afill(call, store)
        return result

    async def _afill(self, call: Call, store: Callable[[Any], None]) -> None:
        """The loop's executor tokenizes all but the shortest calls, so as not to hold it up."""
        import asyncio

        is_short = call.characters <= _FEW_CHARACTERS and call.shape[0] <= _FEW_TEXTS
        requests = (self._request(batch, call.head) for batch in batches(call.texts))
        take = partial(next, requests, None)
        while request := take() if is_short else await asyncio.to_thread(take):
            store((await self._worker.arun([request]))[0])

    def _request(self, texts: Sequence[Tokens], head: Head) -> Texts:
        request = Texts(texts, head, self._pad_id)
        if not self._has_token_types:
            request.indices[1] = 0
        return request

    @contextlib.contextmanager
    def _filling(
        self, result: NDArray[np.float32], progress: bool
    ) -> Iterator[Callable[[NDArray[np.float32]], None]]:
        """Counts a call as under way, and gives the function that stores its next rows."""
        done, bar = 0, require("tqdm").tqdm(total=len(result), unit="text") if progress else None

        def store(rows: NDArray[np.float32]) -> None:
            nonlocal done
            result[done : done + len(rows)] = rows
            done += len(rows)
            if bar is not None:
                bar.update(len(rows))

        try:
            self._calls.add(store)
            yield store
        finally:
            self._calls.discard(store)
            if bar is not None:
                bar.close()


def as_texts(name: str, texts: Iterable[str]) -> Sequence[str]:
    if isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable):
        raise ArgumentTypeError(f"{name} must be a list of str, not {type(texts).__name__}")
    return [as_text(f"{name}[{index}]", text) for index, text in enumerate(texts)]


def as_text(name: str, text: str) -> str:
    if not isinstance(text, str):
        raise ArgumentTypeError(f"{name} must be a str, not {type(text).__name__}")
    return text
