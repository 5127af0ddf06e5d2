"""Lists a weight file's metadata, and its tensors with their formats, shapes and sizes."""

import argparse
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

import ndview as nd

from .._files.loading import read_members, read_metadata
from .._files.reading import Member, Unsupported

_MAX_VALUE_CHARACTERS = 72
_MAX_ITEMS_SHOWN = 6
_MAX_PADDED_WIDTH = 80  # one very long name must not widen every row


class _Tensor(NamedTuple):
    """A row of the listing. A member that is no tensor may have no shape or size."""

    name: str
    format: str
    shape: tuple[int, ...] | None
    nbytes: int | None
    note: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a .gguf, .safetensors, .npy or .npz file, or a model's folder"
    )


def run(options: argparse.Namespace) -> None:
    members = read_members("inspect", options.file, mmap=True)
    if not isinstance(members, dict):
        members = {os.path.basename(options.file): members}
    tensors = [_describe(name, member) for name, member in members.items()]
    if metadata := read_metadata("inspect", options.file):
        _print_table("<<", [("key", "value"), *((k, _abridged(v)) for k, v in metadata.items())])
        print()
    _print_table("<<<><", [("tensor", "format", "shape", "bytes", ""), *map(_cells, tensors)])
    print()
    _print_table("<>>>", [("format", "tensors", "elements", "bytes"), *_totals(tensors)])


def _describe(name: str, member: Member) -> _Tensor:
    if isinstance(member, Unsupported):
        return _Tensor(name, member.format or "?", member.shape, member.nbytes, "unsupported")
    format = member.format if isinstance(member, nd.Weight) else str(member.dtype)
    return _Tensor(name, format, member.shape, member.nbytes)


def _cells(tensor: _Tensor) -> tuple[str, ...]:
    shape = "?" if tensor.shape is None else str(tensor.shape)
    nbytes = "?" if tensor.nbytes is None else f"{tensor.nbytes:,}"
    return tensor.name, tensor.format, shape, nbytes, tensor.note


def _totals(tensors: list[_Tensor]) -> Iterable[tuple[str, ...]]:
    by_format = defaultdict(list)
    for tensor in tensors:
        by_format[tensor.format].append(tensor)
    for format, group in [*sorted(by_format.items()), ("total", tensors)]:
        elements = sum(math.prod(x.shape) for x in group if x.shape is not None)
        nbytes = sum(x.nbytes or 0 for x in group)
        yield format, f"{len(group):,}", f"{elements:,}", f"{nbytes:,}"


def _abridged(value: Any) -> str:
    """A metadata value on one line, such as `49,152 items: ['a', 'b', ...]`."""
    if isinstance(value, str):
        if len(value) <= _MAX_VALUE_CHARACTERS:
            return repr(value)
        return f"{len(value):,} characters: {value[:_MAX_VALUE_CHARACTERS]!r}..."
    if not isinstance(value, list | np.ndarray):
        return str(value)
    items = ", ".join(map(_abridged, value[:_MAX_ITEMS_SHOWN]))
    if len(value) <= _MAX_ITEMS_SHOWN:
        return f"[{items}]"
    return f"{len(value):,} items: [{items}, ...]"


def _print_table(alignments: str, rows: Sequence[Sequence[str]]) -> None:
    """`alignments` has a "<" or a ">" for each column."""
    # A name in a file could hold a newline, or codes that control the terminal.
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _MAX_PADDED_WIDTH) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, alignments, widths, strict=True)
        print("  ".join(f"{cell:{align}{width}}" for cell, align, width in cells).rstrip())
