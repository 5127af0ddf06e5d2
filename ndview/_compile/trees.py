"""Trees: tensors and other values, the leaves, inside tuples, named tuples, lists and dicts.

The *form* of a tree is an immutable copy of it. That of `[x, {"n": 3}]` is

    Branch(list, None, (x, Branch(dict, ("n",), (3,))))
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from .._errors import TraceError

DEEPEST = 32


class Branch(NamedTuple):
    kind: type
    keys: tuple[Hashable, ...] | None  # of a dict
    children: tuple[Any, ...]


def is_container(x: object) -> bool:
    return type(x) in (tuple, list, dict) or (isinstance(x, tuple) and hasattr(x, "_fields"))


def too_deep() -> TraceError:
    return TraceError(f"compile: tuples, lists and dicts nest at most {DEEPEST} deep")


def take_apart(tree: Any, describe: Callable[[Any], Any], depth: int = DEEPEST) -> Any:
    """The tree's form, with each leaf as `describe` gives it."""
    if not is_container(tree):
        return describe(tree)
    if not depth:
        raise too_deep()
    keys, items = (tuple(tree), tree.values()) if type(tree) is dict else (None, tree)
    return Branch(type(tree), keys, tuple([take_apart(x, describe, depth - 1) for x in items]))


def put_together(form: Any, make: Callable[[Any], Any]) -> Any:
    """A new tree of that form, with each leaf as `make` gives it."""
    if type(form) is not Branch:
        return make(form)
    items = [put_together(child, make) for child in form.children]
    if form.keys is not None:
        return dict(zip(form.keys, items, strict=True))
    return form.kind(items) if form.kind in (tuple, list) else form.kind(*items)


def named_leaves(form: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each leaf, with the expression that reaches it from `name`, such as "name[1]['n']"."""
    if type(form) is not Branch:
        yield name, form
        return
    for key, child in zip(form.keys or range(len(form.children)), form.children, strict=True):
        yield from named_leaves(child, f"{name}[{key!r}]")
