"""When a trace may stand in for its function. `fuse` and `compile` share this one rule.

A trace holds while the globals, closure variables and attributes that the function read are what
they were before it ran. Its *guard* checks that at each call. It is generated Python, since a loop
over the checks would cost more than a small op does. For a method that reads `self.w`:

    def guard(function, settings):
        v1 = function.__self__
        if v1 is not c0(): return False      # a weak reference, so the instance can still be freed
        v2 = v1.__dict__["w"]
        if v2 is not c1: return False
        return True
"""

from __future__ import annotations

import collections
import functools
import inspect
import itertools
import operator
import sys
import types
import weakref
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from .._core.handle import Array
from .._errors import TraceError
from .coverage import run_noting_code
from .reach import Names, Reach, has_memory, loads_of, merge, reads_any_attribute
from .settings import setting_key

T = TypeVar("T")


class Guard(NamedTuple):
    #: Takes a call's function, and those of its settings that have attributes.
    holds: Callable[[Any, Sequence[Any]], bool]
    tensors: set[int]  # the `id` of each that the function could reach
    codes: set[int]  # and of each code object whose reads it checks


_GUARD = """
def guard(function, settings):
    try:
{}
    except (AttributeError, LookupError, TypeError, ValueError):  # something has gone
        return False
"""
_CHECKSUM_CHUNK = 1 << 16
_FEW_ITEMS = 16  # more plain values or tensors than this are checked in one loop


class Observer:
    """Watches one run of a function on stand-ins."""

    def __init__(self, name: str, function: Callable[..., Any], settings: Sequence[Any]) -> None:
        self._name = name
        self._roots = [function, *settings]
        self.reach = Reach(self._roots)
        self._ran: set[int] = set()  # the `id` of each code object; empty if that is not known
        self.also_ran: set[int] = set()  # code for which an earlier trace stood in
        self._checksums: list[tuple[Array, int]] = []

    def run(self, function: Callable[..., T], /, *positional: Any, **named: Any) -> T:
        return run_noting_code(functools.partial(function, *positional, **named), self._ran)

    def asks_for_types(self) -> bool:
        """Whether some code calls `type`, which no stand-in for a number could answer rightly."""
        codes = (x.__code__ for x in self.reach.functions.values())
        return any("type" in loads_of(code).variables for code in codes)

    def watch(self, array: Array) -> None:
        """Notes that a recorded op reads an array, which each call will read only later."""
        self._checksums.append((array, _checksum(array)))

    def finish(self, is_stand_in: Callable[[Any], bool]) -> Guard | None:
        """Refuses what later calls could not repeat. With no guard, the trace serves one call.

        That is so if the function changed what it read, as by `self.position += 1`.
        """
        if any(_checksum(array) != before for array, before in self._checksums):
            raise TraceError(
                f"{self._name}: NumPy changed an array that an earlier op had used, which later "
                "calls could not repeat; use a new array, or change a view with ndview's ops"
            )
        if any(map(is_stand_in, Reach(self._roots, with_stores=True).objects.values())):
            raise TraceError(
                f"{self._name}: it stores a traced view outside itself, which later calls could "
                "not repeat; return it, or write it into an existing view with view[...] = value"
            )
        for array, _ in self._checksums:  # an op reads it anew, so its contents may change
            for key in list(self.reach.contents):
                if np.may_share_memory(array, self.reach.objects[key]):
                    del self.reach.contents[key]
        ran = self._ran | self.also_ran if self._ran else None
        guard = _GuardWriter(self.reach, ran).guard(self._roots)
        return guard if guard.holds(self._roots[0], self._roots[1:]) else None


def _checksum(array: Array) -> int:
    chunks: Any = np.nditer(
        array.view(f"V{array.itemsize}"),
        ["external_loop", "buffered", "zerosize_ok"],
        [["readonly", "contig"]],  # type: ignore[list-item]
        buffersize=_CHECKSUM_CHUNK,
    )
    return functools.reduce(lambda total, chunk: zlib.crc32(chunk, total), chunks, 0)


