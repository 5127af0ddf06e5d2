"""Tiny models to serve: three random ones, and one whose weights make it recite."""

import itertools
import json

import numpy as np

from ..models.encoding import tiny as encoders
from ..models.generation import tiny as decoders
from ..models.generation.templates import TEMPLATES
from ..models.generation.vocabularies import tokenizer_of

RECOMMENDED = {"temperature": 0.8, "top_k": 30}
MARKUP = '<img src="x" onerror="document.title = 1"><b>4</b>'
CALLS = [
    {"name": "add", "arguments": {"a": 1, "b": 2}},
    {"name": "note", "arguments": {"text": "é"}},
]

#: What follows a message that ends with each cue. Every piece is one token.
_SCRIPTS = {
    "Ponder!": ["<think>", "Two and two.", "</think>", "It is ", MARKUP, "</s>"],
    "Call!": [*(f"<tool_call>\n{json.dumps(call)}\n</tool_call>" for call in CALLS), "</s>"],
    "Ramble!": ["On ", "and on. ", "On "],
}


def _write_decoder(folder, config, tensors, tokenizer, template, **files):
    files |= {"tokenizer": json.loads(tokenizer.to_str())}
    files |= {"tokenizer_config": {"chat_template": template}}
    return decoders.write_folder(folder, config, tensors, **files)


def _write_reciter(folder):
    """Its layers add nothing, so its output matrix maps each token to the next of its script."""
    tokenizer = tokenizer_of("gpt-2")
    tokenizer = type(tokenizer).from_str(tokenizer.to_str())
    scripts = [[cue, *script] for cue, script in _SCRIPTS.items()]
    tokenizer.add_tokens([x for x in itertools.chain(*scripts) if not tokenizer.token_to_id(x)])
    config = decoders.config_of("llama", max_position_embeddings=1 << 16)
    tensors = decoders.tensors_of(config)
    table = tensors["model.embed_tokens.weight"]
    tensors = {name: np.full_like(x, "norm" in name) for name, x in tensors.items()}
    tensors["model.embed_tokens.weight"] = table
    for script in scripts:
        for token, following in itertools.pairwise(map(tokenizer.token_to_id, script)):
            tensors["lm_head.weight"][following] += 20 * table[token]
    template = "{# </think> <tool_call> #}{{ tools | tojson }}{{ messages[-1].content }}"
    return _write_decoder(folder, config, tensors, tokenizer, template)


def write_models(folder):
    """Their folders, by the names that they are served under."""
    config = decoders.config_of("llama", max_position_embeddings=2048)
    text = tokenizer_of("gpt-2"), TEMPLATES["qwen"]
    return {
        "chat": _write_decoder(folder / "chat", config, None, *text, generation_config=RECOMMENDED),
        "reciter": _write_reciter(folder / "reciter"),
        "embed": encoders.write_model(folder / "embed"),
        "rank": encoders.write_model(folder / "rank", is_reranker=True),
    }
