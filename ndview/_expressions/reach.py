"""What a function can read besides its tensors and numbers: a snapshot, taken before a trace.

The walk starts at the function and its settings. From a function it goes to the globals and closure
variables that its code loads, from any other object to the attributes that some such code names,
and from a container to its items. It calls nothing that a user wrote.
"""

from __future__ import annotations

import collections
import contextlib
import dis
import functools
import inspect
import itertools
import sys
import threading
import types
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.weight import WeightHandle

MAPPINGS = (dict, types.MappingProxyType)
CONTAINERS = (*MAPPINGS, list, tuple, set, frozenset, collections.deque)

#: The attributes through which Python's own callables reach a function.
_WRAPPED = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget",),
}
_SMALL_ARRAY_BYTES = 16 << 10
_LOOKAHEAD = 8
_ATTRIBUTE_LOADS, _CONSTANT_LOADS = ("LOAD_ATTR", "LOAD_METHOD"), ("LOAD_CONST", "LOAD_SMALL_INT")
_ONLY_WRITE = ("append", "add", "extend", "appendleft")
_READ_ANY_ATTRIBUTE = {"getattr", "hasattr", "vars", "attrgetter", "asdict", "astuple", "__dict__"}
_REDIRECTING: tuple[type, ...] = (threading.local, *weakref.ProxyTypes)
_FORWARDING = ("__getattr__", "__getitem__", "__iter__")

#: For each name that some code loads, the constant keys that it then looks up, as "w" in
#: `state["w"]`; no keys if it only appends to it; or None if it does anything else.
Names = dict[str, frozenset[Any] | None]


class Loads(NamedTuple):
    variables: Names
    attributes: Names
    modules: set[str]  # that it imports as it runs


class Edge(NamedTuple):
    name: str | None  # by which code asks for it; None if the object's own workings read it
    path: str  # an expression for it, with {} for the object that has it
    value: Any


def merge(names: Names, name: str, keys: frozenset[Any] | None) -> None:
    earlier = names.get(name, frozenset())
    names[name] = None if earlier is None or keys is None else earlier | keys


@functools.lru_cache(maxsize=1024)
def loads_of(code: types.CodeType, with_stores: bool = False) -> Loads:
    """The names that code reads, with those of the functions that it defines."""
    loads = Loads({}, {}, set())
    steps = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        (action, _, place), later = step.opname.partition("_"), steps[at + 1 : at + _LOOKAHEAD]
        if step.opname == "IMPORT_NAME":
            loads.modules.add(step.argval)
        elif step.opname == "MATCH_CLASS":
            merge(loads.attributes, "__dict__", None)
        elif step.opname == "IMPORT_FROM":
            merge(loads.attributes, step.argval, None)
        elif action != "LOAD" and not (with_stores and action == "STORE"):
            continue
        elif step.argval in ("getattr", "hasattr") and (name := _constant_attribute(later)):
            merge(loads.attributes, name, None)
        elif place == "GLOBAL" and step.argval == "globals":
            for name in filter(lambda x: type(x) is str, code.co_consts):
                merge(loads.variables, name, None)
        elif place in ("GLOBAL", "DEREF"):
            merge(loads.variables, step.argval, _keys_read(later))
        elif place in ("ATTR", "METHOD", "SUPER_ATTR"):
            merge(loads.attributes, step.argval, _keys_read(later))
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            variables, attributes, modules = loads_of(inner, with_stores)
            loads.modules.update(modules)
            for names, more in (loads.variables, variables), (loads.attributes, attributes):
                for name, keys in more.items():
                    merge(names, name, keys)
    return loads


def _keys_read(later: list[dis.Instruction]) -> frozenset[Any] | None:
    """What the next steps do with a value that was just loaded; see `Names`."""
    if later and later[0].opname in _ATTRIBUTE_LOADS and later[0].argval in _ONLY_WRITE:
        return frozenset()
    is_lookup = len(later) > 1 and (later[1].opname == "BINARY_SUBSCR" or later[1].argrepr == "[]")
    if is_lookup and later[0].opname in _CONSTANT_LOADS and type(later[0].argval) in (str, int):
        return frozenset([later[0].argval])
    return None


