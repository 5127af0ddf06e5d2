"""Replies whose tokens a test dictates, with no model."""

import numpy as np

from ndview.models._generation.composer import Composer
from ndview.models._generation.options import Controls
from ndview.models._generation.replies import extend_replies
from ndview.models._generation.results import Delta
from ndview.models._text.prompts import Limit, Prompts
from ndview.models._text.tokenizer import Tokenizer

from .tiny import VOCABULARY


def composer_of(backend, template=None, end_tokens=(), named=None):
    size = max(VOCABULARY, backend.get_vocab_size())
    tokenizer = Tokenizer("tiny", type(backend).from_str(backend.to_str()), size, named or {})
    templates = {"default": template} if template else {}
    prompts = Prompts(tokenizer, templates, Limit(100_000, "the context is"))
    return Composer(tokenizer, prompts, set(end_tokens), 100_000)


def run(composer, prompt, logits_at, **options):
    """The deltas and the completion. `logits_at(n, size)` gives the row of the reply's token n."""
    reply = composer.reply(prompt, Controls.checked(options), streams=True)
    while not reply.is_finished:
        row = logits_at(reply.written, composer._tokenizer.vocabulary)
        extend_replies([(reply, 0)], np.float32(row).reshape(1, -1))
    deltas = []
    while isinstance(event := reply.receive(), Delta):
        deltas.append(event)
    for part in "text", "content", "reasoning":
        assert "".join(getattr(delta, part) for delta in deltas) == getattr(event, part)
    return deltas, event


def dictate(source, prompt, tokens, **options):
    """`source` is a composer, or a tokenizer of the `tokenizers` package."""
    composer = source if isinstance(source, Composer) else composer_of(source)
    options = {"max_tokens": len(tokens)} | options
    return run(composer, prompt, lambda n, size: np.eye(1, size, tokens[n]), **options)
