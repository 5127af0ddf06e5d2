"""RoPE that computes its angles in the kernel, so positions need no table and have no bound."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, final

import numpy as np

from .._core.handle import Handle, Tensor, constant, device_of, running_eagerly
from .._core.layout import Layout, Shape, ShapeLike, as_int, as_ints
from .._core.program import Plan, rule
from .._dispatch.execute import execute
from .._dtypes import float64
from .._errors import ArgumentError, FormatError, ShapeError
from .._native.float_mode import in_default_float_mode
from .._ops.copy import constant_on_gpu
from .._view.creation import asarray
from .config import read_config
from .frequencies import (
    SCHEMES,
    Scaling,
    positive_number,
    scaling_kind,
    scheme_axes,
    scheme_frequencies,
)
from .rules import count_pairs, plan_rotation, require_pairing, resolve_sections

if TYPE_CHECKING:
    from .._typing import CallOfSeveral

_OP = "Rope"
_MOST_CHANNELS = 1 << 16
_PICKLE_FORMAT = 1  # its last field, the limit on positions, is optional


@final
class Rope:
    """A rotary position embedding. It is immutable, so threads may share it.

    It takes a head's channels in pairs, and turns pair j by the token's position times the j-th
    frequency. `pairing` is "adjacent" or "half". Channels past `rotary_dim` pass through.

    If a position has several axes, such as an image's row and column, `sections` gives the number
    of pairs that follow each axis, and `scheme` says how they are laid out.

    `scaling` is a Hugging Face `rope_scaling` dict. The kinds that depend on the sequence's length
    take it from `length`, and without that refuse positions past the original length. `freqs`
    replaces the frequencies that `theta` gives.

    Once an angle is reduced to a quarter turn, its sine and cosine are taken in float32, unless the
    data is float64. A scaling with `alpha`, `long_mscale` or `short_mscale` is refused.

    >>> rope = nd.Rope(4, pairing="half")
    >>> [round(y, 3) for y in rope(nd.asarray([[[1.0, 2, 3, 4]]]), [1])[0, 0].tolist()]
    [-1.984, 1.96, 2.462, 4.02]
    """

    __slots__ = (
        "_coordinates",
        "_freqs",
        "_gpu_freqs",
        "_head_dim",
        "_limit",
        "_pairing",
        "_runs",
        "_scale",
    )

    @in_default_float_mode
    def __init__(
        self,
        head_dim: int,
        *,
        pairing: str,
        theta: float = 10000.0,
        sections: ShapeLike | None = None,
        scheme: str | None = None,
        rotary_dim: int | None = None,
        scaling: Mapping[str, Any] | None = None,
        freqs: Tensor | None = None,
        length: int | None = None,
    ) -> None:
        require_pairing(_OP, "pairing", pairing)
        head_dim = as_int(_OP, head_dim, "head_dim")
        pairs = _count_turning_pairs(head_dim, rotary_dim)
        sizes = _section_sizes(sections, scheme, pairs)

        theta = positive_number(_OP, "theta", theta)
        if freqs is None:
            unscaled = scheme_frequencies(scheme, sizes, theta)
        else:
            unscaled = _given_frequencies(freqs, pairs)
        _require_agreement(scaling or {}, theta, 2 * pairs, head_dim, sizes, scheme)
        scaler = Scaling(
            scaling or {}, theta, None if length is None else as_int(_OP, length, "length")
        )
        if scaler.derives_from_theta and (
            theta == 1 or unscaled != scheme_frequencies(None, sizes, theta)
        ):
            raise ArgumentError(
                f"{_OP}: {scaler.kind} scaling applies only to frequencies theta ** (-j / pairs)"
            )
        frequencies, self._scale = scaler.apply(unscaled)
        self._limit = scaler.limit

        self._head_dim = head_dim
        self._pairing = pairing
        self._coordinates = None if sections is None else len(sizes)
        # The axis of each pair, run-length encoded: [0, 0, 1] is ((0, 2), (1, 1)).
        self._runs = tuple(
            (axis, len(list(run))) for axis, run in itertools.groupby(scheme_axes(scheme, sizes))
        )
        self._freqs = constant(np.array(frequencies, float64))
        self._gpu_freqs: dict[int, Handle] = {}

    @classmethod
    @in_default_float_mode
    def from_config(
        cls,
        config: Mapping[str, Any],
        *,
        pairing: str | None = None,
        layer_type: str | None = None,
        length: int | None = None,
    ) -> Rope:
        """The embedding that a Hugging Face config.json describes.

        `pairing` is needed unless ndview knows it for the model type, and `layer_type` for a model
        whose layers differ.

        From a multimodal config it reads the language model. A key that is left out takes that
        model's default in transformers. With latent attention, as in DeepSeek, the embedding takes
        only the `qk_rope_head_dim` channels that turn.

        It refuses an image tower, a theta or scaling for each layer by index, and a key that would
        change the result but that transformers ignores for that model. To apply such a key, remove
        `model_type`.

        >>> nd.Rope.from_config({"model_type": "llama", "head_dim": 8, "rope_theta": 1e4})
        <Rope: 4 half pairs of 8 channels, 1-D positions>
        """
        return cls(**read_config(config, pairing, layer_type), length=length)

    @property
    def freqs(self) -> tuple[float, ...]:
        """Each pair's radians per position, after scaling.

        >>> nd.Rope(4, pairing="half", theta=16).freqs
        (1.0, 0.25)
        """
        return tuple(self._freqs.keeps.tolist())

    @property
    def attention_factor(self) -> float:
        """What the scaling multiplies sines and cosines by.

        >>> nd.Rope(4, pairing="half").attention_factor
        1.0
        """
        return self._scale

    def _rotate(self, x: Tensor, pos: Tensor, *, out: Tensor | None = None) -> Any:
        """Turns x, (..., heads, tokens, head_dim). `pos` is (tokens,) or (batch, tokens), and with
        sections has a last axis of coordinates.

        >>> nd.Rope(2, pairing="half")(nd.asarray([[1.0, 2.0]]), [0]).tolist()
        [[1.0, 2.0]]
        """
        settings = self._head_dim, self._pairing, self._coordinates, self._runs, self._scale
        return execute(_OP, _plan, (x, pos, self._freqs_beside(x)), (*settings, self._limit), out)

    def _freqs_beside(self, x: Tensor) -> Tensor:
        """A GPU gets the frequencies once, and not at each call."""
        if (device := device_of(x)) is None:
            return self._freqs
        if device not in self._gpu_freqs:
            self._gpu_freqs[device] = constant_on_gpu(_OP, self._freqs.keeps, device)
        return self._gpu_freqs[device]

    if TYPE_CHECKING:  # under `of_several`, mypy would not accept a Rope as a Callable
        __call__ = CallOfSeveral.__call__
    else:
        __call__ = _rotate

    def __getstate__(self) -> tuple[Any, ...]:
        """Holds the frequencies, not theta, since another machine's `pow` may round otherwise."""
        geometry = self._head_dim, self._pairing, self._coordinates, self._runs
        return _PICKLE_FORMAT, *geometry, self._scale, self.freqs, *filter(None, [self._limit])

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if state[0] != _PICKLE_FORMAT:
            raise FormatError(f"unpickling: a Rope of format {state[0]} needs a newer ndview")
        self._head_dim, self._pairing, self._coordinates, self._runs = state[1:5]
        self._scale, freqs, self._limit = (*state, 0)[5:8]
        self._freqs = constant(np.array(freqs, float64))
        self._gpu_freqs = {}

    def __copy__(self) -> Rope:
        return self

    def __deepcopy__(self, memo: object) -> Rope:
        return self

    def __repr__(self) -> str:
        axes = self._coordinates or 1
        pairs = f"{len(self.freqs)} {self._pairing} pairs"
        return f"<Rope: {pairs} of {self._head_dim} channels, {axes}-D positions>"


