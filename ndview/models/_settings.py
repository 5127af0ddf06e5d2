"""Reads the values of a model's JSON files, and refuses by name those that it cannot follow."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias, TypeVar

import ndview as nd

from ._blocks.network import Transform, identity
from ._errors import ModelError

T = TypeVar("T")
Json: TypeAlias = dict[str, Any]


def _tanh_gelu(x: nd.View) -> nd.View:
    return nd.gelu(x, approximate="tanh")


#: By transformers' names, and by those of PyTorch's classes in lower case.
ACTIVATIONS: Mapping[str, Transform] = {
    "gelu": nd.gelu,
    "gelu_new": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "identity": identity,
    "relu": nd.relu,
    "sigmoid": nd.sigmoid,
    "silu": nd.silu,
    "swish": nd.silu,
    "tanh": nd.tanh,
}


class Settings:
    """One JSON object. `source` names it in errors. A null counts as a missing key."""

    def __init__(self, source: str, values: Json) -> None:
        self.source, self.values = source, values
        self._values = {key: value for key, value in values.items() if value is not None}

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def raw(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, default)

    def get(self, key: str, kind: type[T], default: T) -> T:
        value = self.raw(key, default)
        if type(value) is not kind:
            raise self.refusal(key, f"must be of type {kind.__name__}")
        return value

    def count(self, key: str, default: int | None = None, least: int = 1) -> int:
        value = self.raw(key, default)
        if type(value) is not int or value < least:
            raise self.refusal(key, f"must be an integer of at least {least}")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self.raw(key, default)
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise self.refusal(key, "must be a number, and not negative")
        return float(value)

    def ids(self, key: str) -> list[int]:
        """One token's id, or a list of them."""
        value = self.raw(key, [])
        ids = value if isinstance(value, list) else [value]
        if not all(type(id) is int for id in ids):
            raise self.refusal(key, "must hold integers")
        return ids

    def choice(self, key: str, options: Mapping[str, T], default: str | None = None) -> T:
        name = self.raw(key, default)
        if not isinstance(name, str) or name not in options:
            raise self.refusal(key, f"is not one of {', '.join(options)}")
        return options[name]

    def torch_activation(self, key: str, default: str) -> Transform:
        """One that is named by its class, such as "torch.nn.modules.activation.Tanh"."""
        path = self.get(key, str, f"torch.nn.{default}")
        name = path.rpartition(".")[2].lower()
        if not path.startswith("torch.") or name not in ACTIVATIONS:
            raise self.refusal(key)
        return ACTIVATIONS[name]

    def require(self, expected: Json) -> None:
        """Each key must be absent or have the given value. None stands for any that is empty."""
        for key, value in expected.items():
            if key in self and (self._values[key] or None) != value:
                raise self.refusal(key)

    def allow_only(self, keys: Collection[str]) -> None:
        """Any other key must be empty, since it might change the arithmetic."""
        self.require({key: None for key in self._values if key not in keys})

    def refusal(self, key: str, reason: str = "is not implemented") -> ModelError:
        return ModelError(f"{self.source}: {key} is {self.raw(key)!r:.200}, which {reason}")