def _constant_attribute(later: list[dis.Instruction]) -> str | None:
    """The "w" of `getattr(self.layer, "w")`, given the steps after the load of `getattr`."""
    rest = itertools.dropwhile(lambda step: step.opname in _ATTRIBUTE_LOADS, later[1:])
    name, after = next(rest, None), next(rest, None)
    is_whole = after and (after.opname in (*_CONSTANT_LOADS, "PRECALL", "CALL"))
    is_text = name and name.opname == "LOAD_CONST" and type(name.argval) is str
    return name.argval if name and is_text and is_whole else None


def reads_any_attribute(loads: Loads) -> bool:
    return not _READ_ANY_ATTRIBUTE.isdisjoint([*loads.variables, *loads.attributes])


def has_memory(x: object) -> bool:
    kind = type(x)
    is_array = hasattr(kind, "__dlpack__") or hasattr(kind, "__array_interface__")
    return issubclass(kind, WeightHandle) or (is_array and not issubclass(kind, np.generic))


def _is_inert(module: str) -> bool:
    """Whether it holds nothing that a user sets: Python's own modules, NumPy's and ndview's."""
    package = module.partition(".")[0]
    is_ours = package == "ndview" and not module.startswith("ndview.models")
    return is_ours or package == "numpy" or package in sys.stdlib_module_names