def _count_turning_pairs(head_dim: int, rotary_dim: int | None) -> int:
    if rotary_dim is None:
        pairs = count_pairs(_OP, head_dim, "head_dim")
    else:
        pairs = count_pairs(_OP, as_int(_OP, rotary_dim, "rotary_dim"), "rotary_dim")
    if not 2 * pairs <= head_dim <= _MOST_CHANNELS:
        raise ShapeError(
            f"{_OP}: head_dim {head_dim} must be from rotary_dim {2 * pairs} to {_MOST_CHANNELS}"
        )
    return pairs


def _section_sizes(sections: ShapeLike | None, scheme: str | None, pairs: int) -> Shape:
    """The number of pairs that follow each axis. Without sections there is one axis."""
    if (sections is None) != (scheme is None) or scheme not in (None, *SCHEMES):
        raise ArgumentError(
            f"{_OP}: sections and a scheme, one of {', '.join(SCHEMES)}, come together; got "
            f"{sections!r} and {scheme!r}"
        )
    sizes = (pairs,) if sections is None else as_ints(_OP, sections, "sections")
    return resolve_sections(_OP, sizes, pairs, len(sizes))


def _given_frequencies(freqs: Tensor, pairs: int) -> list[float]:
    with running_eagerly():
        given = asarray(freqs, float64)
        values: list[float] = given.tolist()
    if given.shape != (pairs,):
        raise ShapeError(
            f"{_OP}: freqs needs one value for each of {pairs} pairs, not shape {given.shape}"
        )
    if not all(map(math.isfinite, values)):
        raise ArgumentError(f"{_OP}: freqs must be finite")
    return values


