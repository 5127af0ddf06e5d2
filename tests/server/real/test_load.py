"""200 clients, good and bad, send 10,000 requests to a server that admits 100 at a time."""

import collections
import contextlib
import http.client
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from ...models.encoding.tiny import random_texts
from ...models.generation.tiny import random_tokens
from ..processes import eventually, serving
from ..test_guards import ENDLESS

CLIENTS, REQUESTS, PHASES = 200, 10_000, 5
MALFORMED = [b"", b"{", b"[]", b"\xff", b'{"model": 1}', b'{"model": "chat", "prompt": [400]}']
HABITS = {"plain": 80, "slow reader": 6, "disconnect": 6, "malformed": 8}


def questions():
    texts = random_texts(60)
    for seed, text in enumerate(texts[:40]):
        body = {"model": "chat", "seed": seed, "max_tokens": 4 + seed // 2, "stream": seed % 2 == 0}
        messages = [{"role": "user", "content": text}]
        yield "chat/completions", body | {"messages": messages, "n": 1 + (seed % 9 == 0)}
        yield "embeddings", {"model": "embed", "input": texts[seed : seed + 1 + seed % 5]}
        if seed % 5 == 0:
            yield "completions", body | {"prompt": random_tokens(1500, seed)}
            yield "rerank", {"model": "rank", "query": text, "documents": texts[seed : seed + 4]}


def essence(data):
    """Without ids, times, what was cached, and how the replies of a stream interleave."""
    events = [x[6:] for x in data.split(b"\n\n")[:-2]] if data.startswith(b"data:") else [data]
    answers = [*map(json.loads, events)]
    parts = [x for y in answers for x in y.get("choices") or y.get("data") or y["results"]]
    return sorted(parts, key=lambda part: part["index"])


class Client:
    def __init__(self, server):
        self.connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
        self.statuses = collections.Counter()

    def send(self, path, body):
        """Tries until it is admitted."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        while True:
            self.connection.request(
                "POST", f"/v1/{path}", data, {"Content-Type": "application/json"}
            )
            answer = self.connection.getresponse()
            self.statuses[answer.status] += 1
            if answer.status != 429:
                return answer
            answer.read()
            time.sleep(int(answer.headers["Retry-After"]))

    def behave(self, habit, rng, solo):
        (path, body), expected = rng.choice(solo)
        if habit == "malformed":
            answer = self.send("completions", rng.choice(MALFORMED))
            assert answer.status == 400 and json.load(answer)["error"]["message"]
        elif habit == "disconnect":
            self.send("completions", ENDLESS | {"n": 1, "stream": True}).read(rng.randrange(2000))
            self.connection.close()
        else:
            answer, data = self.send(path, body), b""
            for _ in range(3 * (habit == "slow reader")):
                data += answer.read(100)
                time.sleep(0.1)
            assert essence(data + answer.read()) == expected

    def run(self, seed, solo):
        rng, count = random.Random(seed), REQUESTS // CLIENTS // PHASES
        with contextlib.closing(self.connection):
            for habit in rng.choices([*HABITS], [*HABITS.values()], k=count):
                self.behave(habit, rng, solo)
        return self.statuses


def trace_every_size(client):
    """An encoder keeps a program for each size of batch. Chance would take long to meet all."""
    for count in range(1, 129):
        client.send("embeddings", {"model": "embed", "input": ["a" * 14] * count}).read()
        client.send(
            "rerank", {"model": "rank", "query": "a", "documents": ["a" * 12] * count}
        ).read()


def slowest_health(server, is_over):
    slowest = 0
    with contextlib.closing(Client(server).connection) as connection:
        while not is_over.wait(0.1):
            start = time.monotonic()
            connection.request("GET", "/health")
            assert json.load(connection.getresponse()) == {"status": "ok"}
            slowest = max(slowest, time.monotonic() - start)
    return slowest


def test_load(named):
    statuses, megabytes, is_over = collections.Counter(), [], threading.Event()
    options = "--max-requests", 100, "--context", 2048  # which bounds the reciter's cache
    with serving(*named, *options) as server, ThreadPoolExecutor(CLIENTS + 1) as pool:
        with contextlib.closing((alone := Client(server)).connection):
            solo = [(question, essence(alone.send(*question).read())) for question in questions()]
            trace_every_size(alone)
        health = pool.submit(slowest_health, server, is_over)
        try:
            for first in range(0, PHASES * CLIENTS, CLIENTS):
                seeds = range(first, first + CLIENTS)
                statuses = sum(pool.map(lambda x: Client(server).run(x, solo), seeds), statuses)
                eventually(lambda: server.metric("ndview_open_requests") == 0)
                megabytes.append(round(server.metric("process_resident_memory_bytes") / 1e6))
        finally:
            is_over.set()
        print(f"{statuses}; MB after each phase: {megabytes}; /health: {health.result():.2f} s")
        assert "Traceback" not in server.log.read_text()
    assert statuses.keys() == {200, 400, 429} and statuses[200] + statuses[400] == REQUESTS
    assert megabytes[-1] <= 1.05 * megabytes[1]  # the caches fill in the first phases
