"""PyTorch's tensors as operands and as `out`, and views as its tensors."""

import operator
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndview as nd

from ..dispatch.producers import DTYPES, OnlyLegacy
from ..support import assert_same_bits, bf16, in_threads, python_output, scattered, seeds

torch = pytest.importorskip("torch")

dtypes = st.sampled_from([*DTYPES, bf16])
shapes = st.lists(st.integers(0, 4), max_size=4)
ROPE = nd.Rope(4, pairing="half")
SIN, COS = nd.sin_cos_nd((2, 4, 4), (4,))
swiglu = nd.fuse(lambda gate, up: nd.silu(gate) * up)


def torch_dtype(dtype):
    return getattr(torch, dtype.name)


@given(seeds, dtypes, shapes, st.booleans())
def test_torch_reads_any_dtype_and_strides(seed, dtype, shape, legacy):
    """Negative strides included, at which some versions of PyTorch abort."""
    rng = np.random.default_rng(seed)
    array = scattered(rng, np.asarray(rng.integers(0, 100, shape)).astype(dtype))
    view = nd.asarray(array)
    tensor = torch.from_dlpack(OnlyLegacy(view) if legacy else view)
    assert (tensor.shape, tensor.dtype) == (view.shape, torch_dtype(dtype))
    assert tensor.clone().tolist() == view.tolist()


@given(seeds, dtypes, shapes, st.sampled_from([nd.asarray, nd.from_dlpack]))
def test_any_dtype_and_strides_from_torch(seed, dtype, shape, wrap):
    rng = np.random.default_rng(seed)
    whole = torch.tensor(rng.integers(0, 100, shape)).to(torch_dtype(dtype))
    steps = [slice(rng.integers(2), None, rng.integers(1, 3)) for _ in shape]
    part = whole[*steps, ...].permute(rng.permutation(len(shape)).tolist())
    tensor = part.expand(rng.integers(1, 3), *part.shape)
    view = wrap(tensor, copy=False)
    assert (type(view), view.shape, view.dtype) == (nd.LocalView, tensor.shape, dtype)
    assert view.tolist() == tensor.tolist()
    view[0] = np.ones((), dtype)
    assert part.tolist() == np.ones(part.shape, dtype).tolist()


def op(function, *options, operands=1, **named):
    return lambda a, b, **out: function(*(a, b)[:operands], *options, **named, **out)


UNARY = "exp log sqrt rsqrt tanh sin cos erf sigmoid silu gelu relu abs softmax log_softmax"
REDUCTIONS = ["sum", "mean", "max", "min", "argmax", "argmin", "cumsum"]
BINARY = ["add", "subtract", "multiply", "divide", "maximum", "minimum", "matmul"]
INDICES = torch.tensor([3, 0, 1, 1])
MASK = torch.ones(4, 4).tril().bool()
OPS = {
    **{name: op(getattr(nd, name)) for name in UNARY.split()},
    **{name: op(getattr(nd, name), 1) for name in REDUCTIONS},
    **{name: op(getattr(nd, name), operands=2) for name in BINARY},
    "clip": op(nd.clip, 0.2, 0.7),
    "take": op(nd.take, INDICES, 1),
    "Rope": op(ROPE, INDICES),
    "fused": op(swiglu, operands=2),
    "where": lambda a, b, **out: nd.where(MASK, a, b, **out),
    "gemm": lambda a, b, **out: nd.gemm(a, b, a, alpha=2, **out),
    "linear": lambda a, b, **out: nd.linear(a, b[0], b[1, 0], **out),
    "rms_norm": lambda a, b, **out: nd.rms_norm(a, b[0, 0], **out),
    "layer_norm": lambda a, b, **out: nd.layer_norm(a, b[0, 0], b[1, 0], **out),
    "attention": lambda a, b, **out: nd.attention(a, b, b, mask=MASK, kv_len=INDICES[0], **out),
    "concat": lambda a, b, **out: nd.concat([a, b], 1, **out),
    "elementwise": lambda a, b, **out: nd.elementwise(max, a, b, **out),
}
OPS_WITHOUT_OUT = {
    "topk": lambda a, b: nd.topk(a, 2)[0],
    "split": lambda a, b: nd.split(a, 2, 1)[1],
    "rope_permute": lambda a, b: nd.rope_permute(a[0], 1, to="half"),
}
each_float = pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])


def operands(dtype):
    """Two strided tensors, and views of the same values that never were PyTorch's."""
    values = torch.rand(2, 2, 4, 8, generator=torch.Generator().manual_seed(0)) + 0.1
    tensors = values.to(getattr(torch, dtype))[..., 1::2].mT
    return list(tensors), list(nd.asarray(tensors.tolist(), dtype))


@each_float
@pytest.mark.parametrize("name", [*OPS, *OPS_WITHOUT_OUT])
def test_every_op_on_tensors(name, dtype):
    (tensors, views), call = operands(dtype), (OPS | OPS_WITHOUT_OUT)[name]
    expected, result = call(*views), call(*tensors)
    assert type(result) is (nd.LocalView if dtype == "bfloat16" else np.ndarray)
    assert_same_bits(result, expected)
    if name in OPS:
        out = torch.zeros((*expected.shape, 2), dtype=torch_dtype(expected.dtype))[..., 1]
        assert call(*tensors, out=out) is out
        assert out.tolist() == expected.tolist()


@each_float
@pytest.mark.parametrize("rotate", [nd.rope_m, nd.rope_nd])
def test_rotating_a_tensor_in_place(rotate, dtype):
    (tensor, _), (view, _) = operands(dtype)
    sin, cos = map(torch.from_dlpack, (SIN, COS))
    assert rotate(tensor, INDICES[:, None], sin, cos) is tensor
    assert tensor.tolist() == rotate(view, INDICES[:, None].tolist(), SIN, COS).tolist()


