"""Every error derives from `Error` and from the built-in that a Python user would catch."""


class Error(Exception):
    """The base of every error that ndview raises."""


class ShapeError(Error, ValueError):
    """Shapes, axes or strides do not suit the operation."""


class ReadOnlyError(Error, ValueError):
    """The target of a write is frozen or read-only."""


class FormatError(Error, ValueError):
    """A file is not what its format requires."""


class DTypeError(Error, TypeError):
    """The operation does not take these dtypes, or this mixture of them."""


class TraceError(Error, TypeError):
    """A traced function did something that cannot be recorded."""


class BoundsError(Error, IndexError):
    """An index or position is out of range."""


class DeviceError(Error, RuntimeError):
    """A device is unknown or unavailable, has failed, or does not hold all the operands."""


class ThreadOwnershipError(Error, RuntimeError):
    """A `LocalView` was used outside the thread that made it."""


class BorrowError(Error, RuntimeError):
    """The operation conflicts with a borrow or export of the same storage."""


class DeadlockError(Error, RuntimeError):
    """Waiting for a lock would never end."""


# Callers catch the following as `Error` or as the built-in, so their names are not exported.


class ArgumentError(Error, ValueError):
    """An argument has a value that the operation cannot use."""


class RangeError(DTypeError, OverflowError):
    """A Python integer does not fit the dtype it must take."""


class AxisError(ShapeError, IndexError):
    """An axis is out of range; NumPy's counterpart is also both a ValueError and an IndexError."""


class ExportError(Error, BufferError):
    """Memory cannot be handed to another library in the way that it asks."""


class AllocationError(Error, MemoryError):
    """Memory could not be allocated."""


class LockTimeoutError(Error, TimeoutError):
    """Locks were not free in time."""
