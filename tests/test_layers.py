"""The package's folders are its layers, and imports point down them."""

import ast
import graphlib
import importlib.util
import pathlib

import pytest

import ndview as nd

PACKAGE = pathlib.Path(nd.__file__).parent

#: From top to bottom. A module may import from its own layer and from those below it.
LAYERS = [
    {"__init__", "__main__", "_commands", "cuda", "dask", "linalg", "models", "server"},
    {"_compile", "_files", "_rope", "_runtime", "_standard"},
    {"_view"},
    {"_ops"},
    {"_expressions"},
    {"_dispatch"},
    {"_core"},
    {"_dtypes", "_errors", "_native", "_public", "_typing"},
]
DEPTHS = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)


SOURCES = {module_name(path): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}


def depth_of(module):
    return DEPTHS[module.split(".")[1]]


def nodes_of(source, for_typing):
    """Every node, with or without those under `if TYPE_CHECKING:`."""
    nodes = [ast.parse(source)]
    for node in nodes:
        is_for_typing = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)
        nodes += node.orelse if is_for_typing and not for_typing else ast.iter_child_nodes(node)
    return nodes


def imported_names(module, source, for_typing=True):
    """The dotted name of each thing that a module imports from the package, wherever in it."""
    names = []
    for node in nodes_of(source, for_typing):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            base = importlib.util.resolve_name(relative, module.rpartition(".")[0])
            names += [f"{base}.{alias.name}" for alias in node.names]
    return [name for name in names if name.split(".")[0] == "ndview"]


def defining_module(name):
    parent = name.rpartition(".")[0]
    candidates = name, f"{name}.__init__", parent, f"{parent}.__init__"
    return next(candidate for candidate in candidates if candidate in SOURCES)


def upward_imports(module, source):
    # _typing alone may name the view classes, for the ops' signatures, and only to a type checker.
    names = imported_names(module, source, for_typing=module != "ndview._typing")
    return [name for name in names if depth_of(defining_module(name)) < depth_of(module)]


def private_names(module, source):
    """What a module of `models` takes from the rest of the package that users could not."""
    attributes = [ast.unparse(x) for x in nodes_of(source, True) if isinstance(x, ast.Attribute)]
    return [
        name
        for name in [*imported_names(module, source), *attributes]
        if name.startswith(("ndview._", "nd._")) and not name.endswith(".__version__")
    ]


def test_every_folder_has_a_layer():
    assert {module.split(".")[1] for module in SOURCES} <= DEPTHS.keys()


def test_imports_point_down():
    found = {module: upward_imports(module, source) for module, source in SOURCES.items()}
    assert {module: names for module, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "from .._view.views import View",
        "from .. import zeros",
        "import ndview",
        "def late():\n    from ndview._compile import recorder",
        "if TYPE_CHECKING:\n    from .._view import views",
    ],
)
def test_an_upward_import_would_be_seen(source):
    assert upward_imports("ndview._ops.example", source)


def test_imports_have_no_cycle():
    graph = {
        module: set(map(defining_module, imported_names(module, source, for_typing=False)))
        for module, source in SOURCES.items()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)


def test_models_and_the_server_use_only_public_names():
    assert private_names("ndview.models.example", "from .._core import layout")
    for module, source in SOURCES.items():
        if module.startswith(("ndview.models.", "ndview.server.")):
            assert private_names(module, source) == [], module
        if module.startswith("ndview.server."):
            assert not any("models._" in name for name in imported_names(module, source)), module
