"""A reply is the same in any batch and from any cache, and callers cannot harm each other."""

import asyncio
import gc
import os
import threading
import time
import weakref

import numpy as np
import pytest

import ndview as nd
from ndview.models import Generator
from ndview.models._generation import chunks, decoder, replies, runner, sampling, scheduler, stores
from ndview.models._generation.options import Controls

from ...support import assert_same_bits, in_threads, python_output
from . import stress
from .tiny import config_of, random_tokens, write_folder

PAGE_BYTES = 2 * 4 * 16 * 8 * 4  # layers, heads of keys and values, tokens, head_dim, float32
CONFIG = config_of("mistral", max_position_embeddings=100_000)
ENDLESS = {"max_tokens": 100_000, "ignore_eos": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("model"), CONFIG)


@pytest.fixture(scope="module")
def model(folder):
    with Generator(folder) as model:
        yield model


@pytest.fixture(autouse=True)
def streams_never_pause(monkeypatch):
    """So that an endless one that nobody reads keeps the model busy."""
    monkeypatch.setattr(replies, "MOST_UNREAD", 1 << 30)


@pytest.fixture
def steps(monkeypatch):
    """The number of sequences in each step from now on."""
    sizes, run = [], runner.Runner.run

    def counting(self, batch):
        sizes.append(len(batch))
        return run(self, batch)

    monkeypatch.setattr(runner.Runner, "run", counting)
    return sizes


def is_alone(model, steps):
    """Whether a new reply has the model to itself, once any that was cancelled has left."""
    model.generate([5], max_tokens=2, ignore_eos=True)
    start = len(steps)
    model.generate([5], max_tokens=1)
    return max(steps[start:]) == 1  # not the last, which another reply may have taken since


def worker_threads():
    return {thread for thread in threading.enumerate() if thread.name == "ndview-model"}


@pytest.mark.parametrize("format", [None, "q4_0"])
def test_threads_get_the_replies_that_they_would_alone(folder, format, steps):
    jobs = stress.random_jobs(24, CONFIG["vocab_size"], longest=150)
    model = Generator(folder, format=format)
    expected = [stress.alone(model, job) for job in jobs]
    stress.assert_threads_agree(Generator(folder, format=format), jobs, expected, threads=8)
    assert max(steps) > 1


def test_a_prompt_gets_the_same_bits_however_it_is_cut_into_steps(model):
    tokens = random_tokens(300)
    whole = model.logits(tokens)
    with model.stream([7], **ENDLESS):  # which takes one token of each step
        assert_same_bits(model.logits(tokens), whole)
        assert_same_bits(model.logits(tokens[:3]), whole[:3])


def test_more_prompts_than_a_batch_holds_come_back_in_order(model, steps):
    prompts = [[token] for token in range(3, 3 + chunks.MOST_SEQUENCES + 6)]
    many = model.generate_many(prompts, max_tokens=4, ignore_eos=True)
    assert max(steps) == chunks.MOST_SEQUENCES
    for place in 0, -1:
        assert many[place] == model.generate(prompts[place], max_tokens=4, ignore_eos=True)


def test_a_shared_prefix_is_reused_with_no_change_in_the_reply(folder):
    model, tokens = Generator(folder), random_tokens(70)
    first = model.generate(tokens, max_tokens=12, ignore_eos=True)
    assert first.cached_tokens == 0
    for prompt, cached in [
        (tokens, 64),
        (tokens[:48], 32),  # its last token must be computed, for the logits
        ([*tokens[:40], 1, *tokens[41:]], 32),
        (tokens[16:], 0),  # the same pages, but at other positions
        (tokens + first.tokens, 80),
    ]:
        reply = model.generate(prompt, max_tokens=4, ignore_eos=True)
        rows = model.logits(prompt + reply.tokens[:-1])[-4:]  # which reuses nothing
        assert (reply.cached_tokens, reply.tokens) == (cached, rows.argmax(1).tolist())


def test_only_requests_with_the_same_salt_share_a_prefix(folder):
    model, tokens = Generator(folder), random_tokens(40)
    salts = ["a", None, "b", "a", None]
    cached = [model.generate(tokens, max_tokens=1, cache_salt=x).cached_tokens for x in salts]
    assert cached == [0, 0, 0, 32, 32]


def test_prompts_that_arrive_together_compute_their_shared_start_once(model):
    stem = random_tokens(600, seed=5)
    many = model.generate_many([[*stem, token] for token in range(3, 11)], max_tokens=1)
    assert sorted(reply.cached_tokens for reply in many) == [0] + [592] * 7


