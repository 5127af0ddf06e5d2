"""How the command starts and ends, whatever its subcommand."""

import os
import signal
import subprocess
import sys
import tomllib

import pytest

import ndview as nd
from ndview._commands import demo, inspect

from ..support import ROOT


def start(*arguments, **options):
    command = [sys.executable, "-m", "ndview", *arguments]
    return subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, **options)


def test_the_installed_command_is_this_one():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["scripts"] == {"ndview": "ndview._commands:main"}


def test_no_arguments_run_the_demo(ndview, monkeypatch):
    monkeypatch.setattr(demo, "_microseconds", lambda call: 1.0)
    assert ndview().out.count(" ok (") == 8


@pytest.mark.parametrize("arguments", [["bogus"], ["chat"], ["embed", "model", "file"]])
def test_a_wrong_command_line_gets_the_usage(ndview, capsys, arguments):
    with pytest.raises(SystemExit, match="2"):
        ndview(*arguments)
    assert capsys.readouterr().err.startswith("usage: ndview")


def test_ctrl_c_is_quiet(ndview, monkeypatch):
    monkeypatch.setattr(inspect, "run", lambda options: signal.raise_signal(signal.SIGINT))
    assert ndview("inspect", "file", status=130) == ("", "")


def test_a_closed_pipe_is_quiet(tmp_path):
    nd.save(tmp_path / "x.npy", nd.ones(2))
    reading, writing = os.pipe()
    os.close(reading)
    with start("inspect", tmp_path / "x.npy", stdout=writing) as process:
        os.close(writing)
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_text_that_the_locale_lacks_is_escaped(tmp_path):
    nd.save(tmp_path / "x.npz", {"é": nd.ones(2)})
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    with start("inspect", tmp_path / "x.npz", stdout=subprocess.PIPE, env=environment) as process:
        output, errors = process.communicate()
    assert rb"\xe9" in output and not errors
