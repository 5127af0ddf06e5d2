"""The GPU benchmark works. No test here judges a time."""

import pytest

from ndview.bench import _gpu

from .support import EMULATED


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(_gpu, "TURN_SECONDS", 0)
    if EMULATED:
        monkeypatch.setattr(_gpu, "_find_torch", lambda: None)


def test_every_row_is_printed(capsys):
    _gpu.main(["--tiny", "--rounds", "1"])
    output = capsys.readouterr().out
    assert all(f"| {row.name} " in output for row in _gpu._ROWS)
    assert output.count(" of copy") == 8


def test_a_wrong_result_is_not_timed(monkeypatch, capsys):
    monkeypatch.setattr(_gpu, "_ROWS", _gpu._ROWS[-2:])
    monkeypatch.setattr(_gpu, "softmax", lambda x, axis: x)
    with pytest.raises(SystemExit, match="2 of 2 rows failed"):
        _gpu.main(["--tiny", "--rounds", "1"])
    assert capsys.readouterr().out.count("the result is off by") == 2
