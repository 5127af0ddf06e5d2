import contextlib
import warnings

import pytest

from ndview.models import model_class

from .processes import bearer, serving
from .tiny import write_models

KEY, OTHER_KEY = "first-key", "second-key"


@pytest.fixture(autouse=True)
def legacy_completions():
    """The `openai` package warns of each call to /v1/completions."""
    warnings.filterwarnings("ignore", "deprecated$", DeprecationWarning)


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    return write_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def named(folders):
    return [f"{name}={folder}" for name, folder in folders.items()]


@pytest.fixture(scope="session")
def models(folders):
    """The same models in this process, whose answers the server's must equal."""
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(model_class(x)(x)) for name, x in folders.items()}


@pytest.fixture(scope="session")
def server(named):
    with serving(*named, "--api-key", KEY, keys=OTHER_KEY) as server:
        yield server
        assert "Traceback" not in server.log.read_text(), server.log.read_text()


@pytest.fixture(scope="session")
def client(server):
    import openai

    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0) as client:
        yield client


@pytest.fixture(scope="session")
def http(server):
    import httpx

    with httpx.Client(base_url=server.url, headers=bearer(KEY), timeout=60) as http:
        yield http
