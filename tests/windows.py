"""Random convolutions and poolings, and the windows that they read."""

import numpy as np
from hypothesis import strategies as st

from .support import seeds


def windows_of(x, size, *, stride=1, padding=0, dilation=1, fill=0):
    """(images, channels, rows, columns, taps down, taps across)"""
    stride, padding, dilation = (np.broadcast_to(each, 2) for each in (stride, padding, dilation))
    padded = np.pad(x, [(0, 0), (0, 0), *zip(padding, padding, strict=True)], constant_values=fill)
    reach = (np.array(size) - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, (2, 3))
    return windows[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]


def _pair(rng, choices):
    return tuple(rng.choice(choices, 2).tolist())


def _image_size(rng, reach, padding):
    spare = int(rng.integers(8)), int(rng.integers(rng.choice([4, 20, 80])))
    return [max(n - 2 * pad, 1) + more for n, pad, more in zip(reach, padding, spare, strict=True)]


@st.composite
def convolution_cases(draw):
    """The shapes of x and the weight, and the options. Padding may be wider than the window."""
    rng = np.random.default_rng(draw(seeds))
    size, dilation = _pair(rng, [1, 1, 2, 3, 3, 5]), _pair(rng, [1, 1, 1, 2, 3, 4])
    stride, padding = _pair(rng, [1, 1, 1, 2, 2, 3, 4]), _pair(rng, [0, 0, 1, 1, 2, 6])
    groups, channels = int(rng.choice([1, 1, 2, 3, 18])), int(rng.choice([1, 1, 2, 5]))
    filters = groups * int(rng.integers(1, 2 + 24 // groups))
    reach = [(taps - 1) * gap + 1 for taps, gap in zip(size, dilation, strict=True)]
    x = (int(rng.integers(1, 3)), groups * channels, *_image_size(rng, reach, padding))
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return x, (filters, channels, *size), options


@st.composite
def pooling_cases(draw):
    """The shape of x, the kernel's size, and the options."""
    rng = np.random.default_rng(draw(seeds))
    size = _pair(rng, [1, 2, 2, 3, 3, 7])
    padding = tuple(int(rng.integers(taps // 2 + 1)) for taps in size)
    x = (int(rng.integers(1, 3)), int(rng.choice([1, 3, 19])), *_image_size(rng, size, padding))
    return x, size, {"stride": _pair(rng, [1, 2, 2, 3, 8]), "padding": padding}
