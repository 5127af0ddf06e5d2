"""The text of a reply, for tokens that the test dictates."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ndview.models._generation.text import StopFilter

from .dictation import dictate
from .tiny import VOCABULARY
from .vocabularies import tokenizer_of

each_kind = pytest.mark.parametrize("kind", ["gpt-2", "sentencepiece"])


def encode(kind, text):
    return tokenizer_of(kind).encode(text, add_special_tokens=False).ids


def reply_of(kind, prompt, tokens, **options):
    """The streamed pieces and the completion, if the model were to choose `tokens`."""
    deltas, completion = dictate(tokenizer_of(kind), prompt, tokens, **options)
    return [delta.text for delta in deltas if delta.text], completion


def continuation(kind, prompt, text, **options):
    start = encode(kind, prompt)
    return reply_of(kind, start, encode(kind, prompt + text)[len(start) :], **options)


@each_kind
def test_a_character_of_several_tokens_comes_whole(kind):
    assert continuation(kind, "x", "\U0001f600\u4f60")[0] == ["\U0001f600", "\u4f60"]


@each_kind
def test_a_reply_cut_off_inside_a_character_ends_with_a_replacement(kind):
    tokens = encode(kind, "x\u4f60\U0001f600")
    pieces, _ = reply_of(kind, tokens[:-7], tokens[-7:-3])
    assert pieces == ["\u4f60", "\ufffd"]


@pytest.mark.parametrize(
    ("data", "text"), [(b"\xe4\n", "\ufffd\n"), (b"\x80\xf0\x9f\x98\x80", "\ufffd\U0001f600")]
)
def test_a_stray_byte_costs_no_neighbour(data, text):
    tokens = [tokenizer_of("sentencepiece").token_to_id(f"<0x{byte:02X}>") for byte in data]
    assert reply_of("sentencepiece", [1], tokens)[1].text == text


@each_kind
def test_a_stop_string_may_name_a_special_token(kind):
    one, two = encode(kind, "one"), encode(kind, "two")
    tokens = [*one, 3, *two, 3, 4, *one]
    _, reply = reply_of(kind, [1], tokens, stop="<|im_end|>")
    assert (reply.text, reply.tokens, reply.finish_reason) == ("one", [*one, 3], "stop")
    _, reply = reply_of(kind, [1], tokens, stop=["<|im_end|><think>", "</s>"])
    assert (reply.text.replace(" ", ""), reply.tokens[-2:]) == ("onetwo", [3, 4])


@each_kind
def test_the_space_that_starts_a_reply_is_kept(kind):
    assert continuation(kind, "go", " ?")[1].text == " ?"
    after_special = [*encode(kind, "go"), 2, VOCABULARY - 1]
    tokens = encode(kind, "go ?")[len(after_special) - 2 :]
    assert reply_of(kind, after_special, [1, *tokens])[1].text == " ?"


@each_kind
def test_special_tokens_and_ids_past_the_vocabulary_have_no_text(kind):
    tokens = [VOCABULARY - 1, 1, *encode(kind, "one"), 2, VOCABULARY - 1, 4]
    assert reply_of(kind, [1], tokens)[1].text == "one<think>"


@settings(max_examples=50)
@given(st.lists(st.integers(0, VOCABULARY - 1), max_size=30))
def test_any_tokens_give_the_text_that_the_tokenizer_decodes(tokens):
    assert reply_of("gpt-2", [1], tokens)[1].text == tokenizer_of("gpt-2").decode(tokens)


@pytest.mark.parametrize(
    ("stop", "text", "reason"),
    [
        ("hink>t", "a<t", "stop"),  # it starts inside one token, and ends in the next
        (["ee", "hr"], "a<think>t", "stop"),
        ("three!", "a<think>three", "length"),  # what was held back is shown in the end
    ],
)
def test_no_part_of_a_stop_string_is_shown(stop, text, reason):
    _, reply = continuation("gpt-2", "x", "a<think>three", stop=stop)
    assert (reply.text, reply.finish_reason) == (text, reason)


@settings(max_examples=100)
@given(st.text("abc", max_size=20), st.lists(st.text("abc", min_size=1, max_size=4), max_size=3))
def test_the_stop_filter_cuts_at_the_first_stop_string_to_be_finished(text, stops):
    stop_filter, shown, end = StopFilter(stops), "", 0
    while end < len(text) and not stop_filter.has_stopped:
        shown, end = shown + stop_filter.add(text[end]), end + 1
    assert not any(stop in text[: end - 1] for stop in stops)
    starts = [text.find(stop) for stop in stops if stop in text[:end]]
    assert shown + stop_filter.held == text[: min(starts, default=len(text))]
    assert not stop_filter.held or any(stop.startswith(stop_filter.held) for stop in stops)
