"""ONNX's node tests for einsum and the functions that arrange tensors."""

import collections

import numpy as np
import pytest

import ndview as nd

from .test_onnx_nodes import Lacking, cases_of, onnx

pytestmark = pytest.mark.filterwarnings("ignore")


def reshape(x, shape, allowzero=0):
    """Unless `allowzero`, a 0 stands for the size that the axis has now."""
    return nd.reshape(x, [n if n or allowzero else x.shape[axis] for axis, n in enumerate(shape)])


def pad(x, pads, value=0, axes=None, mode=b"constant"):
    if min(pads, default=0) < 0:
        raise Lacking("cropping")
    pairs = zip(range(x.ndim) if axes is None else axes, pads.reshape(2, -1).T, strict=True)
    options = {"constant_values": value} if mode == b"constant" else {}
    return nd.pad(x, dict(pairs), mode.decode(), **options)


def eye_like(x, k=0, dtype=None):
    return nd.eye(*x.shape, k, onnx.helper.tensor_dtype_to_np_dtype(dtype) if dtype else x.dtype)


OPERATORS = {
    "Einsum": lambda *xs, equation: nd.einsum(equation.decode(), *xs),
    "Expand": lambda x, shape: nd.broadcast_arrays(x, nd.empty(shape))[0],
    "EyeLike": eye_like,
    "GatherElements": lambda x, indices, axis=0: nd.take_along_axis(x, indices, axis),
    "Pad": pad,
    "Reshape": reshape,
    "Squeeze": nd.squeeze,
    "Tile": nd.tile,
    "Transpose": lambda x, perm=None: nd.permute_dims(x, perm),
    "Trilu": lambda x, k=0, upper=1: (nd.triu if upper else nd.tril)(x, k),
    "Unsqueeze": nd.expand_dims,
}
LACKING = {"Pad": {"cropping"}}


def check(case):
    (node,), ((inputs, (expected,)),) = case.model.graph.node, case.data_sets
    given = iter(inputs)
    operands = [next(given) if name else 0 for name in node.input]
    options = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    result = np.asarray(OPERATORS[node.op_type](*operands, **options))
    np.testing.assert_allclose(
        result, expected, case.rtol, case.atol, err_msg=case.name, strict=True
    )


@pytest.mark.parametrize("operator", OPERATORS)
def test_generated_cases(operator):
    outcomes = collections.Counter()
    for case in cases_of(operator):
        try:
            check(case)
            outcomes["passed"] += 1
        except Lacking as option:
            outcomes[str(option)] += 1
    assert outcomes.pop("passed") > 0
    assert outcomes.keys() <= LACKING.get(operator, set())
