"""The public class of language models."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Unpack, final

import numpy as np

from .._blocks.batch import PAGE
from .._errors import ArgumentError, ArgumentTypeError
from .._loading.files import ModelFiles, ModelName
from .._loading.sources import Source, open_source
from .._model import Model
from .._text.prompts import Limit, Prompt, Prompts
from .._text.tokenizer import Tokenizer, as_list
from .cache import CachePlan, check_cache_dtype, plan_cache
from .composer import Composer
from .decoder import Decoder, check_is_decoder, load_decoder
from .drafter import Drafter
from .jobs import Reading, Scoring
from .options import Controls, Options, PromptOptions, ReadingOptions, integer
from .results import Completion
from .runner import Runner
from .sampling import Floats
from .scheduler import Scheduler
from .speculation import Speculator
from .stream import Stream


@final
class Generator(Model):
    """A language model that any number of threads and tasks may share.

    Their replies advance together in one batch, and on the CPU each is exactly what it would be
    alone. `model` is a folder, a Hugging Face name, a GGUF file, or "owner/repo/file.gguf".
    `format` quantises the matrices. `context` bounds a prompt and its reply together, and
    `cache_bytes` the keys and values of all of them. `speculate` checks guesses of several tokens
    in one step, which changes no reply on the CPU, and `draft` names a small model to guess with.

    >>> model = Generator("HuggingFaceTB/SmolLM2-135M-Instruct", format="q8_0")
    >>> model.generate([{"role": "user", "content": "What is the capital of France?"}]).text
    'The capital of France is Paris...'
    """

    def __init__(
        self,
        model: ModelName,
        *,
        format: str | None = None,
        device: str = "cpu",
        revision: str | None = None,
        context: int | None = None,
        cache_dtype: Any = None,
        cache_bytes: int | None = None,
        speculate: bool = True,
        draft: ModelName | None = None,
    ) -> None:
        cache_dtype = check_cache_dtype(cache_dtype)
        context = None if context is None else integer("context", context, 1)
        cache_bytes = None if cache_bytes is None else integer("cache_bytes", cache_bytes, 1)
        if draft is not None and not speculate:
            raise ArgumentError("a draft model is of no use with speculate=False")
        super().__init__(model, format, device, revision)
        check_is_decoder(source := open_source(self._files, context))
        self._tokenizer = tokenizer = source.tokenizer()
        templates, end_tokens = source.templates(), source.end_tokens(tokenizer)
        self._recommended = source.recommended_options()
        length = source.family.context
        draft_files = None if draft is None else ModelFiles(draft)
        small = None
        if draft_files:
            small = _load_draft(draft_files, tokenizer, length, format, self._device)
        decoder = load_decoder(source, format, self._device)
        plan = plan_cache(decoder, length, cache_dtype, cache_bytes)

        self._context = min(length, plan.full.limit * PAGE)
        self._decisive = length, self._context, plan.full.dtype.name
        reason = "the context is" if self._context == length else "cache_bytes holds"
        self._prompts = Prompts(tokenizer, templates, Limit(self._context, reason))
        self._composer = Composer(tokenizer, self._prompts, end_tokens, self._context)
        self._options |= {
            "context": context,
            "cache_dtype": None if cache_dtype is None else cache_dtype.name,
            "cache_bytes": cache_bytes,
            "speculate": bool(speculate),
            "draft": draft_files and draft_files.origin[0],
        }
        self._start(_scheduling(decoder, plan, length, speculate, small))

    @property
    def context(self) -> int:
        """The most tokens in a prompt and its reply together.

        >>> Generator("HuggingFaceTB/SmolLM2-135M-Instruct").context
        8192
        """
        return self._context

    @property
    def has_chat_template(self) -> bool:
        """Whether a prompt may be a list of messages.

        >>> model.has_chat_template
        True
        """
        return "default" in self._prompts.templates

    @property
    def recommended_options(self) -> dict[str, Any]:
        """The sampling options that the model's files state. They apply only if you pass them.

        >>> model.generate("One, two, three,", max_tokens=1, **model.recommended_options).text
        ' four'
        """
        return dict(self._recommended)

    def generate(self, prompt: Prompt, **options: Unpack[Options]) -> Completion:
        """Replies to a list of messages, or continues a str or a list of token ids.

        By default it takes the likeliest token, up to max_tokens=256. The manual lists the options.

        >>> model.generate("One, two, three,", max_tokens=3).text
        ' four, five'
        """
        reply = self._composer.reply(prompt, Controls.checked(options))
        completion: Completion = self._worker.run([reply])[0]
        return completion

    async def agenerate(self, prompt: Prompt, **options: Unpack[Options]) -> Completion:
        """`generate` for asyncio. Cancelling it ends the reply.

        The loop's executor prepares the prompt and any constraint. Waiting takes no thread.

        >>> asyncio.run(model.agenerate("One, two, three,", max_tokens=3)).text
        ' four, five'
        """
        import asyncio

        reply = await asyncio.to_thread(self._composer.reply, prompt, Controls.checked(options))
        completion: Completion = (await self._worker.arun([reply]))[0]
        return completion

    def generate_many(
        self, prompts: Iterable[Prompt], **options: Unpack[Options]
    ) -> list[Completion]:
        """What `generate` gives for each prompt, computed as one batch.

        >>> [reply.text for reply in model.generate_many(["1, 2,", "a, b,"], stop=",")]
        [' 3', ' c']
        """
        if isinstance(prompts, str | Mapping) or not isinstance(prompts, Iterable):
            raise ArgumentTypeError(f"prompts must be a list, not {type(prompts).__name__}")
        controls, replies = Controls.checked(options), []
        for index, prompt in enumerate(prompts):
            try:
                replies.append(self._composer.reply(prompt, controls))
            except (ArgumentError, ArgumentTypeError) as error:
                raise type(error)(f"prompts[{index}]: {error}") from None
        return self._worker.run(replies)

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> Stream:
        """The text of `generate`, in pieces as it is written. A bad request raises here.

        >>> list(model.stream("One, two, three,", max_tokens=3))
        [' four', ',', ' five']
        """
        reply = self._composer.reply(prompt, Controls.checked(options), streams=True)
        stream = Stream(self, reply)  # first, so that Ctrl-C drops it and cancels the reply
        self._worker.submit(reply, owner=stream)
        return stream

    def logits(self, prompt: Prompt, **options: Unpack[ReadingOptions]) -> Floats:
        """The scores of the next token after each of the prompt's, as (tokens, vocabulary).

        >>> model.logits("One, two, three,").shape
        (6, 49152)
        """
        controls = Controls.checked(options, ReadingOptions.__annotations__)
        tokens = self._prompts.encode(prompt, controls.template_variables)
        result = np.empty((len(tokens), self._tokenizer.vocabulary), np.float32)
        self._worker.run([Reading(tokens, 0, controls.cache_salt, result)])
        return result

    def logprobs(self, prompt: Prompt, **options: Unpack[ReadingOptions]) -> Floats:
        """The log-probability of each token after the first, given those before it.

        >>> model.logprobs("One, two, three,").shape
        (5,)
        """
        controls = Controls.checked(options, ReadingOptions.__annotations__)
        tokens = self._prompts.encode(prompt, controls.template_variables)
        if len(tokens) < 2:
            return np.empty(0, np.float32)
        (rows,) = self._worker.run([Scoring(tokens[:1], [tokens[1:]], controls.cache_salt)])
        logprobs: Floats = rows[0]
        return logprobs

    def score(
        self,
        prompt: Prompt,
        continuations: Iterable[str | Iterable[int]],
        **options: Unpack[ReadingOptions],
    ) -> Floats:
        """The summed log-probability of each continuation, which is text or token ids.

        A text is tokenized by itself, so one that starts a new word needs its space.

        >>> int(model.score("The capital of France is", [" Rome", " Paris"]).argmax())
        1
        """
        controls = Controls.checked(options, ReadingOptions.__annotations__)
        tokens = self._composer.tokens(prompt, controls)
        listed = as_list(continuations, "continuations are a list")
        sequels = [self._prompts.sequel(tokens, each, index) for index, each in enumerate(listed)]
        alike: dict[tuple[int, ...], list[int]] = {}
        for index, sequel in enumerate(sequels):
            if sequel:
                alike.setdefault(tuple(sequel[:-1]), []).append(index)
        salt, scores = controls.cache_salt, np.zeros(len(sequels), np.float32)
        jobs = [Scoring(tokens, [sequels[x] for x in group], salt) for group in alike.values()]
        for group, rows in zip(alike.values(), self._worker.run(jobs), strict=True):
            scores[group] = rows.sum(1, np.float64)
        return scores

    def tokenize(self, prompt: Prompt, **options: Unpack[PromptOptions]) -> list[int]:
        """The tokens that the model reads for a prompt, even if they are too many for it.

        >>> model.tokenize("One, two")
        [2705, 28, 827]
        """
        variables = Controls.checked(options, PromptOptions.__annotations__).template_variables
        return self._prompts.encode(prompt, variables, is_limited=False)

    def detokenize(self, tokens: Iterable[int]) -> str:
        """The text of tokens, special ones included.

        >>> model.detokenize([2705, 28, 827, 2])
        'One, two<|im_end|>'
        """
        return self._tokenizer.decode(self._tokenizer.checked(tokens))

    def token_bytes(self, token: int) -> bytes:
        """A token's UTF-8 within a text, which may be only part of a character.

        >>> model.token_bytes(827)
        b' two'
        """
        return self._tokenizer.join(self._tokenizer.checked([token]))

    def __repr__(self) -> str:
        return f"<Generator of {self._files.name}, context {self._context}>"


def _load_draft(
    files: ModelFiles, tokenizer: Tokenizer, context: int, format: str | None, device: str
) -> Decoder:
    """Its rounding cannot change a reply, so a folder's matrices are always quantised."""
    check_is_decoder(source := open_source(files, context))
    _check_same_tokens(source, tokenizer)
    return load_decoder(
        source, None if files.gguf else "q4_0" if format == "q4_0" else "q8_0", device
    )


def _check_same_tokens(source: Source, large: Tokenizer) -> None:
    """Models of one series may differ in their special tokens and their padding."""
    small = source.tokenizer()
    for token in range(min(small.vocabulary, large.vocabulary)):
        pieces = small.piece(token), large.piece(token)
        is_special = token in small.specials or token in large.specials
        if pieces[0] != pieces[1] and all(pieces) and not is_special:
            raise ArgumentError(
                f"the draft model {small.name} has another vocabulary: its token {token} is "
                f"{pieces[0]!r}, and not {pieces[1]!r}"
            )


def _scheduling(
    decoder: Decoder, plan: CachePlan, context: int, speculate: bool, small: Decoder | None
) -> Callable[[], Scheduler]:
    def make_scheduler() -> Scheduler:
        runner, drafter = Runner(decoder, plan, context), None
        if small:
            own = plan_cache(small, context, None, None).for_at_most(plan)
            drafter = Drafter(Runner(small, own, context), runner.costs, decoder.vocabulary)
        return Scheduler(runner, Speculator(runner.costs, drafter) if speculate else None)

    return make_scheduler
