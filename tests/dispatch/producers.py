"""DLPack from the outside: its structs in ctypes, written from the specification alone."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from ctypes import c_void_p as pointer

import numpy as np

READ_ONLY, COPIED = 1, 2
LEGACY_NAME, VERSIONED_NAME = b"dltensor", b"dltensor_versioned"

#: What both NumPy and DLPack have.
DTYPES = list(map(np.dtype, "?bhiqBHIQefdFD"))

Deleter = ctypes.CFUNCTYPE(None, pointer)  # calling one releases the GIL


class Tensor(ctypes.Structure):
    _fields_ = (
        *(("data", pointer), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
    )


class Legacy(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("context", pointer), ("deleter", Deleter))


class Versioned(ctypes.Structure):
    _fields_ = (
        *(("major", c_uint32), ("minor", c_uint32), ("context", pointer), ("deleter", Deleter)),
        *(("flags", c_uint64), ("tensor", Tensor)),
    )


def _python_function(name, *signature):
    return ctypes.PYFUNCTYPE(*signature)((name, ctypes.pythonapi))


_new_capsule = _python_function("PyCapsule_New", ctypes.py_object, pointer, c_char_p, pointer)
_pointer_in = _python_function("PyCapsule_GetPointer", pointer, ctypes.py_object, c_char_p)
name_of = _python_function("PyCapsule_GetName", c_char_p, ctypes.py_object)
rename = _python_function("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, c_char_p)


def contents(capsule):
    """The struct in an unused capsule. It keeps the capsule."""
    name = name_of(capsule)
    struct = {LEGACY_NAME: Legacy, VERSIONED_NAME: Versioned}[name]
    found = struct.from_address(_pointer_in(capsule, name))
    found.capsule = capsule
    return found


def _int64s(values):
    return None if values is None else (c_int64 * len(values))(*values)


_producers = []  # a consumer may call a deleter at any time, so none is ever freed


class HandMade:
    """Exports the float32 values 0 to 11 as it is told to, and counts calls of its deleter."""

    def __init__(self, shape=(3, 4), strides=None, major=1, flags=0, deleter=True, **fields):
        self.values, self.deletions = np.arange(12, dtype=np.float32), 0
        tensor = Tensor(self.values.ctypes.data, 1, 0, len(shape), 2, 32, 1)
        tensor.shape, tensor.strides = _int64s(shape), _int64s(strides)
        for name, value in fields.items():
            setattr(tensor, name, value)
        self.struct = Versioned(major, flags=flags, tensor=tensor) if major else Legacy(tensor)
        if deleter:
            self.struct.deleter = Deleter(self._count)
        name = VERSIONED_NAME if major else LEGACY_NAME
        self.capsule = _new_capsule(ctypes.addressof(self.struct), name, None)
        _producers.append(self)

    def _count(self, address):
        self.deletions += address == ctypes.addressof(self.struct)

    def __dlpack__(self, **options):
        return self.capsule

    def __dlpack_device__(self):
        return self.struct.tensor.device_type, 0


class OnlyDLPack:
    """Hides every other protocol of a tensor."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


class OnlyLegacy(OnlyDLPack):
    """As producers were before capsules had versions."""

    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__(stream=stream)
