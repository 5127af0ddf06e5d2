"""A network: an embedding, blocks that each add to the residual stream, and a last norm.

Only a block that mixes tokens knows where a sequence ends. Every other op treats each row by
itself, which is why a sequence gets the same bits in any batch.

Every part is a frozen dataclass of views, numbers, tuples and plain functions. A compiled call
checks such a tree with one comparison, and any other object attribute by attribute.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import ndview as nd

from .batch import Batch, Kept
from .linear import Linear

#: Any function of rows, such as an activation, a norm or a head.
Transform: TypeAlias = Callable[[nd.View], nd.View]


def identity(x: nd.View) -> nd.View:
    return x


@dataclass(frozen=True)
class Times:
    factor: float

    def __call__(self, x: nd.View) -> nd.View:
        scaled: nd.View = x * self.factor
        return scaled


class Block(abc.ABC):
    """A call does all but the block's last projection, `output`, which can then add as it goes."""

    output: Linear | None
    #: Whether later tokens need what it makes of this one.
    mixes_tokens: ClassVar[bool] = False

    @abc.abstractmethod
    def __call__(self, x: nd.View, batch: Batch) -> nd.View:
        """After the last block that mixes tokens, a batch may have only each sequence's last."""

    def kept(self) -> dict[Hashable, Kept]:
        """What it keeps in the cache, by its key in `Cache.layers`."""
        return {}


@dataclass(frozen=True)
class Residual:
    """`then(x + after(block(before(x))))`. Each family puts its norms in some of those places."""

    block: Block
    before: Transform = identity
    after: Transform = identity
    then: Transform = identity

    def __call__(self, x: nd.View, batch: Batch) -> nd.View:
        return self.finish(x, self.start(x, batch))

    def start(self, x: nd.View, batch: Batch) -> nd.View:
        return self.block(self.before(x), batch)

    def finish(self, x: nd.View, inner: nd.View) -> nd.View:
        """The rest, in which no token looks at another."""
        output = self.block.output
        if output and self.after is identity:
            return self.then(output.added_to(x, inner))
        return self.then(x + self.branch(inner))

    def branch(self, inner: nd.View) -> nd.View:
        """What it adds to the stream."""
        return self.after(self.block.output(inner) if self.block.output else inner)


@dataclass(frozen=True)
class Network:
    """A model's weights and its arithmetic. Any cache belongs to the caller."""

    embed: Callable[[Batch], nd.View]
    layers: tuple[Residual, ...]
    norm: Transform = identity

    def __call__(self, batch: Batch) -> nd.View:
        """Each token's hidden state."""
        return self.finish(*self.start(batch), batch)

    def start(self, batch: Batch) -> tuple[nd.View, nd.View]:
        """Does what every token needs, which ends inside the last block that mixes them."""
        x, last = self.embed(batch), self._last_mixer()
        for layer in self.layers[:last]:
            x = layer(x, batch)
        return x, self.layers[last].start(x, batch)

    def finish(self, x: nd.View, inner: nd.View, batch: Batch) -> nd.View:
        """The hidden states of some rows of what `start` gave. A prompt needs only its last."""
        last = self._last_mixer()
        x = self.layers[last].finish(x, inner)
        for layer in self.layers[last + 1 :]:
            x = layer(x, batch)
        return self.norm(x)

    def kept(self) -> dict[Hashable, Kept]:
        return dict(item for layer in self.layers for item in layer.block.kept().items())

    def _last_mixer(self) -> int:
        return max(place for place, layer in enumerate(self.layers) if layer.block.mixes_tokens)
