"""What a caller gets back from a reply."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


class TokenLogprob(NamedTuple):
    """One token of a reply, by the model's own odds: before penalties, temperature or constraints.

    `top` has the likeliest tokens at its place, as (token, logprob), with the best first.

    >>> (first,) = model.generate("One, two, three,", max_tokens=1, logprobs=2).logprobs
    >>> model.detokenize([first.token]), first.top[0] == (first.token, first.logprob)
    (' four', True)
    """

    token: int
    logprob: float
    top: list[tuple[int, float]]


class ToolCall(NamedTuple):
    """A call of one of the `tools`. `id` is nine letters and digits, which every template takes.

    >>> ToolCall("add", {"a": 1, "b": 2}, "0c5d9e1f7").arguments
    {'a': 1, 'b': 2}
    """

    name: str
    arguments: dict[str, Any]
    id: str = ""


class Delta(NamedTuple):
    """What one token adds to each field of a `Completion`. Any of them may be empty.

    >>> [delta.content for delta in model.stream("One, two, three,", max_tokens=2).deltas()]
    [' four', ',']
    """

    token: int
    text: str
    content: str
    reasoning: str
    tool_calls: list[ToolCall]
    logprob: TokenLogprob | None


@dataclass(frozen=True)
class Completion:
    """A reply. `tokens` include the end token or the stop string that ended it; `text` does not.

    `content` is the text without the `reasoning` and the `tool_calls`. `cached_tokens` counts the
    tokens of the prompt whose keys and values were reused. The counts of drafted and accepted
    tokens depend on timing, so `==` ignores them.

    >>> reply = model.generate("One, two, three,", stop=",")
    >>> reply.text, len(reply.tokens), reply.finish_reason, reply.prompt_tokens
    (' four', 2, 'stop', 6)
    """

    text: str
    tokens: list[int]
    finish_reason: Literal["stop", "length", "tool_calls"]
    prompt_tokens: int
    cached_tokens: int
    content: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    logprobs: list[TokenLogprob] | None = None
    drafted_tokens: int = field(default=0, compare=False)
    accepted_tokens: int = field(default=0, compare=False)

    @property
    def message(self) -> dict[str, Any]:
        """The reply as the conversation's next message, in OpenAI's form.

        >>> model.generate("One, two, three,", max_tokens=1).message
        {'role': 'assistant', 'content': ' four'}
        """
        calls = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(x)}}
            for name, x, id in self.tool_calls
        ]
        extras = {"reasoning_content": self.reasoning, "tool_calls": calls}
        message = {"role": "assistant", "content": self.content}
        return message | {key: value for key, value in extras.items() if value}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A stored one may have only the first five fields."""
        vars(self).update({"content": state["text"], "tool_calls": []} | state)