class Reach:
    """`with_stores` also follows the names that the code only writes."""

    def __init__(self, roots: Sequence[object], with_stores: bool = False) -> None:
        self.objects: dict[int, Any] = {}  # like the rest, by `id`
        self.edges: dict[int, list[Edge]] = {}
        self.items: dict[int, list[Any] | dict[Any, Any]] = {}
        self.attributes: dict[int, dict[str, Any]] = {}  # of all that have a `__dict__` to read
        self.contents: dict[int, bytes] = {}  # of small ndarrays, whose values NumPy may read
        self.mutable = self.items, self.attributes, self.contents
        self.functions: dict[int, types.FunctionType] = {}  # those whose code is read
        self._with_stores = with_stores
        self._names: set[str] = set()
        self._takes_all = False
        self._package = str(getattr(roots[0], "__module__", "")).partition(".")[0]
        self._unfollowed: list[tuple[str, Any]] = []  # attributes that no code has named so far

        found = list(roots)
        while found:
            for x in found:
                if id(x) not in self.objects:
                    self.objects[id(x)] = x
                    found += self._open(x)
            waiting, self._unfollowed, found = self._unfollowed, [], []
            for name, x in waiting:
                if self._takes_all or name in self._names:
                    found.append(x)
                else:
                    self._unfollowed.append((name, x))

    def _open(self, x: Any) -> Iterable[Any]:
        """Notes what x holds, and gives the part of it that is surely within reach."""
        if type(x) is np.ndarray and x.nbytes <= _SMALL_ARRAY_BYTES:
            self.contents[id(x)] = x.tobytes()
        if has_memory(x) or type(x) in (int, float, str, bytes, bool, type(None)):
            return ()
        is_function = type(x) is types.FunctionType and self._is_users(x.__globals__)
        edges = self.edges[id(x)] = [*(self._variables(x) if is_function else self._attributes(x))]
        later = [edge for edge in edges if edge.name and not is_function]
        self._unfollowed += [(str(edge.name), edge.value) for edge in later]
        found = [edge.value for edge in edges if is_function or not edge.name]
        if issubclass(type(x), MAPPINGS):
            items = self.items[id(x)] = dict(x)
            found += items.values()
        elif issubclass(type(x), CONTAINERS):
            found += self.items.setdefault(id(x), list(x))
        return found

    def _is_users(self, namespace: dict[str, Any]) -> bool:
        """Whether to read a module's code. That of an installed library would lead everywhere."""
        name = str(namespace.get("__name__"))
        if _is_inert(name):
            return False
        is_installed = "-packages" in str(namespace.get("__file__"))
        if not is_installed or name.partition(".")[0] == self._package:
            return True
        ours = set(map(id, filter(callable, vars(ndview := sys.modules["ndview"]).values())))
        return not {id(ndview), *ours}.isdisjoint(map(id, list(namespace.values())))

    def _variables(self, function: types.FunctionType) -> Iterator[Edge]:
        code = function.__code__
        loads = loads_of(code, self._with_stores)
        self.functions[id(function)] = function
        self._names.update(loads.attributes)
        self._takes_all |= reads_any_attribute(loads)
        cells = dict(zip(code.co_freevars, enumerate(function.__closure__ or ()), strict=True))
        for name in loads.variables:
            if name in cells:
                place, cell = cells[name]
                with contextlib.suppress(ValueError):  # it is empty
                    yield Edge(name, f"{{}}.__closure__[{place}].cell_contents", cell.cell_contents)
            elif name in function.__globals__:
                yield Edge(name, f"{{}}.__globals__[{name!r}]", function.__globals__[name])
        for name in loads.modules & sys.modules.keys():
            package = name.partition(".")[0]
            yield from (Edge(None, f"modules[{x!r}]", sys.modules[x]) for x in {name, package})
        for name in ("__defaults__", "__kwdefaults__", "__dict__"):
            if value := getattr(function, name):
                yield Edge(None, f"{{}}.{name}", value)

    def _attributes(self, x: Any) -> Iterator[Edge]:
        kind = type(x)
        for name in _WRAPPED.get(kind, ()):
            yield Edge(None, f"{{}}.{name}", getattr(x, name))
        if kind is weakref.ref:
            yield Edge(None, "{}()", x())
        if inspect.getattr_static(x, "__wrapped__", None) is not None and not isinstance(x, type):
            yield Edge(None, "{}.__wrapped__", x.__wrapped__)
        if issubclass(kind, type):
            yield from self._class_attributes(x)
            return
        module = x.__name__ if issubclass(kind, types.ModuleType) else None
        is_ours = kind.__module__.startswith("ndview") and _is_inert(kind.__module__)
        if is_ours or kind in _WRAPPED or (module and _is_inert(module)):
            return

        # A library's class may serve `x.name` or `x[key]` from any of its attributes.
        classes = [base for base in kind.__mro__ if self._is_users_class(base)]
        libraries = [base for base in kind.__mro__ if base not in (*classes, *CONTAINERS)]
        forwards = any(name in vars(base) for base in libraries for name in _FORWARDING)
        if classes:
            yield Edge(None, "type({})", kind)
        if (own := _own_dict(x)) is not None:
            self.attributes[id(x)] = own
            for name, value in own.items():
                if str(name).isidentifier() and not (module and name.startswith("__")):
                    yield Edge(None if forwards else name, f"{{}}.__dict__[{name!r}]", value)
        for base in kind.__mro__ if classes else ():
            for name, slot in vars(base).items():
                if type(slot) is types.MemberDescriptorType:
                    yield Edge(name, f"getattr({{}}, {name!r}, None)", getattr(x, name, None))

    def _class_attributes(self, kind: type) -> Iterator[Edge]:
        if self._is_users_class(kind):
            own = self.attributes[id(kind)] = dict(vars(kind))
            for name, value in own.items():
                is_special = name.startswith("__") and name.endswith("__")
                if not is_special or callable(value):  # Python calls special methods unnamed
                    yield Edge(None if is_special else name, f"{{}}.__dict__[{name!r}]", value)
            for place, base in enumerate(kind.__bases__):
                if self._is_users_class(base):
                    yield Edge(None, f"{{}}.__bases__[{place}]", base)

    def _is_users_class(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        return self._is_users(vars(module) if module else {"__name__": kind.__module__})


def _own_dict(x: object) -> dict[str, Any] | None:
    try:
        base: Any = next((kind for kind in _REDIRECTING if issubclass(type(x), kind)), object)
        return dict(base.__getattribute__(x, "__dict__"))
    except (AttributeError, ReferenceError):
        return None
