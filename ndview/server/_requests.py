"""The bodies that clients send.

A field that is not listed here is refused, since it might change the answer. Values are left for
the models to check, where they have a check of their own.
"""

from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from . import _limits as limits

T = TypeVar("T")

#: Or a long list of wrong items would take seconds to describe.
Items: TypeAlias = Annotated[list[T], Field(fail_fast=True)]
SomeItems: TypeAlias = Annotated[Items[T], Field(min_length=1)]
Object: TypeAlias = dict[str, Any]
Ignored: TypeAlias = Annotated[Any, Field(exclude=True, description="It changes no answer.")]
TopLogprobs: TypeAlias = Annotated[int, Field(ge=0, le=limits.MOST_TOP_LOGPROBS)]


def _publish_nulls(schema: Object) -> None:
    """Says in /openapi.json what `Fields` does with null."""
    schema["additionalProperties"] = null = {"type": "null"}
    for name, field in schema["properties"].items():
        if name not in schema.get("required", ()) and null not in field.get("anyOf", ()):
            schema["properties"][name] = {"anyOf": [field, null]}


class Fields(BaseModel):
    model_config = ConfigDict(
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        str_min_length=0,  # any such limit makes pydantic refuse a lone surrogate
        json_schema_extra=_publish_nulls,
    )

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """Clients write null for what they do not set."""
        if not isinstance(given, dict):
            raise ValueError("Input should be an object")
        fields = {name: value for name, value in given.items() if value is not None}
        if len(fields) > 100:  # each would get an error of its own
            raise ValueError(f"Input has {len(fields)} fields, which is more than there are")
        return fields


class Body(Fields):
    model: str = Field(examples=["any"])
    user: Ignored = None


class StreamOptions(Fields):
    include_usage: bool = False
    include_obfuscation: Ignored = None


class JsonSchema(Fields):
    name: Ignored = None
    description: Ignored = None
    strict: Ignored = None  # every schema is enforced
    schema_: Object = Field({"type": "object"}, alias="schema")


class ResponseFormat(Fields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _has_its_schema(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the type json_schema and the field json_schema go together")
        return self


class Sampling(Fields):
    """The fields that `Generator` takes under the same names."""

    max_tokens: int | None = Field(None, ge=0)
    temperature: float | None = Field(None, ge=0)
    top_k: int | None = Field(None, ge=-1, description="0 and -1 keep every token.")
    top_p: float | None = Field(None, ge=0, le=1)
    min_p: float | None = Field(None, ge=0, le=1)
    logit_bias: Object | None = None
    repetition_penalty: float | None = Field(None, gt=0)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    stop: str | Items[str] | None = None
    ignore_eos: bool | None = None


class GenerationBody(Sampling, Body):
    n: int = Field(1, ge=1, le=limits.MOST_CHOICES)
    seed: int | None = None
    response_format: ResponseFormat = ResponseFormat(type="text")
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    cache_salt: str | None = None


class TextPart(Fields):
    type: Literal["text"]
    text: str
    cache_control: Ignored = None

    @model_validator(mode="before")
    @classmethod
    def _is_text(cls, given: Any) -> Any:
        if isinstance(given, dict) and (kind := given.get("type", "text")) != "text":
            raise ValueError(f"only text is supported, and not {kind!r:.60}")
        return given


class FunctionCall(Fields):
    name: str
    arguments: str
    parsed_arguments: Ignored = None


class ToolCall(Fields):
    id: str | None = None
    type: Literal["function"] = "function"
    function: FunctionCall
    index: Ignored = None


class Message(Fields):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Items[TextPart] | None = None
    name: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: Items[ToolCall] | None = None
    tool_call_id: str | None = None
    annotations: Ignored = None
    parsed: Ignored = None

    @field_validator("role")
    @classmethod
    def _as_templates_have_it(cls, role: str) -> str:
        return "system" if role == "developer" else role


class Function(Fields):
    name: str
    description: str | None = None
    parameters: Object | None = None
    strict: bool | None = None


class Tool(Fields):
    type: Literal["function"]
    function: Function


class ChatBody(GenerationBody):
    messages: SomeItems[Message] = Field(
        max_length=limits.MOST_MESSAGES, examples=[[{"role": "user", "content": "Hello."}]]
    )
    max_completion_tokens: int | None = Field(None, ge=0)
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    tools: Items[Tool] = Field([], max_length=limits.MOST_TOOLS)
    tool_choice: Literal["auto", "none", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True
    continue_final_message: bool = False
    chat_template_kwargs: Object | None = None
    modalities: Items[Literal["text"]] = ["text"]
    metadata: Ignored = None
    prediction: Ignored = None
    prompt_cache_key: Ignored = None
    prompt_cache_options: Ignored = None
    prompt_cache_retention: Ignored = None
    safety_identifier: Ignored = None
    service_tier: Ignored = None
    store: Ignored = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs needs logprobs to be true")
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise ValueError("max_tokens and max_completion_tokens differ")
        return self


class CompletionBody(GenerationBody):
    prompt: str | SomeItems[int] | SomeItems[str] | SomeItems[Items[int]] = Field(
        examples=["One, two,"]
    )
    logprobs: TopLogprobs | None = None
    best_of: Literal[1] = 1
    echo: Literal[False] = False

    @property
    def prompts(self) -> list[Any]:
        is_one = isinstance(self.prompt, str) or isinstance(self.prompt[0], int)
        return [self.prompt] if is_one else [*self.prompt]

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if (count := self.n * len(self.prompts)) > limits.MOST_CHOICES:
            raise ValueError(f"n times the prompts is {count}; the limit is {limits.MOST_CHOICES}")
        return self


class EmbeddingBody(Body):
    input: SomeItems[str] = Field(max_length=limits.MOST_INPUTS)
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(None, ge=1)
    truncate: bool = False
    prompt_name: str | None = None

    @field_validator("input", mode="before", json_schema_input_type=str | list[str])
    @classmethod
    def _as_texts(cls, given: Any) -> Any:
        if isinstance(given, list) and given and isinstance(given[0], int | list):
            raise ValueError(
                "send text, since token ids are usually those of OpenAI's tokenizer; "
                "in LangChain, pass check_embedding_ctx_length=False"
            )
        return [given] if isinstance(given, str) else given


class Document(Fields):
    text: str


class RerankBody(Body):
    query: str
    documents: Items[str | Document] = Field(max_length=limits.MOST_INPUTS)
    top_n: int | None = Field(None, ge=1)
    return_documents: bool = True
    truncate: bool = False
