"""Two replicas behind nginx, as the manual sets them up."""

import re
import socket

import openai

from ...support import ROOT
from ..conftest import KEY
from ..processes import eventually, running, serving


def nginx_for(replicas, port, folder):
    site = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/server.md").read_text("utf-8"), re.S)[1]
    urls = (replica.url.removeprefix("http://") for replica in replicas)
    site = re.sub(r"127.0.0.1:800\d", lambda _: next(urls), site).replace(":8080", f":{port}")
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    paths = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    config = f"daemon off; pid pid; events {{}} http {{ access_log off; {paths} {site} }}"
    (folder / "nginx.conf").write_text(config)
    return ["nginx", "-p", folder, "-e", "stderr", "-c", "nginx.conf"]


def test_replicas_are_interchangeable(named, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with (
        serving(*named, keys=KEY) as first,
        serving(*named, keys=KEY) as second,
        running(nginx_for([first, second], port, tmp_path)),
        openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=KEY, max_retries=0) as client,
    ):
        eventually((tmp_path / "pid").exists)

        def ask():
            answer = client.completions.create(model="chat", prompt="one", seed=1)
            return answer.system_fingerprint, answer.choices[0].text

        assert len(answers := {ask() for _ in range(4)}) == 1
        served = 'ndview_completion_tokens_total{model="chat"}'
        assert first.metric(served, KEY) and second.metric(served, KEY)

        endless = {"model": "reciter", "prompt": "Ramble!", "max_tokens": 60_000, "stream": True}
        with client.completions.create(**endless) as chunks:
            assert next(chunks).choices[0].text == "On "
        eventually(
            lambda: not any(x.metric("ndview_open_requests", KEY) for x in (first, second)), 5
        )

        first.process.terminate()
        first.process.wait()
        assert {ask() for _ in range(4)} == answers
