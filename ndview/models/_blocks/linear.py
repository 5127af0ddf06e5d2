"""Linear layers."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import ndview as nd

#: A column of weights counts as at least this share of the usual size, as it may be all zeros.
_LEAST_COLUMN = 0.25


class Projection(NamedTuple):
    weight: nd.Weight
    bias: nd.View | None


@dataclass(frozen=True)
class Linear:
    """Linear layers that read the same input, with their outputs side by side.

    Neighbours of one format are joined into one product. A Q4_K_M file, for one, has q and k in
    q4_k but v in q6_k, which makes two products.
    """

    projections: tuple[Projection, ...]

    def __call__(self, x: nd.View) -> nd.View:
        if len(self.projections) == 1:
            whole: nd.View = nd.linear(x, *self.projections[0])
            return whole
        edges = [0, *itertools.accumulate(len(weight) for weight, _ in self.projections)]
        out = nd.empty((len(x), edges[-1]), x.dtype, device=x.device)
        for projection, start, end in zip(self.projections, edges, edges[1:], strict=False):
            nd.linear(x, *projection, out=out[:, start:end])
        return out

    def added_to(self, residual: nd.View, x: nd.View) -> nd.View:
        """`residual + self(x)`, to the bit. Passing the residual as the bias saves an op."""
        (weight, bias), *others = self.projections
        result: nd.View = (
            residual + self(x) if others or bias is not None else nd.linear(x, weight, residual)
        )
        return result


@dataclass(frozen=True)
class SmoothedLinear(Linear):
    """A quantised linear layer, with its outlying channels evened out as in SmoothQuant.

    An encoder's special tokens hold a few channels that are hundreds of times the rest. Such a
    channel sets the scale of its whole block, and the others then round to almost nothing. This
    hurts short texts most. So channel j of the input is divided by s[j], and column j of the
    weights is multiplied by it, which leaves the exact product unchanged.

    The first call chooses s from its input and quantises the weights. An encoder makes that call
    as it is opened, on an empty text, so s depends on the model alone.
    """

    matrices: tuple[nd.View, ...]  # until the first call
    bias: nd.View | None
    format: str
    inverse_scales: nd.View | float = 1

    def __call__(self, x: nd.View) -> nd.View:
        if self.matrices:
            self._quantise(x)
        return super().__call__(x * self.inverse_scales)

    def added_to(self, residual: nd.View, x: nd.View) -> nd.View:
        return residual + self(x)

    def _quantise(self, x: nd.View) -> None:
        """s is the square root of an input channel's size over that of its column of weights."""
        matrix = nd.concat([matrix.astype(nd.float32) for matrix in self.matrices])
        channels = _relative(abs(x).max(0).to("cpu"), least=1)
        columns = _relative(nd.sqrt((matrix * matrix).mean(0)), least=_LEAST_COLUMN)
        scales = nd.sqrt(channels / columns)
        weight = nd.pack(matrix * scales, self.format).to(x.device)
        vars(self).update(  # its one change, which comes before anything is compiled
            projections=(Projection(weight, self.bias),),
            matrices=(),
            inverse_scales=(1 / scales).to(x.device).freeze(),
        )


def _relative(sizes: nd.View, least: float) -> nd.View:
    """Each size over the root mean square of all, but no less than `least`."""
    usual = nd.maximum(nd.sqrt((sizes * sizes).mean()), 1e-30)
    return nd.maximum(sizes / usual, least)
