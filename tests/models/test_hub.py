"""Fetching models with the real client, from a Hub on loopback."""

import hashlib
import http.server
import json
import re
import threading

import pytest

import ndview as nd
from ndview.models import Embedder, Generator
from ndview.models._loading.files import ModelFiles

from ..support import assert_same_bits
from .encoding import tiny
from .generation.tiny import config_of, write_folder

hub = pytest.importorskip("huggingface_hub")
constants = pytest.importorskip("huggingface_hub.constants")
pytestmark = pytest.mark.filterwarnings("ignore")

COMMIT, NAME = "c" * 40, "owner/repo"


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves `server.folder` as owner/repo. A mirror's 404 does not say what is missing."""

    def do_GET(self):
        server, headers = self.server, {"X-Repo-Commit": COMMIT}
        server.asked.append(self.path)
        files = {
            str(x.relative_to(server.folder)): x for x in server.folder.rglob("*") if x.is_file()
        }
        wanted = re.fullmatch(rf"/{NAME}/resolve/\w+/(.+)", self.path)
        if wanted and wanted[1] in files:
            body = files[wanted[1]].read_bytes()
            return self.answer(200, body, headers | {"ETag": hashlib.sha1(body).hexdigest()})
        if self.path.startswith(f"/api/models/{NAME}/tree/"):
            listing = [{"type": "file", "path": name, "size": 1, "oid": COMMIT} for name in files]
            return self.answer(200, json.dumps(listing).encode(), {})
        if self.path.startswith(f"/api/models/{NAME}"):
            return self.answer(200, json.dumps({"id": NAME, "sha": COMMIT}).encode(), {})
        headers["X-Error-Code"] = "EntryNotFound" if wanted else "RepoNotFound"
        self.answer(404, b"", {} if server.is_mirror else headers)

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *arguments):
        pass


@pytest.fixture(params=["hub", "mirror"])
def server(request, tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.asked = tmp_path / "remote", []
        server.folder.mkdir()
        server.is_mirror = request.param == "mirror"
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        server.go_offline = lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        server.cached = lambda: sorted(x.name for x in tmp_path.glob("cache/*/snapshots/*/*"))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def write_embedder(folder, subfolder=""):
    tiny.write_model(folder / subfolder)
    return tiny.write_modules(folder, tiny.pooling(), tiny.NORMALIZE, transformer_path=subfolder)


@pytest.mark.parametrize("subfolder", ["", "0_Transformer"])
def test_a_model_that_was_opened_once_opens_with_no_listing_and_offline(server, subfolder):
    expected = Embedder(write_embedder(server.folder, subfolder)).encode("one")
    assert_same_bits(Embedder(NAME).encode("one"), expected)
    server.asked.clear()
    assert_same_bits(Embedder(NAME).encode("one"), expected)
    assert len(server.asked) == 1 and "/resolve/main/" in server.asked[0]
    server.go_offline()
    assert_same_bits(Embedder(NAME).encode("one"), expected)


def test_offline_a_file_is_absent_only_if_the_hub_has_said_so(server):
    expected = Embedder(write_embedder(server.folder)).encode("one")
    for name in "config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors":
        hub.hf_hub_download(NAME, name)  # as transformers does
    server.go_offline()
    with pytest.raises(FileNotFoundError, match=r"cannot fetch modules\.json"):
        Embedder(NAME)
    constants.HF_HUB_OFFLINE = False
    hub.snapshot_download(NAME)  # as `hf download` does
    server.go_offline()
    assert_same_bits(Embedder(NAME).encode("one"), expected)


def test_only_the_files_that_are_needed_are_fetched(server):
    index = "model.safetensors.index.json"
    write_folder(server.folder, config_of("llama", hidden_act="relu2"))
    with pytest.raises(nd.Error, match="hidden_act"):
        Generator(NAME)
    assert server.cached() == ["config.json"]
    (server.folder / "model.safetensors").rename(server.folder / "consolidated.safetensors")
    nd.save(server.folder / "shard.safetensors", {"shard": nd.ones(2)})
    tiny.write_json(server.folder / index, {"weight_map": {"shard": "shard.safetensors"}})
    assert list(ModelFiles(NAME).safetensors()) == ["shard"]
    assert server.cached() == ["config.json", index, "shard.safetensors"]
    with pytest.raises(FileNotFoundError, match=r"cannot fetch config\.json of 'owner/typo'"):
        Generator("owner/typo")


def test_every_part_of_a_split_gguf_file_is_fetched(server):
    parts = ["q8-00001-of-00002.gguf", "q8-00002-of-00002.gguf"]
    for name in [*parts, "q4.gguf"]:
        (server.folder / name).write_text(name)
    assert ModelFiles(f"{NAME}/{parts[0]}").gguf_path().name == parts[0]
    assert server.cached() == parts
    with pytest.raises(FileNotFoundError, match=r"q2\.gguf"):
        Generator(f"{NAME}/q2.gguf")


def test_a_model_pickles_as_its_commit(server):
    write_embedder(server.folder)
    assert Embedder(NAME, format="q8_0").__getstate__()["arguments"] == {
        "model": NAME,
        "revision": COMMIT,
        "format": "q8_0",
        "device": "cpu",
    }
