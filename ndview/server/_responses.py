"""The bodies that clients get. mypy holds the code to them, and /openapi.json publishes them."""

from typing import Generic, Literal, NotRequired, TypeAlias, TypeVar

from fastapi import Response
from pydantic_core import to_json
from typing_extensions import TypedDict  # which pydantic needs before Python 3.12

C = TypeVar("C")
FinishReason: TypeAlias = Literal["stop", "length", "tool_calls"]
Kind: TypeAlias = Literal["generator", "embedder", "reranker"]


def json_response(body: object) -> Response:
    """Several times as quick as the standard library on a list of vectors."""
    return Response(to_json(body), media_type="application/json")


class Error(TypedDict):
    message: str
    type: str
    param: str | None
    code: str | None


class Failure(TypedDict):
    error: Error


class PromptDetails(TypedDict):
    cached_tokens: int


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: NotRequired[int]
    total_tokens: int
    prompt_tokens_details: NotRequired[PromptDetails]


class Answer(TypedDict, Generic[C]):
    """A whole completion, or one chunk of a stream."""

    id: str
    object: str
    created: int
    model: str
    system_fingerprint: str
    choices: list[C]
    usage: NotRequired[Usage | None]


class Candidate(TypedDict):
    token: str
    logprob: float
    bytes: list[int]


class ChosenToken(Candidate):
    top_logprobs: list[Candidate]


class ChatLogprobs(TypedDict):
    content: list[ChosenToken]
    refusal: None


class CalledFunction(TypedDict):
    name: str
    arguments: str


class Call(TypedDict):
    index: NotRequired[int]  # in a stream
    id: str
    type: Literal["function"]
    function: CalledFunction


class Reply(TypedDict, total=False):
    role: Literal["assistant"]
    content: str | None
    refusal: None
    annotations: list[object]
    reasoning_content: str
    tool_calls: list[Call]


class ChatChoice(TypedDict):
    index: int
    message: NotRequired[Reply]
    delta: NotRequired[Reply]  # in a stream
    logprobs: ChatLogprobs | None
    finish_reason: FinishReason | None


class TextLogprobs(TypedDict):
    tokens: list[str]
    token_logprobs: list[float]
    top_logprobs: list[dict[str, float]]
    text_offset: list[int]


class TextChoice(TypedDict):
    index: int
    text: str
    logprobs: TextLogprobs | None
    finish_reason: FinishReason | None


class Embedding(TypedDict):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class Encoded(TypedDict):
    object: Literal["list"]
    model: str
    system_fingerprint: str
    usage: Usage


class Embeddings(Encoded):
    data: list[Embedding]


class Text(TypedDict):
    text: str


class Rank(TypedDict):
    index: int
    relevance_score: float
    document: NotRequired[Text]


class Ranking(Encoded):
    results: list[Rank]


class ModelCard(TypedDict):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    kind: Kind
    max_model_len: int
    system_fingerprint: str


class ModelList(TypedDict):
    object: Literal["list"]
    data: list[ModelCard]
