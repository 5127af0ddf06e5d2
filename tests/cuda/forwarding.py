"""Runs the op tests on a GPU, by sending each native call there with its layouts and overlaps."""

import threading

import ndview as nd
from ndview._core.cuda.memory import allocate_on_gpu, download, upload
from ndview._native import address_of, ffi, lib

from ..native.twin import read_operands, span
from ..support import give_up
from .support import EMULATED

MOST_BYTES = 1 << 20 if EMULATED else 1 << 30
OP = "forwarding"
HOST_OPCODES = {lib.NDV_OP_QUANTISE, lib.NDV_OP_REPACK}  # a weight is packed on the host

_one_at_a_time = threading.Lock()
launches = 0  # programs that the GPU has run


def merged(ranges):
    regions = []
    for start, end in sorted(ranges):
        if regions and start < regions[-1][1]:
            regions[-1][1] = max(regions[-1][1], end)
        else:
            regions.append([start, end])
    return regions


def stays_on_host(operands, slot):
    """Indices do, so that a bad one is refused at once, and so do scalars."""
    return all(
        not x.written and (x.is_index or not any(x.strides)) for x in operands if x.slot == slot
    ) and any(x.slot == slot for x in operands)


def run(program, pointers):
    global launches
    operands = list(read_operands(list(program)))
    if any(x.opcode in HOST_OPCODES for x in operands):
        return lib.ndv_run(program, pointers)
    addresses = list(map(address_of, pointers))
    ranges = {
        slot: [address + edge for edge in span(operands, slot)]
        for slot, address in enumerate(addresses)
        if not stays_on_host(operands, slot)
    }
    regions = merged(ranges.values())
    if sum(end - start for start, end in regions) > MOST_BYTES:
        give_up("too large for this device")

    with _one_at_a_time:
        pointers, storages, results = list(pointers), [None] * len(pointers), []
        for start, end in regions:
            storage = allocate_on_gpu(OP, 0, start % 16 + end - start)
            here, there = ffi.cast("char *", start), storage.start + start % 16
            upload(OP, storage, there, here, end - start)
            slots = [slot for slot, (low, high) in ranges.items() if start <= low <= high <= end]
            for slot in slots:
                if storages[slot] is None or ranges[slot][0] < end:
                    pointers[slot], storages[slot] = there + (addresses[slot] - start), storage
            if any(program[2 + slot] for slot in slots):
                results.append((storage, here, there, end - start))
        buffers = [storage.buffer if storage else ffi.NULL for storage in storages]
        status = lib.ndv_gpu().run(program, pointers, buffers, nd.cuda.current_stream()._native)
        launches += 1
        for result in results:
            download(OP, *result)
    return status
