"""The formats of packed weights, as the native library defines them in core/formats.h."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from .._dtypes import DType, as_dtype
from .._errors import ArgumentError, ShapeError
from .._native import ffi, lib, text
from .layout import Shape

PANEL_ROWS: int = lib.ndv_panel_rows()


class Format(NamedTuple):
    name: str
    code: int
    block_elements: int
    block_bytes: int

    @property
    def dtype(self) -> DType | None:
        """That of a float format, and None for a quantised one."""
        return as_dtype(self.name) if self.block_elements == 1 else None

    def row_bytes(self, op: str, shape: Shape) -> int:
        """The size of each row along the last axis of `shape`, which must be of whole blocks."""
        if not shape or shape[-1] % self.block_elements:
            raise ShapeError(
                f"{op}: {self.name} has blocks of {self.block_elements} along the last axis, which "
                f"do not divide shape {shape}"
            )
        return shape[-1] // self.block_elements * self.block_bytes


def _library_formats() -> Iterator[Format]:
    block = ffi.new("int[2]")
    for code, name in enumerate(itertools.takewhile(bool, map(lib.ndv_format_name, range(256)))):
        lib.ndv_format_block(code, block, block + 1)
        yield Format(text(name), code, *block)


FORMATS = {format.name: format for format in _library_formats()}


def as_format(op: str, spec: object) -> Format:
    """The format of that name, in either case, since GGUF's tools write Q4_0. A dtype will do."""
    if format := FORMATS.get(str(spec).lower()):
        return format
    raise ArgumentError(f"{op}: {spec!r} is not a format; choose from {', '.join(FORMATS)}")
