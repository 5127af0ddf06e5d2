"""Forking, multiprocessing, and exit."""

import pytest

from ..support import python_output, run_python


def test_forking_while_other_threads_compute():
    code = """
        import os, threading, warnings
        import ndview as nd
        warnings.simplefilter("ignore")
        x, counter = nd.ones((200, 200)).share(), nd.zeros(50_000).share()

        def compute():
            while True:
                x @ x
                counter.__iadd__(1)

        def child_is_sound():
            try:
                whole = counter.min().item() == counter.max().item()
            except nd.BorrowError:
                whole = True
            return whole and (x.__imatmul__(x)).min().item() == 200

        for _ in range(3):
            threading.Thread(target=compute, daemon=True).start()
        statuses = set()
        for _ in range(40):
            if os.fork() == 0:
                os._exit(not child_is_sound())
            statuses.add(os.wait()[1])
        print(statuses)
    """
    assert python_output(code, NDVIEW_NUM_THREADS="4") == "{0}"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(method):
    code = f"""
        import multiprocessing, warnings
        import ndview as nd
        warnings.simplefilter("ignore")
        x = nd.ones((300, 300)).share()
        x @ x
        with multiprocessing.get_context("{method}").Pool(2) as pool:
            print([y.min().item() for y in pool.starmap(nd.matmul, [(x, x), (x.T, x * 2)])])
    """
    assert python_output(code, NDVIEW_NUM_THREADS="3") == "[300.0, 600.0]"


@pytest.mark.parametrize("attempt", range(3))
def test_exit_with_daemon_threads_mid_call(attempt):
    code = """
        import threading, time
        import ndview as nd
        x = nd.ones((700, 700)).share()

        def compute():
            while True:
                with x.borrow():
                    x @ x
                x.fill(1)

        for _ in range(4):
            threading.Thread(target=compute, daemon=True).start()
        time.sleep(0.1)
    """
    done = run_python(code, NDVIEW_NUM_THREADS="6")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_forked_child_has_a_pool_and_knows_what_was_half_written():
    code = """
        import os, threading, warnings
        import ndview as nd
        warnings.simplefilter("ignore")
        x, busy = nd.ones((300, 300)).share(), nd.ones(1).share()
        held, done = threading.Event(), threading.Event()

        def hold():
            with nd.locked(busy, read=[x]):
                held.set()
                done.wait()

        x @ x
        threading.Thread(target=hold).start()
        held.wait()
        if os.fork() == 0:
            x @= x
            try:
                busy.item()
            except nd.BorrowError as error:
                print(x[0, 0].item(), "forked" in str(error), flush=True)
            os._exit(0)
        os.wait()
        done.set()
        print((x @ x)[0, 0].item(), busy.item())
    """
    assert python_output(code, NDVIEW_NUM_THREADS="3").split() == ["300.0", "True", "300.0", "1.0"]
