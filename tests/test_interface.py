"""The public names are permanent, and the private modules import one way."""

import ast
import graphlib
import pathlib
import re

import pytest

import ndview as nd

PACKAGE = pathlib.Path(nd.__file__).parent

NAMES = """
    BorrowError BoundsError DTypeError DeadlockError DeviceError Error FormatError LocalView
    ReadOnlyError Rope ShapeError SharedView ThreadOwnershipError TraceError View __version__ abs
    add arange argmax argmin asarray attention bfloat16 bool clip compile concat cos cuda cumsum
    divide elementwise empty erf exp float16 float32 float64 from_dlpack full fuse gelu gemm
    get_include get_num_threads info int32 int64 layer_norm library_path linear load locked log
    log_softmax matmul matmul_shape max maximum mean min minimum multiply ones pos_2d_qwen2vl_vit
    pos_nd relu rms_norm rope_m rope_nd rope_permute rsqrt save set_num_threads sigmoid silu sin
    sin_cos_nd softmax split sqrt subtract sum take tanh topk where zeros
"""
CUDA_NAMES = """
    Event Stream current_device current_stream device_count empty_cache is_available set_device
    synchronize
"""
MEMBERS = {
    nd.View: """
        T argmax argmin as_strided astype borrow borrow_mut broadcast_to byte_offset contiguous copy
        device dtype fill freeze is_contiguous is_frozen item mT matmul max mean min nbytes ndim
        numpy reshape shape share size softmax squeeze strides sum swapaxes to to_local tolist
        transpose
    """,
    nd.Rope: "attention_factor freqs from_config",
    nd.cuda.Stream: "device handle record synchronize wait_event",
    nd.cuda.Event: "done elapsed_since synchronize",
}


def public(holder):
    return {name for name in dir(holder) if not name.startswith("_")}


def test_the_python_names():
    assert set(nd.__all__) == set(NAMES.split())
    assert public(nd) - {"bench", "dask"} == set(NAMES.split()) - {"__version__"}
    assert set(nd.cuda.__all__) == public(nd.cuda) == set(CUDA_NAMES.split())
    modules = {path.stem for path in PACKAGE.iterdir() if path.suffix in ("", ".py")}
    assert {name for name in modules if name[0] != "_"} == {"bench", "cuda", "dask", "include"}


@pytest.mark.parametrize("kind", MEMBERS)
def test_the_members_of_each_class(kind):
    assert public(kind) == set(MEMBERS[kind].split())
    assert [name for name in public(kind) if not getattr(kind, name).__doc__] == []


def test_each_function_and_class_has_an_example():
    found = [getattr(module, name) for module in (nd, nd.cuda) for name in module.__all__]
    assert [x for x in found if callable(x) and ">>>" not in x.__doc__] == []


def test_the_c_names():
    header = (pathlib.Path(nd.get_include()) / "ndview.h").read_text()
    kernels = {
        f"{device}_{op}_strided_{dtype}"
        for device in ("cpu", "gpu")
        for op in ("matmul", "softmax", "rope", "add", "copy")
        for dtype in ("f32", "f64", "f16", "bf16")
    }
    others = {"ndv_abi_version", "ndv_last_error", "ndv_set_num_threads", "ndv_get_num_threads"}
    assert set(re.findall(r"^NDV_API [^(]*?(\w+)\(", header, re.M)) == kernels | others
    errors = ["ARGUMENT", "SHAPE", "DTYPE", "OVERLAP", "BOUNDS", "MEMORY", "DEVICE"]
    assert {name: int(value) for name, value in re.findall(r"NDV_(\w+) = (\d+)", header)} == {
        "ABI_VERSION": 1,
        "OK": 0,
        **{f"ERROR_{name}": code for code, name in enumerate(errors, start=1)},
        "PAIRS_ADJACENT": 0,
        "PAIRS_HALF": 1,
    }


def imports(path):
    """The package's modules that a file imports at run time, wherever in it."""
    nodes = [ast.parse(path.read_text("utf-8"))]
    for node in nodes:
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            nodes += ast.iter_child_nodes(node)
        if isinstance(node, ast.ImportFrom) and node.level:
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                places = base / f"{alias.name}.py", base.with_suffix(".py"), base / "__init__.py"
                yield from [place for place in places if place.exists()][:1]


def test_imports_have_no_cycle():
    graph = {path: set(imports(path)) for path in PACKAGE.rglob("*.py")}
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index(PACKAGE / "_dispatch.py") < order.index(PACKAGE / "_views.py")
