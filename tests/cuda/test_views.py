"""Making, moving, reading and saving views on a GPU."""

import copy
import ctypes
import gc
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndview as nd

from ..support import NUMBERS, assert_same_bits, random_values, scattered, seeds, unpickled
from .support import emulator, fetch, needs_emulator

RECORD = np.dtype([("tag", "u1"), ("value", "f4")])


@given(seeds, st.lists(st.integers(0, 5), max_size=4), st.sampled_from([*NUMBERS, bool, "u1"]))
def test_any_layout_goes_there_and_back(seed, shape, dtype):
    rng = np.random.default_rng(seed)
    values = random_values(rng, shape, dtype)
    there = nd.asarray(scattered(rng, values)).to("cuda")
    assert (there.device, there.is_contiguous, there.to("cuda:0") is there) == ("cuda:0", 1, 1)
    index = (*(slice(None, None, int(rng.choice([1, -1, 2]))) for _ in shape), ...)
    part = there[index].T
    assert_same_bits(fetch(part), values[index].T)
    assert_same_bits(fetch(part.broadcast_to((2, *part.shape)))[1], values[index].T)


def test_misaligned_host_memory_and_records_can_be_moved():
    records = np.array([(1, 2.5), (3, 4.5), (5, 6.5)], RECORD)
    assert nd.asarray(records["value"], device="cuda").tolist() == [2.5, 4.5, 6.5]
    there = nd.asarray(records, device="cuda")
    assert there[::-2].tolist() == there[[2, 0]].tolist() == [(5, 6.5), (1, 2.5)]
    assert there["tag"].tolist() == [1, 3, 5]
    with pytest.raises(ValueError, match="misaligned"):
        there["value"] + 1


def test_moving_keeps_the_kind():
    local = nd.ones(2)
    for view in (local, local.copy().share(), local.copy().freeze()):
        for moved in (view.to("cuda"), view.to("cuda").to("cpu")):
            assert (type(moved), moved.is_frozen) == (type(view), view.is_frozen)
    with pytest.raises(nd.ReadOnlyError):
        local.freeze().to("cuda").fill(0)


def test_creation():
    made = [
        (nd.zeros(2, nd.int32, device="cuda"), [0, 0]),
        (nd.ones(2, nd.bfloat16, device="cuda"), [1, 1]),
        (nd.ones((), nd.bool, device="cuda"), True),
        (nd.full((2, 2), [1.5, 2], device="cuda"), [[1.5, 2]] * 2),
        (nd.arange(1, 7, 2, device="cuda"), [1, 3, 5]),
        (nd.asarray([1, 2], nd.float16, device="cuda"), [1, 2]),
        (nd.asarray(nd.ones(1, device="cuda"), nd.int64), [1]),
        (nd.SharedView(nd.ones(1, device="cuda")), [1]),
        (nd.empty((2, 0), device="cuda"), [[], []]),
    ]
    for view, values in made:
        assert (view.device, view.tolist()) == ("cuda:0", values)
    with pytest.raises(ValueError, match="needs a copy"):
        nd.asarray(np.ones(2), device="cuda", copy=False)


def test_assignment():
    x = nd.zeros((3, 3), device="cuda")
    x[0] = 1
    x[1, ::-1] = [2, 3, 4]
    x[2] = nd.arange(3, device="cuda")
    x[[0, 0], [1, 1]] = [8, 9]
    x[2, 2] += 0.5
    assert x.tolist() == [[1, 9, 1], [4, 3, 2], [0, 1, 2.5]]


def test_reading_values():
    x = nd.arange(2000.0, device="cuda")
    assert repr(x[1:3]) == "LocalView([1., 2.], shape=(2,), dtype=float32, device=cuda:0)"
    assert repr(x) == repr(x.to("cpu"))[:-1] + ", device=cuda:0)"
    assert (x[7].item(), float(x[-1]), bool(x[0]), f"{x[3]:.1f}") == (7, 1999, False, "3.0")
    assert 5 in x and [*map(int, x[:2])] == [0, 1]


@pytest.mark.parametrize("protocol", [4, 5])
@pytest.mark.parametrize("dtype", [nd.float32, nd.bfloat16], ids=str)
def test_pickles_and_copies_stay_on_the_device(protocol, dtype):
    x = nd.arange(6, dtype=dtype, device="cuda").reshape(2, 3).T
    for clone in (pickle.loads(pickle.dumps(x, protocol)), copy.deepcopy(x)):
        assert (clone.device, clone.dtype, clone.tolist()) == ("cuda:0", dtype, x.tolist())
    assert pickle.loads(pickle.dumps(x.freeze(), protocol)).is_frozen


