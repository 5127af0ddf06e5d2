"""Chooses the order in which a contraction multiplies its operands, two at a time.

The order matters: for square A and B and a vector v, (A B) v takes n³ multiply-adds, and A (B v)
takes 2 n². It also decides how the result is rounded. So it must not depend on the strides, nor on
the size of the batch.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .subscripts import Labels

#: Every batch axis is costed at this size. That is enough for the batch to outweigh small axes, and
#: it bounds what a batch of one can lose.
_NOMINAL_BATCH = 64
#: But a batch may be as long as another axis, as the queries of "id,jd,je->ie" are beside its keys.
#: An order that would then lose this many times over is quadratic, and gives way.
_MOST_LOSS = 8
#: Writing an element and reading it again takes about as long as this many multiply-adds.
_MULTIPLY_ADDS_PER_ELEMENT = 16
#: Five tensors have 180 orders, and all are tried. With more, each step is chosen by itself.
_MOST_FOR_FULL_SEARCH = 5

_Term = frozenset[int]


class Step(NamedTuple):
    """Takes two tensors out of the list, and appends their product."""

    first: int
    second: int
    kept: _Term  # the product's labels: those that the result or another tensor still needs
    labels: _Term  # of the two factors

    def cost(self, extents: Mapping[int, int]) -> int:
        written = _MULTIPLY_ADDS_PER_ELEMENT * _size(self.kept, extents)
        return _size(self.labels, extents) + written


def _size(labels: _Term, extents: Mapping[int, int]) -> int:
    return math.prod(map(extents.__getitem__, labels))


def _cost(order: list[Step], extents: Mapping[int, int]) -> int:
    return sum(step.cost(extents) for step in order)


def choose_order(terms: Sequence[Labels], result: Labels, extents: Mapping[int, int]) -> list[Step]:
    """The batch is the result's first axis, its `...`, and its labels that operands share."""
    sets = [frozenset(term) for term in terms]
    batch = [x for x in result if x == result[0] or x < 0 or sum(x in term for term in sets) > 1]
    longest = max([_NOMINAL_BATCH, *(n for label, n in extents.items() if label not in batch)])
    few, many = ({**extents, **dict.fromkeys(batch, n)} for n in (_NOMINAL_BATCH, longest))
    for_few = _search(sets, frozenset(result), few)
    for_many = _search(sets, frozenset(result), many) if many != few else for_few
    return for_many if _cost(for_few, many) > _MOST_LOSS * _cost(for_many, many) else for_few


def _search(terms: list[_Term], result: _Term, extents: Mapping[int, int]) -> list[Step]:
    if len(terms) == 1:
        return []
    users = Counter(itertools.chain(result, *terms))

    def step_for(first: int, second: int) -> Step:
        a, b = terms[first], terms[second]
        kept = frozenset(x for x in a | b if users[x] > (x in a) + (x in b))
        return Step(first, second, kept, a | b)

    def growth(step: Step) -> tuple[int, int]:
        freed = sum(_size(terms[place], extents) for place in step[:2])
        return _size(step.kept, extents) - freed, step.cost(extents)

    def with_the_best_rest(step: Step) -> list[Step]:
        others = [term for place, term in enumerate(terms) if place not in step[:2]]
        return [step, *_search([*others, step.kept], result, extents)]

    steps = [step_for(*pair) for pair in itertools.combinations(range(len(terms)), 2)]
    if len(terms) > _MOST_FOR_FULL_SEARCH:
        return with_the_best_rest(min(steps, key=growth))
    return min(map(with_the_best_rest, steps), key=lambda order: _cost(order, extents))
