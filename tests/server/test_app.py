"""`create_app` in a program of the user's own."""

import contextlib
import socket
import threading

import httpx
import openai
import pytest
import uvicorn
from fastapi import FastAPI

import ndview.server
from ndview.models import Generator
from ndview.server import _limits, create_app

from ..models.generation import tiny
from ..test_interface import described, public
from .processes import Server, bearer, eventually
from .test_guards import ENDLESS, asking
from .test_refusals import BODIES, error_of


@contextlib.contextmanager
def hosting(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)  # so that it soon fills
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            with httpx.Client(base_url=url) as http:
                yield http, Server(url, None, None)
        finally:
            server.should_exit = True
            thread.join()


def test_the_names_and_the_signature_are_permanent():
    assert public(ndview.server) == ["create_app"]
    assert described("create_app", create_app) == (
        "create_app(models, *, api_keys=(), allowed_hosts=('localhost', '127.0.0.1', '[::1]'), "
        "cors_origins=(), max_requests=256)"
    )


def test_it_can_be_mounted(models):
    outer = FastAPI()
    outer.mount("/llm", create_app(models, api_keys=["key"]))
    with hosting(outer) as (http, _):
        assert http.get("/llm/health").is_success and http.get("/llm/").is_success
        error_of(http.get("/llm/v1/models"), 401)
        error_of(http.get("/llm/health", headers={"Host": "example.test"}), 403)
        for path, body in BODIES.items():
            assert http.post(f"/llm/v1/{path}", json=body, headers=bearer("key")).is_success
        paths = http.get("/llm/openapi.json", headers=bearer("key")).json()["paths"]
        assert paths.keys() > {f"/v1/{path}" for path in BODIES}


def test_a_damaged_model_is_the_server_s_fault(tmp_path):
    config = tiny.config_of("llama")
    tensors = tiny.tensors_of(config)
    tensors["lm_head.weight"][7] = float("nan")
    model = Generator(tiny.write_folder(tmp_path, config, tensors))
    with hosting(create_app({"chat": model})) as (http, _):
        answer = http.post("/v1/completions", json={"model": "chat", "prompt": [3, 4]})
    assert answer.status_code == 500 and "damaged" in answer.json()["error"]["message"]


def test_cors_is_for_the_origins_that_are_named(models):
    app = create_app(models, api_keys=["key"], cors_origins=["https://a.test"], allowed_hosts=None)
    asks = {"Access-Control-Request-Method": "POST", "Host": "example.test"}
    asks["Access-Control-Request-Headers"] = "authorization, content-type"
    with hosting(app) as (http, _):
        for origin, allowed in ("https://a.test", "https://a.test"), ("https://b.test", None):
            answer = http.options("/v1/embeddings", headers=asks | {"Origin": origin})
            assert answer.headers.get("access-control-allow-origin") == allowed
            assert answer.is_success == bool(allowed)


def test_a_client_that_stalls_loses_its_place(models, monkeypatch):
    monkeypatch.setattr(_limits, "STALL_SECONDS", 0.3)
    with hosting(create_app(models)) as (_, server):
        with asking(server, ENDLESS | {"stream": True}):
            abandoned = 'ndview_requests_total{path="/v1/completions",status="499"}'
            eventually(lambda: server.metric(abandoned) == 1)
        with asking(server, {}, {"Content-Length": "100"}) as connection:
            assert connection.getresponse().status == 408
        assert server.metric("ndview_open_requests") == 0


def test_a_failure_within_a_stream_reaches_the_client(folders):
    with (
        Generator(folders["reciter"]) as model,
        hosting(create_app({"reciter": model})) as (_, server),
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client,
    ):
        chunks = client.completions.create(**ENDLESS, stream=True)
        next(chunks)
        model.close()
        with pytest.raises(openai.APIError, match="closed"):
            list(chunks)


@pytest.mark.parametrize(
    "settings",
    [{"api_keys": "key"}, {"api_keys": [""]}, {"api_keys": ["a b"]}, {"max_requests": 0}],
)
def test_a_setting_that_would_not_guard_is_refused(settings):
    with pytest.raises(ndview.Error, match=next(iter(settings))):
        create_app({}, **settings)
