"""Parts a reply's text into content, reasoning and tool calls, as it comes."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from .._settings import Json
from .fields import typed
from .markup import Markup
from .results import ToolCall
from .text import partition


@dataclass
class Parts:
    content: str = ""
    reasoning: str = ""
    calls: list[ToolCall] = field(default_factory=list)


class ReplyParser:
    """Its parts join to the same whole however the text is cut, and hold no piece of a marker.

    White space beside a marker is dropped, unless the content `is_exact`, as a constraint makes it.
    A call that does not parse, or that names none of `tools`, stays in the content.

    Each state takes what it can from the held text, and tells whether another should go on.
    """

    def __init__(
        self,
        markup: Markup,
        tools: Mapping[str, Json],
        *,
        is_reasoning: bool = False,
        is_exact: bool = False,
        write: Callable[[str], str] = str,
    ) -> None:
        """`write` gives a marker as it is written in the text."""
        reasoning, self._calls = markup
        self._tools, self._is_exact = tools, is_exact
        self._think = write(reasoning.start) if reasoning else ""
        self._end_think = write(reasoning.end + reasoning.gap * is_exact) if reasoning else ""
        self._wrappers = [*map(write, reasoning.wrappers)] if reasoning and not is_exact else []
        self._call, self._end_call = map(write, self._calls[:2]) if self._calls else ("", "")
        fields = self._calls.fields if self._calls else None
        self._quote = (write(fields.quote), fields.quote) if fields else ("", "")
        self._needs_types = fields and not fields.quote
        starts = [self._call, write(self._calls.other_start)] if self._calls else []
        self._starts = [*filter(None, starts)]
        self._markers = [*self._starts]
        self._state = self._in_reasoning if is_reasoning else self._at_start
        self._held, self._parts, self._is_last = "", Parts(), False
        self._skips_space = is_reasoning
        self._space = self._opener = ""  # what came before the call that is being read

    def add(self, text: str, is_last: bool = False) -> Parts:
        self._held, self._parts, self._is_last = self._held + text, Parts(), is_last
        while True:
            if self._skips_space:
                self._held = self._held.lstrip()
                self._skips_space = not self._held
            if not self._state():
                return self._parts

    def _at_start(self) -> bool:
        text = self._held.lstrip()
        if self._think and text.startswith(self._think):
            self._held, self._skips_space = text[len(self._think) :], True
            self._state = self._in_reasoning
        elif not self._is_last and self._think.startswith(text) and (self._think or self._calls):
            return False
        elif self._calls and self._calls.is_bare and text.startswith("{"):
            self._opener, self._state = "", self._in_call
        else:
            self._state = self._in_content
        return True

    def _in_reasoning(self) -> bool:
        text, found, _ = self._take_until([self._end_think])
        self._parts.reasoning += text
        if found:
            self._think, self._state = "", self._at_start
            self._markers += self._wrappers
            self._skips_space = not self._is_exact
        return bool(found)

    def _in_content(self) -> bool:
        text, found, space = self._take_until(self._markers)
        self._say(text)
        if found in self._starts:
            self._space = space or self._space
            self._opener, self._state = found, self._in_call
        self._skips_space |= bool(found) and found not in self._starts
        return bool(found)

    def _in_call(self) -> bool:
        assert self._calls
        closer = self._end_call or self._call
        ends = (found.start() for found in re.finditer(re.escape(closer), self._held))
        end = next(
            (x for x in ends if self._calls.whole.fullmatch(self._unwritten(self._held[:x]))), None
        )
        if end is None and not self._is_last:
            return False
        taken = len(self._held) if end is None else end + len(self._end_call)
        body, whole, self._held = self._held[:end], self._held[:taken], self._held[taken:]
        try:
            calls = [*map(self._checked, self._calls.read(self._unwritten(body)))]
        except (ValueError, RecursionError):
            calls = []
        if calls:
            self._parts.calls += calls
            self._skips_space = True
        else:
            self._say(self._opener + whole)
        self._state = self._in_content
        return True

    def _unwritten(self, text: str) -> str:
        return text.replace(*self._quote)

    def _checked(self, call: ToolCall) -> ToolCall:
        if call.name not in self._tools:
            raise ValueError("there is no such tool")
        if self._needs_types:
            call = typed(call, self._tools[call.name].get("parameters"))
        # Python reads 1e999 and half of a surrogate pair, but no client could be sent either.
        json.dumps(call.arguments, allow_nan=False, ensure_ascii=False).encode()
        return call

    def _take_until(self, markers: list[str]) -> tuple[str, str, str]:
        """The text before the first marker, that marker, and the white space between the two."""
        text, found, self._held = partition(self._held, markers)
        if not found and (self._is_last or not markers):
            text, self._held = text + self._held, ""
            return text, "", ""
        space = text[len(text.rstrip()) :]
        if not found:
            self._held = space + self._held
        return text.rstrip(), found, space

    def _say(self, text: str) -> None:
        if text:
            self._parts.content += self._space + text
            self._space = ""
