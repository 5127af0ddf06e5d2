"""Whatever keeps `ndview serve` from starting gets one line that says what to do."""

import socket
import subprocess
import sys

import pytest

from ..commands.conftest import ndview, refusal  # noqa: F401


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("NDVIEW_API_KEY", raising=False)


@pytest.fixture
def serve(refusal):  # noqa: F811
    return lambda *arguments: refusal("serve", "--port", 0, *arguments)


def test_a_port_in_use(serve, folders):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = serve(folders["chat"], "--port", taken.getsockname()[1])
    assert "Address already in use; choose another --port" in line


@pytest.mark.parametrize(
    "arguments, advice",
    [
        (["--host", "0.0.0.0"], "set NDVIEW_API_KEY or --api-key, or pass --no-auth"),
        (["--host", ""], "--no-auth"),
        (["--api-key", ""], "api_keys"),
        (["--api-key", "key", "--no-auth"], "cannot go with"),
        (["--port", 70000], "65535"),
        (["--context", 100], "--context is for a language model"),
        (["a=/missing/model.gguf"], "/missing/model.gguf"),
        (["a=one", "a=two"], "NAME of its own"),
        (["a="], "NAME=MODEL"),
    ],
)
def test_a_wrong_command_line(serve, folders, arguments, advice):
    assert advice in serve(folders["embed"], *arguments)


def test_a_missing_extra():
    hide = "import sys; sys.modules['uvicorn'] = sys.modules['jinja2'] = None"
    code = f"{hide}; from ndview._commands import main; sys.exit(main(['serve', 'any']))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1
    assert (
        done.stderr.endswith("run: pip install uvicorn jinja2\n") and done.stderr.count("\n") == 1
    )
