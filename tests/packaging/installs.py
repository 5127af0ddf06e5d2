"""Each way to install, in a clean environment outside the checkout. `make test-install` runs it."""

import json
import os
import pathlib
import shlex
import shutil
import subprocess
import sys
import tarfile
import tomllib
import urllib.request
import zipfile

import pytest

from ..server.processes import serving

ROOT = pathlib.Path(__file__).parents[2]
TOOLS = pathlib.Path(sys.executable).parent
(WHEEL,) = (ROOT / "build/dist").glob("*.whl")
(SDIST,) = (ROOT / "build/dist").glob("*.tar.gz")
REQUIREMENTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]

# The tests that lean most on NumPy's and Python's own behaviour.
VERSION_TESTS = [
    "tests/files/test_headers.py",
    "tests/files/test_round_trips.py::test_npy",
    "tests/files/test_round_trips.py::test_npz_both_ways_with_numpy",
    "tests/ops/test_callbacks.py",
    "tests/expressions/test_pickled_functions.py",
    "tests/view/test_creation.py",
    "tests/view/test_numpy_functions.py",
    "tests/view/test_pickle.py",
    "tests/view/test_sharing.py",
]


def run(*command, cwd=None, succeeds=True, **changes):
    environment = {**os.environ, "PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": "", **changes}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return " ".join((done.stdout + done.stderr).split())


class Environment:
    def __init__(self, folder, python=sys.executable):
        self.folder, self.python = folder, folder / "bin/python"
        run(TOOLS / "uv", "venv", "--python", python, folder)

    def install(self, *arguments, **options):
        return run(TOOLS / "uv", "pip", "install", "--python", self.python, *arguments, **options)

    def run(self, *arguments, **options):
        """With no compiler, nor any other program, on the path."""
        return run(self.python, *arguments, cwd=self.folder, PATH="/nonexistent", **options)

    def assert_works_from(self, home):
        code = "import ndview as nd; print(nd.ones(3).sum().item(), nd.library_path())"
        assert self.run("-c", code).startswith(f"3.0 {home}")

    def assert_demo_runs(self):
        self.assert_works_from(self.folder)
        self.run("-m", "ndview")
        assert run(self.folder / "bin/ndview", "--version").startswith("ndview ")


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "environment")


@pytest.fixture
def clone(tmp_path):
    """A repository of the working tree, with nothing built."""
    folder = tmp_path / "a clone"
    listing = subprocess.check_output(["git", "ls-files", "-coz", "--exclude-standard"], cwd=ROOT)
    for name in os.fsdecode(listing).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Everything"]):
        run(*git, *step)
    return folder


def test_what_the_wheel_holds():
    assert "-py3-none-manylinux" in WHEEL.name
    assert "is consistent with" in run(TOOLS / "auditwheel", "show", WHEEL)
    with zipfile.ZipFile(WHEEL) as wheel:
        names = set(wheel.namelist())
    shipped = ["py.typed", "include/ndview.h", "libndview.so", "_native/_declarations.py"]
    assert {f"ndview/{name}" for name in shipped} <= names
    assert all(name.startswith(("ndview/", "ndview-")) for name in names)
    if os.environ.get("CUDA") == "0":
        assert WHEEL.stat().st_size < 3_000_000


def test_the_sdist_holds_nothing_built():
    with tarfile.open(SDIST) as sdist:
        built = (".so", ".o", ".pyc", "_declarations.py", "ndview/include/ndview.h")
        assert not [name for name in sdist.getnames() if name.endswith(built)]


@pytest.mark.parametrize(
    ("python", "pins"),
    [
        (sys.executable, [requirement.replace(">=", "==") for requirement in REQUIREMENTS]),
        (os.environ["NEWEST_PYTHON"], []),
    ],
    ids=["oldest", "newest"],
)
def test_the_wheel_needs_no_compiler(tmp_path, python, pins):
    environment = Environment(tmp_path / "environment", python)
    environment.install(f"{WHEEL}[test]", *pins, PATH="/nonexistent")
    environment.assert_demo_runs()
    shutil.copytree(ROOT / "tests", environment.folder / "tests")
    environment.run(
        "-m", "pytest", "-q", "-W", "error", "-k", "not damaged and not any_other", *VERSION_TESTS
    )


def test_a_c_program_builds_against_the_wheel(environment):
    environment.install(WHEEL)
    flags = run(environment.folder / "bin/ndview", "config", "--cflags", "--libs")
    assert flags.count(str(environment.folder)) == 3
    source, program = ROOT / "docs/examples/decoder_layer.c", environment.folder / "layer"
    run("cc", source, *shlex.split(flags), "-pthread", "-lm", "-o", program)
    assert run(program).count("sequence") == 4


def test_one_command_serves_three_kinds_of_model(environment):
    """It downloads them."""
    environment.install(WHEEL)
    assert "pip install fastapi" in environment.run("-m", "ndview", "serve", "any", succeeds=False)
    environment.install(f"{WHEEL}[serve]")
    models = ["HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"]
    models += ["cross-encoder/ms-marco-MiniLM-L6-v2"]
    place = {"cwd": environment.folder, "env": os.environ | {"PYTHONPATH": ""}}
    with serving(*models, program=[environment.folder / "bin/ndview"], **place) as server:

        def ask(path, **body):
            data, kind = json.dumps(body | {"model": "any"}), {"Content-Type": "application/json"}
            request = urllib.request.Request(f"{server.url}/v1/{path}", data.encode(), kind)
            with urllib.request.urlopen(request) as answer:
                return json.load(answer)

        question = "What is the capital of France?"
        messages = [{"role": "user", "content": question}]
        assert "Paris" in str(ask("chat/completions", messages=messages, top_k=1, max_tokens=9))
        assert len(ask("embeddings", input=question)["data"][0]["embedding"]) == 384
        assert ask("rerank", query=question, documents=["No.", "Paris."])["results"][0]["index"]
        with urllib.request.urlopen(server.url) as page:
            assert b"<title>ndview" in page.read()


def test_the_sdist(environment):
    environment.install("--refresh-package", "ndview", SDIST)
    environment.assert_demo_runs()


def test_a_git_url(environment, clone):
    environment.install(f"git+{clone.as_uri()}")
    environment.assert_demo_runs()


def test_an_editable_install_follows_its_source(environment, clone):
    environment.install("--editable", clone)
    environment.assert_works_from(clone)

    header = clone / "native/include/ndview_private.h"
    header.write_text(header.read_text() + "/* As a pull might change it. */\n")
    assert "Run `make`" in environment.run("-c", "import ndview", succeeds=False)
    run("make", "--keep-going", "CFLAGS=--no-such-flag", cwd=clone, succeeds=False)
    assert "Run `make`" in environment.run("-c", "import ndview", succeeds=False)
    run("make", cwd=clone)
    environment.assert_works_from(clone)


@pytest.mark.parametrize(
    ("missing", "advice"),
    [({"CC": "no-such-cc"}, "install gcc or clang"), ({"PATH": "/nonexistent"}, "install make")],
)
def test_a_missing_tool_is_named(environment, clone, missing, advice):
    output = environment.install(clone, succeeds=False, **missing)
    assert advice in output and "Traceback" not in output
