"""Calls the functions of ndview.h that take views. Python's views only supply the memory."""

import numpy as np

import ndview as nd

from ..support import f32, random_values


class Caller:
    def __init__(self, ffi, lib, device):
        self.ffi, self.lib, self.device = ffi, lib, device
        self.rng = np.random.default_rng(0)
        self._kept = []  # cffi frees a struct's arrays unless something holds them

    def of(self, values):
        """A view of the values on the device, with its last axis reversed and gaps in it."""
        values = np.asarray(values)
        spaced = np.repeat(values[..., ::-1], 2, -1) if values.ndim else values
        view = nd.asarray(spaced, device=self.device, copy=True)
        return view[..., ::-2] if values.ndim else view

    def new(self, *shape, dtype=f32):
        return self.of(random_values(self.rng, shape, np.dtype(dtype)))

    def like(self, x):
        return self.new(*x.shape, dtype=bits_of(x).dtype)

    def code(self, device):
        return self.lib.NDV_CPU if device == "cpu" else self.lib.NDV_CUDA

    def _fields(self, x):
        self._kept += [x, *(arrays := [self.ffi.new("int64_t[]", y) for y in (x.shape, x.strides)])]
        dtype = getattr(self.lib, f"NDV_{str(x.dtype).upper()}")
        return [self.ffi.cast("void *", x._pointer), dtype, self.code(x.device), x.ndim, *arrays]

    def convert(self, x):
        """A view or a list of them becomes ndv_views, and None a null pointer."""
        if isinstance(x, nd.View):
            x = [x]
        if isinstance(x, list):
            self._kept.append(self.ffi.new("ndv_view[]", list(map(self._fields, x))))
            return self._kept[-1]
        return self.ffi.NULL if x is None else x

    def array(self, item, values):
        self._kept.append(self.ffi.new(f"{item}[]", values))
        return self._kept[-1]

    def options(self, kind, **fields):
        struct = f"ndv_{kind}_options"
        fields = {name: self.convert(x) for name, x in fields.items()}
        return self.ffi.new(f"{struct} *", {"size": self.ffi.sizeof(struct), **fields})

    def status(self, name, *arguments):
        """Calls an op, which on a GPU gets a stream of its own and is waited for."""
        function, arguments = getattr(self.lib, f"ndv_{name}"), list(map(self.convert, arguments))
        if self.device == "cpu":
            return function(*arguments, self.ffi.NULL)
        stream = nd.cuda.Stream()
        nd.cuda.synchronize()
        status = function(*arguments, self.ffi.cast("void *", stream.handle))
        stream.synchronize()
        return status

    @property
    def message(self):
        return self.ffi.string(self.lib.ndv_last_error()).decode()

    def __call__(self, name, *arguments):
        assert self.status(name, *arguments) == self.lib.NDV_OK, self.message

    def assert_refuses(self, error, words, name, out, *arguments):
        before = bits_of(out).tobytes()
        assert self.status(name, out, *arguments) == getattr(self.lib, f"NDV_ERROR_{error}")
        assert self.message.startswith(f"ndv_{name}: ") and words in self.message, self.message
        assert bits_of(out).tobytes() == before

    def format(self, name):
        return getattr(self.lib, f"NDV_WEIGHT_{name.upper()}")

    def weight(self, weight):
        """An ndv_weight with the bytes of Python's."""
        made, data = self.ffi.new("ndv_weight **"), weight.tobytes()
        arguments = data, len(data), self.format(weight.format), *weight.shape
        status = self.lib.ndv_weight_from_bytes(made, *arguments, self.code(self.device))
        assert status == self.lib.NDV_OK, self.message
        return self.ffi.gc(made[0], self.lib.ndv_weight_free)


def bits_of(x):
    return x.to("cpu").numpy()
