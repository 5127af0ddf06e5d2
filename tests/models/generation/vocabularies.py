"""Small tokenizers of each kind, built as their publishers build them, and their GGUF keys."""

import collections
import functools
import itertools
import json

import pytest

TEXTS = [
    "good morning, it's 12345 o'clock. WE'RE  inHere\n\n\tnow ",
    " one two three one two",
    "one</s> two<s><think>three </think>",
    "cafe\u0301 caf\u00e9 \U0001f600 \u4f60\u597d",
    "",
]
_BYTE_LEVEL_KINDS = ["gpt-2", "smollm", "llama-bpe", "qwen2", "tekken", "gpt-4o"]
KINDS = [*_BYTE_LEVEL_KINDS, "sentencepiece", "gemma"]

_SPECIAL, _USER_DEFINED = ["<unk>", "<s>", "</s>", "<|im_end|>"], ["<think>", "</think>"]
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s| ?[^\s\p{L}\p{N}]+[\r\n]*|"
    r"\s*[\r\n]+|\s+(?!\S)|\s+"
)

_CASED_WORDS = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|"
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_O200K_WORDS = _CASED_WORDS.replace(r"\p{N}| ?", r"\p{N}{1,3}| ?")
for _end in (r"\p{M}]+|", r"\p{M}]*|"):
    _O200K_WORDS = _O200K_WORDS.replace(_end, f"{_end[:-1]}(?i:'s|'t|'re|'ve|'m|'ll|'d)?|")
_LIKE_LLAMA3 = ["llama-bpe", "tekken"]


def _learn_merges(text, count=70):
    """Across the gaps between words too, so that a wrong pre-tokenizer gives other tokens."""
    symbols, merges = list(text), []
    while len(merges) < count and len(symbols) > 1:
        pairs = collections.Counter(itertools.pairwise(symbols))
        merges.append(best := min(pairs, key=lambda x: (-pairs[x], len(x[0] + x[1]))))
        joined = []
        for symbol in symbols:
            if joined and (joined[-1], symbol) == best:
                joined[-1] += symbol
            else:
                joined.append(symbol)
        symbols = joined
    return merges


def _bpe(alphabet, text, **options):
    from tokenizers import Tokenizer, models

    merges = _learn_merges(text)
    tokens = dict.fromkeys([*_SPECIAL, *_USER_DEFINED, *alphabet, *map("".join, merges)])
    return Tokenizer(models.BPE({x: id for id, x in enumerate(tokens)}, merges, **options))


def _byte_level(kind):
    from tokenizers import Regex, decoders, normalizers
    from tokenizers.pre_tokenizers import ByteLevel, Digits, Sequence, Split

    as_bytes = ByteLevel(add_prefix_space=False, use_regex=False)
    text = as_bytes.pre_tokenize_str(TEXTS[0] + TEXTS[1])[0][0]
    ignores_merges = kind in (*_LIKE_LLAMA3, "gpt-4o")
    tokenizer = _bpe(sorted(ByteLevel.alphabet()), text, ignore_merges=ignores_merges)
    steps = {
        "gpt-2": [ByteLevel(add_prefix_space=False)],
        "smollm": [Digits(individual_digits=True), ByteLevel(add_prefix_space=False)],
        "llama-bpe": [Split(Regex(_WORDS % "{1,3}"), "isolated"), as_bytes],
        "qwen2": [Split(Regex(_WORDS % ""), "isolated"), as_bytes],
        "gpt-4o": [Split(Regex(_O200K_WORDS), "isolated"), as_bytes],
        "tekken": [Split(Regex(_CASED_WORDS), "isolated"), as_bytes],
    }
    tokenizer.pre_tokenizer, tokenizer.decoder = Sequence(steps[kind]), decoders.ByteLevel()
    if kind == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    return tokenizer


def _sentencepiece(adds_space):
    from tokenizers import decoders, normalizers

    text = (TEXTS[0] + TEXTS[1]).replace(" ", "▁")
    alphabet = [f"<0x{byte:02X}>" for byte in range(256)] + sorted(set(text))
    tokenizer = _bpe(alphabet, text, unk_token="<unk>", byte_fallback=True)
    before = [normalizers.Prepend("▁")] * adds_space + [normalizers.Replace(" ", "▁")]
    after = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.normalizer = normalizers.Sequence(before)
    tokenizer.decoder = decoders.Sequence(after + [decoders.Strip(" ", 1, 0)] * adds_space)
    return tokenizer


@functools.cache
def tokenizer_of(kind):
    tokenizers = pytest.importorskip("tokenizers")
    is_byte_level = kind in _BYTE_LEVEL_KINDS
    tokenizer = _byte_level(kind) if is_byte_level else _sentencepiece(kind == "sentencepiece")
    tokenizer.add_special_tokens(_SPECIAL)
    tokenizer.add_tokens([tokenizers.AddedToken(x, normalized=False) for x in _USER_DEFINED])
    if kind in _LIKE_LLAMA3 or not is_byte_level:
        framing = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
        tokenizer.post_processor = framing
    return tokenizer


def tokenizer_json(kind):
    return json.loads(tokenizer_of(kind).to_str())


def gguf_keys(kind, size=0):
    """With unused tokens up to `size`, as a converter pads a vocabulary to the model's."""
    model = tokenizer_json(kind)["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    types = [2, 3, 3, 3, 4, 4] + [6 if token.startswith("<0x") else 1 for token in tokens[6:]]
    types += [5] * (size - len(tokens))
    tokens += [f"[PAD{id}]" for id in range(len(tokens), size)]
    keys = {"tokens": tokens, "token_type": types}
    keys |= {"unknown_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    if kind in _BYTE_LEVEL_KINDS:
        keys |= {"model": "gpt2", "pre": kind, "merges": list(map(" ".join, model["merges"]))}
    else:
        keys |= {"model": "llama", "scores": [-float(id) for id in range(len(tokens))]}
        keys |= {"add_space_prefix": False} if kind == "gemma" else {}
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
