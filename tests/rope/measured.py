"""A rotation as it is seen from outside, so that ndview's can be compared with a peer's."""

import re
from typing import NamedTuple

import numpy as np

#: The sequence length that the scalings are told, past every trained length in the tests.
LENGTH = 5000


class Rotation(NamedTuple):
    #: The radians that each pair turns for one step along each axis, as (axes, pairs).
    angles: np.ndarray
    gain: float

    def matches(self, other):
        """Positions of one axis, as text has, stand for the same step along every axis."""
        angles = other.angles.sum(0, keepdims=True) if len(self.angles) == 1 else other.angles
        return (
            self.angles.shape == angles.shape
            and np.allclose(self.angles, angles, rtol=1e-4, atol=0)
            and np.isclose(self.gain, other.gain, rtol=1e-5)
        )


def rotation_of(rope):
    """Measures a `Rope` of adjacent pairs, by turning (1, 0) in each."""
    pairs, channels, axes = map(int, re.findall(r"\d+", repr(rope)))
    steps = np.eye(axes, dtype=int) if axes > 1 else [1]
    turned = rope(np.resize([1.0, 0.0], (axes, channels)), steps)
    turns = turned[:, : 2 * pairs].copy().view(complex)
    return Rotation(np.angle(turns), float(np.abs(turns).max()))
