"""The public names and signatures are permanent."""

import inspect
import itertools
import pathlib
import re

import pytest

import ndview as nd
from ndview import models
from ndview._native.declare import read_header

from .support import ROOT, assert_examples_hold

PACKAGE = pathlib.Path(nd.__file__).parent
HEADER_PATH = pathlib.Path(nd.get_include()) / "ndview.h"
HEADER = HEADER_PATH.read_text()

COMPILED = nd.compile(nd.exp)
GRAPH = COMPILED.graph(nd.ones(1))
CLASSES = {
    "View": nd.View,
    "Rope": nd.Rope,
    "Weight": nd.Weight,
    "cuda.Stream": nd.cuda.Stream,
    "cuda.Event": nd.cuda.Event,
    "fuse()": type(nd.fuse(nd.exp)),
    "compile()": type(COMPILED),
    "compile().graph()": type(GRAPH),
}


def public(holder):
    return sorted(name for name in dir(holder) if not name.startswith("_"))


def described(name, thing):
    """With its parameters and their defaults, or for an error with its bases."""
    if isinstance(thing, type) and issubclass(thing, Exception):
        return f"{name}: {', '.join(base.__name__ for base in thing.__bases__)}"
    if not callable(thing):
        return name
    parameters = inspect.signature(thing).parameters.values()
    return f"{name}{inspect.Signature([x.replace(annotation=x.empty) for x in parameters])}"


THINGS = {
    **{name: getattr(nd, name) for name in nd.__all__},
    **{f"linalg.{name}": getattr(nd.linalg, name) for name in nd.linalg.__all__},
    **{f"cuda.{name}": getattr(nd.cuda, name) for name in nd.cuda.__all__},
    **{f"{name}.{x}": getattr(cls, x) for name, cls in CLASSES.items() for x in public(cls)},
    "Rope.__call__": nd.Rope.__call__,
}
# Their examples need published models, so tests/models/real runs them.
MODELS = {f"models.{name}": getattr(models, name) for name in models.__all__}
MODELS |= {
    f"{name}.{x}": getattr(cls, x)
    for name, cls in MODELS.items()
    for x in public(cls)
    if x not in dir(tuple)
}


def test_the_python_names_and_signatures():
    listed = (ROOT / "tests/fixtures/interface.txt").read_text().splitlines()
    assert [described(*pair) for pair in (THINGS | MODELS).items()] == listed
    assert public(GRAPH) == ["ops", "peak_bytes", "to_dot"]


def test_nothing_else_is_public():
    assert set(public(nd)) - {"dask", "models", "server"} == {x for x in nd.__all__ if x[0] != "_"}
    assert public(nd.cuda) == nd.cuda.__all__ and public(nd.linalg) == nd.linalg.__all__
    assert public(nd.LocalView) == public(nd.SharedView) == public(nd.View)
    modules = {path.stem for path in PACKAGE.iterdir() if path.suffix in ("", ".py")}
    public_modules = {name for name in modules if name[0] != "_"}
    assert public_modules == {"cuda", "dask", "include", "linalg", "models", "server"}


DOCUMENTED = {
    name: thing
    for name, thing in THINGS.items()
    if callable(thing) or isinstance(thing, property) or thing is nd.bfloat16
} | {"compile().graph()": type(GRAPH)}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_it_has_an_example_that_runs(name):
    assert ">>>" in DOCUMENTED[name].__doc__
    assert_examples_hold(DOCUMENTED[name].__doc__, name)


def test_the_flat_c_functions():
    """T is the element, L a table's, and S a stride."""
    parameters = {
        "matmul": "const T *, S, S, const T *, S, S, T *, S, S, int, int, int",
        "softmax": "const T *, S, S, T *, S, S, int, int",
        "add": "const T *, S, S, const T *, S, S, T *, S, S, int, int",
        "copy": "const T *, S, S, T *, S, S, int, int",
        "rope": "const T *, S, S, S, T *, S, S, S, const int64_t *, S, S, const L *, const L *, "
        "S, S, int, int, int, int, const int *, int, int",
    }
    elements = {"f32": "float", "f64": "double", "f16": "uint16_t", "bf16": "uint16_t"}
    expected = {}
    for (op, types), (suffix, element) in itertools.product(parameters.items(), elements.items()):
        table = "double" if suffix == "f64" else "float"
        types = types.translate(str.maketrans({"T": element, "L": table, "S": "ptrdiff_t"}))
        expected[f"int cpu_{op}_strided_{suffix}"] = types
        expected[f"int gpu_{op}_strided_{suffix}"] = f"{types}, void *"
    assert expected == {
        name: ", ".join(re.sub(r"( |(?<=\*))\w+$", "", x.strip()) for x in declared.split(","))
        for name, declared in re.findall(r"^NDV_API (int [cg]pu_\w+)\(([^)]*)\)", HEADER, re.M)
    }


def c_declarations():
    """Each one but those of the flat functions, on one line and without its comments."""
    code = re.sub(r"/\*.*?\*/", "", read_header(HEADER_PATH), flags=re.S)
    found = (" ".join(x.split()) for x in re.findall(r"(?:[^;{]|\{.*?\})*;", code, re.S))
    return [x for x in found if not re.match("int [cg]pu_", x)]


def test_the_other_c_functions_and_the_structs_and_constants():
    assert c_declarations() == (ROOT / "tests/fixtures/c_interface.txt").read_text().splitlines()
    assert "\n#define NDV_API_LEVEL 2\n" in HEADER
