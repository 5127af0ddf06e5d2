"""Plans an op on copies of its operands, for dtypes that its kernel does not take as they lie."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .._core.layout import Layout, contiguous, layout_of
from .._core.program import Instruction, Operand, Plan, result_layout
from .._dtypes import DType, int32, int64
from .copy import casting


def plan_converted(
    op: str,
    out: Layout | None,
    inputs: Sequence[Layout],
    plan: Callable[..., Plan],
    working: DType,
    final: DType | None = None,
) -> Plan:
    """Runs `plan(out, *inputs)` on inputs of the dtype `working`, and casts its result to `final`.

    An integer that only changes its sign keeps its bits, and so needs no copy.
    """
    seen = [_relabelled(x, working) or contiguous(x.shape, working) for x in inputs]
    (natural,) = plan(None, *seen).results
    result = result_layout(op, out, natural.shape, natural.dtype if final is None else final)
    inner = plan(_relabelled(result, natural.dtype), *seen)

    # The inner plan's slots keep their numbers, apart from those that move to new temporaries.
    temporaries, slots, before, after = list(inner.temporaries), {}, [], []
    for slot, (own, converted) in enumerate(zip([*inputs, result], [*seen, natural], strict=True)):
        if not _relabelled(own, converted.dtype):
            slots[slot] = len(inputs) + 1 + len(temporaries)
            temporaries.append(converted)
            copy, original = Operand(slots[slot], converted), Operand(slot, own)
            if slot < len(inputs):
                before.append(casting(op, copy, original))
            else:
                after.append(casting(op, original, copy))

    def moved(operands: Sequence[Operand]) -> list[Operand]:
        return [x._replace(slot=slots.get(x.slot, x.slot)) for x in operands]

    steps = [
        Instruction(code, moved(a), moved(b), words) for code, a, b, words in inner.instructions
    ]
    return Plan(len(inputs), [result], *before, *steps, *after, temporaries=temporaries)


def plan_wrapping(
    op: str, out: Layout | None, inputs: Sequence[Layout], plan: Callable[..., Plan]
) -> Plan:
    """For a product of narrow or unsigned integers, whose low bits a signed one also gives."""
    dtype = inputs[0].dtype
    return plan_converted(op, out, inputs, plan, int64 if dtype.itemsize == 8 else int32, dtype)


def _relabelled(x: Layout, dtype: DType) -> Layout | None:
    are_alike = x.dtype.kind in "iu" and dtype.kind in "iu" and x.dtype.itemsize == dtype.itemsize
    return layout_of(x.shape, x.strides, dtype) if are_alike or x.dtype == dtype else None
