"""Times `ndview serve` beside llama-server, and beside the same calls in process."""

import argparse
import contextlib
import http.client
import itertools
import json
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ndview import get_num_threads
from ndview.models import Embedder, Generator

from ..server.processes import eventually, running, serving
from .report import cpu_name

_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_CLIENTS, _TOKENS, _QUERIES = 8, 128, 200
_TOPICS = [
    *("why the sky is blue", "how vaccines work", "the fall of Rome", "how a bicycle stays up"),
    *("what inflation is", "how bread rises", "the rules of chess", "how volcanoes form"),
]


class Reply(NamedTuple):
    tokens: int
    first_token: float = 0  # in seconds, if it was streamed


class Client:
    """As light as can be, since it shares the cores with the server."""

    def __init__(self, url: str) -> None:
        self._connection = http.client.HTTPConnection(url.removeprefix("http://"))

    def _post(self, path: str, **body: Any) -> http.client.HTTPResponse:
        data = json.dumps({"model": "any", **body}).encode()
        self._connection.request("POST", path, data, {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        assert response.status == 200, response.read()
        return response

    def chat(self, messages: list[Any], tokens: int, streams: bool) -> Reply:
        self._connection.close()  # llama-server drops one that is idle, or has streamed
        start, body = time.perf_counter(), {"max_tokens": tokens, "temperature": 0}
        body |= {"stream": True, "stream_options": {"include_usage": True}} if streams else {}
        response = self._post("/v1/chat/completions", messages=messages, **body)
        if not streams:
            return Reply(json.load(response)["usage"]["completion_tokens"])
        received = response.read1()
        while not (_text(received) or response.isclosed()):
            received += response.read1()
        first_token = time.perf_counter() - start
        received += response.read()
        usage = _chunks(received)[-1]["usage"]
        return Reply(usage["completion_tokens"], first_token)

    def embed(self, text: str) -> None:
        self._post("/v1/embeddings", input=text, encoding_format="base64").read()


def _chunks(received: bytes) -> list[Any]:
    return [json.loads(x[6:]) for x in received.split(b"\n\n")[:-1] if x.startswith(b"data: {")]


def _text(received: bytes) -> str:
    choices = [choice for chunk in _chunks(received) for choice in chunk["choices"]]
    return "".join(choice["delta"].get("content") or "" for choice in choices)


class InProcess(NamedTuple):
    generator: Generator
    embedder: Embedder

    def chat(self, messages: list[Any], tokens: int, streams: bool) -> Reply:
        if not streams:
            return Reply(len(self.generator.generate(messages, max_tokens=tokens).tokens))
        start = time.perf_counter()
        stream = self.generator.stream(messages, max_tokens=tokens)
        next(stream)
        first_token = time.perf_counter() - start
        list(stream)
        return Reply(len(stream.completion.tokens), first_token)

    def embed(self, text: str) -> None:
        self.embedder.encode(text)


def _question(number: int, topic: str) -> list[Any]:
    """The number keeps all but the system message out of the prefix cache."""
    return [{"role": "user", "content": f"Question {number}. Write a long essay on {topic}."}]


def _together(work: Callable[[Any, str], Any], callers: list[Any]) -> tuple[list[Any], float]:
    with ThreadPoolExecutor(len(callers)) as pool:
        start = time.perf_counter()
        return [*pool.map(work, callers, _TOPICS)], time.perf_counter() - start


def _tokens_a_second(callers: list[Any], number: int, streams: bool) -> float:
    replies, seconds = _together(
        lambda x, y: x.chat(_question(number, y), _TOKENS, streams), callers
    )
    return sum(reply.tokens for reply in replies) / seconds


def _first_token(callers: list[Any], number: int, others: int) -> float:
    """Of a request that comes while others are being answered."""
    with ThreadPoolExecutor() as pool:
        if others:
            pool.submit(_together, lambda x, y: x.chat(_question(0, y), 48, True), callers[:others])
            time.sleep(0.2)
        return 1000 * callers[-1].chat(_question(number, _TOPICS[-1]), 4, True).first_token


def _embeddings_a_second(callers: list[Any], number: int, clients: int) -> float:
    def embed(caller: Any, topic: str) -> None:
        for query in range(_QUERIES):
            caller.embed(f"Tell me about {topic}, part {query}.")

    return clients * _QUERIES / _together(embed, callers[:clients])[1]


_ROWS: dict[str, Callable[[list[Any], int], float]] = {
    "tokens a second, 8 clients": partial(_tokens_a_second, streams=False),
    "tokens a second, 8 clients that stream": partial(_tokens_a_second, streams=True),
    "ms to the first token, alone": partial(_first_token, others=0),
    "ms to the first token, beside 7 replies": partial(_first_token, others=_CLIENTS - 1),
    "embeddings a second, 1 client": partial(_embeddings_a_second, clients=1),
    "embeddings a second, 8 clients": partial(_embeddings_a_second, clients=_CLIENTS),
}


@contextlib.contextmanager
def _llama_server(command: str, model: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = [
        "-m",
        model.absolute(),
        "-t",
        get_num_threads(),
        "-np",
        _CLIENTS,
        "-c",
        _CLIENTS * 512,
    ]
    options += ["-fa", "on", "--port", port]

    def is_ready() -> bool:
        with contextlib.suppress(OSError):
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        return False

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    program, *flags = command.split()
    with (
        tempfile.TemporaryDirectory() as folder,  # for the log that ik_llama.cpp writes
        running([Path(program).absolute(), *flags, *options], cwd=folder, **quiet),
    ):
        eventually(is_ready)
        yield f"http://127.0.0.1:{port}"


def _race(contenders: dict[str, list[Any]], filters: list[str], rounds: int) -> None:
    """They take turns, after one that warms each up, and each one's median counts."""
    print("| |", " | ".join(contenders), f"|\n|{'---|' * (len(contenders) + 1)}")
    numbers = itertools.count(1)
    for row, measure in _ROWS.items():
        if not any(text in row for text in filters or [""]):
            continue
        entered = [*contenders][: 2 if "embeddings" in row else None]
        results: dict[str, list[float]] = {name: [] for name in entered}
        for number in itertools.islice(numbers, rounds + 1):
            for name in entered:
                time.sleep(0.1)  # for idle pools to stop spinning
                results[name].append(measure(contenders[name], number))
        medians = [f"{statistics.median(each[1:]):.0f}" for each in results.values()]
        print(f"| {row} |", " | ".join(medians), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.serving", description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("filters", nargs="*", help="run only rows whose name holds one of these")
    parser.add_argument("--peer", action="append", default=[], help="NAME=PATH of a llama-server")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_intermixed_args()
    with contextlib.ExitStack() as stack:
        urls = {"ndview serve": stack.enter_context(serving(options.model, _EMBEDDER)).url}
        for name, command in (peer.split("=", 1) for peer in options.peer):
            urls[name] = stack.enter_context(_llama_server(command, options.model))
        contenders = {"in process": [InProcess(Generator(options.model), Embedder(_EMBEDDER))]}
        contenders["in process"] *= _CLIENTS
        contenders |= {name: [Client(url) for _ in range(_CLIENTS)] for name, url in urls.items()}
        print(f"{cpu_name()}, {get_num_threads()} threads\n")
        _race(contenders, options.filters, options.rounds)


if __name__ == "__main__":
    main()
