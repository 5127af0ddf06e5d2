"""Mixed requests from many threads, for the tiny models here and the real ones in ../real."""

import functools
import itertools
import os
import random
import signal
import threading
import time

import pytest

from ...alarm import Alarm
from ...support import in_threads


def random_jobs(count, vocabulary, longest, most_tokens=20, seed=0):
    """Prompts of mixed lengths that often begin alike, each with its options."""
    rng = random.Random(seed)
    stems = [rng.choices(range(3, vocabulary), k=longest) for _ in range(3)]
    jobs = []
    for number in range(count):
        ending = rng.choices(range(3, vocabulary), k=rng.randint(1, 20))
        options = {"max_tokens": rng.randint(1, most_tokens), "seed": number}
        options |= rng.choice([{}, {"temperature": 1.0}, {"temperature": 0.8, "top_p": 0.9}])
        options |= rng.choice([{}, {"repetition_penalty": 1.3, "top_k": 20}])
        jobs.append((rng.choice(stems)[: rng.randrange(longest)] + ending, options))
    return jobs


def _essence(reply):
    return reply.text, reply.tokens, reply.finish_reason


def alone(model, job):
    return _essence(model.generate(job[0], **job[1]))


def streamed(model, job):
    stream = model.stream(job[0], **job[1])
    assert "".join(stream) == stream.completion.text
    return _essence(stream.completion)


def assert_threads_agree(model, jobs, expected, threads):
    """Each thread also starts streams that it soon drops."""

    def work(first):
        for number in range(first, len(jobs), threads):
            abandoned = model.stream(jobs[number - 1][0], ignore_eos=True) if number % 3 else None
            assert (streamed if number % 2 else alone)(model, jobs[number]) == expected[number]
            del abandoned

    in_threads(*(lambda first=first: work(first) for first in range(threads)), timeout=900)


def assert_interrupts_are_harmless(model, jobs, expected, count, within):
    """Interrupts this thread's calls `count` times, while another thread checks its own replies."""
    is_done, rng = threading.Event(), random.Random(0)
    outcomes = []

    def bystander():
        for job, reply in itertools.cycle(zip(jobs, expected, strict=True)):
            outcomes.append(alone(model, job) == reply)
            if is_done.is_set():
                return outcomes.append("ended")

    thread = threading.Thread(target=bystander)
    thread.start()
    try:
        with Alarm() as alarm:
            for number in range(count):
                call = functools.partial(streamed if number % 2 else alone, model, jobs[0])
                with pytest.raises(KeyboardInterrupt):
                    alarm.interrupt(call, within * rng.random() ** 4 + 1e-6)
    finally:
        is_done.set()
        thread.join()
    assert all(outcomes) and outcomes[-1] == "ended"
    assert alone(model, jobs[0]) == expected[0]


def assert_forks_agree(model, job, expected, count, within):
    """Forks at random moments of a reply. Each child, and the parent, then gets its own right."""
    rng = random.Random(0)
    for _ in range(count):
        under_way = model.stream(job[0], **job[1])
        time.sleep(within * rng.random())
        if (child := os.fork()) == 0:
            status = 1
            try:
                signal.alarm(300)  # ends a child that hangs
                status = alone(model, job) != expected
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        assert "".join(under_way) == expected[0]
