"""The endpoints of a `Generator`: from a request's fields to the model's options."""

import itertools
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Response

from ndview.models import Generator

from ._answering import Answering, Choice
from ._choices import ChatWriter, TextWriter, Writer
from ._context import Context, Current
from ._requests import ChatBody, CompletionBody, GenerationBody, Sampling
from ._responses import Answer, ChatChoice, TextChoice

_STREAMS: dict[int | str, Any] = {200: {"content": {"text/event-stream": {}}}}

router = APIRouter(prefix="/v1")


@router.post("/chat/completions", response_model=Answer[ChatChoice], responses=_STREAMS)
async def chat(body: ChatBody, context: Current) -> Response:
    """Replies to a conversation."""
    given = body.model_dump(include={"messages", "tools", "tool_choice"}, exclude_none=True)
    messages = given.pop("messages")
    options = given | {
        "max_tokens": body.max_completion_tokens,
        "logprobs": body.top_logprobs if body.logprobs else None,
        "continue_final_message": body.continue_final_message,
        "template_args": body.chat_template_kwargs,
    }

    def writer(model: Generator, index: int, prompt: object) -> Writer:
        return ChatWriter(model, index, body.parallel_tool_calls)

    return await _answer(context, body, [messages], options, writer)


@router.post("/completions", response_model=Answer[TextChoice], responses=_STREAMS)
async def complete(body: CompletionBody, context: Current) -> Response:
    """Continues texts, or lists of token ids."""
    options = {"max_tokens": 16, "logprobs": body.logprobs}  # OpenAI's default
    return await _answer(context, body, body.prompts, options, TextWriter)


async def _answer(
    context: Context,
    body: GenerationBody,
    prompts: list[Any],
    own_options: dict[str, Any],
    writer: Callable[[Generator, int, Any], Writer],
) -> Response:
    model, card = context.catalog.select(body.model, Generator)
    options = {"temperature": 1.0, **model.recommended_options, **own_options, **_options(body)}
    options["cache_salt"] = ascii((context.tenant, body.cache_salt))
    choices = [
        Choice(prompt, options | {"seed": _seed(body, number)}, writer(model, index, prompt))
        for index, (prompt, number) in enumerate(itertools.product(prompts, range(body.n)))
    ]
    answering = Answering(context, model, card, choices, body.n)
    if body.stream:
        return await answering.streamed(body.stream_options.include_usage)
    return await answering.whole()


def _options(body: GenerationBody) -> dict[str, Any]:
    """Only those that the request sets."""
    options = body.model_dump(include={*Sampling.model_fields}, exclude_none=True)
    if body.top_k in (0, -1):
        options["top_k"] = None
    if body.response_format.type != "text":
        given = body.response_format.json_schema
        options["json_schema"] = given.schema_ if given else {"type": "object"}
    return options


def _seed(body: GenerationBody, number: int) -> int | None:
    """Each of a prompt's replies has its own. OpenAI's may be negative."""
    return None if body.seed is None else (body.seed + number) % 2**64
