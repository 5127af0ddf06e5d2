"""The arguments of a fused or compiled function that are fixed when it is traced."""

from dataclasses import is_dataclass
from typing import NamedTuple

import numpy as np

from .._errors import TraceError


class Setting(NamedTuple):
    """An argument that gets a trace of its own for each value."""

    value: object
    spelling: object  # tells apart values that are equal, such as (0,), (0.0,) and (-0.0,)


def as_setting(name: str, x: object) -> Setting:
    try:
        hash(x)
    except TypeError:
        raise TraceError(
            f"{name}: pass each tensor as an argument of its own; any other argument must be "
            f"hashable, which this {type(x).__name__} is not"
        ) from None
    may_hold_numbers = isinstance(x, (tuple, frozenset, float, np.generic)) or is_dataclass(x)
    return Setting(x, repr(x) if may_hold_numbers else type(x))
