"""Streams a model's reply to a prompt, or with no prompt holds a conversation."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._errors import ArgumentError
from .options import (
    GENERATOR_OPTIONS,
    MODEL_OPTIONS,
    add_generator_options,
    add_model_arguments,
    given,
)
from .texts import utf8_lines

if TYPE_CHECKING:
    from ..models import Completion, Generator

_SAMPLING_OPTIONS = {
    "max_tokens": (int, "the longest reply, in tokens (default 256)"),
    "temperature": (float, "above 0, sample instead of taking the likeliest token (default 0)"),
    "top_k": (int, "sample among this many of the likeliest tokens"),
    "top_p": (float, "sample among the likeliest tokens that add up to this probability"),
    "min_p": (float, "skip tokens whose probability is below this fraction of the highest"),
    "repetition_penalty": (float, "above 1, discourage tokens that have been seen"),
    "seed": (int, "make sampling repeatable"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, "a folder, a .gguf file, or a name on Hugging Face")
    parser.add_argument(
        "prompt", metavar="PROMPT", nargs="?", help="one message to reply to, after any piped text"
    )
    add_generator_options(parser)
    parser.add_argument("--system", metavar="TEXT", help="a system message")
    parser.add_argument(
        "--raw", action="store_true", help="continue PROMPT as it is, with no chat template"
    )
    sampling = parser.add_argument_group("sampling")
    for name, (kind, description) in _SAMPLING_OPTIONS.items():
        flag, metavar = "--" + name.replace("_", "-"), "N" if kind is int else "X"
        sampling.add_argument(flag, type=kind, metavar=metavar, help=description)
    sampling.add_argument(
        "--stop", action="append", metavar="TEXT", help="end the reply before this; may be repeated"
    )
    sampling.add_argument(
        "--json-schema", metavar="SCHEMA", help="reply in JSON that fits this schema, or its file"
    )


def run(options: argparse.Namespace) -> None:
    from ..models import Generator

    if options.raw and (options.prompt is None or options.system is not None):
        raise ArgumentError("--raw continues a text, so it needs a PROMPT and takes no --system")
    sampling = given(options, *_SAMPLING_OPTIONS, "stop")
    if options.json_schema is not None:
        sampling["json_schema"] = _read_schema(options.json_schema)
    prompt = None if options.prompt is None else _after_piped_text(options.prompt)
    messages = [] if options.system is None else [_message("system", options.system)]
    with Generator(options.model, **given(options, *MODEL_OPTIONS, *GENERATOR_OPTIONS)) as model:
        if not (options.raw or model.has_chat_template):
            raise ArgumentError(
                f"{options.model} has no chat template; continue a PROMPT with --raw, or choose a "
                "model that is tuned for chat"
            )
        if prompt is None:
            _converse(model, messages, sampling)
        elif options.raw:
            _reply(model, prompt, sampling)
        else:
            _reply(model, [*messages, _message("user", prompt)], sampling)


def _read_schema(source: str) -> Any:
    is_inline = source.lstrip().startswith("{")
    try:
        return json.loads(source if is_inline else Path(source).read_bytes())
    except (ValueError, RecursionError) as error:
        name = "--json-schema" if is_inline else source
        raise ArgumentError(f"{name} is not JSON: {error}") from None


def _after_piped_text(prompt: str) -> str:
    is_piped = sys.stdin is not None and not sys.stdin.isatty()
    text = "".join(_piped_lines()).rstrip("\n") if is_piped else ""
    return f"{text}\n\n{prompt}" if text.strip() else prompt


def _piped_lines() -> Iterator[str]:
    return utf8_lines(sys.stdin.buffer, "standard input")


def _message(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


def _converse(model: Generator, messages: list[dict[str, str]], sampling: dict[str, Any]) -> None:
    for line in _typed_lines() if sys.stdin.isatty() else _piped_lines():
        if not (text := line.strip()):
            continue
        asked = [*messages, _message("user", text)]
        try:
            messages = [*asked, _message("assistant", _reply(model, asked, sampling))]
        except KeyboardInterrupt:  # at a terminal, it cancels this exchange only
            if not sys.stdin.isatty():
                raise


def _typed_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (importing it gives `input` line editing and history)
    print("Ctrl-C cancels a reply, and Ctrl-D leaves.", file=sys.stderr)
    try:
        while True:
            yield input("> ")
    except EOFError:
        pass
    finally:
        print()  # so that the shell's prompt starts a line


def _reply(model: Generator, prompt: str | list[dict[str, str]], sampling: dict[str, Any]) -> str:
    """Prints the reply as it comes and then the speeds, and returns its text."""
    start, first_text = time.perf_counter(), None
    with model.stream(prompt, **sampling) as stream:
        try:
            for piece in stream:
                first_text = first_text or time.perf_counter()
                print(piece, end="", flush=True)
        finally:
            print(flush=True)
    end, completion = time.perf_counter(), stream.completion
    assert completion is not None  # the stream has been read to its end
    first_text = first_text or end
    print(_speeds(completion, first_text - start, end - first_text), file=sys.stderr)
    return completion.text


def _speeds(completion: Completion, prompt_seconds: float, reply_seconds: float) -> str:
    prompt = f"prompt: {completion.prompt_tokens} tokens"
    if completion.cached_tokens:
        prompt += f" ({completion.cached_tokens} cached)"
    reply = f"reply: {len(completion.tokens)} token" + "s" * (len(completion.tokens) != 1)
    # The first token comes from the pass over the prompt, so it is not timed as part of the reply.
    if len(completion.tokens) > 1 and reply_seconds:
        reply += f" at {(len(completion.tokens) - 1) / reply_seconds:.1f} a second"
    if completion.finish_reason == "length":
        reply += ", cut off by --max-tokens or --context"
    return f"[{prompt} in {prompt_seconds:.2f} s; {reply}]"
