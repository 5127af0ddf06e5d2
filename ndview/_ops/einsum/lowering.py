"""Turns a contraction into instructions.

In the product of two tensors, the labels that are summed become a matmul's k. Of the others, some
that only the first tensor has become its rows, and some that only the second has its columns. The
rest are its batch, with a stride of 0 in a tensor that lacks them. So "bqhd,bkhd->bhqk" is a batch
(b, h) of (q, d) times (d, k), and all of that is done by strides. A tensor is copied only if
several labels are summed at once, and no one stride steps through them in order.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..._core.layout import Layout, contiguous, layout_of
from ..._core.program import Instruction, Operand, Plan, result_layout
from ..._dtypes import (
    HALVES,
    INTEGERS,
    NUMBERS,
    DType,
    arithmetic_dtype,
    common_dtype,
    int64,
    require_dtype,
)
from ..._expressions.bytecode import compile_bytecode
from ..._expressions.nodes import Node
from ..._native import lib
from ..converting import plan_wrapping
from ..copy import casting
from .order import choose_order
from .subscripts import Labels


class _Term(NamedTuple):
    """An operand, a temporary or the result, with one stride for each of its labels."""

    slot: int
    dtype: DType
    strides: dict[int, int]


def _as_term(slot: int, layout: Layout, labels: Labels) -> _Term:
    """The strides of a repeated label add up, which walks along the diagonal."""
    strides = dict.fromkeys(labels, 0)
    for label, (extent, stride) in zip(labels, layout.axes(), strict=True):
        strides[label] += stride if extent > 1 else 0
    return _Term(slot, layout.dtype, strides)


def plan_contraction(
    op: str,
    out: Layout | None,
    inputs: Sequence[Layout],
    labels: Sequence[Labels],
    result_labels: Labels,
) -> Plan:
    """Only the last instruction writes the result, so that may overlap an input."""
    dtype = common_dtype(op, [x.dtype for x in inputs], widen_halves=True)
    if dtype in INTEGERS - NUMBERS:
        return plan_wrapping(
            op,
            out,
            inputs,
            lambda out, *wide: plan_contraction(op, out, wide, labels, result_labels),
        )
    require_dtype(op, dtype, NUMBERS)
    extents: dict[int, int] = {}
    for x, term in zip(inputs, labels, strict=True):
        extents |= {at: n for at, n in zip(term, x.shape, strict=True) if extents.get(at, 1) == 1}
    shape = tuple(extents[label] for label in result_labels)
    layout = result_layout(op, out, shape, dtype)

    program = _Program(op, extents, len(inputs), layout)
    terms = [_as_term(slot, x, labels[slot]) for slot, x in enumerate(inputs)]
    program.contract(terms, _as_term(len(inputs), layout, result_labels))
    return Plan(len(inputs), [layout], *program.instructions, temporaries=program.results[1:])


class _Program:
    """Collects the instructions and temporaries. Those are float32 where the result is a half."""

    def __init__(self, op: str, extents: dict[int, int], input_count: int, result: Layout) -> None:
        self.op, self.extents, self.input_count = op, extents, input_count
        self.working_dtype = arithmetic_dtype(result.dtype)
        self.results = [result]
        self.instructions: list[Instruction] = []

    def contract(self, terms: list[_Term], result: _Term) -> None:
        if len(terms) == 1:
            return self._sum(result, terms[0])
        # A sum of no products is 0. Taken in steps, it could be 0 times an infinity.
        if empty := [at for at, n in self.extents.items() if n == 0 and at not in result.strides]:
            nothing = terms[0]._replace(strides=dict.fromkeys([*result.strides, empty[0]], 0))
            return self._sum(result, nothing)
        users = Counter(label for term in [*terms, result] for label in term.strides)
        terms = [self._summed_to([at for at in x.strides if users[at] > 1], x) for x in terms]
        order = choose_order([(*x.strides,) for x in terms], (*result.strides,), self.extents)
        for first, second, kept, _ in order:
            b, a = terms.pop(second), terms.pop(first)
            # A matmul writes halves only if it reads halves.
            is_direct = not terms and (result.dtype not in HALVES or a.dtype == b.dtype in HALVES)
            product = result if is_direct else self._temporary(_natural_order(a, b, kept))
            self._multiply(product, a, b)
            terms.append(product)
        if terms[0] is not result:
            self._copy(result, terms[0])

    def _temporary(self, labels: Sequence[int], dtype: DType | None = None) -> _Term:
        shape = tuple(self.extents[label] for label in labels)
        self.results.append(contiguous(shape, self.working_dtype if dtype is None else dtype))
        return _as_term(self.input_count + len(self.results) - 1, self.results[-1], (*labels,))

    def _operand(self, x: _Term, axes: Sequence[Sequence[int]]) -> Operand:
        """x with an axis for each group of labels, which must be one of its `_runs`, or empty."""
        shape = tuple(math.prod(self.extents[label] for label in group) for group in axes)
        strides = tuple(x.strides.get(group[-1], 0) if group else 0 for group in axes)
        return Operand(x.slot, layout_of(shape, strides, x.dtype))

    def _runs(self, labels: Sequence[int], *terms: _Term) -> list[list[int]]:
        """Groups neighbouring labels that can be one axis in all the terms. Size 1 is left out."""
        runs: list[list[int]] = []
        for label in labels:
            if (extent := self.extents[label]) == 1:
                continue
            if runs and all(x.strides[runs[-1][-1]] == extent * x.strides[label] for x in terms):
                runs[-1].append(label)
            else:
                runs.append([label])
        return runs

    def _copy(self, target: _Term, x: _Term) -> _Term:
        to, source = (self._operand(y, [[at] for at in target.strides]) for y in (target, x))
        self.instructions.append(casting(self.op, to, source))
        return target

    def _summed_to(self, labels: Sequence[int], x: _Term) -> _Term:
        """x, summed over its other labels. That comes first, as it shrinks every later step."""
        if len(labels) == len(x.strides):
            return x
        self._sum(total := self._temporary(labels), x)
        return total

    def _sum(self, target: _Term, x: _Term) -> None:
        summed = sum(
            1 << axis for axis, label in enumerate(x.strides) if label not in target.strides
        )
        if not summed:
            self._copy(target, x)
            return
        if x.dtype in HALVES and x.dtype != target.dtype:
            x = self._copy(self._temporary([*x.strides]), x)
        # The library sums integers into int64.
        is_direct = x.dtype.kind == "f" or target.dtype == int64
        total = target if is_direct else self._temporary([*target.strides], int64)
        to = self._operand(total, [[at] if at in target.strides else [] for at in x.strides])
        source = self._operand(x, [[at] for at in x.strides])
        self.instructions.append(
            Instruction(lib.NDV_OP_REDUCE, [to], [source], [lib.NDV_SUM, summed, 0])
        )
        if not is_direct:
            self._copy(target, total)

    def _multiply(self, product: _Term, a: _Term, b: _Term) -> None:
        summed = [label for label in a.strides if label not in product.strides]
        if not summed:
            return self._multiply_elements(product, a, b)
        a, b = (self._with_one_axis_for(summed, x) for x in (a, b))
        inner = [label for label in summed if self.extents[label] != 1]
        rows, cols = self._longest_run(product, a, b), self._longest_run(product, b, a)
        batch = [[at] for at in product.strides if at not in rows + cols and self.extents[at] != 1]
        inputs = self._operand(a, [*batch, rows, inner]), self._operand(b, [*batch, inner, cols])
        output = self._operand(product, [*batch, rows, cols])
        self.instructions.append(Instruction(lib.NDV_OP_MATMUL, [output], inputs))

    def _multiply_elements(self, product: _Term, a: _Term, b: _Term) -> None:
        to, *inputs = (self._operand(x, [[at] for at in product.strides]) for x in (product, a, b))
        nodes = {Node("input", (), x.layout.dtype): x for x in inputs}
        factors = tuple(Node("astype", (node,), product.dtype) for node in nodes)
        code = compile_bytecode([Node("multiply", factors, product.dtype)])
        sources = [nodes[node] for node in code.inputs]
        self.instructions.append(Instruction(lib.NDV_OP_ELEMENTWISE, [to], sources, code.words))

    def _with_one_axis_for(self, summed: list[int], x: _Term) -> _Term:
        if len(self._runs(summed, x)) <= 1:
            return x
        others = [label for label in x.strides if label not in summed]
        return self._copy(self._temporary(others + summed, x.dtype), x)

    def _longest_run(self, product: _Term, own: _Term, other: _Term) -> list[int]:
        """The rows or the columns: the largest axis to be made of labels that only `own` has."""
        labels = [label for label in product.strides if label not in other.strides]
        runs = self._runs(labels, product, own)
        return max(runs, key=lambda run: math.prod(map(self.extents.__getitem__, run)), default=[])


def _natural_order(a: _Term, b: _Term, kept: Collection[int]) -> list[int]:
    """A product's labels as a matmul would lay them out: the batch, the rows, and the columns."""
    shared = [label for label in a.strides if label in b.strides]
    return [label for label in dict.fromkeys([*shared, *a.strides, *b.strides]) if label in kept]
