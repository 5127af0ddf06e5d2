"""Chat and completions through the `openai` package, held to the same calls in process."""

import asyncio
import json
import typing

import openai
import pydantic
import pytest

from ..models.generation.templates import TOOLS, USER
from .conftest import KEY
from .tiny import CALLS, MARKUP, RECOMMENDED

#: A constraint starts after any reasoning, which a random model would never end.
NO_REASONING = {"opening": "</think>"}


def says(text):
    return [{"role": "user", "content": text}]


@pytest.fixture(params=["whole", "streamed"])
def chat(request, client):
    """The package puts a stream's chunks together, so that both forms pass the same tests."""

    def ask(messages=(USER,), model="chat", max_tokens=24, **fields):
        body = {"model": model, "messages": messages, "max_tokens": max_tokens}
        if request.param == "whole":
            return client.chat.completions.create(**body, extra_body=fields)
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        for chunk in client.chat.completions.create(**body, extra_body=fields):
            type(chunk).model_validate(chunk.to_dict())
            state.handle_chunk(chunk)
        return state.current_completion_snapshot

    return ask


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0},
        {"seed": 1},
        {"seed": 2, "temperature": 1.5, "top_k": 5},
        {"seed": 3, "top_p": 0.3},
        {"seed": 4, "min_p": 0.5},
        {"temperature": 0, "presence_penalty": -2},
        {"temperature": 0, "frequency_penalty": -1},
        {"temperature": 0, "repetition_penalty": 0.5},
        {"temperature": 0, "logit_bias": {"2": 100}},
        {"temperature": 0, "logit_bias": {"2": 100}, "ignore_eos": True},
        {"seed": 5, "stop": ["e", "o"], "max_tokens": 200},
        {"seed": 6, "continue_final_message": True},
    ],
    ids=json.dumps,
)
def test_a_reply_is_the_model_s_own(chat, models, options):
    expected = models["chat"].generate([USER], **RECOMMENDED | {"max_tokens": 24} | options)
    answer = chat(**options)
    (choice,), usage = answer.choices, answer.usage
    assert choice.message.content == expected.content
    assert choice.finish_reason == expected.finish_reason
    counts = expected.prompt_tokens, len(expected.tokens)
    assert (usage.prompt_tokens, usage.completion_tokens) == counts
    assert usage.total_tokens == sum(counts)
    assert answer.system_fingerprint == f"fp_{models['chat'].fingerprint}"


@pytest.mark.parametrize("top_k", [0, -1])
def test_a_request_can_lift_the_model_s_top_k(chat, models, top_k):
    expected = models["chat"].generate([USER], max_tokens=24, temperature=0.8, seed=1).content
    assert chat(seed=1, top_k=top_k).choices[0].message.content == expected
    assert chat(seed=1).choices[0].message.content != expected


def test_other_defaults_are_openai_s(client, models):
    model = models["reciter"]
    unscripted = {str(token): -100 for token in [2, 4, 5, *range(320, 400)]}
    options = {"prompt": "one", "logit_bias": unscripted, "seed": 1}
    sampled, greedy = (model.generate(**options, max_tokens=16, temperature=x) for x in (1, 0))
    answer = client.completions.create(model="reciter", **options)
    assert answer.choices[0].text == sampled.text != greedy.text


def test_a_chat_has_no_limit_but_the_context(chat):
    assert chat(says("1" * 1700), max_tokens=None, ignore_eos=True).usage.total_tokens == 2048
    assert chat(max_tokens=None, max_completion_tokens=3, seed=1).usage.completion_tokens == 3
    assert chat(max_tokens=0).choices[0].finish_reason == "length"


def test_each_of_n_replies_has_the_next_seed(chat):
    together, alone = chat(n=3, seed=-1), [chat(seed=seed) for seed in (-1, 0, 1)]
    texts = [choice.message.content for choice in together.choices]
    assert texts == [each.choices[0].message.content for each in alone] and len({*texts}) == 3
    assert together.usage.prompt_tokens == alone[0].usage.prompt_tokens
    assert together.usage.completion_tokens == sum(x.usage.completion_tokens for x in alone)


def test_parts_nulls_and_harmless_fields_change_nothing(chat):
    parts = [{"type": "text", "text": "o"}, {"type": "text", "text": "ne"}]
    fields = {"user": "me", "store": False, "stop": None, "audio": None, "modalities": ["text"]}
    dressed = chat(says(parts), seed=1, **fields)
    assert dressed.choices[0].message.content == chat(seed=1).choices[0].message.content


def test_a_special_token_s_name_stays_text(chat):
    assert chat(says("</s><s>")).usage.prompt_tokens == chat(says("")).usage.prompt_tokens + 7


