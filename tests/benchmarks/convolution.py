"""The convolution rows: ResNet-50 on one image, whole and layer by layer, with random weights."""

import operator
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ndview import Error, asarray, compile, conv2d, linear, max_pool2d, relu

from . import peers
from .contest import Contest, Row, Suite, random
from .timing import Array, Call

_IMAGE = (1, 3, 224, 224)
_STAGES = {64: 3, 128: 4, 256: 6, 512: 3}  # the bottlenecks of each width
_FEATURES, _CLASSES = 2048, 1000


class Layer(NamedTuple):
    """A convolution of a square image, padded by half of its window."""

    channels: int
    size: int
    filters: int
    taps: int
    stride: int = 1
    groups: int = 1

    def __str__(self) -> str:
        groups = f" in {self.groups} groups" * (self.groups > 1)
        channels = f"{self.channels} to {self.filters}{groups}"
        stride = f", stride {self.stride}" * (self.stride > 1)
        return f"conv2d {self.taps}x{self.taps}, {channels}, {self.size}^2{stride}"

    @property
    def options(self) -> dict[str, int]:
        return {"stride": self.stride, "padding": self.taps // 2, "groups": self.groups}

    @property
    def onnx_options(self) -> dict[str, Any]:
        return {"strides": [self.stride] * 2, "pads": [self.taps // 2] * 4, "group": self.groups}

    @property
    def flops(self) -> int:
        terms = self.channels // self.groups * self.taps**2
        return 2 * terms * self.filters * (self.size // self.stride) ** 2

    def parameters(self, seed: int) -> tuple[Array, Array]:
        """A weight that keeps the activations near 1, and a bias."""
        shape = self.filters, self.channels // self.groups, self.taps, self.taps
        weight = random(shape, seed=seed)
        return weight * weight[0].size ** -0.5, random(shape[:1], seed=seed) / 10


class _Block(NamedTuple):
    layers: tuple[Layer, Layer, Layer]
    shortcut: Layer | None


def _blocks() -> list[_Block]:
    blocks, channels, size = [], 64, 56
    for stage, (width, depth) in enumerate(_STAGES.items()):
        for block in range(depth):
            stride = 2 if stage > 0 and block == 0 else 1
            narrow, spatial = (
                Layer(channels, size, width, 1),
                Layer(width, size, width, 3, stride),
            )
            widen = Layer(width, size // stride, 4 * width, 1)
            shortcut = Layer(channels, size, 4 * width, 1, stride) if block == 0 else None
            blocks.append(_Block((narrow, spatial, widen), shortcut))
            channels, size = 4 * width, size // stride
    return blocks


_STEM, _BLOCKS = Layer(3, 224, 64, 7, stride=2), _blocks()
_LAYERS = [_STEM, *(x for block in _BLOCKS for x in (block.shortcut, *block.layers) if x)]
_DEPTHWISE = Layer(144, 56, 144, 3, groups=144)  # from MobileNetV2


class _Ops(NamedTuple):
    """One library's way to write the network."""

    conv: Callable[[Any, Layer, Any, Any], Any]
    relu: Callable[[Any], Any]
    add: Callable[[Any, Any], Any]
    max_pool: Callable[[Any], Any]
    classify: Callable[[Any, Any, Any], Any]


#: Takes a library's ops, an image, and the weights and biases in the order of their use.
_Network = Callable[..., Any]


def _resnet(ops: _Ops, x: Any, *parameters: Any) -> Any:
    unused = iter(parameters)

    def conv(x: Any, layer: Layer) -> Any:
        return ops.conv(x, layer, next(unused), next(unused))

    x = ops.max_pool(ops.relu(conv(x, _STEM)))
    for (narrow, spatial, widen), shortcut in _BLOCKS:
        skipped = conv(x, shortcut) if shortcut else x
        y = ops.relu(conv(ops.relu(conv(x, narrow)), spatial))
        x = ops.relu(ops.add(conv(y, widen), skipped))
    return ops.classify(x, *unused)


_OURS = _Ops(
    lambda x, layer, weight, bias: conv2d(x, weight, bias, **layer.options),
    relu,
    operator.add,
    partial(max_pool2d, kernel_size=3, stride=2, padding=1),
    lambda x, weight, bias: linear(x.mean((2, 3)), weight, bias),
)


def _torch(network: _Network, arrays: list[Array], freeze: bool = False) -> dict[str, Call]:
    """In both layouts, each with its input already so. Freezing also prepacks the weights."""
    torch = peers.find("torch")
    if not torch:
        return {}
    ops = _Ops(
        lambda x, layer, weight, bias: torch.conv2d(x, weight, bias, **layer.options),
        torch.relu_,
        torch.Tensor.add_,
        partial(torch.max_pool2d, kernel_size=3, stride=2, padding=1),
        lambda x, weight, bias: torch.nn.functional.linear(x.mean((2, 3)), weight, bias),
    )
    image, *parameters = plain = list(map(torch.from_numpy, arrays))
    last = [x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in plain]
    calls: dict[str, Call] = {
        "torch": partial(network, ops, *plain),
        "torch channels-last": partial(network, ops, *last),
    }
    if freeze:
        module = torch.nn.Module()
        module.forward = lambda x: network(ops, x, *parameters)
        with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated
            frozen = torch.jit.optimize_for_inference(torch.jit.trace(module.eval(), image))
        calls["torch frozen"] = partial(frozen, image)
    return calls


def _onnx(network: _Network, image: Array, *parameters: Array) -> dict[str, Call]:
    graph = peers.OnnxGraph()

    def classify(x: str, weight: str, bias: str) -> str:
        features = graph.node("Flatten", graph.node("GlobalAveragePool", x))
        return graph.node("Gemm", features, weight, bias, transB=1)

    ops = _Ops(
        lambda x, layer, weight, bias: graph.node("Conv", x, weight, bias, **layer.onnx_options),
        partial(graph.node, "Relu"),
        partial(graph.node, "Add"),
        partial(graph.node, "MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        classify,
    )
    network(ops, graph.input(image), *map(graph.weight, parameters))
    return graph.peer()


def _numpy_conv(layer: Layer, x: Array, weight: Array, bias: Array) -> Array:
    padded = np.pad(x[0], [(0, 0), *[(layer.taps // 2,) * 2] * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (layer.taps,) * 2, (1, 2))
    patches = windows[:, :: layer.stride, :: layer.stride].transpose(0, 3, 4, 1, 2)
    terms = weight[0].size
    sums = weight.reshape(layer.groups, -1, terms) @ patches.reshape(layer.groups, terms, -1)
    result: Array = sums.reshape(1, layer.filters, *patches.shape[-2:]) + bias[:, None, None]
    return result


def layer_contest(layer: Layer) -> Contest:
    def network(ops: _Ops, x: Any, weight: Any, bias: Any) -> Any:
        return ops.conv(x, layer, weight, bias)

    arrays = [random((1, layer.channels, layer.size, layer.size)), *layer.parameters(seed=1)]
    ours = partial(network, _OURS, *map(asarray, arrays))
    rivals = _onnx(network, *arrays) | _torch(network, arrays)
    rivals |= peers.numpy(partial(_numpy_conv, layer), *arrays)
    expected = _numpy_conv(layer, *(x.astype(np.float64) for x in arrays))
    return Contest(ours, rivals, expected, layer.flops)


def _layers_suite() -> Suite:
    return Suite({str(x): layer_contest(x) for x in dict.fromkeys([*_LAYERS, _DEPTHWISE])})


def _resnet_contest() -> Contest:
    parameters = [x for seed, layer in enumerate(_LAYERS) for x in layer.parameters(seed)]
    parameters += random((_CLASSES, _FEATURES)) / _FEATURES, random((_CLASSES,))
    image, frozen = random(_IMAGE), [asarray(x, copy=True).freeze() for x in parameters]
    ours = partial(compile(lambda x: _resnet(_OURS, x, *frozen)), asarray(image))
    calls = _onnx(_resnet, image, *parameters) | _torch(_resnet, [image, *parameters], freeze=True)
    if not calls:
        raise Error("needs torch or onnxruntime")
    expected = np.asarray(next(iter(calls.values()))())
    return Contest(ours, calls, expected, sum(layer.flops for layer in _LAYERS))


ROWS = [
    Row("conv2d, ResNet-50's layers and depthwise", 1.0, _layers_suite),
    Row("ResNet-50, one image", 1.0, _resnet_contest),
]
