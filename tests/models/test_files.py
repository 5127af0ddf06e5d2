"""Finding and reading a model's files."""

import ast
import json
import os
import pathlib
import shlex
import shutil
import sys
import tomllib

import pytest

import ndview as nd
import ndview.models
from ndview.models._files import ModelFiles, find_gguf

from ..support import ROOT

COMMIT = "c" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A folder that stands for the repository owner/repo. What is fetched goes to `COMMIT`."""
    huggingface_hub = pytest.importorskip("huggingface_hub")
    remote, cache = tmp_path / "remote", tmp_path / COMMIT
    remote.mkdir(), cache.mkdir()

    def download(repository, name, revision):
        if repository != "owner/repo":
            raise FileNotFoundError("404\nnot found")
        return cache / name if (cache / name).exists() else shutil.copy(remote / name, cache)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda *_, **__: os.listdir(remote))
    (remote / "config.json").write_text("{}")
    return remote, lambda: sorted(path.name for path in cache.iterdir())


def test_the_package_imports_only_public_names():
    package = pathlib.Path(ndview.models.__file__).parent
    for path in package.rglob("*.py"):
        depth = len(path.relative_to(package).parts)
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert node.level <= depth and not (node.module or "").startswith("ndview"), path
            elif isinstance(node, ast.Import):
                assert not any(alias.name.startswith("ndview.") for alias in node.names), path
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "nd":
                assert node.attr in nd.__all__, (path, node.attr)


def test_a_folder_s_json_may_have_a_byte_order_mark(tmp_path):
    (tmp_path / "config.json").write_text('{"a":\r\n1}', encoding="utf-8-sig")
    files = ModelFiles(tmp_path)
    assert (files.json("config.json"), files.optional_json("other.json")) == ({"a": 1}, {})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "has no config.json"),
        (b'{"a": ', "config.json cannot be read: Expecting value"),
        (b"[]", "must hold a dict"),
        (b"\xff\xfe{\0", "is not UTF-8"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, cause):
    if content:
        (tmp_path / "config.json").write_bytes(content)
    with pytest.raises(nd.Error, match=cause):
        ModelFiles(tmp_path).json("config.json")


def test_a_missing_path_is_not_looked_for_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    for model in [str(tmp_path / "absent"), "./absent", pathlib.Path("owner/repo"), ""]:
        with pytest.raises(FileNotFoundError, match="there is no folder"):
            ModelFiles(model)
    with pytest.raises(FileNotFoundError, match="there is no file"):
        find_gguf("absent.gguf")


def test_a_missing_extra_gets_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError) as caught:
        ModelFiles("owner/repo").json("config.json")
    assert isinstance(caught.value, nd.Error)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    command = shlex.join(["pip", "install", *project["optional-dependencies"]["models"]])
    assert str(caught.value).endswith(f"needs huggingface_hub; run: {command}")


def test_only_the_files_that_are_asked_for_are_fetched(hub):
    remote, fetched = hub
    index = "model.safetensors.index.json"
    for name in ["shard", "consolidated"]:
        nd.save(remote / f"{name}.safetensors", {name: nd.ones(2)})
    (remote / index).write_text(json.dumps({"weight_map": {"shard": "shard.safetensors"}}))
    files = ModelFiles("owner/repo")
    assert files.json("config.json") == {} and fetched() == ["config.json"]
    assert list(files.tensors()) == ["shard"]
    assert fetched() == ["config.json", index, "shard.safetensors"]
    with pytest.raises(
        nd.Error, match=r"cannot fetch config.json of 'owner/typo'.*: 404 not found"
    ):
        ModelFiles("owner/typo").json("config.json")


def test_every_part_of_a_split_gguf_file_is_fetched(hub):
    remote, fetched = hub
    parts = ["q8-00001-of-00002.gguf", "q8-00002-of-00002.gguf"]
    for name in [*parts, "q4.gguf"]:
        (remote / name).touch()
    assert find_gguf(f"owner/repo/{parts[0]}").name == parts[0] and fetched() == parts
    assert find_gguf("owner/repo") is None


def test_a_cached_model_opens_offline(hub):
    remote, _ = hub
    nd.save(remote / "model.safetensors", {"weight": nd.ones(2)})
    ModelFiles("owner/repo").tensors()
    shutil.rmtree(remote)
    files = ModelFiles("owner/repo")
    assert list(files.tensors()) == ["weight"] and files.optional_json("other.json") == {}
