"""A model pickles as where it came from, and a process opens it once."""

import concurrent.futures
import multiprocessing
import os
import pickle

import numpy as np
import pytest

import ndview as nd
from ndview.models import Completion, Embedder, Generator, Reranker

from ..support import ROOT, assert_same_bits, python_output
from .encoding.tiny import TEXTS, random_texts, write_model
from .generation.tiny import config_of, write_folder


def test_models_work_in_another_process_and_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "encoder", is_reranker=True)
    write_folder(tmp_path / "decoder", config_of("llama"))
    embedder, reranker = Embedder("encoder", format="q8_0"), Reranker("encoder")
    model = Generator("decoder", context=9, cache_dtype=nd.bfloat16, draft="decoder")
    monkeypatch.chdir(ROOT)
    calls = [(embedder.encode, TEXTS), (reranker.score, "one", TEXTS), (model.logits, [5, 6])]
    assert all(len(data := pickle.dumps(x)) < 1000 and b"._" not in data for x in calls)
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for method, *arguments in calls:
            assert_same_bits(pool.submit(method, *arguments).result(), method(*arguments))
        assert pool.submit(model.generate, [5]).result() == model.generate([5])


def test_a_process_opens_a_model_once_until_it_is_closed(tmp_path):
    data = pickle.dumps(Embedder(write_model(tmp_path)))  # which is dropped at once
    worker = pickle.loads(data)._worker
    assert pickle.loads(data)._worker is worker
    pickle.loads(data).close()
    assert pickle.loads(data).encode("one").any()


def test_unpickling_says_if_the_files_have_changed(tmp_path):
    early, late = Embedder(write_model(tmp_path)), Embedder(tmp_path)
    data, weights = pickle.dumps(early), tmp_path / "model.safetensors"
    os.utime(weights, (0, 0))  # as a copy on another machine would have
    assert_same_bits(pickle.loads(data).encode("one"), early.encode("one"))
    write_model(tmp_path, edit=lambda tensors: {name: -x for name, x in tensors.items()})
    for stale in data, pickle.dumps(late):
        with pytest.raises(nd.Error, match="have changed since the model was opened"):
            pickle.loads(stale)


def test_a_fingerprint_follows_what_decides_an_answer(tmp_path):
    config = config_of("llama")
    first, copy = (write_folder(tmp_path / name, config) for name in "ab")
    usual = Generator(first).fingerprint
    assert Generator(copy, speculate=False, context=320).fingerprint == usual
    others = [Generator(first, format="q8_0"), Generator(first, cache_dtype=nd.float16)]
    others += [
        Generator(first, context=99),
        Generator(write_folder(copy, config | {"rope_theta": 9})),
    ]
    assert len({usual, *(model.fingerprint for model in others)}) == 5


def test_a_stored_completion_opens():
    stored = b"cndview.models\nCompletion\n)\x81(Vtext\nVa\nVtokens\n(I5\nlVfinish_reason\nVstop\n"
    stored += b"Vprompt_tokens\nI1\nVcached_tokens\nI0\ndb."
    assert pickle.loads(stored) == Completion("a", [5], "stop", 1, 0, content="a")


def test_the_manual_s_program_embeds_a_file_with_worker_processes(tmp_path):
    pytest.importorskip("distributed")
    texts = [text or "blank" for text in random_texts(300)]
    (tmp_path / "texts.txt").write_text("\n".join(texts))
    program = (ROOT / "docs/examples/embed_with_dask.py").read_text("utf-8")
    arguments = [str(x) for x in (write_model(tmp_path), tmp_path / "texts.txt", tmp_path / "out")]
    program = program.replace('"4MB"', "2000")
    python_output(f"import sys; sys.argv[1:] = {arguments}\n{program}")
    parts = sorted((tmp_path / "out").iterdir())
    assert len(parts) > 3
    assert_same_bits(np.concatenate([*map(np.load, parts)]), Embedder(tmp_path).encode(texts))
