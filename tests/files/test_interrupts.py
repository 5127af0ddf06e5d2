"""Ctrl-C at any moment of a load or a save arrives as KeyboardInterrupt, and damages nothing."""

import gc
import os
import time

import numpy as np
import pytest

import ndview as nd

from ..alarm import Alarm
from .samples import PAIR

# A Ctrl-C can fall between `open` and its `with`. The file is then closed by its finaliser.
# For a member that zipfile had half opened, that fails, and from Python 3.13 on it says so.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning",
    r"ignore:Exception ignored.*<zipfile\.:pytest.PytestUnraisableExceptionWarning",
)

SUFFIXES = ["npy", "npz", "safetensors", "gguf"]


def interrupt_at_random(call, check=lambda: None, rounds=200):
    """Runs `check` after each interrupt, while its traceback is alive, as it is at a prompt."""
    durations = []
    for _ in range(5):
        start = time.perf_counter()
        call()
        durations.append(time.perf_counter() - start)
    gc.disable()  # Hypothesis has a callback there, which would lose interrupts
    try:
        with Alarm() as alarm:
            for delay in np.random.default_rng(0).uniform(1e-6, 1.2 * min(durations), rounds):
                try:
                    alarm.interrupt(call, delay)
                except KeyboardInterrupt:
                    check()
                else:
                    pytest.fail("the interrupt was lost")
    finally:
        gc.enable()


def content(suffix, view):
    return view if suffix == "npy" else {"a": view, "b": view[::-1]}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_saving(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(os, "fsync", int)  # or nearly every interrupt would arrive in it
    path, view = tmp_path / f"x.{suffix}", nd.SharedView(PAIR)
    nd.save(path, content(suffix, view))
    whole = path.read_bytes()

    def check():
        assert os.listdir(tmp_path) == [path.name] and path.read_bytes() == whole
        with nd.locked(view, timeout=0):
            pass

    interrupt_at_random(lambda: nd.save(path, content(suffix, view)), check)


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_loading(tmp_path, suffix, mmap):
    path = tmp_path / f"x.{suffix}"
    nd.save(path, content(suffix, PAIR))
    interrupt_at_random(lambda: (nd.load(path, mmap=mmap), nd.load_metadata(path)))


def test_a_save_in_a_ctrl_c_handler_reports_its_own_error(tmp_path):
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        with pytest.raises(nd.DTypeError):
            nd.save(tmp_path / "x.npz", {"x": nd.ones(2, nd.bfloat16)})
