"""Finding and reading a model's files."""

import ast
import pathlib
import shlex
import sys
import tomllib

import pytest

import ndview as nd
import ndview.models
from ndview.models._extras import require
from ndview.models._loading.files import ModelFiles

from ..support import ROOT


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
    assert (files.json("config.json"), files.path("other.json")) == ({"a": 1}, None)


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
        ModelFiles("absent.gguf")


def test_a_missing_extra_gets_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError) as caught:
        ModelFiles("owner/repo").json("config.json")
    assert isinstance(caught.value, nd.Error)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    command = shlex.join(["pip", "install", *project["optional-dependencies"]["models"]])
    assert str(caught.value).endswith(f"needs huggingface_hub; run: {command}")


def test_a_package_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("jinja2"), "__version__", "3.1.5")
    with pytest.raises(ImportError, match=r"another jinja2 than 3\.1\.5; run: pip install"):
        require("jinja2")