def _picked(kind: type, items: Any, keys: frozenset[Any]) -> dict[Any, Any] | None:
    """The items of a plain container that constant keys name. None if the keys say nothing."""
    try:
        is_plain = kind in (dict, list) or (not keys and kind in (set, collections.deque))
        return {key: items[key] for key in keys} if is_plain else None
    except (LookupError, TypeError):
        return None


def _is_immutable(x: Any) -> bool:
    options = getattr(type(x), "__dataclass_params__", None)
    return options.frozen if options else isinstance(x, tuple) and not hasattr(x, "__dict__")


def _is_named(function: Any) -> bool:
    """Whether it is a module's function, and so holds no instance that a guard would keep alive."""
    has_code = hasattr(function, "__code__") or hasattr(function, "__wrapped__")
    return (
        has_code
        and not hasattr(function, "__self__")
        and "<" not in getattr(function, "__qualname__", "<")
    )


def _is_same_value(a: Any, b: Any) -> bool:
    """It raises TypeError for a tree that holds a tensor, since that is not hashable."""
    return type(a) is type(b) and setting_key("", a) == setting_key("", b)


class _GuardWriter:
    def __init__(self, reach: Reach, ran: set[int] | None) -> None:
        self._reach = reach
        self._ran = ran
        self._lines: list[str] = []
        self._constants: dict[str, Any] = {"is_": operator.is_, "is_same": _is_same_value}
        self._constants["modules"] = sys.modules
        self._variables: dict[int, str] = {}  # for the objects that are checked in full
        self._unopened: list[tuple[str, Any]] = []
        self._names: Names = {}
        self._reads_all = False
        for function in itertools.filterfalse(self._is_idle, reach.functions.values()):
            loads = loads_of(function.__code__)
            self._reads_all |= reads_any_attribute(loads)
            for name, keys in loads.attributes.items():
                merge(self._names, name, keys)

    def guard(self, roots: Sequence[Any]) -> Guard:
        # The key of the trace has told which function and settings these are.
        for place, x in enumerate(roots):
            variable = self._assign(f"settings[{place - 1}]") if place else "function"
            self._open(self._variables.setdefault(id(x), variable), x)
        while self._unopened:
            self._open(*self._unopened.pop())
        body = "".join(f"        {line}\n" for line in [*self._lines, "return True"])
        module = compile(_GUARD.format(body), "<guard>", "exec")
        code = next(x for x in module.co_consts if isinstance(x, types.CodeType))
        # Free-threaded Python frees a function and its constants at once only if it is nested.
        code = code.replace(co_flags=code.co_flags | inspect.CO_NESTED)
        holds = types.FunctionType(code, self._constants)
        tensors = {key for key, x in self._reach.objects.items() if has_memory(x)}
        called = itertools.filterfalse(self._is_idle, self._reach.functions.values())
        return Guard(holds, tensors, {id(x.__code__) for x in called})

    def _is_idle(self, x: Any) -> bool:
        """Whether it is a user's function that the trace is known not to have called."""
        is_known = self._ran is not None and id(x) in self._reach.functions
        return is_known and id(x.__code__) not in (self._ran or ())

    def _constant(self, x: object) -> str:
        name = f"c{len(self._constants)}"
        self._constants[name] = x
        return name

    def _assign(self, path: str) -> str:
        self._lines.append(f"{(variable := f'v{len(self._lines)}')} = {path}")
        return variable

    def _require(self, condition: str) -> None:
        self._lines.append(f"if not ({condition}): return False")

    def _require_same(self, variable: str, x: object) -> None:
        old = self._constant(x)
        self._require(f"{variable} is {old} or is_same({variable}, {old})")

    def _check(self, path: str, x: Any, keys: frozenset[Any] | None = None) -> None:
        """Adds the lines which check that `path` still gives x, or as good as x."""
        reach, kind = self._reach, cast(Any, type(x))
        if id(x) in reach.contents:
            contents = self._constant(reach.contents[id(x)])
            self._require(f"{self._constant(x)}.tobytes() == {contents}")
        if has_memory(x) or x is None or (kind is types.ModuleType and not reach.edges[id(x)]):
            return self._require(f"{path} is {self._constant(x)}")
        if id(x) in self._variables:
            return self._require(f"{path} is {self._variables[id(x)]}")
        variable = self._assign(path)
        if keys is not None and (picked := _picked(kind, reach.items.get(id(x)), keys)) is not None:
            self._require(f"type({variable}) is {self._constant(kind)}")
            for key, item in picked.items():
                self._check(f"{variable}[{key!r}]", item)
            return None

        if _is_immutable(x) and (code := self._code_within(x)) is not None:
            self._require_same(variable, x)
            for each in code:
                if id(each) not in self._variables:
                    self._variables[id(each)] = name = self._constant(each)
                    self._unopened.append((name, each))
            return None

        has_parts = reach.edges.get(id(x)) or id(x) in reach.items or id(x) in reach.attributes
        if kind.__eq__ is object.__eq__ and kind.__weakrefoffset__:
            self._require(f"{variable} is {self._constant(weakref.ref(x))}() is not None")
        elif has_parts:
            self._require(f"type({variable}) is {self._constant(kind)}")
        else:
            self._require_same(variable, x)
        if has_parts:
            self._variables[id(x)] = variable
            self._unopened.append((variable, x))
        return None

    def _code_within(self, x: Any) -> list[Any] | None:
        """The classes and functions in an immutable tree, or None if a part of it could change.

        Only those need more than one check of the tree's identity. So a model that is made of
        tuples and frozen dataclasses costs a call no more for having many layers.
        """
        code, parts, seen = [], [x], {id(x)}
        for part in parts:
            edges = [edge.value for edge in self._reach.edges.get(id(part), [])]
            inner = [*edges, *self._reach.items.get(id(part), [])]
            if isinstance(part, type) or (callable(part) and _is_named(part)):
                code.append(part)
            elif _is_immutable(part):
                parts += [each for each in inner if id(each) not in seen]
                seen.update(map(id, inner))
            elif inner or any(id(part) in x for x in self._reach.mutable):
                return None
        return code

    def _open(self, variable: str, x: Any) -> None:
        reach, names = self._reach, self._names
        edges, reads_all = reach.edges.get(id(x), []), self._reads_all
        if id(x) in reach.functions:
            names, reads_all = loads_of(x.__code__).variables, False
            edges = [] if self._is_idle(x) else edges
        for name, path, value in edges:
            is_read = reads_all or name in names if name else not self._is_idle(value)
            if is_read:
                keys = names.get(name) if name and not reads_all else None
                self._check(path.format(variable), value, keys)
        if (own := reach.attributes.get(id(x))) is not None:  # a new one may hide the class's
            absent = self._constant(frozenset(names).difference(own))
            is_harmless = "False" if reads_all else f"{absent}.isdisjoint({variable}.__dict__)"
            self._require(f"len({variable}.__dict__) == {len(own)} or {is_harmless}")
        if (items := reach.items.get(id(x))) is not None:
            if isinstance(items, dict):
                self._require_identical(variable, list(items))
                variable, items = f"{variable}.values()", list(items.values())
            self._check_items(variable, items)

    def _check_items(self, path: str, items: list[Any]) -> None:
        if len(items) > _FEW_ITEMS and not any(id(x) in self._reach.edges for x in items):
            return self._require_identical(path, items)
        variable = self._assign(f"[*{path}]")
        self._require(f"len({variable}) == {len(items)}")
        for place, x in enumerate(items):
            self._check(f"{variable}[{place}]", x)
        return None

    def _require_identical(self, path: str, items: list[Any]) -> None:
        same = f"all(map(is_, {path}, {self._constant(items)}))"
        self._require(f"len({path}) == {len(items)} and {same}")
