"""Parts a reply in gpt-oss's format, harmony, into content, reasoning and tool calls.

The reply is a run of messages, each a header, a body and an end. The header names a channel, which
is "analysis" for reasoning, and for a call a recipient too, before the channel or after it:

    <|channel|>analysis<|message|>I should add.<|end|>
    <|start|>assistant<|channel|>commentary to=functions.add <|constrain|>json<|message|>{"a": 1}
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection

from .markup import Markup
from .parsing import Parts
from .text import partition

_RECIPIENT = re.compile(r"\bto=(?:functions\.)?([^\s<\ud800-\udfff]+)")


class ChannelParser:
    """It is used as `ReplyParser` is, and keeps its promises. No white space is dropped."""

    def __init__(
        self,
        markup: Markup,
        tools: Collection[str],
        *,
        is_reasoning: bool = False,
        is_exact: bool = False,
        write: Callable[[str], str] = str,
    ) -> None:
        self._calls, self._tools = markup.calls, tools
        self._openers = tuple(map(write, ["<|channel|>", "<|start|>", " to="]))
        self._analysis, self._message = write("<|channel|>analysis"), write("<|message|>")
        self._ends = [write("<|end|>"), write("<|call|>")]
        self._state = self._in_body if is_reasoning else self._at_start
        self._header = self._analysis if is_reasoning else ""
        self._held, self._parts, self._is_last = "", Parts(), False
        self._gaps = {"content": "", "reasoning": ""}  # what goes before a part's next text
        self._begun: set[str] = set()

    def add(self, text: str, is_last: bool = False) -> Parts:
        self._held, self._parts, self._is_last = self._held + text, Parts(), is_last
        while self._state():
            pass
        return self._parts

    def _at_start(self) -> bool:
        """With no header, as after a prompt that is no chat, the text is content."""
        if self._held.startswith(self._openers):
            self._state = self._in_header
        elif self._is_last or not any(x.startswith(self._held) for x in self._openers):
            self._header, self._state = "", self._in_body
        else:
            return False
        return True

    def _in_header(self) -> bool:
        header, found, rest = self._held.partition(self._message)
        if found:
            self._header, self._held = header, rest
            self._state = self._in_call if _RECIPIENT.search(header) else self._in_body
        return bool(found)

    def _in_body(self) -> bool:
        text, found, self._held = partition(self._held, self._ends)
        if self._is_last and not found:
            text, self._held = text + self._held, ""
        self._say("reasoning" if self._analysis in self._header else "content", text)
        return self._end_if(found)

    def _in_call(self) -> bool:
        body, found, rest = partition(self._held, self._ends)
        if not (found or self._is_last):
            return False
        body, self._held = (body, rest) if found else (self._held, "")
        name = _RECIPIENT.findall(self._header)[0]
        try:
            calls = self._calls.read(f"{name} {body}") if self._calls else []
        except (ValueError, RecursionError):
            calls = []
        if calls and name in self._tools:
            self._parts.calls += calls
        else:
            self._say("content", body)
        return self._end_if(found)

    def _end_if(self, found: str) -> bool:
        if found:
            self._gaps |= dict.fromkeys(self._begun, "\n\n")
            self._state = self._at_start
        return bool(found)

    def _say(self, part: str, text: str) -> None:
        if text:
            setattr(self._parts, part, getattr(self._parts, part) + self._gaps[part] + text)
            self._gaps[part] = ""
            self._begun.add(part)
