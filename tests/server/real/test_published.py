"""Published models, through other people's clients and checkers."""

import json
import pathlib
import subprocess
import sys

import httpx
import numpy as np
import pydantic
import pytest
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

from ..processes import serving

MODELS = [
    "ibm-granite/granite-3.1-1b-a400m-instruct",
    "sentence-transformers/all-MiniLM-L6-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
]
TEXTS = ["Where is Paris?", "Stocks fell.", "Paris is in France."]


@pytest.fixture(scope="module")
def url():
    with serving(*MODELS, "--format", "q8_0", "--context", 2048) as server:
        yield f"{server.url}/v1"


@pytest.fixture
def chat(url):
    with httpx.Client(timeout=120) as http:
        yield ChatOpenAI(model="any", base_url=url, api_key="none", temperature=0, http_client=http)


def test_llm_comply(url):
    command = [pathlib.Path(sys.executable).with_name("llm-comply"), "--format", "openai-chat"]
    command += ["--base-url", url, "--api-key", "none", "--timeout", "300", "--json"]
    report = json.loads(subprocess.run(command, capture_output=True).stdout)
    others = {x["id"]: x["status"] for x in report["results"] if x["status"] != "passed"}
    assert others == {"chat-image-input": "failed", "chat-reasoning-summary": "skipped"}, report
    assert len(report["results"]) == 9


def test_langchain_chats(chat):
    question = "Name the capital of France in one word."
    answer = chat.invoke(question).content
    assert "Paris" in answer and "".join(x.content for x in chat.stream(question)) == answer


def test_langchain_extracts(chat):
    class Person(pydantic.BaseModel):
        name: str
        age: int

    found = chat.with_structured_output(Person).invoke("Ada is 36. Give her name and age as JSON.")
    assert found == Person(name="Ada", age=36)


def test_langchain_calls_a_tool(chat):
    @tool
    def weather(city: str) -> str:
        """Tells the weather in a city."""
        return "It is 17 degrees."

    question = "What is the weather in Oslo?"
    asking = chat.bind_tools([weather], tool_choice="weather").invoke(question)
    (call,) = asking.tool_calls
    assert call["args"] == {"city": "Oslo"}
    assert (
        "17" in chat.bind_tools([weather]).invoke([question, asking, weather.invoke(call)]).content
    )


def test_langchain_embeds(url):
    with httpx.Client() as http:
        options = {"check_embedding_ctx_length": False, "http_client": http}
        embeddings = OpenAIEmbeddings(base_url=url, api_key="none", **options)
        query, *documents = embeddings.embed_documents(TEXTS)
    assert np.dot(documents, query).argmax() == 1


def test_reranking(url):
    body = {"model": "any", "query": TEXTS[0], "documents": TEXTS[1:]}
    assert httpx.post(f"{url}/rerank", json=body).json()["results"][0]["index"] == 1