def _require_agreement(
    scaling: Mapping[str, Any],
    theta: float,
    rotary_dim: int,
    head_dim: int,
    sections: Shape,
    scheme: str | None,
) -> None:
    """Refuses a `scaling` dict that contradicts the other arguments.

    A config's rope_parameters also holds theta and the sections. `Rope` reads those from its own
    arguments, and must not drop other values silently.
    """
    if not isinstance(scaling, Mapping):
        raise ArgumentError(f"{_OP}: scaling must be a dict, not {type(scaling).__name__}")
    partial, listed = scaling.get("partial_rotary_factor"), scaling.get("mrope_section")
    share = partial and positive_number(_OP, "partial_rotary_factor", partial)
    if scaling_kind(scaling) == "proportional":
        share = None  # there it stops pairs from turning, and leaves rotary_dim alone
    interleaved = scaling.get("mrope_interleaved")
    for key, argument, disagrees in [
        ("rope_theta", "theta", scaling.get("rope_theta") not in (None, theta)),
        ("partial_rotary_factor", "rotary_dim", share and int(head_dim * share) != rotary_dim),
        ("mrope_section", "sections", listed and as_ints(_OP, listed, "mrope_section") != sections),
        ("mrope_interleaved", "scheme", interleaved and scheme != "mrope_interleaved"),
    ]:
        if disagrees:
            raise ArgumentError(
                f"{_OP}: the scaling's {key} {scaling[key]} disagrees with {argument}; pass that "
                "too, or use Rope.from_config"
            )


@rule
def _plan(
    op: str,
    out: Layout | None,
    x: Layout,
    pos: Layout,
    freqs: Layout,
    head_dim: int,
    pairing: str,
    coordinates: int | None,
    runs: tuple[tuple[int, int], ...],
    scale: float,
    limit: int,
) -> Plan:
    if x.ndim < 2 or x.shape[-1] != head_dim:
        raise ShapeError(f"{op}: x must be (..., heads, tokens, {head_dim}), not {x.shape}")
    by_axis = pos.with_unit_axis(-1) if coordinates is None else pos
    if by_axis.ndim not in (2, 3) or by_axis.shape[-1] != (coordinates or 1):
        last = "" if coordinates is None else f", {coordinates}"
        raise ShapeError(
            f"{op}: pos must be (tokens{last or ','}) or (batch, tokens{last}), not {pos.shape}"
        )
    return plan_rotation(op, out, x, by_axis, [freqs], pairing, runs, scale, limit)
