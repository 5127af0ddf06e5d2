"""The options of a reply."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from .._errors import ArgumentError, ArgumentTypeError


class Options(TypedDict, total=False):
    """The keyword arguments of `generate`, for type checkers. `Settings` has their defaults."""

    max_tokens: int
    temperature: float
    top_k: int | None
    top_p: float
    min_p: float
    repetition_penalty: float
    seed: int | None
    stop: str | Sequence[str]
    ignore_eos: bool
    template_args: Mapping[str, Any] | None


@dataclass(frozen=True)
class Settings:
    max_tokens: int = 256
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    seed: int | None = None
    stop: tuple[str, ...] = ()
    ignore_eos: bool = False
    template_args: Mapping[str, Any] | None = None

    @classmethod
    def checked(cls, options: Mapping[str, Any]) -> Settings:
        if unknown := sorted(options.keys() - _CHECKS.keys()):
            raise ArgumentTypeError(f"{unknown[0]} is not one of the options: {', '.join(_CHECKS)}")
        return cls(**{name: _CHECKS[name](name, value) for name, value in options.items()})


def integer(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ArgumentTypeError(f"{name} must be an integer, not {value!r:.60}")
    if int(value) < least:
        raise ArgumentError(f"{name} must be at least {least}, not {value}")
    return int(value)


def _number(name: str, value: Any, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{name} must be a number, not {value!r:.60}")
    if not least <= float(value) <= most:
        raise ArgumentError(f"{name} must be from {least:g} to {most:g}, not {value}")
    return float(value)


def _stop_strings(name: str, value: Any) -> tuple[str, ...]:
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    stops = tuple(value) if is_list else () if value is None else (value,)
    if not all(isinstance(stop, str) for stop in stops):
        raise ArgumentTypeError(f"{name} must be a str or a list of them, not {value!r:.60}")
    if "" in stops:
        raise ArgumentError(f"{name} holds an empty string, which would end every reply at once")
    return stops


def _mapping(name: str, value: Any) -> Any:
    if value is not None and not isinstance(value, Mapping):
        raise ArgumentTypeError(f"{name} must be a dict, not {type(value).__name__}")
    return value


_LARGE = 1e9  # far past any use, and small enough that float32 logits cannot overflow

_CHECKS: dict[str, Any] = {
    "max_tokens": lambda name, value: integer(name, value, 0),
    "temperature": lambda name, value: _number(name, value, 0, _LARGE),
    "top_k": lambda name, value: None if value is None else integer(name, value, 1),
    "top_p": lambda name, value: _number(name, value, 0, 1),
    "min_p": lambda name, value: _number(name, value, 0, 1),
    "repetition_penalty": lambda name, value: _number(name, value, 1 / _LARGE, _LARGE),
    "seed": lambda name, value: None if value is None else integer(name, value, 0),
    "stop": _stop_strings,
    "ignore_eos": lambda name, value: bool(value),
    "template_args": _mapping,
}
