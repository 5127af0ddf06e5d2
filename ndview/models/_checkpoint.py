"""Turns a model's tensors into what the kernels take, checking each against the config."""

from __future__ import annotations

import copy
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import ndview as nd

from ._blocks.linear import Linear, Projection, SmoothedLinear
from ._errors import ArgumentError, ModelError

#: Gives a tensor's name in the file, less its ".weight" or ".bias", from its role and its layer.
Naming: TypeAlias = Callable[[str, int | None], str]

#: What `format=` may be, and the number that must divide a matrix's width.
_BLOCK_SIZES = {"float32": 1, "float16": 1, "bfloat16": 1, "q8_0": 32, "q4_0": 32}
_FLOAT_FORMATS = ("float32", "float16", "bfloat16")


def check_format(format: str | None) -> None:
    if format not in (None, *_BLOCK_SIZES):
        raise ArgumentError(f"format must be None or one of {list(_BLOCK_SIZES)}, not {format!r}")


def gguf_naming(role: str, layer: int | None) -> str:
    return role if layer is None else f"blk.{layer}.{role}"


class Members(NamedTuple):
    """One projection of every expert, as the file has it."""

    matrices: Sequence[Any]
    bias: nd.View | None  # with a row for each


class Checkpoint:
    """Gives tensors by their roles, which are GGUF's names: "attn_q" is the same in any family.

    The tensors may be mapped from a file, and all that it gives is a copy. `format` is what the
    matrices are converted to; None keeps each as the file has it.
    """

    def __init__(
        self,
        name: str,
        tensors: Mapping[str, Any],
        format: str | None,
        device: str,
        naming: Naming = gguf_naming,
    ) -> None:
        self.name, self.device = name, device
        self._tensors, self._format, self._naming = tensors, format, naming
        self._layer: int | None = None
        self._unused = set(tensors)
        self._formats: set[str] = set()

    def layer(self, number: int) -> Checkpoint:
        """The same checkpoint, in which roles are those of one layer."""
        scoped = copy.copy(self)
        scoped._layer = number
        return scoped

    def unconverted(self) -> Checkpoint:
        """The same checkpoint with no `format`, for the layers that see one row of each text."""
        scoped = copy.copy(self)
        scoped._format = None
        return scoped

    @property
    def is_quantised(self) -> bool:
        """Whether any matrix that it has given is."""
        return not self._formats.issubset(_FLOAT_FORMATS)

    def has(self, role: str, suffix: str = ".weight") -> bool:
        return self._naming(role, self._layer) + suffix in self._tensors

    def take(
        self, role: str, shape: tuple[int, ...], suffix: str = ".weight", holds: str = "float"
    ) -> Any:
        """A view or a `Weight` as the file has it, which must be copied if it is kept."""
        return self._take(self._naming(role, self._layer) + suffix, shape, holds)

    def _take(self, name: str, shape: tuple[int, ...], holds: str = "float") -> Any:
        if name not in self._tensors:
            raise ModelError(f"{self.name} has no tensor {name}")
        tensor = self._tensors[name]
        if tensor.shape != shape:
            raise ModelError(
                f"{self.name}: {name} has shape {tensor.shape}, but the config implies {shape}"
            )
        if not isinstance(tensor, nd.Weight) and holds not in tensor.dtype.name:
            raise ModelError(f"{self.name}: {name} holds {tensor.dtype}, not {holds}s")
        self._unused.discard(name)
        return tensor

    def vector(self, role: str, size: int, suffix: str = ".weight", plus: float = 0) -> nd.View:
        """As float32, with `plus` added."""
        return self.floats(role, (size,), suffix, plus)

    def floats(
        self, role: str, shape: tuple[int, ...], suffix: str = ".weight", plus: float = 0
    ) -> nd.View:
        stored = self.take(role, shape, suffix)
        view = stored.unpack() if isinstance(stored, nd.Weight) else stored
        values: nd.View = (view.astype(nd.float32) + plus).to(self.device).freeze()
        return values

    def row(self, role: str, size: int) -> Linear:
        """A float32 layer with one output, which some files store as a vector."""
        stored = self._tensors.get(self._naming(role, self._layer) + ".weight")
        shape = (size,) if stored is not None and len(stored.shape) == 1 else (1, size)
        matrix = self.floats(role, shape).to("cpu").reshape(1, size)
        return Linear((Projection(nd.pack(matrix, "float32").to(self.device), None),))

    def weight(self, role: str, shape: tuple[int, int]) -> nd.Weight:
        return self._pack([self.take(role, shape)])

    def table(self, role: str, shape: tuple[int, int]) -> nd.View:
        """An embedding table that is never multiplied, in the file's dtype."""
        table: nd.View = self.take(role, shape).to_local().to(self.device).freeze()
        return table

    def linear(self, rows: Mapping[str, int], width: int) -> Linear:
        """Joins layers, given as {role: outputs}. Each has a bias if the file has one."""
        matrices = {role: self.take(role, (rows[role], width)) for role in rows}

        def kind(role: str) -> tuple[str, bool]:
            return self._format_for(matrices[role]), self.has(role, ".bias")

        groups = [{role: rows[role] for role in run} for _, run in itertools.groupby(rows, kind)]
        packed = [(self._pack([matrices[role] for role in run]), self._bias(run)) for run in groups]
        return Linear(tuple(itertools.starmap(Projection, packed)))

    def smoothed_linear(self, rows: Mapping[str, int], width: int) -> Linear:
        """As `linear`, but with care for outliers if it is to be quantised."""
        format = self._format
        if format is None or format in _FLOAT_FORMATS or width % _BLOCK_SIZES[format]:
            return self.linear(rows, width)
        self._formats.add(format)
        matrices = tuple(self.take(role, (rows[role], width)) for role in rows)
        return SmoothedLinear((), matrices, self._bias(rows), format)

    def gated_experts(self, count: int, inner: int, width: int) -> list[Projection]:
        """The stacks of gates and of up projections, joined if they can be, and of down ones."""
        is_joined = self.has("ffn_gate_up_exps") or self.has("ffn_gate_up_exps", "")
        roles = ["ffn_gate_up_exps"] if is_joined else ["ffn_gate_exps", "ffn_up_exps"]
        parts = [self._members(role, (count, 2 * inner // len(roles), width)) for role in roles]
        down = self._members("ffn_down_exps", (count, width, inner))
        return [*self.stacks(*parts), *self.stacks(down)]

    def stacks(self, *parts: Members) -> list[Projection]:
        """Joins each expert's rows of neighbouring parts, as `linear` joins layers."""

        def kind(part: Members) -> tuple[str, bool]:
            return self._format_for(part.matrices[0]), part.bias is None

        stacks = []
        for _, group in itertools.groupby(parts, kind):
            matrices, biases = zip(*group, strict=True)
            weight = self._pack([*itertools.chain(*zip(*matrices, strict=True))])
            bias = None
            if biases[0] is not None:
                bias = nd.concat(biases, 1).astype(nd.float32).to(self.device).freeze()
            stacks.append(Projection(weight.reshape(len(matrices[0]), -1, weight.shape[1]), bias))
        return stacks

    def refuse_unused(self, harmless: Sequence[str] = ()) -> None:
        """A tensor that nothing took is arithmetic that was left out, unless a pattern fits it."""
        for name in sorted(self._unused):
            if not any(re.match(pattern, name) for pattern in harmless):
                raise ModelError(
                    f"{self.name} has a tensor {name}, which its config does not call for"
                )

    def _bias(self, rows: Mapping[str, int]) -> nd.View | None:
        if not any(self.has(role, ".bias") for role in rows):
            return None
        bias: nd.View = nd.concat([self.vector(x, rows[x], ".bias") for x in rows]).freeze()
        return bias

    def _members(self, role: str, shape: tuple[int, int, int]) -> Members:
        """A file has one stack, or a matrix for each expert, numbered where its name has "{}"."""
        name = self._naming(role, self._layer)
        if "{}" in name and f"{name.format(0)}.weight" in self._tensors:
            names = [f"{name.format(expert)}.weight" for expert in range(shape[0])]
            return Members([self._take(each, shape[1:]) for each in names], None)
        name = name.replace("{}.", "")
        stack = self._take(name if name in self._tensors else f"{name}.weight", shape)
        has_bias = f"{name}.bias" in self._tensors
        return Members(list(stack), self._take(f"{name}.bias", shape[:2]) if has_bias else None)

    def _format_for(self, matrix: Any) -> str:
        """A matrix whose rows are not whole blocks cannot be quantised, and stays as it is."""
        if self._format and matrix.shape[1] % _BLOCK_SIZES[self._format] == 0:
            return self._format
        stored: str = matrix.format if isinstance(matrix, nd.Weight) else matrix.dtype.name
        return "float32" if stored == "float64" else stored

    def _pack(self, matrices: Sequence[Any]) -> nd.Weight:
        self._formats.add(format := self._format_for(matrices[0]))
        return nd.pack(matrices, format).to(self.device)
