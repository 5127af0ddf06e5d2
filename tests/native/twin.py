"""Mirrors every native call that the tests make on a second build, and compares the bits.

That build is the twin: twin.c, compiled for another instruction set or with sanitizers, and run as
a child process. It gets each program and the memory of its slots on a pipe, and sends back what it
wrote.
"""

import collections
import contextlib
import hashlib
import shlex
import subprocess
import threading

import numpy as np
import pytest

import ndview as nd
from ndview._dispatch import execute
from ndview._dtypes import _CODES, numpy_dtype
from ndview._native import ffi, lib, text

from ..support import assert_same_bits, give_up

DTYPES = {code: numpy_dtype(dtype) for dtype, code in _CODES.items()}


class Operand(
    collections.namedtuple("Operand", "slot offset code size shape strides opcode place")
):
    """`place` counts from the instruction's first input."""

    @property
    def written(self):
        return self.place < 0

    @property
    def is_index(self):
        first = lib.ndv_traits_of(self.opcode).first_index  # every op with indices has one output
        return 0 < first <= self.place + 1 and DTYPES[self.code].kind in "iu"


def read_operands(program):
    words = iter(program[2 + program[0] :])

    def take(count):
        return [next(words) for _ in range(count)]

    for _ in range(program[1]):
        opcode, outputs, inputs, attributes = take(4)
        for place in range(outputs + inputs):
            *head, rank = take(5)
            operand = Operand(*head, take(rank), take(rank), opcode & 0xFFFF, place - outputs)
            if all(operand.shape):
                yield operand
        take(attributes)


def span(operands, slot):
    low = high = 0
    for x in operands:
        if x.slot == slot:
            reaches = [(n - 1) * step for n, step in zip(x.shape, x.strides, strict=True)]
            low = min(low, x.offset + sum(min(reach, 0) for reach in reaches))
            high = max(high, x.offset + sum(max(reach, 0) for reach in reaches) + x.size)
    return low, high


def encode(*words):
    return np.array(words, np.int64).tobytes()


@contextlib.contextmanager
def intercepting(run):
    """Sends every native call that runs a program on the CPU to `run(program, pointers)`.

    A call that needs locks is told that they are busy, so it takes them in Python and comes here.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(execute, "_run_locked", lambda program, table: lib.NDV_BUSY)
        patch.setattr(execute, "_run", run)
        yield


def assert_ops_are_intercepted():
    """Otherwise a suite would pass on the plain build, and test nothing new."""
    local, shared, array = nd.ones(2), nd.ones(2).share(), np.ones(2, np.float32)
    compiled, calls = nd.compile(nd.exp), []
    with intercepting(lambda *call: calls.append(call) or lib.NDV_OK):
        for x in (local, shared, array):
            nd.exp(x), nd.exp(x, out=x), compiled(x)
    assert len(calls) == 9


class Twin:
    def __init__(self, command, most_bytes):
        self.most_bytes = most_bytes
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(shlex.split(command), **pipes)
        self.isa = self.process.stdout.readline().decode().strip()
        self.seen = set()
        self.lock = threading.Lock()

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0
        assert self.seen, "no call was mirrored"

    def run(self, program, pointers):
        words = list(program)
        operands = list(read_operands(words))
        spans = [span(operands, slot) for slot in range(words[0])]
        if text(lib.ndv_isa()) == "portable":
            return lib.ndv_run(program, pointers)
        if sum(high - low for low, high in spans) > self.most_bytes:
            give_up("too large to mirror")

        ours = [
            ffi.buffer(ffi.cast("char *", pointer) + low, high - low)
            for pointer, (low, high) in zip(pointers, spans, strict=True)
        ]
        header = encode(nd.get_num_threads(), len(words), *words)
        slots = [encode(len(b), -low) + b[:] for b, (low, _) in zip(ours, spans, strict=True)]
        written = [slot for slot in range(words[0]) if words[2 + slot]]
        status = lib.ndv_run(program, pointers)
        if status == lib.NDV_ERROR_OVERLAP:  # the twin gives each slot a buffer of its own
            return status

        inputs = b"".join(data for slot, data in enumerate(slots) if slot not in written)
        with self.lock:
            digest = hashlib.sha1(header + inputs).digest()
            if digest in self.seen:
                return status
            self.seen.add(digest)
            self.process.stdin.write(header + b"".join(slots))
            self.process.stdin.flush()
            their_status = self.process.stdout.read(8)
            theirs = {slot: self.process.stdout.read(len(ours[slot])) for slot in written}
        assert their_status == encode(status), "the twin failed or died"

        for x in operands:
            if x.written and x.code in DTYPES and x.slot in theirs and status == 0:
                place = x.offset - spans[x.slot][0]
                assert_same_bits(*(
                    np.ndarray(x.shape, DTYPES[x.code], side[x.slot], place, x.strides)
                    for side in (theirs, ours)
                ))  # fmt: skip
        return status
