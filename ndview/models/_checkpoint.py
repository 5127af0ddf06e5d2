"""Turns a model's tensors into what the kernels take, checking each against the config."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import ndview as nd

from ._errors import ArgumentError, ModelError

#: What `format=` may be, and the number that must divide a matrix's width.
_BLOCK_SIZES = {"float32": 1, "float16": 1, "bfloat16": 1, "q8_0": 32, "q4_0": 32}
_FLOAT_FORMATS = ("float32", "float16", "bfloat16")


def check_format(format: str | None) -> None:
    if format not in (None, *_BLOCK_SIZES):
        raise ArgumentError(f"format must be None or one of {list(_BLOCK_SIZES)}, not {format!r}")


def resolve_device(device: str) -> str:
    """The device's full name, since "cuda" alone means another GPU in each thread."""
    return nd.empty(0, device=device).device


class Projection(NamedTuple):
    weight: nd.Weight
    bias: nd.View | None


class Linear:
    """Linear layers that read the same input, with their outputs side by side.

    Neighbours of one format are joined into one product. A Q4_K_M file, for one, has q and k in
    q4_k but v in q6_k, which makes two products.
    """

    def __init__(self, projections: Sequence[Projection]) -> None:
        self._projections = projections
        self._edges = [0, *itertools.accumulate(each.weight.shape[0] for each in projections)]

    def __call__(self, x: nd.View) -> nd.View:
        out = nd.empty((*x.shape[:-1], self._edges[-1]), x.dtype, device=x.device)
        columns = itertools.pairwise(self._edges)
        for (weight, bias), (start, end) in zip(self._projections, columns, strict=True):
            nd.linear(x, weight, bias, out=out[..., start:end])
        return out

    def added_to(self, residual: nd.View, x: nd.View) -> nd.View:
        """`residual + self(x)`, to the bit. Passing the residual as the bias saves an op."""
        (weight, bias), *others = self._projections
        result: nd.View = (
            residual + self(x) if others or bias is not None else nd.linear(x, weight, residual)
        )
        return result


class Checkpoint:
    """`format` is what the matrices are converted to; None keeps each as the file has it."""

    def __init__(
        self, name: str, tensors: Mapping[str, Any], format: str | None, device: str
    ) -> None:
        check_format(format)
        self._name, self._tensors, self._format, self._device = name, tensors, format, device
        self.unused = set(tensors)
        self.is_quantised = False  # whether any matrix that it has given is

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def vector(self, name: str, size: int, plus: float = 0) -> nd.View:
        """A frozen float32 copy, with `plus` added."""
        return self._floats(name, size, plus).to(self._device).freeze()

    def weight(self, name: str, shape: tuple[int, int]) -> nd.Weight:
        return self._pack([self._take(name, shape)])

    def linear(self, rows: Mapping[str, int], width: int) -> Linear:
        """Joins layers, given as {name: outputs}. Each has NAME.weight, and may have NAME.bias."""
        matrices = {name: self._take(f"{name}.weight", (rows[name], width)) for name in rows}

        def kind(name: str) -> tuple[str, bool]:
            return self._format_for(matrices[name]), f"{name}.bias" in self

        projections = []
        for (_, has_bias), group in itertools.groupby(rows, kind):
            names, bias = list(group), None
            if has_bias:
                biases = [self._floats(f"{name}.bias", rows[name]) for name in names]
                bias = nd.concat(biases).to(self._device).freeze()
            projections.append(Projection(self._pack([matrices[name] for name in names]), bias))
        return Linear(projections)

    def _take(self, name: str, shape: tuple[int, ...]) -> Any:
        if name not in self:
            raise ModelError(f"{self._name} has no tensor {name}")
        tensor = self._tensors[name]
        if tensor.shape != shape:
            raise ModelError(
                f"{self._name}: {name} has shape {tensor.shape}, but the config implies {shape}"
            )
        if not isinstance(tensor, nd.Weight) and "float" not in tensor.dtype.name:
            raise ModelError(f"{self._name}: {name} holds {tensor.dtype}, not floats")
        self.unused.discard(name)
        return tensor

    def _floats(self, name: str, size: int, plus: float = 0) -> nd.View:
        stored = self._take(name, (size,))
        view = stored.unpack() if isinstance(stored, nd.Weight) else stored
        values: nd.View = view.astype(nd.float32) + plus
        return values

    def _format_for(self, matrix: Any) -> str:
        """A matrix whose rows are not whole blocks cannot be quantised, and stays as it is."""
        if self._format and matrix.shape[1] % _BLOCK_SIZES[self._format] == 0:
            return self._format
        stored: str = matrix.format if isinstance(matrix, nd.Weight) else matrix.dtype.name
        return "float32" if stored == "float64" else stored

    def _pack(self, matrices: Sequence[Any]) -> nd.Weight:
        format = self._format_for(matrices[0])
        self.is_quantised |= format not in _FLOAT_FORMATS
        return nd.pack(matrices, format).to(self._device)
