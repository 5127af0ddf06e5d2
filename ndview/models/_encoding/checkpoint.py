"""Turns an encoder's tensors into tables and linear layers, quantised with care for outliers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ndview as nd

from .._checkpoint import Checkpoint
from .._settings import Activation

#: The elements that share one scale, in q8_0 and in q4_0.
_BLOCK = 32
#: A column of weights counts as at least this share of the usual size, as it may be all zeros.
_LEAST_COLUMN = 0.25


def standard_names(tensors: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Drops the encoder's prefix, and the names for a norm's tensors that came from TensorFlow."""
    return {
        name.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias"): tensor
        for name, tensor in tensors.items()
    }


def _unchanged(x: nd.View) -> nd.View:
    return x


class EncoderCheckpoint(Checkpoint):
    def table(self, name: str, shape: tuple[int, int]) -> nd.View:
        """An embedding table, as the file has it, so that only the rows in use are ever read."""
        table: nd.View = self._take(f"{name}.weight", shape).to(self._device).freeze()
        return table

    def layer(
        self, rows: Mapping[str, int], width: int, activation: Activation = _unchanged
    ) -> Callable[[nd.View], nd.View]:
        """As `linear` of `activation(x)`, but smoothed if it is quantised."""
        if self._format not in ("q8_0", "q4_0") or width % _BLOCK:
            linear = self.linear(rows, width)
            return lambda x: linear(activation(x))
        self.is_quantised = True
        matrices = [self._take(f"{name}.weight", (rows[name], width)) for name in rows]
        bias = nd.concat([self.vector(f"{name}.bias", rows[name]) for name in rows]).freeze()
        return SmoothedLinear(matrices, bias, self._format, activation)


class SmoothedLinear:
    """A quantised linear layer, with its outlying channels evened out as in SmoothQuant.

    The special tokens hold a few channels that are hundreds of times the rest. Such a channel sets
    the scale of its whole block, and the others then round to almost nothing. This hurts short
    texts most. So channel j of the input is divided by s[j], and column j of the weights is
    multiplied by it, which leaves the exact product unchanged.

    The first call chooses s from its input and quantises the weights. The encoder makes that call
    as it is built, on an empty text, so s depends on the model alone.
    """

    def __init__(
        self, matrices: Sequence[nd.View], bias: nd.View, format: str, activation: Activation
    ) -> None:
        self._matrices, self._bias, self._format = matrices, bias, format
        self._activation = activation
        self._smoothed = nd.fuse(lambda x, inverse_scales: activation(x) * inverse_scales)

    def __call__(self, x: nd.View) -> nd.View:
        if self._matrices:
            self._quantise(self._activation(x))
        y: nd.View = nd.linear(self._smoothed(x, self._inverse_scales), self._weight, self._bias)
        return y

    def _quantise(self, x: nd.View) -> None:
        """s is the square root of an input channel's size over that of its column of weights."""
        matrix = nd.concat([matrix.astype(nd.float32) for matrix in self._matrices])
        channels = _relative(abs(x).max(0).to("cpu"), least=1)
        columns = _relative(nd.sqrt((matrix * matrix).mean(0)), least=_LEAST_COLUMN)
        scales = nd.sqrt(channels / columns)
        self._weight = nd.pack(matrix * scales, self._format).to(x.device)
        self._inverse_scales = (1 / scales).to(x.device).freeze()
        self._matrices = ()


def _relative(sizes: nd.View, least: float) -> nd.View:
    """Each size over the root mean square of all, but no less than `least`."""
    usual = nd.maximum(nd.sqrt((sizes * sizes).mean()), 1e-30)
    return nd.maximum(sizes / usual, least)