def test_the_first_format_of_pickles_still_opens():
    saved = unpickled("gpu-view-1.pickle")
    assert (saved.device, saved.tolist(), saved.is_frozen) == ("cuda:0", [1.5, 2], True)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors"])
def test_saving_and_loading(tmp_path, suffix):
    x, path = nd.arange(12.0, device="cuda").reshape(3, 4).T[::-1], tmp_path / f"x{suffix}"
    nd.save(path, x if suffix == ".npy" else {"x": x})
    loaded = nd.load(path) if suffix == ".npy" else nd.load(path)["x"]
    assert loaded.device == "cpu" and loaded.to("cuda").tolist() == x.tolist()


@pytest.mark.parametrize(
    "mix",
    [
        lambda there, here: there + here,
        lambda there, here: here.numpy() * there,
        lambda there, here: there @ here,
        lambda there, here: nd.exp(there, out=here),
        lambda there, here: nd.exp(here, out=there),
        lambda there, here: nd.concat([there, here]),
        lambda there, here: nd.rms_norm(there, here),
        lambda there, here: here[there.astype(nd.int64)],
        lambda there, here: there.__setitem__(..., here),
        lambda there, here: here.__setitem__(..., there),
    ],
)
def test_devices_do_not_mix(mix):
    there, here = nd.ones(2, device="cuda"), nd.zeros(2)
    with pytest.raises(nd.DeviceError, match=r"cpu and cuda:0.*\.to\("):
        mix(there, here)
    assert (there.tolist(), here.tolist()) == ([1, 1], [0, 0])


@pytest.mark.parametrize(
    "use",
    [
        nd.View.numpy,
        nd.View.borrow,
        nd.View.borrow_mut,
        np.asarray,
        np.sort,
        lambda x: nd.elementwise(abs, x),
        lambda x: nd.elementwise(c_function(), x),
    ],
)
def test_nothing_falls_back_to_the_cpu(use):
    with pytest.raises(nd.DeviceError, match=r"\.to\('cpu'\)"):
        use(nd.ones(2, device="cuda"))


def c_function():
    return ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(abs)


def test_running_out_of_memory_does_no_harm():
    x = nd.ones(3, device="cuda")
    with pytest.raises(MemoryError, match="on the GPU"):
        nd.empty(1 << 44, device="cuda")
    with pytest.raises(MemoryError, match="on the GPU"):
        x.broadcast_to((1 << 42, 3)) + 1
    nd.cuda.empty_cache()
    assert (x + x).tolist() == [2, 2, 2]


@needs_emulator
def test_memory_that_another_stream_is_yet_to_free_is_waited_for():
    most_of_it = 9 << 30
    with nd.cuda.Stream():
        nd.empty(most_of_it, "u1", device="cuda")
    assert nd.empty(most_of_it, "u1", device="cuda").nbytes == most_of_it


@needs_emulator
def test_the_pool_may_keep_an_eighth_to_a_quarter_of_the_device_beyond_what_is_in_use():
    def spare_gb(in_use):
        return emulator.emulator_release_threshold() / 2**30 - in_use

    emulator.emulator_release_threshold.restype = ctypes.c_size_t
    weights = nd.empty(9 << 30, "u1", device="cuda")  # of 16 GB
    assert 2 <= spare_gb(9) <= 4
    del weights
    assert 2 <= spare_gb(0) <= 4


@needs_emulator
def test_nothing_leaks():
    def bytes_in_use():
        gc.collect()
        nd.cuda.synchronize()
        return emulator.emulator_bytes_in_use()

    def work():
        x = nd.ones((3, 9000), device="cuda").share()
        with nd.cuda.Stream():
            x[[0, 1], :9] = nd.topk(x[:2, :50], 9)[0]
            x[:, 1:9] = nd.cumsum(x[:, :80], 1)[:, :8] + x[0].softmax()[0]
        x[:, :9] = x[:, 1:10]
        x[0, :9].__dlpack__()
        with pytest.raises(nd.BoundsError):
            x[[3]]

    work()  # the first launch allocates the record of faults
    before = bytes_in_use()
    work()
    assert bytes_in_use() == before
