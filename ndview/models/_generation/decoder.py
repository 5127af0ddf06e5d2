"""A network with the head that predicts the next token."""

from __future__ import annotations

from typing import NamedTuple

from .._blocks.network import Network, Transform
from .._loading.sources import Source


class Decoder(NamedTuple):
    network: Network
    head: Transform
    vocabulary: int
    device: str
    is_quantised: bool


def check_is_decoder(source: Source) -> None:
    if not source.family.is_decoder:
        reason = "is an encoder: open it with Embedder, Reranker or `ndview embed`"
        raise source.family.config.refusal("model_type", reason)
    if key := source.family.looks_ahead():
        raise source.family.config.refusal(key, "makes it an encoder: open it with Embedder")


def load_decoder(source: Source, format: str | None, device: str) -> Decoder:
    family, checkpoint = source.family, source.checkpoint(format, device)
    network, head = family.network(checkpoint), family.head(checkpoint)
    checkpoint.refuse_unused(family.harmless)
    return Decoder(network, head, family.vocabulary, device, checkpoint.is_quantised)
