"""The GPU benchmark works. No test here judges a time."""

import pytest

from ..benchmarks import gpu
from .support import EMULATED


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(gpu, "TURN_SECONDS", 0)
    if EMULATED:
        monkeypatch.setattr(gpu, "_find_torch", lambda: None)


def test_every_row_is_printed(capsys):
    gpu.main(["--tiny", "--rounds", "1"])
    output = capsys.readouterr().out
    assert all(f"| {row.name} " in output for row in gpu._ROWS)
    assert output.count(" of copy") == 8


def test_a_wrong_result_is_not_timed(monkeypatch, capsys):
    monkeypatch.setattr(gpu, "_ROWS", gpu._ROWS[:2])
    monkeypatch.setattr(gpu, "softmax", lambda x, axis: x)
    with pytest.raises(SystemExit, match="2 of 2 rows failed"):
        gpu.main(["--tiny", "--rounds", "1"])
    assert capsys.readouterr().out.count("the result is off by") == 2
