"""The options of a reply, and the check of each."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, NamedTuple, Self, TypeAlias, TypedDict, get_args

from .._errors import ArgumentError, ArgumentTypeError
from .._settings import Json
from .._text.messages import plain

_MOST_STOPS, _LONGEST_STOP = 256, 4096
_MOST_LOGPROBS = 1000
_LARGE = 1e9  # far past any use, and small enough that float32 logits cannot overflow
_CONSTRAINTS = ("json_schema", "regex", "choices", "grammar")

Check: TypeAlias = Callable[[str, Any], Any]


class PromptOptions(TypedDict, total=False):
    tools: Sequence[Mapping[str, Any]] | None
    continue_final_message: bool
    template_args: Mapping[str, Any] | None


class ReadingOptions(PromptOptions, total=False):
    cache_salt: str | None


class Options(ReadingOptions, total=False):
    """The keyword arguments of `generate`, for type checkers. `Controls` has their defaults."""

    max_tokens: int | None
    temperature: float
    top_k: int | None
    top_p: float
    min_p: float
    seed: int | None
    logit_bias: Mapping[int, float] | Mapping[str, float] | None
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    stop: str | Sequence[str] | None
    stop_tokens: Sequence[int] | None
    ignore_eos: bool
    json_schema: Mapping[str, Any] | type | None
    regex: str | None
    choices: Sequence[str] | None
    grammar: str | None
    tool_choice: str | Mapping[str, Any]
    logprobs: int | None


class ToolChoice(NamedTuple):
    mode: str = "auto"  # or "none", or "required"
    name: str | None = None  # of the one tool that is required


_AUTO = ToolChoice()


def integer(name: str, value: Any, least: int, most: float = float("inf")) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ArgumentTypeError(f"{name} must be an integer, not {value!r:.60}")
    if int(value) < least:
        raise ArgumentError(f"{name} must be at least {least}, not {value}")
    if int(value) > most:
        raise ArgumentError(f"{name} must be at most {most}, not {value}")
    return int(value)


def _at_least(least: int, most: float = float("inf")) -> Check:
    return lambda name, value: None if value is None else integer(name, value, least, most)


def _between(least: float, most: float) -> Check:
    def check(name: str, value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise ArgumentTypeError(f"{name} must be a number, not {value!r:.60}")
        if not least <= value <= most:  # type: ignore[operator]
            raise ArgumentError(f"{name} must be from {least:g} to {most:g}, not {value}")
        return float(value)

    return check


def _of_type(kind: type, described: str) -> Check:
    def check(name: str, value: Any) -> Any:
        if value is not None and not isinstance(value, kind):
            raise ArgumentTypeError(f"{name} must be {described}, not {type(value).__name__}")
        return value

    return check


_text, _mapping = _of_type(str, "a str"), _of_type(Mapping, "a dict")


def _flag(name: str, value: Any) -> bool:
    return bool(value)


def _listed(name: str, value: Any) -> list[Any]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise ArgumentTypeError(f"{name} must be a list, not {type(value).__name__}")
    return list(value)


def _stop_strings(name: str, value: Any) -> tuple[str, ...]:
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    stops = tuple(value) if is_list else () if value is None else (value,)
    if not all(isinstance(stop, str) for stop in stops):
        raise ArgumentTypeError(f"{name} must be a str or a list of them, not {value!r:.60}")
    if "" in stops:
        raise ArgumentError(f"{name} holds an empty string, which would end every reply at once")
    if len(stops) > _MOST_STOPS or any(len(stop) > _LONGEST_STOP for stop in stops):
        raise ArgumentError(
            f"{name} may hold up to {_MOST_STOPS} strings, of up to {_LONGEST_STOP} characters"
        )
    return stops


def _token_ids(name: str, value: Any) -> frozenset[int]:
    ids = [] if value is None else _listed(name, value)
    return frozenset(integer(f"each of {name}", id, 0) for id in ids)


def _biases(name: str, value: Any) -> dict[int, float]:
    """JSON has only strings as keys."""
    biases = {}
    for key, bias in (_mapping(name, value) or {}).items():
        is_digits = isinstance(key, str) and key.isdecimal() and len(key) < 10
        token = integer(f"a key of {name}", int(key) if is_digits else key, 0)
        biases[token] = _between(-100, 100)(f"{name}[{key}]", bias)
    return biases


def _choices(name: str, value: Any) -> list[str] | None:
    choices = None if value is None else _listed(name, value)
    if choices is not None and not (choices and all(isinstance(x, str) for x in choices)):
        raise ArgumentError(f"{name} must be a list of one or more str, not {value!r:.60}")
    return choices


def _schema(name: str, value: Any) -> Any:
    """A pydantic class gives its own."""
    if isinstance(value, type) and hasattr(value, "model_json_schema"):
        return value.model_json_schema()
    return _of_type(Mapping, "a dict or a pydantic class")(name, value)


def _tools(name: str, value: Any) -> list[Json] | None:
    tools = [] if value is None else plain(_listed(name, value))
    for tool in tools:
        function = tool.get("function", tool) if isinstance(tool, dict) else None
        if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
            raise ArgumentError(f"each of {name} needs a function's name, unlike {tool!r:.100}")
    return tools or None


def _tool_choice(name: str, value: Any) -> ToolChoice:
    """OpenAI's API names a tool inside two dicts, and so may name one that is called "none"."""
    function = value.get("function") if isinstance(value, Mapping) else None
    if isinstance(function, Mapping) and isinstance(function.get("name"), str):
        return ToolChoice("required", function["name"])
    choice = _text(name, value) or "auto"
    is_mode = choice in ("auto", "none", "required")
    return ToolChoice(choice) if is_mode else ToolChoice("required", choice)


