"""llama.cpp and ik_llama.cpp, timed by their own programs, which the user builds for the CPU."""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ndview import Error, get_num_threads

from .timing import SelfTimed

#: The folder of each peer's programs, from the command line.
FOLDERS: dict[str, Path] = {}


def add_options(parser: argparse.ArgumentParser) -> None:
    for option, name in [("--llama-cpp", "llama.cpp"), ("--ik-llama-cpp", "ik")]:
        parser.add_argument(
            option,
            metavar="FOLDER",
            type=lambda folder, name=name: FOLDERS.setdefault(name, Path(folder).resolve()),
            help="with its llama-bench, llama-batched-bench and llama-quantize",
        )


class _Peer(NamedTuple):
    folder: Path
    repacks: bool  # the weights as it loads them, which llama.cpp always does

    def _run(self, program: str, model: Path, *options: object) -> subprocess.CompletedProcess:
        command = [self.folder / program, "-m", model.resolve(), "-t", get_num_threads(), *options]
        with tempfile.TemporaryDirectory() as folder:  # ik_llama.cpp leaves a log where it runs
            done = subprocess.run(map(str, command), cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise Error(f"{command[0]} failed: {done.stderr[-200:]}")
        return done

    def one_sequence(self, model: Path, prompt: int, reply: int, repeats: int) -> float:
        """llama-bench warms up by itself."""
        options = ["-p", prompt, "-n", reply, "-r", repeats, "-fa", 1, *["-rtr", 1] * self.repacks]
        (test,) = json.loads(self._run("llama-bench", model, *options, "-o", "json").stdout)
        return statistics.median(test["samples_ns"]) / 1e9

    def batch(self, model: Path, prompt: int, reply: int, sequences: int, part: str) -> float:
        """Seconds for the prompts ("PP") or the replies ("TG"). A short test runs twice."""
        prompts = ",".join([str(prompt)] * (2 if prompt == 1 else 1))
        context = sequences * (prompt + reply + 256)
        options = ["-npp", prompts, "-ntg", reply, "-npl", sequences, "-c", context, "-fa", "on"]
        done = self._run("llama-batched-bench", model, *options, *["-rtr"] * self.repacks)
        table = done.stdout + done.stderr  # the peers differ in which gets it
        titles, _, *rows = (re.split(r" *\| *", x) for x in table.splitlines() if x.startswith("|"))
        speed = max(float(row[titles.index(f"S_{part} t/s")]) for row in rows)
        return sequences * (prompt if part == "PP" else reply) / speed


def _contenders(measure: Callable[..., float], *arguments: object) -> dict[str, SelfTimed]:
    peers = {name: _Peer(folder, False) for name, folder in FOLDERS.items()}
    if "ik" in FOLDERS:
        peers["ik rtr"] = _Peer(FOLDERS["ik"], True)
    return {name: SelfTimed(partial(measure, peer, *arguments)) for name, peer in peers.items()}


one_sequence = partial(_contenders, _Peer.one_sequence)
batch = partial(_contenders, _Peer.batch)


def quantiser() -> Path:
    """llama.cpp's, since it made the files that people download."""
    if "llama.cpp" not in FOLDERS:
        raise Error("needs --llama-cpp")
    return FOLDERS["llama.cpp"] / "llama-quantize"