def test_a_short_request_passes_long_prompts_which_still_end_in_order(model):
    stepper, controls = model._worker._make_scheduler(), Controls(max_tokens=1)
    prompts = [random_tokens(3000, seed) for seed in range(3)] + [[5, 6]]
    *long, short = (model._composer.reply(prompt, controls) for prompt in prompts)
    for reply in *long, short:
        stepper.add(reply)
        stepper.step()
    assert short.is_finished and long[0].backlog > 2000
    while not long[0].is_finished:
        stepper.step()
    assert not long[2].is_finished


def test_a_prompt_that_waits_for_room_is_not_passed_for_ever(folder):
    model, is_done = Generator(folder, cache_bytes=20 * PAGE_BYTES), threading.Event()

    def short_requests():
        while not is_done.is_set():
            model.generate([5], max_tokens=30, ignore_eos=True)

    def long_request():
        model.generate(random_tokens(310), max_tokens=1)
        is_done.set()

    in_threads(*[short_requests] * 4, long_request)
    assert is_done.is_set()


def test_an_unread_stream_pauses_and_gives_up_its_place_and_pages(folder, model, monkeypatch):
    monkeypatch.setattr(replies, "MOST_UNREAD", 20)
    monkeypatch.setattr(scheduler, "MOST_SEQUENCES", 1)
    options = {"max_tokens": 120, "ignore_eos": True, "temperature": 1.0, "seed": 1}
    cramped = Generator(folder, cache_bytes=8 * PAGE_BYTES, speculate=False)
    unread = cramped.stream([5], **options)
    assert len(cramped.generate([6], **options).tokens) == 120
    assert unread._request.written == 20
    assert [x.token for x in unread.deltas()] == model.generate([5], **options).tokens


def test_streams_that_end_while_they_wait_are_freed_at_once(model, monkeypatch):
    monkeypatch.setattr(scheduler, "MOST_SEQUENCES", 1)
    with model.stream([5], **ENDLESS):
        first, closed, dropped = (model.stream([5], **ENDLESS) for _ in range(3))
        requests = [weakref.ref(stream._request) for stream in (closed, dropped)]
        closed.close()
        del dropped
        deadline = time.monotonic() + 10
        while any(request() for request in requests):
            assert time.monotonic() < deadline and not first._request.written
            time.sleep(0.001)


def test_a_thousand_tasks_get_their_solo_replies_and_take_no_thread_each(folder, model):
    jobs = stress.random_jobs(50, CONFIG["vocab_size"], longest=30, most_tokens=6)
    expected = [model.generate(prompt, **options).tokens for prompt, options in jobs]
    before, most = threading.active_count(), []

    async def request(number):
        prompt, options = jobs[number % len(jobs)]
        if number % 2:
            tokens = (await model.agenerate(prompt, **options)).tokens
        else:
            async with model.stream(prompt, **options) as stream:
                tokens = [delta.token async for delta in stream.adeltas()]
        most.append(threading.active_count())
        return tokens

    async def main():
        return await asyncio.gather(*map(request, range(1000)))

    assert asyncio.run(main()) == expected * 20 and max(most) - before < 40


def test_cancelling_a_task_ends_its_reply(model, steps):
    async def read():
        async for _ in stream:
            pass

    async def main():
        for call in model.agenerate([5], **ENDLESS), read():
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(call, 0.05)

    stream = model.stream([6], **ENDLESS)
    asyncio.run(main())
    assert is_alone(model, steps) and stream.completion is None


def test_requests_take_turns_at_a_small_cache(folder, model, steps):
    prompts = [random_tokens(10 + 3 * seed, seed) for seed in range(6)]
    options = {"max_tokens": 50, "ignore_eos": True, "temperature": 1.0, "seed": 1}
    cramped = Generator(folder, cache_bytes=6 * PAGE_BYTES).generate_many(prompts, **options)
    assert 1 < max(steps) < len(prompts)
    assert [x.tokens for x in cramped] == [model.generate(x, **options).tokens for x in prompts]


def test_the_cache_keeps_its_contents_as_it_grows(folder, model, monkeypatch):
    monkeypatch.setattr(stores, "_FIRST_HOST_BYTES", PAGE_BYTES)
    options = {"max_tokens": 70, "ignore_eos": True}
    assert Generator(folder).generate([9], **options) == model.generate([9], **options)