@each_float
def test_an_out_that_overlaps_an_input_or_itself(dtype):
    x = torch.arange(5, dtype=getattr(torch, dtype))
    nd.add(x[:-1], x[:-1], out=x[1:])
    assert x.tolist() == [0, 0, 2, 4, 6]
    with pytest.raises(ValueError, match="overlap"):
        nd.add(x, x, out=x[:1].expand(5))
    assert x.tolist() == [0, 0, 2, 4, 6]


@each_float
def test_tensors_beside_a_view(handle, dtype):
    tensor = torch.arange(4, dtype=getattr(torch, dtype))
    view = handle(tensor)
    assert (view + tensor).tolist() == (tensor + view).tolist() == [0, 2, 4, 6]
    assert (view @ tensor).item() == 14
    assert view[INDICES].tolist() == [3, 0, 1, 1] and view[INDICES[0]].item() == 3
    view[tensor > 1] = tensor[:2]
    assert view.tolist() == [0, 1, 0, 1]


def test_a_state_dict_is_saved(tmp_path):
    state = torch.nn.Linear(3, 2, dtype=torch.bfloat16).state_dict()
    nd.save(tmp_path / "model.safetensors", state)
    loaded = {name: torch.from_dlpack(x, copy=False) for name, x in nd.load(tmp_path).items()}
    torch.testing.assert_close(loaded, dict(state), rtol=0, atol=0)


@pytest.mark.parametrize("wrap", [nd.asarray, nd.from_dlpack])
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.ones(2, requires_grad=True), "detach"),
        (lambda: torch.ones(2, dtype=torch.bfloat16, requires_grad=True), "detach"),
        (lambda: torch.ones(2, dtype=torch.cfloat).conj(), "conjugate"),
        (lambda: torch.ones(2, dtype=torch.cfloat).conj().imag, "resolve_neg"),
        (lambda: torch.ones(2).to_sparse(), "strided"),
        (lambda: torch.ones(2, device="meta"), "meta"),
        (lambda: torch.ones(2).to(torch.float8_e4m3fn), "8 bits"),
    ],
)
def test_tensors_that_are_not_plain_memory(wrap, make, cause):
    with pytest.raises(nd.DTypeError, match=cause):
        wrap(make())


def test_torch_can_write_only_to_a_local_view():
    local, shared, frozen = nd.zeros(2), nd.zeros(2).share(), nd.zeros(2).freeze()
    for view in (local, shared, frozen):
        torch.from_dlpack(view).add_(1)
    assert [view[0].item() for view in (local, shared, frozen)] == [1, 0, 0]
    assert torch.from_dlpack(frozen, copy=False).data_ptr() == frozen.numpy().ctypes.data
    with pytest.raises(BufferError):
        torch.from_dlpack(shared, copy=False)


def test_a_tensor_keeps_the_storage_until_any_thread_drops_it():
    array = np.arange(4.0)
    view, owner = nd.asarray(array), weakref.ref(array)
    tensors = [torch.from_dlpack(view)[2:]]
    with pytest.raises(nd.BorrowError):
        view.share()
    del array, view
    assert owner() is not None and tensors[0].tolist() == [2, 3]
    in_threads(tensors.clear)
    assert owner() is None


@pytest.mark.parametrize("wrap", [nd.asarray, nd.from_dlpack])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_view_keeps_the_tensor_until_any_thread_drops_it(wrap, dtype):
    array = np.zeros(4, np.int16)
    tensor, owner = torch.from_numpy(array).view(dtype).fill_(3), weakref.ref(array)
    views = [wrap(tensor)[2:]]
    del array, tensor
    assert owner() is not None and views[0].tolist() == [3, 3]
    in_threads(views.clear)
    assert owner() is None


def test_bfloat16_needs_no_ml_dtypes_and_the_exit_is_clean():
    code = """
        import pickle, sys; sys.modules["ml_dtypes"] = None
        import torch, ndview as nd
        x = torch.ones(2, 2, dtype=torch.bfloat16)
        nd.matmul(x, x, out=x)
        y = torch.from_dlpack(pickle.loads(pickle.dumps(nd.add(x, 1)))[0])
        kept = nd.asarray(y), torch.from_dlpack(nd.asarray(x))
        print(y, nd.linear(torch.ones(2), x).tolist())
    """
    assert python_output(code) == "tensor([3., 3.], dtype=torch.bfloat16) [4.0, 4.0]"


@pytest.mark.parametrize(
    "name", ["iadd", "isub", "imul", "ifloordiv", "imod", "ipow", "ior", "ilshift"]
)
def test_an_update_of_a_tensor_by_a_view_writes(handle, name):
    tensor, update = torch.tensor([5, 6]), getattr(operator, name)
    assert update(tensor, handle([2, 3])) is tensor
    assert tensor.tolist() == update(np.array([5, 6]), np.array([2, 3])).tolist()


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "lt"]
)
def test_a_tensors_other_operators_give_views(handle, name):
    view = handle([2.0, 3.0])
    assert type(getattr(operator, name)(torch.ones(2), view)) is type(view)


def test_a_view_is_a_size_or_an_index_to_torch(handle):
    assert torch.zeros(handle([2])[0]).shape == (2,)
    assert torch.arange(3)[handle([True, False, True]),].tolist() == [0, 2]


def test_autograd_sees_a_write():
    weight, x = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (weight * x).sum()
    nd.exp(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
