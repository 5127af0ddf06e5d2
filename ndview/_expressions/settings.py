"""Settings: the arguments of a fused or compiled function whose values select a trace."""

import numbers
import struct
import weakref
from collections.abc import Hashable
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from .._errors import TraceError

#: The types that equality tells apart, and that have no attributes which could change.
PLAIN = frozenset([type(None), bool, int, str, bytes])


def setting_key(name: str, x: Any) -> Hashable:
    """What stands for a setting in the key of a trace. `name` is the function's, for errors.

    The value alone would not do. `1`, `True` and `1.0` are equal, as are `0.0` and `-0.0`, yet a
    function can tell them apart; and NaN is not equal to itself. An object that is equal only to
    itself, such as a layer of a model, is held weakly, so that its traces do not keep it alive.
    """
    kind: Any = type(x)
    if kind in PLAIN:
        return kind, x
    if kind is float:
        return kind, struct.pack("d", x)
    if kind is tuple:
        return kind, tuple([setting_key(name, item) for item in x])
    if isinstance(x, np.generic):
        return kind, (x.dtype, x.tobytes())
    try:
        hash(x)
    except TypeError:
        raise TraceError(
            f"{name}: pass each tensor as an argument of its own; any other argument must be "
            f"hashable, which this {kind.__name__} is not"
        ) from None
    may_hold_numbers = isinstance(x, (tuple, frozenset, range, numbers.Number)) or is_dataclass(x)
    is_held_weakly = kind.__eq__ is object.__eq__ and kind.__weakrefoffset__
    # A set remembers the hash, so the cache can still find and drop the key if `x` is changed.
    held = weakref.ref(x) if is_held_weakly else frozenset([x])
    return kind, held, repr(x) if may_hold_numbers else None
