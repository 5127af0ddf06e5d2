"""Families with recurrent, sliding or shared layers: their logits, and their caches' promises."""

import json
import random

import numpy as np
import pytest

import ndview as nd
from ndview.models import Generator
from ndview.models._generation import pool, replies

from ...support import assert_same_bits
from .. import saved
from .test_speculation import eager, outcomes  # noqa: F401
from .tiny import random_tokens

pytestmark = pytest.mark.filterwarnings("ignore")

TOKENS = random_tokens(70)
ENDLESS = {"ignore_eos": True, "logprobs": 0}
each_cache = pytest.mark.parametrize("name", ["qwen3_5", "gemma4_shared"])


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    made = {name: tmp_path_factory.mktemp(name) for name in ("qwen3_5", "gemma4_shared")}
    for name, folder in made.items():
        saved.save(folder, saved.config_of(name))
    return made


def assert_agrees(folder, theirs):
    """On a prompt, and so by induction on a greedy reply."""
    torch, model = pytest.importorskip("torch"), Generator(folder)
    reply = model.generate(TOKENS, max_tokens=3, ignore_eos=True).tokens
    with torch.no_grad():
        expected = theirs(torch.tensor([TOKENS + reply])).logits[0].numpy()
    np.testing.assert_allclose(model.logits(TOKENS + reply), expected, rtol=0, atol=1e-4)
    assert reply == expected[-4:-1].argmax(-1).tolist()


@pytest.mark.parametrize("name", saved.DECODERS)
def test_a_folder_gives_the_logits_of_transformers(tmp_path, name):
    assert_agrees(tmp_path, saved.save(tmp_path, saved.config_of(name)))


@pytest.mark.parametrize(
    ("name", "model_type", "vision"),
    [
        ("gemma3", "gemma3", {"num_hidden_layers": 1, "num_attention_heads": 2}),
        ("gemma4_shared", "gemma4", {"num_hidden_layers": 1, "position_embedding_size": 4}),
        ("qwen3_5_moe", "qwen3_5_moe", {"depth": 1, "num_heads": 2, "out_hidden_size": 64}),
    ],
)
def test_the_text_model_of_a_multimodal_folder(tmp_path, name, model_type, vision):
    vision = vision | {"hidden_size": 16, "intermediate_size": 16}
    config = pytest.importorskip("transformers").AutoConfig.for_model(
        model_type, text_config=saved.config_of(name), vision_config=vision
    )
    assert_agrees(tmp_path, saved.save(tmp_path, config, "AutoModelForImageTextToText"))


def test_gemma_4_s_sizes_as_its_first_configs_state_them(tmp_path):
    theirs = saved.save(tmp_path, saved.config_of("gemma4_experts"))
    config = json.loads((tmp_path / "config.json").read_text())
    del config["per_layer_config"]
    config |= {"global_head_dim": 32, "num_global_key_value_heads": 1}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_agrees(tmp_path, theirs)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("qwen3_5", {"linear_num_key_heads": 4}),
        ("qwen3_5", {"layer_types": ["sliding_attention"] * 4}),
        ("qwen3_5", {"is_causal": False}),
        ("gemma4_shared", {"use_bidirectional_attention": "all"}),
        ("gemma4_shared", {"num_kv_shared_layers": 3}),
    ],
    ids=str,
)
def test_a_config_is_refused_by_its_key(tmp_path, name, change):
    (tmp_path / "config.json").write_text(json.dumps(saved.config_of(name).to_dict() | change))
    with pytest.raises(nd.Error, match=f"{next(iter(change))} is"):
        Generator(tmp_path)


@each_cache
def test_a_next_turn_reads_only_what_is_new(folders, name):
    model, fresh = Generator(folders[name], speculate=False), Generator(folders[name])

    def assert_resumes(prompt, least, salt):
        reply = model.generate(prompt, max_tokens=5, **ENDLESS)
        assert least <= reply.cached_tokens < len(prompt)
        assert (
            reply.logprobs
            == fresh.generate(prompt, max_tokens=5, cache_salt=salt, **ENDLESS).logprobs
        )

    prompt = random_tokens(610)
    reply = model.generate(prompt, max_tokens=300, **ENDLESS).tokens
    assert_resumes([*prompt, *reply, 5, 6], 896, "the whole reply")
    assert_resumes([*prompt[:-4], 5, *reply[-20:]], 592, "a reply with no reasoning")
    assert_resumes([*prompt[:500], 5, 6], 352, "another question")
    assert_resumes([*prompt[:100], 7, 8], 0, "another conversation")
    assert_resumes([*prompt[:100], 9], 96, "and a third with that system prompt")


@each_cache
@pytest.mark.parametrize("seed", range(2))
def test_batches_preemption_and_drafts_change_no_bit(folders, eager, monkeypatch, name, seed):  # noqa: F811
    rng, folder = random.Random(seed), folders[name]
    stems = [random_tokens(7, stem) * 6 for stem in range(3)]
    requests = [
        (
            rng.choice(stems)[: rng.randint(1, 42)] + rng.choice(stems)[: rng.randint(0, 20)],
            {"max_tokens": rng.randint(1, 40), "seed": 0, "temperature": 1.0, **ENDLESS}
            | {"logit_bias": dict.fromkeys(stems[0][:2], 9)},
        )
        for _ in range(12)
    ]
    plain = Generator(folder, speculate=False)
    salted = [(x, options | {"cache_salt": str(n)}) for n, (x, options) in enumerate(requests)]
    expected = outcomes(plain, salted, together=1) * 2
    monkeypatch.setattr(replies, "MOST_UNREAD", 8)
    draft = [None, folder][seed]
    roomy = outcomes(Generator(folder, draft=draft), requests * 2, together=3)
    drafted, accepted = np.sum([(x.drafted_tokens, x.accepted_tokens) for _, x in roomy], 0)
    assert roomy == expected and drafted > accepted > 20
    cramped = Generator(folder, draft=draft, context=112, cache_bytes=200_000)
    assert outcomes(cramped, requests * 2, together=12) == expected


@each_cache
def test_the_bits_do_not_depend_on_the_chunks(folders, name):
    model, tokens = Generator(folders[name], format="q8_0"), random_tokens(700)
    expected = model.logprobs(tokens)
    scores = [model.score(tokens[:end], [[tokens[end]]])[0] for end in (699, 300, 33)]
    assert_same_bits(np.float32(scores), expected[[698, 299, 32]])


def test_a_sliding_cache_does_not_grow_with_the_context(folders, monkeypatch):
    pools, make = [], pool.Pool.__init__
    monkeypatch.setattr(pool.Pool, "__init__", lambda x, *rest: pools.append(x) or make(x, *rest))
    folder, tokens = folders["gemma4_shared"], random_tokens(6000)
    reply = Generator(folder, context=8192).generate(tokens, max_tokens=3, **ENDLESS)
    full, sliding, _ = pools
    assert full.size == 376 and sliding.size < 200

    # A page takes 8 KB in the full layer and 4 KB in the sliding one, so both would need 4.5 MB.
    cramped = Generator(folder, context=8192, cache_bytes=3_400_000)
    assert cramped.generate(tokens, max_tokens=3, **ENDLESS) == reply
