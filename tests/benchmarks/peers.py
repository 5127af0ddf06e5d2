"""The libraries that ndview is timed against. Any but NumPy may be missing."""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ndview import get_num_threads, set_num_threads

from .timing import Array, Call

NAMES = ("numpy", "torch", "onnxruntime", "scipy", "numexpr", "openvino")

# Neither OpenVINO nor NNCF may report on its use. Both do without this module if it is absent.
sys.modules["openvino_telemetry"] = None


@functools.cache
def find(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def versions() -> dict[str, str | None]:
    return {name: find(name) and str(find(name).__version__) for name in NAMES}


def has_vnni() -> bool:
    """Some targets are higher on a CPU with these instructions for integer products."""
    return "vnni" in Path("/proc/cpuinfo").read_text("utf-8")


def set_threads(count: int) -> None:
    """For every contender, ndview included."""
    set_num_threads(count)
    for name in ("torch", "numexpr"):
        if peer := find(name):
            peer.set_num_threads(count)
    if threadpoolctl := find("threadpoolctl"):
        threadpoolctl.threadpool_limits(count, user_api="blas")


def numpy(function: Callable[..., object], *arrays: Array) -> dict[str, Call]:
    return {"numpy": functools.partial(function, *arrays)}


def torch(function: Callable[..., object], *arrays: Array) -> dict[str, Call]:
    """`function` gets the torch module, and then tensors on the same memory as the arrays."""
    module = find("torch")
    if not module or any(stride < 0 for array in arrays for stride in array.strides):
        return {}

    def tensor(array: Array) -> Any:
        if array.dtype.name == "bfloat16":
            return module.from_numpy(array.view(np.int16)).view(module.bfloat16)
        return module.from_numpy(array)

    return {"torch": functools.partial(function, module, *map(tensor, arrays))}


def numexpr(expression: str, *arrays: Array) -> dict[str, Call]:
    """The arrays are called a, b and c."""
    module, named = find("numexpr"), dict(zip("abc", arrays, strict=False))
    if not module or arrays[0].itemsize < 4:
        return {}
    return {"numexpr": functools.partial(module.evaluate, expression, named)}


def onnx(
    operator: str, *arrays: Array, weights: Sequence[Array] = (), **attributes: object
) -> dict[str, Call]:
    """One ONNX operator, if there is a kernel for it.

    `arrays` are fed at each call. `weights` follow them as initialisers, which it may prepack.
    """
    graph = OnnxGraph()
    inputs = [*map(graph.input, arrays), *map(graph.weight, weights)]
    graph.node(operator, *inputs, **attributes)
    return graph.peer()


class OnnxGraph:
    """Each method that adds a value returns its name. The last node's value is the result."""

    def __init__(self) -> None:
        self._feed: dict[str, Array] = {}
        self._weights: dict[str, Array] = {}
        self._nodes: dict[str, tuple[str, Sequence[str], dict[str, object]]] = {}

    def input(self, array: Array) -> str:
        self._feed[name := f"x{len(self._feed)}"] = array
        return name

    def weight(self, array: Array) -> str:
        self._weights[name := f"w{len(self._weights)}"] = array
        return name

    def node(self, operator: str, *inputs: str, **attributes: object) -> str:
        self._nodes[name := f"y{len(self._nodes)}"] = operator, inputs, attributes
        return name

    def _model(self, onnx: Any) -> Any:
        helper = onnx.helper
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self._feed.items()
        ]
        nodes = [
            helper.make_node(operator, operands, [name], **attributes)
            for name, (operator, operands, attributes) in self._nodes.items()
        ]
        dtype = inputs[0].type.tensor_type.elem_type
        output = helper.make_tensor_value_info(nodes[-1].output[0], dtype, None)
        weights = [onnx.numpy_helper.from_array(x, name) for name, x in self._weights.items()]
        graph = helper.make_graph(nodes, "graph", inputs, [output], weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)

    def peer(self) -> dict[str, Call]:
        onnx, runtime = find("onnx"), find("onnxruntime")
        if not onnx or not runtime or self._feed["x0"].dtype.name == "bfloat16":
            return {}
        options = runtime.SessionOptions()
        options.intra_op_num_threads = get_num_threads()
        options.log_severity_level = 4  # a missing kernel is no news
        try:
            session = runtime.InferenceSession(
                self._model(onnx).SerializeToString(), options, ["CPUExecutionProvider"]
            )
        except find("onnxruntime.capi.onnxruntime_pybind11_state").NotImplemented:
            return {}
        return {"onnxruntime": functools.partial(session.run, None, self._feed)}