def test_a_cache_that_cannot_grow_is_full_and_refuses_only_what_can_never_fit(
    folder, model, monkeypatch
):
    def allocate(self, pages, allocate=stores.Store._allocate):
        return allocate(self, pages if pages <= 4 or not self._plan.shapes else 1 << 40)

    prompts, options = [random_tokens(20, seed) for seed in range(4)], {"max_tokens": 30}
    expected = [reply.tokens for reply in model.generate_many(prompts, **options)]
    monkeypatch.setattr(stores, "_FIRST_HOST_BYTES", PAGE_BYTES)
    monkeypatch.setattr(stores.Store, "_allocate", allocate)
    cramped = Generator(folder)
    under_way = cramped.stream(prompts[0], **options)
    with pytest.raises(MemoryError):
        cramped.generate(random_tokens(100))
    assert list(under_way) == [] and under_way.completion.tokens == expected[0]
    assert [reply.tokens for reply in cramped.generate_many(prompts, **options)] == expected


@pytest.mark.parametrize("limit", [{"context": 32}, {"cache_bytes": 2 * PAGE_BYTES + 9}], ids=str)
def test_a_reply_ends_at_the_context_and_a_longer_prompt_is_refused(folder, limit):
    model = Generator(folder, **limit)
    for length in 29, 32:
        reply = model.generate(random_tokens(length), ignore_eos=True)
        assert (len(reply.tokens), reply.finish_reason) == (32 - length, "length")
    for call in model.generate, model.stream, model.logits:
        with pytest.raises(ValueError, match=rf"has 33 tokens, but .*{next(iter(limit))}.* 32"):
            call(random_tokens(33))


def test_no_max_tokens_runs_to_the_context_and_a_long_prompt_is_named_by_its_index(folder):
    model = Generator(folder, context=300)
    assert len(model.generate([5], max_tokens=None, ignore_eos=True).tokens) == 299
    with pytest.raises(ValueError, match=r"prompts\[1\]: the prompt has 301 tokens"):
        model.generate_many([[5], random_tokens(301)])


def test_a_short_reply_fits_under_a_limit_on_address_space(folder):
    program = f"""
        import re, resource
        from ndview.models import Generator
        model = Generator({str(folder)!r})
        used = int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1])
        resource.setrlimit(resource.RLIMIT_AS, [1024 * used + (800 << 20)] * 2)
        print(len(model.generate([5], max_tokens=3, ignore_eos=True).tokens))
    """
    assert python_output(program) == "3"


def test_a_stream_that_is_closed_or_dropped_frees_its_place(model, steps):
    closed, dropped = model.stream([5], **ENDLESS), model.stream([6], **ENDLESS)
    closed.close()
    assert not is_alone(model, steps)
    del dropped
    assert is_alone(model, steps) and list(closed) == [] and closed.completion is None


def test_closing_a_stream_wakes_its_reader_wherever_it_is_in_the_queue(model, monkeypatch):
    monkeypatch.setattr(scheduler, "MOST_SEQUENCES", 1)
    streams = [model.stream([5], **ENDLESS) for _ in range(3)]
    threading.Timer(0.01, streams[-1].close).start()
    assert list(streams[-1]) == [] and not streams[0]._request.is_finished


def test_a_stream_keeps_its_generator_alive_and_no_longer(folder):
    before, model = worker_threads(), Generator(folder)
    stream, reference = model.stream([5], max_tokens=20, ignore_eos=True), weakref.ref(model)
    (thread,) = worker_threads() - before
    del model
    assert list(stream) == [] and len(stream.completion.tokens) == 20
    del stream
    thread.join(10)
    assert reference() is None and not thread.is_alive()


def test_an_error_in_one_reply_leaves_the_others_running(model, monkeypatch):
    options = {"max_tokens": 30, "ignore_eos": True}
    expected = model.generate([5], **options)
    monkeypatch.setattr(sampling.Sampler, "_sample", lambda *arguments: 1 / 0)
    healthy = model.stream([5], **options)
    with pytest.raises(ZeroDivisionError):
        model.generate([5], temperature=1.0)
    assert list(healthy) == [] and healthy.completion == expected


@pytest.mark.parametrize("method", ["__init__", "run"])
def test_the_model_outlives_a_failure_of_its_worker(folder, monkeypatch, method):
    def fail(*arguments):
        raise MemoryError("out of memory")

    model = Generator(folder)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(runner.Runner, method, fail)
        model.generate([5])
    assert len(model.generate([5], max_tokens=2, ignore_eos=True).tokens) == 2


def test_closing_ends_the_replies_that_are_under_way(folder):
    model = Generator(folder)
    stream = model.stream([5], **ENDLESS)

    def read():
        with pytest.raises(nd.Error, match="is closed"):
            list(stream)

    in_threads(read, model.close)
    model.close()
    with pytest.raises(ValueError, match="is closed"):
        model.generate([5])


def test_closing_from_the_model_s_own_thread_does_not_wait_for_itself(folder, monkeypatch):
    model = Generator(folder)
    monkeypatch.setattr(sampling.Sampler, "choose", lambda *arguments: model.close() or 5)
    with pytest.raises(nd.Error, match="is closed"):
        model.generate([5])


