"""Convolution and pooling. The native ops take batches of images, and a signal is one row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, SupportsIndex, TypeAlias

from .._core.handle import Tensor
from .._core.layout import Layout, Shape, ShapeLike, as_int, as_ints
from .._core.program import Plan, result_layout, rule, single, variadic_rule
from .._dispatch.execute import execute
from .._dtypes import FLOATS, common_dtype, require_dtype
from .._errors import ArgumentError, ShapeError
from .._native import lib
from .._typing import of_one, of_several

Padding: TypeAlias = ShapeLike | Literal["same", "valid"]

_MOST = 2**31 - 1  # for a window's size, stride, dilation or padding
_AXIS_NAMES = {1: "length", 2: "height, width"}


@of_several
def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: ShapeLike = 1,
    padding: Padding = 0,
    dilation: ShapeLike = 1,
    groups: SupportsIndex = 1,
    out: Tensor | None = None,
) -> Any:
    """As `conv2d`, for x of shape ([batch,] channels, length).

    `weight` is (filters, channels / groups, taps).

    >>> nd.conv1d(nd.asarray([[1.0, 4.0, 9.0, 16.0]]), nd.asarray([[[-1.0, 1.0]]])).tolist()
    [[3.0, 5.0, 7.0]]
    """
    inputs = (x, weight) if bias is None else (x, weight, bias)
    options = _conv_options("conv1d", stride, padding, dilation, groups)
    return execute("conv1d", _plan_conv, inputs, (1, *options), out)


@of_several
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: ShapeLike = 1,
    padding: Padding = 0,
    dilation: ShapeLike = 1,
    groups: SupportsIndex = 1,
    out: Tensor | None = None,
) -> Any:
    """Slides each filter over x, of shape ([batch,] channels, height, width), as PyTorch does.

    `weight` is (filters, channels / groups, height, width), and is not flipped. `bias` is
    (filters,). `stride`, `padding` and `dilation` take one integer, or one for each axis. The
    padding is zeros, and may also be "valid" for none, or "same" to keep the size of x.

    >>> nd.conv2d(nd.ones((1, 2, 3)), nd.ones((1, 1, 3, 3)), padding=1).tolist()
    [[[4.0, 6.0, 4.0], [4.0, 6.0, 4.0]]]
    """
    inputs = (x, weight) if bias is None else (x, weight, bias)
    options = _conv_options("conv2d", stride, padding, dilation, groups)
    return execute("conv2d", _plan_conv, inputs, (2, *options), out)


@of_one
def max_pool2d(
    x: Tensor,
    kernel_size: ShapeLike,
    *,
    stride: ShapeLike | None = None,
    padding: ShapeLike = 0,
    out: Tensor | None = None,
) -> Any:
    """The greatest element under each window of x, of shape ([batch,] channels, height, width).

    `stride` defaults to `kernel_size`. The padding never wins, and a NaN always does.

    >>> nd.max_pool2d(nd.asarray([[[1.0, 2.0, -3.0, -4.0], [5.0, 0.0, -7.0, -8.0]]]), 2).tolist()
    [[[5.0, -3.0]]]
    """
    options = _pool_options("max_pool2d", kernel_size, stride, padding)
    return execute("max_pool2d", _plan_pool, (x,), (lib.NDV_OP_MAX_POOL, *options), out)


@of_one
def avg_pool2d(
    x: Tensor,
    kernel_size: ShapeLike,
    *,
    stride: ShapeLike | None = None,
    padding: ShapeLike = 0,
    out: Tensor | None = None,
) -> Any:
    """The mean under each window of x, of shape ([batch,] channels, height, width).

    `stride` defaults to `kernel_size`. The padding is zeros, which count towards the mean.

    >>> nd.avg_pool2d(nd.asarray([[[1.0, 2.0, -3.0, -4.0], [5.0, 0.0, -7.0, -8.0]]]), 2).tolist()
    [[[2.0, -5.5]]]
    """
    options = _pool_options("avg_pool2d", kernel_size, stride, padding)
    return execute("avg_pool2d", _plan_pool, (x,), (lib.NDV_OP_AVG_POOL, *options), out)


def _conv_options(
    op: str, stride: ShapeLike, padding: Padding, dilation: ShapeLike, groups: SupportsIndex
) -> tuple[Shape, Shape | str, Shape, int]:
    return (
        as_ints(op, stride, "stride"),
        padding if isinstance(padding, str) else as_ints(op, padding, "padding"),
        as_ints(op, dilation, "dilation"),
        as_int(op, groups, "groups"),
    )


def _pool_options(
    op: str, kernel_size: ShapeLike, stride: ShapeLike | None, padding: ShapeLike
) -> tuple[Shape, Shape, Shape]:
    size = as_ints(op, kernel_size, "kernel_size")
    steps = size if stride is None else as_ints(op, stride, "stride")
    return size, steps, as_ints(op, padding, "padding")


class _Slide(NamedTuple):
    """How a window moves along one axis: ndv_slide, of native/core/convolution.h."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        """From the first tap to the last. Three taps with a dilation of 2 reach over 5 elements."""
        return (self.taps - 1) * self.dilation + 1


def _for_each_axis(op: str, name: str, values: Shape, axes: int, least: int = 1) -> Shape:
    given = values[0] if len(values) == 1 else values
    if len(values) not in (1, axes):
        wanted = "one integer" if axes == 1 else "one integer or two"
        raise ShapeError(f"{op}: {name} must be {wanted}, not {given}")
    if not all(least <= value <= _MOST for value in values):
        raise ShapeError(f"{op}: {name} must be from {least} to {_MOST}, not {given}")
    return values * (axes // len(values))


def _padded(op: str, slides: list[_Slide], padding: Shape | str) -> list[_Slide]:
    if not isinstance(padding, str):
        widths = _for_each_axis(op, "padding", padding, len(slides), least=0)
        return [x._replace(before=n, after=n) for x, n in zip(slides, widths, strict=True)]
    if padding == "valid":
        return slides
    if padding != "same":
        raise ArgumentError(f"{op}: padding must be integers, 'same' or 'valid', not {padding!r}")
    if any(x.stride != 1 for x in slides):
        strides = tuple(x.stride for x in slides)
        raise ArgumentError(f"{op}: padding='same' needs a stride of 1, not {strides}")
    return [x._replace(before=(x.reach - 1) // 2, after=x.reach // 2) for x in slides]


def _channels_of(op: str, x: Layout, axes: int) -> int:
    if x.ndim not in (axes + 1, axes + 2):
        raise ShapeError(
            f"{op}: x must have shape ([batch,] channels, {_AXIS_NAMES[axes]}), not {x.shape}"
        )
    return x.shape[-axes - 1]


def _result_shape(op: str, x: Layout, channels: int, slides: list[_Slide]) -> Shape:
    axes = len(slides)
    padded = tuple(s.before + n + s.after for s, n in zip(slides, x.shape[-axes:], strict=True))
    reach = tuple(s.reach for s in slides)
    sizes = [(n - s.reach) // s.stride + 1 for s, n in zip(slides, padded, strict=True)]
    if min(sizes) < 1:
        raise ShapeError(
            f"{op}: the window spans {reach}, but x of shape {x.shape} spans only {padded} with "
            "its padding"
        )
    return (*x.shape[: -axes - 1], channels, *sizes)


def _as_images(x: Layout, axes: int) -> Layout:
    """With all of (batch, channels, height, width). A signal of (2, 9) becomes (1, 2, 1, 9)."""
    x = x.with_unit_axis(-2) if axes == 1 else x
    return x.with_unit_axis(0) if x.ndim == 3 else x


def _check_filters(op: str, x: Layout, weight: Layout, axes: int, groups: int) -> None:
    channels = _channels_of(op, x, axes)
    if weight.ndim != axes + 2 or not all(1 <= taps <= _MOST for taps in weight.shape[2:]):
        raise ShapeError(
            f"{op}: weight must have shape (filters, channels / groups, {_AXIS_NAMES[axes]}) with "
            f"a window of 1 to {_MOST} along each axis, not {weight.shape}"
        )
    if not 1 <= groups <= _MOST or weight.shape[0] % groups:
        raise ShapeError(
            f"{op}: the filters of a weight of shape {weight.shape} do not make {groups} groups"
        )
    if weight.shape[1] * groups != channels:
        raise ShapeError(
            f"{op}: x of shape {x.shape} has {channels} channels, but a weight of shape "
            f"{weight.shape} with groups={groups} takes {weight.shape[1] * groups}"
        )


@variadic_rule
def _plan_conv(
    op: str,
    out: Layout | None,
    given: Sequence[Layout],
    axes: int,
    stride: Shape,
    padding: Shape | str,
    dilation: Shape,
    groups: int,
) -> Plan:
    x, weight, *bias = given
    _check_filters(op, x, weight, axes, groups)
    if bias and bias[0].shape != weight.shape[:1]:
        raise ShapeError(
            f"{op}: a weight of shape {weight.shape} needs a bias of shape {weight.shape[:1]}, "
            f"not {bias[0].shape}"
        )
    stride = _for_each_axis(op, "stride", stride, axes)
    dilation = _for_each_axis(op, "dilation", dilation, axes)
    slides = _padded(op, list(map(_Slide, weight.shape[2:], stride, dilation)), padding)
    require_dtype(op, x.dtype, FLOATS)
    dtype = common_dtype(op, [each.dtype for each in given], widen_halves=True)
    result = result_layout(op, out, _result_shape(op, x, weight.shape[0], slides), dtype)
    down, across = slides if axes == 2 else (_Slide(), *slides)
    inputs = [_as_images(x, axes), _as_images(weight, axes), *bias]
    window = [*down, *across, groups]
    return single(lib.NDV_OP_CONV, result, inputs, window, seen_as=_as_images(result, axes))


@rule
def _plan_pool(
    op: str, out: Layout | None, x: Layout, opcode: int, size: Shape, stride: Shape, padding: Shape
) -> Plan:
    channels = _channels_of(op, x, 2)
    size = _for_each_axis(op, "kernel_size", size, 2)
    stride = _for_each_axis(op, "stride", stride, 2)
    down, across = slides = _padded(op, list(map(_Slide, size, stride)), padding)
    # Together, these two make sure that every window holds an element of x.
    if any(2 * each.before > each.taps for each in slides):
        raise ShapeError(
            f"{op}: padding {down.before, across.before} is more than half of kernel_size {size}"
        )
    if 0 in x.shape[-2:]:
        raise ShapeError(f"{op}: x of shape {x.shape} has no pixels")
    require_dtype(op, x.dtype, FLOATS)
    result = result_layout(op, out, _result_shape(op, x, channels, slides), x.dtype)
    window = [*down, *across, channels]
    return single(opcode, result, [_as_images(x, 2)], window, seen_as=_as_images(result, 2))
