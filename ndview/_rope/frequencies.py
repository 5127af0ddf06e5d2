"""How fast each pair turns: the multi-axis schemes, and Hugging Face's scalings."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import Any

from .._core.layout import Shape
from .._errors import ArgumentError, ShapeError

#: The frequencies after scaling, and the attention factor.
Scaled = tuple[list[float], float]

SCHEMES = ("max_section", "axial", "mrope", "mrope_interleaved")
SCALINGS = ("default", "linear", "dynamic", "yarn", "llama3", "longrope", "proportional")

_OTHER_NAMES = {None: "default", "mrope": "default", "su": "longrope"}
#: Hunyuan and Phi-MoE read these, and then do not follow the formula of their rope_type.
_UNSUPPORTED_PARAMETERS = ("alpha", "long_mscale", "short_mscale")


def positive_number(op: str, name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ArgumentError(f"{op}: {name} must be a positive number, not {value!r}")
    return float(value)


def geometric_frequencies(theta: float, count: int, steps: int) -> list[float]:
    """Each is theta ** (1 / steps) times slower than the last: (16, 3, 4) gives 1, 0.5, 0.25."""
    return [theta ** (-i / steps) for i in range(count)]


def scheme_axes(scheme: str | None, sections: Shape) -> list[int]:
    """The axis that each pair follows.

    Sections (3, 2, 1) give [0, 0, 0, 1, 1, 2], or if interleaved [0, 1, 2, 0, 1, 0].
    """
    if scheme != "mrope_interleaved":
        return [axis for axis, size in enumerate(sections) for _ in range(size)]
    if len(sections) != 3:
        raise ShapeError(f"Rope: scheme 'mrope_interleaved' has three sections, not {sections}")
    return [j % 3 if j < 3 * sections[j % 3] else 0 for j in range(sum(sections))]


def scheme_frequencies(scheme: str | None, sections: Shape, theta: float) -> list[float]:
    """One geometric series over all pairs, or for the image schemes a new one in each section."""
    if scheme not in ("max_section", "axial"):
        return geometric_frequencies(theta, sum(sections), sum(sections))
    return [
        f
        for size in sections
        for f in geometric_frequencies(theta, size, size if scheme == "axial" else max(sections))
    ]


def scaling_kind(scaling: Mapping[str, Any]) -> str:
    """One of `SCALINGS`, under whichever of its names the dict uses."""
    kind = scaling.get("rope_type") or scaling.get("type")
    if kind is None and scaling.get("factor") is not None:
        raise ArgumentError(
            "Rope: the scaling has a factor, but no rope_type to say how it applies"
        )
    if isinstance(kind, str | None):
        kind = _OTHER_NAMES.get(kind, kind)
    if kind not in SCALINGS:
        raise ArgumentError(f"Rope: rope_type {kind!r} is not one of {', '.join(SCALINGS)}")
    return str(kind)


class Scaling:
    """A `rope_scaling` dict.

    A scaling lets a model read sequences longer than those it was trained on, by slowing some or
    all pairs. Each kind has a method of its name, which returns the new frequencies and the
    attention factor, by which the sines and cosines are multiplied.
    """

    def __init__(self, parameters: Mapping[str, Any], theta: float, length: int | None) -> None:
        self.kind = scaling_kind(parameters)
        self._parameters = {name: value for name, value in parameters.items() if value is not None}
        for name in _UNSUPPORTED_PARAMETERS:
            if name in self._parameters:
                raise ArgumentError(f"Rope: the scaling's {name} is not supported")
        self._theta = theta
        self._length = length or 0

    @property
    def derives_from_theta(self) -> bool:
        """Whether it assumes the frequencies theta ** (-j / pairs), and fits no others."""
        return self.kind in ("dynamic", "yarn")

    @property
    def limit(self) -> int:
        """The first position at which it would need the sequence's length, and has none; or 0."""
        if self._length or self.kind not in ("dynamic", "longrope"):
            return 0
        original = self._context() if self.kind == "dynamic" else self._trained_length()
        return min(math.ceil(original), 2**62)

    def apply(self, frequencies: list[float]) -> Scaled:
        scaled: Scaled = getattr(self, f"_{self.kind}")(frequencies)
        return scaled

    def _number(self, *names: str, default: float | None = None) -> float:
        """The first of these parameters that is stated."""
        for name in names:
            if name in self._parameters:
                return positive_number("Rope", name, self._parameters[name])
        if default is None:
            raise ArgumentError(f"Rope: {self.kind} scaling needs {names[0]}")
        return default

    def _trained_length(self) -> float:
        return self._number("original_max_position_embeddings", "max_position_embeddings")

    def _context(self) -> float:
        return self._number("max_position_embeddings", "original_max_position_embeddings")

    def _extension(self) -> float:
        """How many times longer than the trained length the context is."""
        if "factor" in self._parameters or "max_position_embeddings" not in self._parameters:
            return self._number("factor")
        return self._number("max_position_embeddings") / self._trained_length()

    def _default(self, frequencies: list[float]) -> Scaled:
        return frequencies, 1.0

    def _linear(self, frequencies: list[float]) -> Scaled:
        return [f / self._number("factor") for f in frequencies], 1.0

    def _proportional(self, frequencies: list[float]) -> Scaled:
        """Only the fastest share of the pairs turns, as in Gemma 4."""
        turning = int(self._number("partial_rotary_factor", default=1) * len(frequencies))
        factor = self._number("factor", default=1)
        return [f / factor if j < turning else 0.0 for j, f in enumerate(frequencies)], 1.0

    def _dynamic(self, frequencies: list[float]) -> Scaled:
        """Raises theta once the sequence is longer than the context (NTK-aware scaling)."""
        factor, pairs = self._number("factor"), len(frequencies)
        limit = self._context()
        growth = factor * max(self._length, limit) / limit - factor + 1
        theta = self._theta * growth ** (pairs / max(pairs - 1, 1))
        return geometric_frequencies(theta, pairs, pairs), 1.0

    def _llama3(self, frequencies: list[float]) -> Scaled:
        """Slows the pairs that turned only a few times over the trained length, and no others."""
        low, high = self._number("low_freq_factor"), self._number("high_freq_factor")
        turns = [self._trained_length() * f / (2 * math.pi) for f in frequencies]
        high = max(high, math.nextafter(low, math.inf))  # with equal factors the ramp is a step
        slowed = [1 - _ramp(count, low, high) for count in turns]
        return _interpolate(frequencies, slowed, self._number("factor")), 1.0

    def _yarn(self, frequencies: list[float]) -> Scaled:
        """As llama3, but the ramp runs over the pairs' indices, and attention is sharpened."""
        factor, pairs = self._extension(), len(frequencies)

        def pair_with(turns: float) -> float:
            """The index of the pair that turns so many times over the trained length."""
            return pairs * math.log(self._trained_length() / (2 * math.pi * turns), self._theta)

        low = pair_with(self._number("beta_fast", default=32))
        high = pair_with(self._number("beta_slow", default=1))
        if self._parameters.get("truncate", True):
            low, high = math.floor(low), math.ceil(high)
        low, high = max(low, 0), min(high, 2 * pairs - 1)
        if high == low:
            high += 0.001  # as transformers does, so that the ramp has a slope
        slowed = [_ramp(i, low, high) for i in range(pairs)]

        def gain(weight: float) -> float:
            """The YaRN paper's fit of the attention factor, 1 + 0.1 ln(factor)."""
            return 1 + 0.1 * weight * math.log(max(factor, 1))

        scale = gain(1)
        if self._parameters.get("mscale") and self._parameters.get("mscale_all_dim"):
            scale = gain(self._number("mscale")) / gain(self._number("mscale_all_dim"))
        scale = self._number("attention_factor", default=scale)
        return _interpolate(frequencies, slowed, factor), scale

    def _longrope(self, frequencies: list[float]) -> Scaled:
        """Slows each pair by a listed factor. Short and long sequences have a list each."""
        name = "long_factor" if self._length > self._trained_length() else "short_factor"
        factors = self._parameters.get(name)
        if not isinstance(factors, (list, tuple)) or len(factors) != len(frequencies):
            raise ArgumentError(
                f"Rope: longrope scaling needs {name}, a list of {len(frequencies)} numbers"
            )
        scaled = [
            f / positive_number("Rope", name, x) for f, x in zip(frequencies, factors, strict=True)
        ]
        if "attention_factor" in self._parameters:
            return scaled, self._number("attention_factor")
        return scaled, math.sqrt(1 + math.log(max(self._extension(), 1), self._trained_length()))


def _ramp(x: float, low: float, high: float) -> float:
    """0 up to `low`, 1 from `high`, and a straight line between."""
    return min(max((x - low) / (high - low), 0), 1)


def _interpolate(frequencies: list[float], slowed: list[float], factor: float) -> list[float]:
    """Moves each frequency f towards f / factor, by its share in `slowed`, from 0 to 1."""
    return [f * (1 - share + share / factor) for f, share in zip(frequencies, slowed, strict=True)]