def test_closing_frees_the_weights_at_once(folder):
    def decoders():
        return [each for each in gc.get_objects() if type(each) is decoder.Decoder]

    others = decoders()  # held, so that no dropped model's thread frees one meanwhile
    model = Generator(folder)
    model.generate([5, 6], max_tokens=2)
    gc.collect()
    assert len(decoders()) == len(others) + 1
    model.close()
    assert len(decoders()) == len(others)


def test_an_idle_model_s_thread_sleeps(folder):
    before, model = worker_threads(), Generator(folder)
    model.generate([5], max_tokens=2)
    (thread,) = worker_threads() - before
    clock = time.pthread_getcpuclockid(thread.ident)
    time.sleep(0.05)
    used = time.clock_gettime(clock)
    time.sleep(0.15)
    assert time.clock_gettime(clock) - used < 0.01


def test_ctrl_c_at_random_moments_harms_no_other_caller(model, steps):
    jobs = stress.random_jobs(4, CONFIG["vocab_size"], longest=40)
    expected = [stress.alone(model, job) for job in jobs]
    stress.assert_interrupts_are_harmless(model, jobs, expected, count=100, within=0.003)
    gc.collect()
    assert is_alone(model, steps)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_generates_while_the_parent_goes_on(model):
    options = {"max_tokens": 5, "ignore_eos": True}
    expected = model.generate([5], **options)
    with model.stream([6], **ENDLESS) as under_way:
        if (child := os.fork()) == 0:
            status = 1
            try:
                with pytest.raises(nd.Error, match="begun before a fork"):
                    next(under_way)
                status = model.generate([5], **options) != expected
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0 and model.generate([5], **options) == expected


def test_a_program_may_end_in_the_middle_of_a_reply(folder):
    program = f"""
        from ndview.models import Generator
        model = Generator({str(folder)!r})
        stream = model.stream([5], **{ENDLESS})
        print(model.logits([5]).shape)
    """
    assert python_output(program) == "(1, 400)"


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ([], {}, "the prompt is empty"),
        ([5, 400], {}, "token 400 is outside a vocabulary of 400"),
        ([-1], {}, "token -1 is outside"),
        (["one", "two"], {}, "token ids must be integers"),
        ({"role": "user"}, {}, "a prompt is a str, .*, not dict"),
        (b"one", {}, "not bytes"),
        ([5], {"max_new_tokens": 5}, "max_new_tokens is not one of the options: max_tokens"),
        ([5], {"max_tokens": -1}, "max_tokens must be at least 0"),
        ([5], {"temperature": np.nan}, "temperature must be from 0"),
        ([5], {"top_p": 90}, "top_p must be from 0 to 1"),
        ([5], {"top_k": 0.5}, "top_k must be an integer"),
        ([5], {"repetition_penalty": 0}, "repetition_penalty must be from"),
        ([5], {"seed": -1}, "seed must be at least 0"),  # llama.cpp's way to ask for none
        ([5], {"stop": [2]}, "stop must be a str"),
        ([5], {"stop": ""}, "stop holds an empty string"),
        ([5], {"stop": ["a"] * 100_000}, "up to 256 strings"),
        ([5], {"stop_tokens": [400]}, "token 400 is outside"),
        ([5], {"logit_bias": {400: 1}}, "token 400 is outside"),
        ([5], {"logit_bias": {"a": 1}}, "a key of logit_bias must be an integer"),
        ([5], {"logit_bias": {5: 101}}, r"logit_bias\[5\] must be from -100 to 100"),
        ([5], {"presence_penalty": 3}, "presence_penalty must be from -2 to 2"),
        ([5], {"logprobs": True}, "logprobs must be an integer"),
        ([5], {"cache_salt": 5}, "cache_salt must be a str"),
        ([5], {"continue_final_message": True}, "need a list of messages"),
    ],
)
def test_a_bad_request_is_refused_at_the_call(model, prompt, options, cause):
    with pytest.raises(nd.Error, match=cause):
        model.stream(prompt, **options)


@pytest.mark.parametrize(
    "option", [{"format": "q4_k"}, {"context": 0}, {"cache_dtype": "int32"}, {"cache_bytes": 100}]
)
def test_a_bad_argument_of_the_constructor_is_named(folder, option):
    with pytest.raises(nd.Error, match=next(iter(option))):
        Generator(folder, **option)


def test_an_empty_list_gives_an_empty_result(model):
    assert model.generate_many([]) == [] and model.logits([]).shape == (0, 400)
    with pytest.raises(TypeError, match="prompts must be a list, not str"):
        model.generate_many("one")
