"""Ctrl-C at a chosen moment."""

import gc
import signal


class Alarm:
    """Raises KeyboardInterrupt after a delay, as Python's handler for Ctrl-C does."""

    def __enter__(self):
        self._previous_handler = signal.signal(signal.SIGALRM, self._ring)
        # Hypothesis leaves one, and Python drops an exception that is raised in it.
        self._gc_callbacks, gc.callbacks[:] = gc.callbacks[:], []
        return self

    def __exit__(self, *_):
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, self._previous_handler)
        gc.callbacks[:] = self._gc_callbacks

    def interrupt(self, call, seconds):
        """Repeats the call until the alarm rings. It returns only if the interrupt was lost.

        The loop must stay out of the caller's `try`: see runtime/test_guarded_loops.py.
        """
        self._has_rung = False
        signal.setitimer(signal.ITIMER_REAL, seconds)
        while not self._has_rung:
            call()

    def _ring(self, *_):
        self._has_rung = True
        raise KeyboardInterrupt
