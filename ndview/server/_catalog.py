"""The models that are served, and which of them a request means."""

import time
from collections.abc import Mapping
from typing import TypeAlias, TypeVar

from ndview.models import Embedder, Generator, Reranker

from ._errors import ApiError
from ._responses import Kind, ModelCard

Model: TypeAlias = Generator | Embedder | Reranker
M = TypeVar("M", Generator, Embedder, Reranker)

_KINDS: dict[type, Kind] = {Generator: "generator", Embedder: "embedder", Reranker: "reranker"}


class Catalog:
    def __init__(self, models: Mapping[str, Model]) -> None:
        if not (isinstance(models, Mapping) and all(type(x) in _KINDS for x in models.values())):
            raise TypeError("models must map each name to a Generator, an Embedder or a Reranker")
        self._models = dict(models)
        self.cards = {name: _card(name, model) for name, model in models.items()}

    def select(self, name: str, cls: type[M]) -> tuple[M, ModelCard]:
        """Clients often have one of OpenAI's names built in, so any name means the only model."""
        suitable: dict[str, M] = {x: y for x, y in self._models.items() if isinstance(y, cls)}
        if name not in self._models and len(suitable) == 1:
            (name,) = suitable
        if name in suitable:
            return suitable[name], self.cards[name]
        offer = f"the {_KINDS[cls]}s here are {[*suitable]}" if suitable else "there is none here"
        raise not_found(f"{name!r:.100} is no {_KINDS[cls]}; {offer}")


def not_found(message: str) -> ApiError:
    return ApiError(404, message, param="model", code="model_not_found")


def _card(name: str, model: Model) -> ModelCard:
    return {
        "id": name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "ndview",
        "kind": _KINDS[type(model)],
        "max_model_len": model.context if isinstance(model, Generator) else model.max_tokens,
        "system_fingerprint": f"fp_{model.fingerprint}",
    }
