"""Small chat templates that write reasoning and calls as each family does."""

import functools

from .vocabularies import tokenizer_of

USER = {"role": "user", "content": "one"}
NUMBERS = {"properties": {x: {"type": "integer", "minimum": 0, "maximum": 99} for x in "ab"}}
TEXT = {"properties": {"text": {"type": "string", "maxLength": 9}}}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": parameters}}
    for name, schema in [("add", NUMBERS), ("note", TEXT)]
    for parameters in [
        schema | {"required": [*schema["properties"]], "additionalProperties": False}
    ]
]

_OBJECT = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}'
_CALLS = {
    "qwen": f"{{# </think> #}}<tool_call>\n{_OBJECT}{{{{ '\n' }}}}</tool_call>",
    "llama": '{# "parameters": dictionary of argument name #}'
    + _OBJECT.replace('"arguments"', '"parameters"'),
    "mistral": f"[TOOL_CALLS][{_OBJECT}]",
    "mistral-ids": "[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}",
    "ministral": "{# [/THINK] #}[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}",
    "granite": f"{{# <think></think> <response></response> #}}<|tool_call|>[{_OBJECT}]",
    "qwen3.5": "{# </think> #}{{ '<tool_call>\\n<function=' + f.name + '>\\n' }}"
    "{% for key, x in f.arguments | items %}<parameter={{ key }}>\n{{ x }}\n</parameter>\n"
    "{% endfor %}</function>\n</tool_call>",
    "gemma4": "{# <channel|> #}<|tool_call>call:{{ f.name + '{' }}"
    '{% for key, x in f.arguments | items %}{{ key }}:<|"|>{{ x }}<|"|>{% endfor %}}<tool_call|>',
}
TEMPLATES = {
    family: "{{ tools | tojson }}{% for m in messages %}<s>{{ m.content }}"
    f"{{% for c in m.tool_calls %}}{{% set f = c.function %}}{call}{{% endfor %}}</s>"
    "{% endfor %}{% if add_generation_prompt %}<s>{{ opening }}{% endif %}"
    for family, call in _CALLS.items()
}


@functools.cache
def tokenizer_with_markers(kind):
    """With no space before each run of text, which a model's own tokens would not have."""
    backend = tokenizer_of("gemma" if kind == "sentencepiece" else kind)
    backend = type(backend).from_str(backend.to_str())
    special = "[TOOL_CALLS] [CALL_ID] [ARGS] [THINK] [/THINK] <|tool_call|> <|python_tag|>"
    backend.add_special_tokens(special.split())
    backend.add_special_tokens(
        ["<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"]
    )
    return backend
