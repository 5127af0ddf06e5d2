"""The table of locks, at sizes that make it grow. tests/view has the rules as users meet them."""

from ndview._native import ffi, lib

from ..support import in_threads

COUNT = 100_000


def try_to_take(hold, locks, written):
    return lib.ndv_acquire(hold, locks, written, len(locks), 0)


def status_of(lock, write):
    hold = ffi.new("ndv_hold *")
    status = try_to_take(hold, [lock], [write])
    lib.ndv_release(hold)
    return status


def test_each_lock_of_a_large_set_is_held_as_it_was_asked_for():
    memory, hold = ffi.new("ndv_lock[]", COUNT), ffi.new("ndv_hold *")
    locks = [memory + i for i in range(COUNT)]
    sample = locks[:: COUNT // 100 + 1]  # read and written ones in turn

    def statuses(write):
        return [status_of(lock, write) for lock in sample]

    assert try_to_take(hold, locks, [0, 1] * (COUNT // 2)) == lib.NDV_OK
    try:
        assert statuses(True) == [lib.NDV_ERROR_BORROW, lib.NDV_OK] * 50
        assert in_threads(lambda: statuses(False)) == [[lib.NDV_OK, lib.NDV_BUSY] * 50]
    finally:
        lib.ndv_release(hold)
    assert in_threads(lambda: statuses(True)) == [[lib.NDV_OK] * 100]


def test_a_lock_that_is_named_many_times_is_written_if_any_of_them_asks():
    lock, hold = ffi.new("ndv_lock *"), ffi.new("ndv_hold *")
    assert try_to_take(hold, [lock] * COUNT, [i == 7 for i in range(COUNT)]) == lib.NDV_OK
    assert in_threads(lambda: status_of(lock, False)) == [lib.NDV_BUSY]
    lib.ndv_release(hold)
    assert in_threads(lambda: status_of(lock, True)) == [lib.NDV_OK]


def test_many_holds_are_released_one_by_one():
    count = COUNT // 10
    locks, holds = ffi.new("ndv_lock[]", count), ffi.new("ndv_hold[]", count)
    assert {try_to_take(holds + i, [locks + i], [0]) for i in range(count)} == {lib.NDV_OK}
    for i in range(count):
        assert status_of(locks + i, True) == lib.NDV_ERROR_BORROW
        lib.ndv_release(holds + i)
        assert status_of(locks + i, True) == lib.NDV_OK
