"""`Generator`, and the `Stream` that it gives."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, Unpack, final

from .._checkpoint import check_format, resolve_device
from .._errors import ArgumentError, ArgumentTypeError
from .._files import ModelName
from .cache import check_cache_dtype, plan_cache
from .loading import load_model
from .options import Options, Settings, integer
from .pages import PAGE
from .requests import Completion, LogitsRequest, ReplyRequest, Request
from .runner import Runner
from .sampling import Floats
from .scheduler import Scheduler
from .tokenizer import Prompt
from .worker import Worker


@final
class Generator:
    """A language model that any number of threads may share.

    Their replies advance together in one batch, and on the CPU each is exactly what it would be
    alone. `model` is a folder, a Hugging Face name, a GGUF file, or "owner/repo/file.gguf".
    `format` quantises the matrices. `context` bounds a prompt and its reply together, and
    `cache_bytes` the keys and values of all of them.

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
    ) -> None:
        check_format(format)
        device, cache_dtype = resolve_device(device), check_cache_dtype(cache_dtype)
        context = None if context is None else integer("context", context, 1)
        cache_bytes = None if cache_bytes is None else integer("cache_bytes", cache_bytes, 1)
        decoder, self._tokenizer, length = load_model(model, revision, format, device, context)
        plan = plan_cache(decoder, length, cache_dtype, cache_bytes)
        self._context = min(length, plan.limit * PAGE)
        self._limited_by = "the context is" if self._context == length else "cache_bytes holds"
        self._worker = Worker(lambda: Scheduler(Runner(decoder, plan, length), plan))
        weakref.finalize(self, self._worker.stop).atexit = False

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
        return "default" in self._tokenizer.templates

    def generate(self, prompt: Prompt, **options: Unpack[Options]) -> Completion:
        """Replies to a list of messages, or continues a str or a list of token ids.

        The options are max_tokens=256, temperature=0.0, top_k=None, top_p=1.0, min_p=0.0,
        repetition_penalty=1.0, seed=None, stop=(), ignore_eos=False and template_args=None.

        >>> model.generate("One, two, three,", max_tokens=3).text
        ' four, five'
        """
        return self.generate_many([prompt], **options)[0]

    def generate_many(
        self, prompts: Iterable[Prompt], **options: Unpack[Options]
    ) -> list[Completion]:
        """What `generate` gives for each prompt, computed as one batch.

        >>> [reply.text for reply in model.generate_many(["1, 2,", "a, b,"], stop=",")]
        [' 3', ' c']
        """
        if isinstance(prompts, str | Mapping) or not isinstance(prompts, Iterable):
            raise ArgumentTypeError(f"prompts must be a list, not {type(prompts).__name__}")
        settings = Settings.checked(options)
        return self._run([self._reply(prompt, settings, streams=False) for prompt in prompts])

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> Stream:
        """The text of `generate`, in pieces as it is written.

        >>> list(model.stream("One, two, three,", max_tokens=3))
        [' four', ',', ' five']
        """
        request = self._reply(prompt, Settings.checked(options), streams=True)
        stream = Stream(self, request)  # first, so that Ctrl-C drops it and cancels the request
        self._worker.submit(request)
        return stream

    def logits(self, prompt: Prompt) -> Floats:
        """The scores of the next token after each of the prompt's, as (tokens, vocabulary).

        >>> model.logits("One, two, three,").shape
        (6, 49152)
        """
        tokens = self._fitting(self.tokenize(prompt))
        logits: Floats = self._run([LogitsRequest(tokens, self._tokenizer.vocabulary)])[0]
        return logits

    def tokenize(self, prompt: Prompt) -> list[int]:
        """The tokens that the model reads for a prompt.

        >>> model.tokenize("One, two")
        [2705, 28, 827]
        """
        return self._tokenizer.encode(prompt)

    def detokenize(self, tokens: Iterable[int]) -> str:
        """The text of tokens, special ones included.

        >>> model.detokenize([2705, 28, 827, 2])
        'One, two<|im_end|>'
        """
        return self._tokenizer.decode(self._tokenizer.checked(tokens), skip_special_tokens=False)

    def close(self) -> None:
        """Frees the weights and the cache. Replies that are under way raise, as later ones do.

        >>> with Generator("HuggingFaceTB/SmolLM2-135M-Instruct") as closing:
        ...     closing.generate("One, two, three,", max_tokens=1).text
        ' four'
        """
        self._worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Generator of {self._tokenizer.model_name}, context {self._context}>"

    def _reply(self, prompt: Prompt, settings: Settings, streams: bool) -> ReplyRequest:
        tokens = self._fitting(self._tokenizer.encode(prompt, settings.template_args))
        if not tokens:
            raise ArgumentError("the prompt is empty, so there is nothing to continue")
        return ReplyRequest(tokens, settings, self._tokenizer, self._context, streams)

    def _fitting(self, tokens: list[int]) -> list[int]:
        if len(tokens) > self._context:
            raise ArgumentError(
                f"the prompt has {len(tokens)} tokens, but {self._limited_by} {self._context}"
            )
        return tokens

    def _run(self, requests: Sequence[Request]) -> list[Any]:
        try:
            for request in requests:
                self._worker.submit(request)
            return [request.receive() for request in requests]
        finally:  # after an error or Ctrl-C, nobody is left to want the rest
            for request in requests:
                request.cancel()


@final
class Stream:
    """An iterator over the pieces of a reply. Closing or dropping it ends the reply.

    `completion` is None until the last piece has been read.

    >>> with model.stream("One, two, three,", max_tokens=3) as stream:
    ...     "".join(stream), stream.completion.finish_reason
    (' four, five', 'length')
    """

    completion: Completion | None = None

    def __init__(self, generator: Generator, request: Request) -> None:
        self._request = request
        self._generator = generator  # which stops its worker when it is dropped
        request.cancel_when_dropped(self)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        try:
            answer = self._request.receive()
            if isinstance(answer, str):
                return answer
            self.completion = self.completion or answer
            raise StopIteration
        except BaseException:  # as with a Python generator, any exception is the end
            self.close()
            raise

    def close(self) -> None:
        """Ends the reply, and frees its place in the batch.

        >>> stream = model.stream("Once upon a time")
        >>> stream.close()
        >>> list(stream)
        []
        """
        self._request.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
