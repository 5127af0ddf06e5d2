"""Interrupts each public way of using a view, at random moments, and reports what went wrong.

`python -m tests.view.interrupts 2000` interrupts each that many times.
"""

import copy
import gc
import pickle
import random
import sys
import threading
import time

import numpy as np

import ndview as nd

from ..alarm import Alarm

shared, other = nd.ones((4, 4)).share(), nd.ones((4, 4)).share()
half = nd.ones((4, 4), nd.bfloat16).share()
local, array = nd.ones((4, 4)), np.ones((4, 4), np.float32)


def in_locked():
    with nd.locked(shared, read=[other]):
        shared @ other


def in_borrow():
    with shared.borrow(), other.borrow_mut(), local.borrow_mut():
        pass


def scatter():
    shared[[0, 2]] = half[:2]
    shared[other > 2] = 1


USES = {
    "op": lambda: nd.matmul(shared, other, out=local) + 1,
    "locked": in_locked,
    "borrow": in_borrow,
    "numpy": lambda: (local.numpy(), shared.numpy(), np.asarray(local, "f8")),
    "copyto": lambda: np.copyto(shared, array),
    "function": lambda: np.concatenate([shared, other, local]),
    "ufunc": lambda: np.hypot(other, 0, out=shared),
    "ufunc of ours": lambda: np.maximum(array, other, out=shared),
    "ufunc.at": lambda: np.add.at(half, [0], 0),
    "shares_memory": lambda: np.shares_memory(shared, other),
    "dlpack": lambda: (np.from_dlpack(local), np.from_dlpack(shared), nd.from_dlpack(array)),
    "values": lambda: (shared.tolist(), f"{shared[0, 0]}", bytes(shared), 1 in shared, [*shared]),
    "repr": lambda: repr(shared),
    "lists": lambda: (nd.asarray([shared[0, 0]]), nd.asarray([0, other[0, 0]], "i4")),
    "0-d bfloat16": lambda: nd.abs([half[0, 0]]),
    "rows": lambda: np.array([shared[0], other[0]]),
    "index": lambda: (shared[shared.argmax(0)], shared[other.argmax()], shared[other > 0]),
    "scatter": scatter,
    "concat": lambda: nd.concat(nd.split(shared, 2)[::-1], out=shared),
    "share": lambda: (nd.ones(2).share(), shared.copy().freeze(), nd.SharedView(array)),
    "pickle": lambda: (pickle.loads(pickle.dumps(shared, 5)), copy.deepcopy(shared)),
    "create": lambda: (nd.arange(3), nd.full(2, 0.5, "f2"), nd.zeros(2, array.dtype)),
}


def are_locks_free():
    def probe():
        with nd.locked(shared, other, half, timeout=0):
            free.append(True)

    free = []
    thread = threading.Thread(target=probe)
    thread.start()
    thread.join()
    return bool(free)


def faults_of(use, times):
    rng, faults = random.Random(0), set()
    use()
    gc.collect()  # other libraries' finalisers would swallow an interrupt
    start = time.thread_time()
    use()
    duration = time.thread_time() - start
    kept = []  # tracebacks keep their frames, so no finaliser can release a lock for us
    with Alarm() as alarm:
        for _ in range(times):
            try:
                alarm.interrupt(use, rng.uniform(1e-5, 2e-5 + duration))
                faults.add("an interrupt was lost")
            except KeyboardInterrupt as interrupt:
                kept.append(interrupt)
            except Exception as error:
                faults.add(f"an interrupt became {error!r}")
    return faults if are_locks_free() else {*faults, "a lock was stranded"}


if __name__ == "__main__":
    found = {name: faults_of(use, int(sys.argv[1])) for name, use in USES.items()}
    print({name: faults for name, faults in found.items() if faults})
    sys.exit(any(found.values()))
