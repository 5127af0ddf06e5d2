"""What `Generator`, `Embedder` and `Reranker` share: their files, their worker, and pickling."""

from __future__ import annotations

import collections
import hashlib
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Self

import ndview as nd

from ._checkpoint import check_format
from ._errors import ModelError
from ._loading.files import ModelFiles, ModelName
from ._settings import Json
from ._worker import Scheduler, Worker

#: The models that have been pickled or unpickled here, by their class and their state.
_open: weakref.WeakValueDictionary[str, Model] = weakref.WeakValueDictionary()
#: A task drops its model as it ends, and the next one wants the same.
_last_unpickled: collections.deque[Model] = collections.deque(maxlen=4)
_opening = threading.RLock()


class Model:
    #: Any options beside the format that decide an answer, with their defaults worked out.
    _decisive: tuple[object, ...] = ()

    def __init__(
        self, model: ModelName, format: str | None, device: str, revision: str | None
    ) -> None:
        check_format(format)
        self._options: Json = {"format": format, "device": device}
        self._device = nd.empty(0, device=device).device  # "cuda" is another GPU in each thread
        self._files = ModelFiles(model, revision)

    def _start(self, make_scheduler: Callable[[], Scheduler]) -> None:
        self._worker = Worker(type(self).__name__, make_scheduler)
        weakref.finalize(self, self._worker.stop).atexit = False

    @property
    def fingerprint(self) -> str:
        """A digest of all that decides an answer: the files, the options, the device and ndview.

        On the CPU, models with equal fingerprints give equal answers. For local files, the first
        call reads them again, and so must come before they change.

        >>> len(model.fingerprint)
        32
        """
        if self._files.digest is None:
            raise ModelError(f"the files of {self._files.name} have changed since it was opened")
        is_portable = nd.info()["isa"] == "portable"  # whose kernels round in another way
        machine = self._device.partition(":")[0], is_portable, nd.__version__
        facts = type(self).__name__, self._files.digest, self._options["format"], self._decisive
        return hashlib.sha256(repr((facts, machine)).encode()).hexdigest()[:32]

    def close(self) -> None:
        """Frees the weights and any cache. Calls that are under way raise, as later ones do.

        >>> with Generator("HuggingFaceTB/SmolLM2-135M-Instruct") as closing:
        ...     closing.generate("One, two, three,", max_tokens=1).text
        ' four'
        """
        self._worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> Json:
        model, revision = self._files.origin
        arguments = {"model": model, "revision": revision, **self._options}
        state = {"arguments": arguments, "digest": self._files.digest}
        _open.setdefault(self._key(state), self)
        return state

    def __setstate__(self, state: Json) -> None:
        """Shares the weights and the worker of the one such model that the process has open."""
        key, make = self._key(state), type(self)
        with _opening:
            model: Any = _open.get(key)
            if model is None or model._worker.is_stopped or model._files.have_changed():
                model = make(**state["arguments"])
            if not state["digest"] or model._files.digest != state["digest"]:
                name = state["arguments"]["model"]
                raise ModelError(f"the files of {name} have changed since the model was opened")
            _open[key] = model
            if model not in _last_unpickled:
                _last_unpickled.append(model)
        vars(self).update(vars(model), _original=model)

    def _key(self, state: Json) -> str:
        return f"{type(self).__name__} {state}"


def _unlock() -> None:
    """Another thread of the parent may have been opening a model."""
    global _opening
    _opening = threading.RLock()


os.register_at_fork(after_in_child=_unlock)
