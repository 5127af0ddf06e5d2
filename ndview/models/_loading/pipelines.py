"""The steps around a BPE vocabulary, which cut a text into words and join tokens again."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._extras import require

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_QWEN2 = _LLAMA3.replace("{1,3}", "")
_QWEN35 = _QWEN2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_ENDING = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_O200K = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+{_ENDING}"
    rf"|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*{_ENDING}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_CJK = "[\u0800-\u9fa5\uac00-\ud7ff]+"
#: The letters that have a case, less lower-case Georgian and the mathematical alphabets.
_CASED = r"\s?[\p{Lu}\p{Ll}\p{Lt}&&[^" + "\u10c7-\u10ff\u2d00-\u2d2d\U0001d400-\U0001d7ff]]+"
_PUNCTUATION = "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+"


class ByteLevel(NamedTuple):
    """What sets one byte-level BPE apart from another, besides its tokens and merges."""

    cuts: tuple[str, ...]  # each pattern cuts the pieces that those before it have left
    normalises: bool = False  # to NFC
    ignores_merges: bool = False  # for a word that is a token already
    adds_bos: bool = False  # unless the file says


_RULES = {
    "gpt-2 phi-2": ByteLevel((_GPT2,)),
    "smollm starcoder refact": ByteLevel((r"\p{N}", _GPT2)),
    "llama-bpe llama3 llama-v3 falcon3": ByteLevel((_LLAMA3,), ignores_merges=True, adds_bos=True),
    "dbrx smaug-bpe": ByteLevel((_LLAMA3,)),
    "qwen2 deepseek-r1-qwen": ByteLevel((_QWEN2,), normalises=True),
    "qwen35": ByteLevel((_QWEN35,), normalises=True),
    "megrez": ByteLevel((_QWEN2,)),
    "tekken pixtral": ByteLevel((_TEKKEN,), ignores_merges=True, adds_bos=True),
    "gpt-4o": ByteLevel((_O200K,), ignores_merges=True),
    "deepseek-coder": ByteLevel((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, r"\p{N}")),
    "deepseek-llm": ByteLevel((r"[\r\n]", _CASED, _PUNCTUATION, r"\s+$", _CJK, r"\p{N}+")),
}
#: By the value of tokenizer.ggml.pre.
BYTE_LEVEL = {name: rules for names, rules in _RULES.items() for name in names.split()}


def use_byte_level(backend: Any, rules: ByteLevel, adds_space: bool = False) -> None:
    library = require("tokenizers")
    cutting, is_gpt2 = library.pre_tokenizers, rules.cuts[-1] == _GPT2  # which is built in
    cuts = rules.cuts[:-1] if is_gpt2 else rules.cuts
    steps = [cutting.Split(library.Regex(pattern), "isolated") for pattern in cuts]
    as_bytes = cutting.ByteLevel(add_prefix_space=adds_space, use_regex=is_gpt2)
    backend.normalizer = library.normalizers.NFC() if rules.normalises else None
    backend.pre_tokenizer = cutting.Sequence([*steps, as_bytes])
    backend.model.ignore_merges = rules.ignores_merges
    backend.decoder = library.decoders.ByteLevel()


def use_sentencepiece_decoder(backend: Any, adds_space: bool) -> None:
    """SentencePiece writes a space as "▁", and a character that it has no token for as bytes."""
    decoders = require("tokenizers").decoders
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.model.byte_fallback = backend.model.fuse_unk = True
    backend.decoder = decoders.Sequence(steps + [decoders.Strip(" ", left=1)] * adds_space)
