"""Every public function, method and operator runs on a GPU, and agrees with the CPU.

A new op is covered by itself if its parameters have the usual names. Otherwise this fails until it
gets a line in CALLS. compute-sanitizer runs this file.
"""

import inspect
import operator

import numpy as np
import pytest

import ndview as nd

from ..support import f32, f64, i32
from .support import assert_same_on_both

#: These compute nothing on a device.
NOT_OPS = """
    broadcast_shapes can_cast finfo get_include get_num_threads iinfo info isdtype library_path load
    load_metadata locked matmul_shape pos_2d_qwen2vl_vit pos_nd result_type save set_num_threads
    sin_cos_nd View.borrow View.borrow_mut View.numpy
""".split()  # noqa: SIM905


def fractions(new):
    """Inside the domain of nearly every function, and not contiguous."""
    return new.of(np.random.default_rng(0).uniform(0.1, 0.9, (4, 4)).astype(f32)).T


def operand(name, new, parameter):
    if name.startswith(("bitwise_", "left_shift", "right_shift")):
        return new(4, 4, dtype=i32) & 15
    if name.startswith("logical_") or parameter == "condition":
        return new(4, 4, dtype=bool)
    return fractions(new)[::-1] if parameter in ("b", "other") else fractions(new)


VALUES = {
    "axis": 1,
    "axis1": 0,
    "axis2": 1,
    "destination": 1,
    "dtype": f64,
    "fill_value": 3,
    "indices_or_sections": 2,
    "k": 2,
    "n_rows": 3,
    "pad_width": 1,
    "repeats": 2,
    "repetitions": (2, 1),
    "shape": (4, 4),
    "shift": 1,
    "source": 0,
    "start": 1,
    "stop": 5,
}
OPERANDS = ("self", "x", "x1", "x2", "a", "b", "other", "condition", "weight", "obj")


def usual_call(name, function, new):
    """Calls it with what its parameters' names ask for."""
    arguments, parameters = [], inspect.signature(function).parameters
    for key, parameter in parameters.items():
        if key == "tensors":
            pair = [new(4), new(4)]
            arguments += pair if parameter.kind is parameter.VAR_POSITIONAL else [pair]
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
            arguments.append(operand(name, new, key) if key in OPERANDS else VALUES[key])
    return function(*arguments, **{"device": new.device} if "device" in parameters else {})


def rotate(function):
    def call(new):
        tables = [table.to(new.device) for table in nd.sin_cos_nd((2, 6, 8), (2, 3))]
        return function(new(2, 6, 8), nd.pos_nd((2, 3)).to(new.device), *tables)

    return call


def filled(view):
    view.fill(2)
    return view


def added_at(new):
    x = new(3, 2)
    nd.add_at(x, new.of([2, 0, -1, 2]), new(4, 2))
    return x


CALLS = {
    "add_at": added_at,
    "attention": lambda new: nd.attention(new(2, 3, 8), new(1, 5, 8), new(1, 5, 4)),
    "avg_pool2d": lambda new: nd.avg_pool2d(new(1, 2, 5, 5), 2),
    "bincount": lambda new: nd.bincount(new.of([3, 0, 3, 1]), new(4)),
    "causal_conv1d": lambda new: nd.causal_conv1d(new(5, 3), new(3, 2), state=new(1, 1, 3)),
    "clip": lambda new: nd.clip(new(9), -0.5, 0.5),
    "compile": lambda new: nd.compile(lambda x: nd.exp(x) @ x)(new(4, 4)),
    "conv1d": lambda new: nd.conv1d(new(1, 2, 9), new(3, 2, 3), new(3)),
    "conv2d": lambda new: nd.conv2d(new(1, 2, 5, 5), new(9, 2, 3, 3), padding=1),
    "cumulative_prod": lambda new: nd.cumulative_prod(new(9), include_initial=True),
    "cumulative_sum": lambda new: nd.cumulative_sum(new(9), include_initial=True),
    "searchsorted": lambda new: nd.searchsorted(nd.sort(new(9)), fractions(new)),
    "einsum": lambda new: nd.einsum("ii,ij,jk->k", new(3, 3), new(3, 4), new(4, 2)),
    "elementwise": lambda new: nd.elementwise(nd.fuse(operator.mul), new(3), new(3)),
    "empty": lambda new: filled(nd.empty(3, device=new.device)),
    "empty_like": lambda new: filled(nd.empty_like(new(3))),
    "fuse": lambda new: nd.fuse(lambda x: nd.exp(x) * x)(new(4)),
    "gated_delta_rule": lambda new: nd.gated_delta_rule(*new(3, 2, 2, 4), *new(2, 2, 2)),
    "max_pool2d": lambda new: nd.max_pool2d(new(1, 2, 5, 5), 2),
    "pack": lambda new: nd.pack(new(3, 32), "q8_0").unpack(),
    "rope_m": rotate(nd.rope_m),
    "rope_nd": rotate(nd.rope_nd),
    "rope_permute": lambda new: nd.rope_permute(new(16, 3), 2, to="half"),
    "squeeze": lambda new: nd.squeeze(new(1, 3)),
    "take": lambda new: nd.take(new(3, 4), new.of([3, 0]), 1),
    "take_along_axis": lambda new: nd.take_along_axis(new(2, 4), new.of([[3], [0]])),
    "Rope.__call__": lambda new: nd.Rope(8, pairing="half")(new(2, 3, 8), new.of([0, 5, 9])),
    "View.as_strided": lambda new: new(9).as_strided((4, 3), (8, 4)),
    "View.fill": lambda new: filled(new(3)),
    "View.item": lambda new: new.of([new(3)[1].item()]),
    "View.to": lambda new: new(3, 2).T.to("cpu").to(new.device),
    "View.to_device": lambda new: new(3).to_device("cpu").to_device(new.device),
    "View.tobytes": lambda new: new.of(np.frombuffer(new(3, 2).T.tobytes(), f32)),
    "View.tolist": lambda new: new.of(new(3, 2).T.tolist()),
    "View.transpose": lambda new: new(3, 2).transpose(1, 0),
}

FUNCTIONS = {
    prefix + name: getattr(holder, name)
    for prefix, holder in [("", nd), ("View.", nd.View)]
    for name in dir(holder)
    if not name.startswith("_") and inspect.isroutine(getattr(holder, name))
}


@pytest.mark.parametrize("name", sorted({*FUNCTIONS, *CALLS} - {*NOT_OPS}))
def test_function(name):
    def program(new):
        result = CALLS[name](new) if name in CALLS else usual_call(name, FUNCTIONS[name], new)
        return tuple(result) if isinstance(result, list | tuple) else result

    assert_same_on_both(program)


OPERATORS = [
    name
    for name in dir(operator)
    if name.startswith("__")
    and name not in ("__index__", "__contains__", "__getitem__", "__setitem__", "__delitem__")
    and inspect.isbuiltin(getattr(operator, name))
    and name in dir(nd.View)
    and name != "__call__"
]


@pytest.mark.parametrize("name", OPERATORS)
def test_operator(name):
    function = getattr(operator, name)
    count = len(inspect.signature(function).parameters)
    dtype = f32 if "truediv" in name else i32
    assert_same_on_both(
        lambda new: function(*((new(4, 4, dtype=i32) & 7).astype(dtype) + 1 for _ in range(count)))
    )
