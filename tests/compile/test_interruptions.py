"""Code that Python runs in the middle of a trace: finalisers, signal handlers and Ctrl-C."""

import functools
import gc
import signal
import weakref

import pytest

import ndview as nd

from ..support import python_output


class Finalised:
    def __init__(self, action):
        self.action = action

    def __del__(self):
        self.action()


def by_del(action):
    Finalised(action)


def by_the_collector(action):
    cycle = [Finalised(action)]
    cycle.append(cycle)
    del cycle
    gc.collect(0)


def by_finalize(action):
    weakref.finalize(Finalised(int), action)


def by_a_weak_reference(action):
    target = Finalised(int)
    reference = weakref.ref(target, lambda _: action())
    del target
    assert reference() is None


def by_a_signal(action):
    before = signal.signal(signal.SIGUSR1, functools.partial(lambda act, *_: act(), action))
    signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize(
    "run", [by_del, by_the_collector, by_finalize, by_a_weak_reference, by_a_signal]
)
@pytest.mark.parametrize("decorate", [nd.compile, nd.fuse])
def test_ops_that_interrupt_a_trace_run_once(decorate, run):
    count, seen = nd.zeros(1), []
    increment = nd.compile(lambda x: x + 1)

    def action():
        count[...] = increment(count)
        seen.append((count * 1).item())

    @decorate
    def function(x):
        y = x + 1
        run(action)
        return y * 2

    assert [function(nd.full(1, value)).item() for value in (1.0, 2.0, 3.0)] == [4, 6, 8]
    assert seen == [1] and count.item() == 1


@pytest.mark.parametrize("decorator", ["compile", "fuse"])
def test_ctrl_c_at_any_moment_arrives_and_leaves_no_trace_open(decorator):
    code = f"""
        import collections, random, signal, time, ndview as nd

        class Model:
            def step(self, x, s):
                for _ in range(4):
                    x = nd.tanh(x * s) + 1
                return x

        def call():
            Model.fast = nd.{decorator}(Model.step)
            return Model().fast(x, 0.5).tolist()

        def call_until_the_alarm():  # apart from the `try`: see tests/runtime/test_guarded_loops.py
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                assert call() == expected

        x, outcomes = nd.ones(2), collections.Counter()
        expected = call()
        started = time.thread_time()
        call()
        seconds = time.thread_time() - started
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(0)
        for _ in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-6 + random.random() * seconds)
                call_until_the_alarm()
                time.sleep(1)
                outcomes["lost"] += 1
            except KeyboardInterrupt:
                outcomes["raised"] += 1
            assert (x + 1).tolist() == [2, 2]
        print(dict(outcomes))
    """
    assert python_output(code) == "{'raised': 300}"