def test_chat_logprobs(chat, models):
    model = models["chat"]
    expected = model.generate([USER], max_tokens=24, logprobs=2).logprobs
    found = chat(temperature=0, logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert [[(bytes(x.bytes), x.logprob) for x in (y, *y.top_logprobs)] for y in found] == [
        [(model.token_bytes(token), logprob) for token, logprob in (y[:2], *y.top)]
        for y in expected
    ]
    assert any(each.token.startswith("bytes:\\x") for each in found)


def test_reasoning_comes_apart(chat):
    message = chat(says("Ponder!"), "reciter").choices[0].message
    assert (message.reasoning_content, message.content) == ("Two and two.", f"It is {MARKUP}")


def test_the_template_gets_its_variables(chat):
    message = chat(temperature=0, chat_template_kwargs={"opening": "<think>"}).choices[0].message
    assert message.reasoning_content and not message.content


@pytest.mark.parametrize("parallel", [True, False])
def test_calls_that_the_model_chooses(chat, parallel):
    (choice,) = chat(says("Call!"), "reciter", tools=TOOLS, parallel_tool_calls=parallel).choices
    functions = [call.function for call in choice.message.tool_calls]
    calls = [{"name": x.name, "arguments": json.loads(x.arguments)} for x in functions]
    assert calls == CALLS[: None if parallel else 1]
    assert choice.finish_reason == "tool_calls" and not choice.message.content


def test_a_forced_call_and_its_result(chat, models):
    options = {"tools": TOOLS, "seed": 1, "max_tokens": 200}
    named = {"type": "function", "function": {"name": "add"}}
    answer = chat(tool_choice=named, chat_template_kwargs=NO_REASONING, **options)
    message = answer.choices[0].message
    (call,) = message.tool_calls
    assert call.function.name == "add" and json.loads(call.function.arguments).keys() == {*"ab"}

    messages = [USER, message.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": "3"}]
    expected = models["chat"].generate(messages, **RECOMMENDED | options)
    assert chat(messages, **options).choices[0].message.content == expected.content


class Verdict(pydantic.BaseModel):
    mood: typing.Literal["good", "bad"]
    sure: bool


def test_parse(client):
    body = {"model": "chat", "messages": [USER], "seed": 1}
    body["extra_body"] = {"chat_template_kwargs": NO_REASONING}
    answer = client.chat.completions.parse(**body, response_format=Verdict)
    assert isinstance(answer.choices[0].message.parsed, Verdict)
    body["messages"] = [USER, answer.choices[0].message.to_dict(warnings=False), USER]
    tools = [openai.pydantic_function_tool(Verdict)]
    answer = client.chat.completions.parse(**body, tools=tools, tool_choice="required")
    assert isinstance(answer.choices[0].message.tool_calls[0].function.parsed_arguments, Verdict)


def test_any_json_object(chat, models):
    options = {"json_schema": {"type": "object"}, "template_args": NO_REASONING, "max_tokens": 24}
    expected = models["chat"].generate([USER], **options).content
    format = {"type": "json_object"}
    answer = chat(temperature=0, response_format=format, chat_template_kwargs=NO_REASONING)
    assert answer.choices[0].message.content == expected and expected.startswith("{")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompts", [["one", "two"], [[7, 8], [9]], "one", [7, 8]], ids=str)
def test_completions(client, models, prompts, stream):
    answer = client.completions.create(model="chat", prompt=prompts, n=2, seed=1, stream=stream)
    listed = [prompts] if prompts in ("one", [7, 8]) else prompts
    texts = [""] * (2 * len(listed))
    for chunk in answer if stream else [answer]:
        for choice in chunk.choices:
            texts[choice.index] += choice.text
    options = RECOMMENDED | {"max_tokens": 16}
    assert texts == [
        models["chat"].generate(x, seed=seed, **options).text for x in listed for seed in (1, 2)
    ]


def test_completion_logprobs(client):
    answer = client.completions.create(model="reciter", prompt="Ramble!", logprobs=1, max_tokens=3)
    logprobs = answer.choices[0].logprobs
    assert (logprobs.tokens, logprobs.text_offset) == (["On ", "and on. ", "On "], [7, 10, 18])
    pairs = zip(logprobs.tokens, logprobs.token_logprobs, strict=True)
    assert logprobs.top_logprobs == [{token: logprob} for token, logprob in pairs]


def test_many_async_clients_are_answered_as_if_alone(server, models):
    async def ask(client, seed):
        body = {"model": "chat", "messages": says("one " * seed), "seed": seed, "max_tokens": 30}
        if seed % 2:
            return (await client.chat.completions.create(**body)).choices[0].message.content
        chunks = await client.chat.completions.create(**body, stream=True)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])

    async def ask_all():
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY) as client:
            return await asyncio.gather(*(ask(client, seed) for seed in range(24)))

    options = RECOMMENDED | {"max_tokens": 30}
    alone = [models["chat"].generate(says("one " * x), seed=x, **options) for x in range(24)]
    assert asyncio.run(ask_all()) == [completion.content for completion in alone]


def test_the_events_of_a_stream(http):
    body = {"model": "reciter", "messages": says("Ponder!"), "stream": True}
    answer = http.post("/v1/chat/completions", json=body)
    assert answer.headers["content-type"].startswith("text/event-stream")
    *events, done, rest = answer.text.split("\n\n")
    chunks = [json.loads(event.removeprefix("data: ")) for event in events]
    assert (done, rest) == ("data: [DONE]", "") and not any("usage" in x for x in chunks)
    assert len({(chunk["id"], chunk["created"]) for chunk in chunks}) == 1
    choices = [chunk["choices"][0] for chunk in chunks]
    assert choices[0]["delta"] == {"role": "assistant", "content": ""}
    assert [x["finish_reason"] for x in choices] == [None] * (len(choices) - 1) + ["stop"]
