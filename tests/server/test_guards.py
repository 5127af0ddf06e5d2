"""Keys, hosts, tenants, logs and metrics, and the ends of requests that do not finish."""

import contextlib
import http.client as plain_http
import json

import httpx
import pytest

from .conftest import KEY, OTHER_KEY
from .processes import bearer, eventually, serving
from .test_refusals import BODIES, error_of

ENDLESS = {"model": "reciter", "prompt": "Ramble!", "max_tokens": 60_000, "n": 8}


@contextlib.contextmanager
def asking(server, body, headers=()):
    """A client that has sent its request, and reads nothing."""
    connection = plain_http.HTTPConnection(server.url.removeprefix("http://"))
    with contextlib.closing(connection):
        headers = {**bearer(KEY), "Content-Type": "application/json", **dict(headers)}
        connection.request("POST", "/v1/completions", json.dumps(body), headers)
        yield connection


@pytest.mark.parametrize("header", ["", "Bearer", f"Bearer {KEY}x", f"Basic {KEY}", KEY])
def test_all_but_the_page_and_health_need_a_key(http, header):
    headers = {"Authorization": header}
    for path in "/v1/models", "/metrics", "/openapi.json", "/health/../metrics", "/other":
        assert error_of(http.get(path, headers=headers), 401)["code"] == "invalid_api_key"
    for path, body in BODIES.items():
        error_of(http.post(f"/v1/{path}", json=body, headers=headers), 401)
    for path in "/", "/health":
        assert http.get(path, headers=headers).is_success
        error_of(http.post(path, headers=headers), 401)  # or a slow body could hold a place


@pytest.mark.parametrize("host", ["example.test", "localhost.example.test:80", "a@localhost", ""])
def test_another_host_s_name_is_refused(http, host):
    assert "Host" in error_of(http.get("/", headers={"Host": host}), 403)["message"]
    assert http.get("/", headers={"Host": "LocalHost:1"}).status_code == 200


def test_there_is_no_cors(http):
    answer = http.get("/v1/models", headers={"Origin": "https://example.test"})
    assert not any(name.startswith("access-control") for name in answer.headers)


def test_each_key_and_salt_has_its_own_cache(http):
    def cached(key, **salt):
        body = {"model": "chat", "prompt": [*range(100, 140)], "max_tokens": 1} | salt
        usage = http.post("/v1/completions", json=body, headers=bearer(key)).json()["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    for expected in 0, 32:
        for key in KEY, OTHER_KEY:
            assert [cached(key), cached(key, cache_salt="a")] == [expected] * 2


def test_no_prompt_or_key_is_logged(http, server):
    for fields in {}, {"stream": True}, {"private": "private"}, {"model": "private"}:
        body = {"model": "chat", "prompt": "private"} | fields
        http.post(f"/v1/completions?private={KEY}", json=body)
    http.get("/private", headers=bearer("private"))
    record = http.get("/metrics").text + server.log.read_text()
    assert "/v1/completions 404" in record and "private" not in record and KEY not in record


def test_the_models_are_listed(client, models):
    cards = [(x.id, x.kind, x.max_model_len) for x in client.models.list()]
    assert cards[::2] == [("chat", "generator", 2048), ("embed", "embedder", 128)]
    assert client.models.retrieve("rank").system_fingerprint == f"fp_{models['rank'].fingerprint}"


def test_metrics_count_what_was_done(client, server):
    series = {
        'ndview_completion_tokens_total{model="reciter"}': 5,
        'ndview_prompt_tokens_total{model="reciter"}': 1,
        'ndview_first_token_seconds_count{model="reciter"}': 1,
        'ndview_requests_total{path="/v1/completions",status="200"}': 1,
    }
    before = {name: server.metric(name, KEY) for name in series}
    list(client.completions.create(model="reciter", prompt="Ramble!", max_tokens=5, stream=True))
    eventually(lambda: series == {x: server.metric(x, KEY) - before[x] for x in series})


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_ends_the_work(server, stream):
    abandoned = 'ndview_requests_total{path="/v1/completions",status="499"}'
    before, used = server.metric(abandoned, KEY), [server.metric("process_cpu_seconds_total", KEY)]

    def is_idle():
        used.append(server.metric("process_cpu_seconds_total", KEY))
        return used[-1] - used[-10:][0] < 0.08 and len(used) > 10

    with asking(server, ENDLESS | {"stream": stream}):
        eventually(lambda: server.metric("process_cpu_seconds_total", KEY) > used[0] + 0.2)
    eventually(lambda: server.metric(abandoned, KEY) == before + 1)
    assert server.metric("ndview_open_requests", KEY) == 0
    eventually(is_idle, 10)


def test_overload_and_shutdown(folders):
    arguments = folders["reciter"], "--max-requests", 2, "--shutdown-timeout", 3
    short = ENDLESS | {"n": 1, "max_tokens": 600, "stream": True}
    with serving(*arguments) as server, httpx.Client(base_url=server.url) as http:
        with asking(server, ENDLESS), asking(server, ENDLESS):
            eventually(lambda: server.metric("ndview_open_requests") == 2)
            error_of(answer := http.post("/v1/completions", json=short), 429)
            assert answer.headers["retry-after"] == "1" and http.get("/health").is_success
        eventually(lambda: server.metric("ndview_open_requests") == 0)

        with asking(server, ENDLESS | {"n": 1, "logprobs": 20}) as endless:
            with http.stream("POST", "/v1/completions", json=short) as finishing:
                server.process.terminate()
                assert finishing.read().endswith(b"data: [DONE]\n\n")
            with pytest.raises(ConnectionError):
                endless.getresponse()
        server.process.wait(30)
        assert "Traceback" not in server.log.read_text()
