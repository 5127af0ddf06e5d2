"""A real `ndview serve`, on a free port of the loopback address."""

import contextlib
import os
import pathlib
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from typing import NamedTuple


def eventually(find, seconds=60):
    """The first true result of `find`."""
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class Server(NamedTuple):
    url: str
    process: subprocess.Popen
    log: pathlib.Path

    def metric(self, series, key=""):
        asking = urllib.request.Request(f"{self.url}/metrics", None, bearer(key))
        with urllib.request.urlopen(asking) as answer:
            found = re.search(f"^{re.escape(series)} (.*)", answer.read().decode(), re.M)
        return float(found[1]) if found else 0


def bearer(key):
    return {"Authorization": f"Bearer {key}"} if key else {}


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen([*map(str, command)], **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def serving(*arguments, program=(sys.executable, "-m", "ndview"), keys="", **options):
    command = [*program, "serve", "--port", 0, "--shutdown-timeout", 10, *arguments]
    options["env"] = options.get("env", os.environ) | {"NDVIEW_API_KEY": keys}
    with (
        tempfile.NamedTemporaryFile() as file,
        running(command, stdout=file, stderr=file, **options) as process,
    ):
        log = pathlib.Path(file.name)

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"(http://\S+)/;", log.read_text())

        yield Server(eventually(address, 600)[1], process, log)
