"""sentence-transformers' modules that turn a text's token vectors into one vector."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import ndview as nd

from .._blocks.network import Transform, identity
from .._checkpoint import Checkpoint
from .._settings import Settings

#: Each module must read and write the text's vector, and not its tokens' vectors.
ON_THE_TEXT = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")


def _weighted_mean(rows: nd.View, skipped: int) -> nd.View:
    """A token's weight is its place in the text, counting from 1."""
    places = range(skipped + 1, skipped + len(rows) + 1)
    weights = nd.arange(places.start, places.stop, dtype=nd.float32, device=rows.device)
    mean: nd.View = (rows * weights[:, None]).sum(0) / sum(places)
    return mean


#: Each takes a text's rows, and the number of a prompt's tokens that were left out before them.
_POOLINGS: Mapping[str, Callable[[nd.View, int], nd.View]] = {
    "cls": lambda rows, _: rows[0],
    "max": lambda rows, _: rows.max(0),
    "mean": lambda rows, _: rows.mean(0),
    "mean_sqrt_len_tokens": lambda rows, _: rows.sum(0) / math.sqrt(len(rows)),
    "weightedmean": _weighted_mean,
    "lasttoken": lambda rows, _: rows[-1],
}
#: Older configs have a flag for each mode, and join the modes in this order.
_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_POOLING_KEYS = "pooling_mode", "include_prompt", "embedding_dimension", "word_embedding_dimension"
_DENSE_KEYS = "in_features", "out_features", "bias", "activation_function", "use_residual"


class Pooling:
    """Pools each text by itself, so that its bits do not depend on the rest of the batch."""

    def __init__(self, settings: Settings, width: int) -> None:
        settings.allow_only([*_POOLING_KEYS, *_FLAGS])
        flagged = [mode for flag, mode in _FLAGS.items() if settings.get(flag, bool, False)]
        modes = settings.raw("pooling_mode") or flagged or "mean"
        modes = modes if isinstance(modes, list) else [modes]
        if any(mode not in list(_POOLINGS) for mode in modes):
            raise settings.refusal("pooling_mode", f"is not one of {', '.join(_POOLINGS)}")
        self._modes = [_POOLINGS[mode] for mode in modes]
        self.includes_prompt = settings.get("include_prompt", bool, True)
        self.width = width * len(modes)

    @classmethod
    def of(cls, mode: str, width: int) -> Pooling:
        return cls(Settings("pooling", {"pooling_mode": mode}), width)

    def __call__(self, hidden: nd.View, edges: list[int], prompt_length: int) -> nd.View:
        """Leaves out each text's first `prompt_length` tokens, but never its last token."""
        pooled = []
        for start, end in itertools.pairwise(edges):
            skipped = min(prompt_length, end - start - 1)
            pooled += [mode(hidden[start + skipped : end], skipped) for mode in self._modes]
        vectors: nd.View = pooled[0] if len(pooled) == 1 else nd.concat(pooled)
        return vectors.reshape(-1, self.width)


class Dense:
    def __init__(self, settings: Settings, width: int) -> None:
        settings.allow_only([*_DENSE_KEYS, *ON_THE_TEXT])
        settings.require(ON_THE_TEXT)
        if settings.count("in_features") != width:
            raise settings.refusal("in_features", f"is not the width of its input, {width}")
        self._input_width, self.width = width, settings.count("out_features")
        self._activation = settings.torch_activation("activation_function", "Tanh")
        self._has_residual = settings.get("use_residual", bool, False)
        self._projection: Transform = identity

    def load(self, checkpoint: Checkpoint) -> None:
        """A step of its own, so that every config is checked before any weights are fetched."""
        self._linear = checkpoint.linear({"linear": self.width}, self._input_width)
        if self._has_residual and self.width != self._input_width:
            self._projection = checkpoint.linear({"residual": self.width}, self._input_width)
        checkpoint.refuse_unused()

    def __call__(self, x: nd.View) -> nd.View:
        y = self._activation(self._linear(x))
        return y + self._projection(x) if self._has_residual else y


@nd.fuse
def _divide_by_length(x: nd.View, squares: nd.View) -> nd.View:
    return x / nd.maximum(nd.sqrt(squares), 1e-12)


def unit_length(x: nd.View) -> nd.View:
    """The Normalize module. A row of zeros stays zeros."""
    unit: nd.View = _divide_by_length(x, (x * x).sum(-1, keepdims=True))
    return unit


@dataclass(frozen=True)
class Modules:
    """A pooling and the steps after it. Equal ones can serve several callers in one call."""

    pooling: Pooling
    prompt_length: int
    steps: tuple[Transform, ...]

    def __call__(self, hidden: nd.View, edges: list[int]) -> nd.View:
        vectors = self.pooling(hidden, edges, self.prompt_length)
        for step in self.steps:
            vectors = step(vectors)
        return vectors
