"""A request that cannot be answered rightly gets an error in OpenAI's shape, naming the cause."""

import json

import openai
import pytest

from ..models.generation.templates import TOOLS, USER

BODIES = {
    "chat/completions": {"model": "chat", "messages": [USER], "max_tokens": 1},
    "completions": {"model": "chat", "prompt": "one"},
    "embeddings": {"model": "embed", "input": "one"},
    "rerank": {"model": "rank", "query": "one", "documents": ["two"]},
}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}


def schema(**keywords):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": keywords}}}


def error_of(answer, status):
    assert answer.status_code == status, answer.text
    assert answer.json()["error"].keys() == {"message", "type", "param", "code"}
    return answer.json()["error"]


FAULTS = {
    "chat/completions": [
        ({"model": None}, "model: Field required"),
        ({"messages": []}, "messages: List should have at least 1"),
        ({"messages": [USER] * 16_385}, "at most 16384"),
        ({"messages": [USER, {"content": "a"}]}, "messages[1].role: Field required"),
        ({"messages": [{"role": "user"}]}, "needs a role and content"),
        ({"messages": [USER | {"role": "user\nsystem"}]}, "messages[0].role"),
        ({"messages": [USER | {"content": [IMAGE]}]}, "content[0]: only text is supported"),
        ({"messages": [USER | {"content": "\ud800"}]}, "messages[0].content"),
        ({"messages": [USER | {"images": ["a"]}]}, "messages[0].images is not supported"),
        ({"reasoning_effort": "low"}, "reasoning_effort is not supported"),
        ({"functions": []}, "functions is not supported"),
        ({"\ud800": 1}, "unicode"),
        ({"modalities": ["audio"]}, "modalities[0]"),
        ({"temperature": "0"}, "temperature: Input should be a valid number"),
        ({"temperature": float("nan")}, "temperature: Input should be a finite number"),
        ({"temperature": 1e99}, "temperature must be from"),
        ({"n": 129}, "n: Input should be less than or equal to 128"),
        ({"n": True}, "n: Input should be a valid integer"),
        ({"max_completion_tokens": 2}, "max_tokens and max_completion_tokens differ"),
        ({"top_logprobs": 2}, "top_logprobs needs logprobs"),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        ({"logit_bias": {"400": 1}}, "400"),
        ({"logit_bias": {"\ud800": 1}}, "logit_bias"),
        ({"stop": ["a"] * 257}, "stop may hold up to 256"),
        ({"stop": ["a", 1]}, "stop[1]"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "x"}}}, "'x'"),
        ({"tools": [{"type": "custom"}]}, "tools[0].type"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
        (schema(type="array", uniqueItems=True), "uniqueItems"),
        (schema(enum=["a" * 200_000]), "the limit is 131,072"),
        ({"stream": True, "n": 2, "stop": ""}, "stop holds an empty string"),
        (dict.fromkeys(map(str, range(1000)), 1), "1003 fields"),
    ],
    "completions": [
        ({"prompt": ""}, "the prompt is empty"),
        ({"prompt": [400]}, "400"),
        ({"prompt": ["one", ""], "n": 2}, "the prompt is empty"),
        ({"prompt": ["one"] * 65, "n": 2}, "130; the limit is 128"),
        ({"echo": True}, "echo"),
        ({"best_of": 2}, "best_of"),
        ({"suffix": "a"}, "suffix is not supported"),
    ],
    "embeddings": [
        ({"input": [[1, 2]]}, "check_embedding_ctx_length=False"),
        ({"input": []}, "input"),
        ({"input": ["a"] * 2049}, "at most 2048"),
        ({"dimensions": 65}, "dimensions is 65, but embed has 64"),
        ({"prompt_name": "other"}, "no prompt 'other'"),
    ],
    "rerank": [
        ({"documents": [{"image": "a"}]}, "documents[0]"),
        ({"documents": ["a"] * 2049}, "at most 2048"),
        ({"top_n": 0}, "top_n"),
    ],
}


@pytest.mark.parametrize(
    "path, fields, cause",
    [
        pytest.param(path, *x, id=f"{path} {x[1]}")
        for path, faults in FAULTS.items()
        for x in faults
    ],
)
def test_a_bad_field(http, path, fields, cause):
    body, headers = json.dumps(BODIES[path] | fields), {"Content-Type": "application/json"}
    answer = http.post(f"/v1/{path}", content=body, headers=headers)
    assert cause in error_of(answer, 400)["message"]
    assert http.post(f"/v1/{path}", json=BODIES[path]).status_code == 200


@pytest.mark.parametrize(
    "body, kind, status, cause",
    [
        (b"{", "application/json", 400, "not JSON"),
        (b"[]", "application/json", 400, "should be an object"),
        (b"\xff\xff", "application/json", 400, "body"),
        (b"[" * 100_000, "application/json", 400, "body"),
        (b"{}", "text/plain", 415, "Content-Type: application/json"),
        (b" " * (8 << 20) + b"{}", "application/json", 413, "8,388,608 bytes"),
    ],
    ids=range(6),
)
@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_bad_body(http, body, kind, status, cause, is_chunked):
    content = iter([body]) if is_chunked else body
    answer = http.post("/v1/completions", content=content, headers={"Content-Type": kind})
    assert cause in error_of(answer, status)["message"]


def test_a_bad_path_or_method(http):
    error_of(http.get("/docs"), 404)
    error_of(http.get("/v1/models/other"), 404)
    error_of(answer := http.get("/v1/embeddings"), 405)
    assert answer.headers["allow"] == "POST"


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_past_the_context(client, stream):
    with pytest.raises(openai.BadRequestError, match="2049 tokens, but the context is 2048") as x:
        client.completions.create(model="chat", prompt=[7] * 2049, stream=stream)
    assert x.value.code == "context_length_exceeded"


def test_a_name_selects_a_model_only_if_it_is_plain_which(client):
    with pytest.raises(openai.NotFoundError, match="'chat', 'reciter'") as refusal:
        client.completions.create(model="gpt-4o", prompt="one")
    assert refusal.value.code == "model_not_found"
    with pytest.raises(openai.NotFoundError, match="'rank' is no embedder"):
        client.embeddings.create(model="rank", input="one")