@dataclass(frozen=True)
class Controls:
    """The checked options. Each is annotated with its check."""

    max_tokens: Annotated[int | None, _at_least(0)] = 256
    temperature: Annotated[float, _between(0, _LARGE)] = 0.0
    top_k: Annotated[int | None, _at_least(1)] = None
    top_p: Annotated[float, _between(0, 1)] = 1.0
    min_p: Annotated[float, _between(0, 1)] = 0.0
    seed: Annotated[int | None, _at_least(0)] = None
    logit_bias: Annotated[Mapping[int, float] | None, _biases] = None
    repetition_penalty: Annotated[float, _between(1 / _LARGE, _LARGE)] = 1.0
    presence_penalty: Annotated[float, _between(-2, 2)] = 0.0
    frequency_penalty: Annotated[float, _between(-2, 2)] = 0.0
    stop: Annotated[tuple[str, ...], _stop_strings] = ()
    stop_tokens: Annotated[frozenset[int], _token_ids] = frozenset()
    ignore_eos: Annotated[bool, _flag] = False
    json_schema: Annotated[Mapping[str, Any] | None, _schema] = None
    regex: Annotated[str | None, _text] = None
    choices: Annotated[list[str] | None, _choices] = None
    grammar: Annotated[str | None, _text] = None
    tools: Annotated[list[Json] | None, _tools] = None
    tool_choice: Annotated[ToolChoice, _tool_choice] = _AUTO
    continue_final_message: Annotated[bool, _flag] = False
    template_args: Annotated[Mapping[str, Any] | None, _mapping] = None
    logprobs: Annotated[int | None, _at_least(0, _MOST_LOGPROBS)] = None
    cache_salt: Annotated[str | None, _text] = None

    @classmethod
    def checked(cls, options: Mapping[str, Any], known: Iterable[str] = ()) -> Self:
        """`known` names the options that a method takes, if that is not all."""
        known = list(known or _CHECKS)
        if unknown := sorted(options.keys() - set(known)):
            raise ArgumentTypeError(f"{unknown[0]} is not one of the options: {', '.join(known)}")
        return cls(**{name: _CHECKS[name](name, value) for name, value in options.items()})

    def __post_init__(self) -> None:
        if len(given := self.constraints) > 1:
            raise ArgumentError(f"{given[0]} and {given[1]} cannot both constrain one reply")
        mode, name = self.tool_choice
        if self.requires_call and not (self.tools and name in (None, *self.functions)):
            raise ArgumentError(
                f"tool_choice is {name or mode!r:.60}, but the tools are {[*self.functions]}"
            )
        if given and self.requires_call:
            raise ArgumentError(f"{given[0]} cannot go with a tool_choice that requires a call")
        if self.is_constrained and (self.stop or self.ignore_eos):
            raise ArgumentError("stop and ignore_eos would make a constrained reply invalid")

    @property
    def constraints(self) -> list[str]:
        return [name for name in _CONSTRAINTS if getattr(self, name) is not None]

    @property
    def functions(self) -> dict[str, Json]:
        """The tools by name."""
        functions = [tool.get("function", tool) for tool in self.tools or []]
        return {function["name"]: function for function in functions}

    @property
    def has_calls(self) -> bool:
        return bool(self.tools) and self.tool_choice.mode != "none"

    @property
    def requires_call(self) -> bool:
        return self.tool_choice.mode == "required"

    @property
    def has_strict_calls(self) -> bool:
        """Whether calls must be valid even in a reply that is otherwise free."""
        return self.has_calls and any(each.get("strict") for each in self.functions.values())

    @property
    def is_constrained(self) -> bool:
        return self.requires_call or bool(self.constraints)

    @property
    def template_variables(self) -> Json:
        own = {"tools": self.tools, "continue_final_message": self.continue_final_message}
        return {**(self.template_args or {}), **{name: x for name, x in own.items() if x}}


_CHECKS: dict[str, Check] = {each.name: get_args(each.type)[1] for each in fields(Controls)}
