"""Every error derives from `Error` and from the built-in that a Python user would catch."""


class Error(Exception):
    """The base of every error that ndview raises.

    >>> try:
    ...     nd.zeros(2) @ nd.zeros(3)
    ... except nd.Error as error:
    ...     print(error)
    matmul: inner dimensions 2 and 3 differ in (2,) and (3,)
    """


class ShapeError(Error, ValueError):
    """Shapes, axes or strides do not suit the operation.

    >>> nd.zeros(2) + nd.zeros(3)
    Traceback (most recent call last):
    ndview.ShapeError: ...
    """


class ReadOnlyError(Error, ValueError):
    """The target of a write is frozen or read-only.

    >>> nd.zeros(2).freeze().fill(1)
    Traceback (most recent call last):
    ndview.ReadOnlyError: ...
    """


class FormatError(Error, ValueError):
    """A file is not what its format requires.

    >>> nd.load(nd.library_path())
    Traceback (most recent call last):
    ndview.FormatError: ...
    """


class DTypeError(Error, TypeError):
    """The operation does not take these dtypes, or this mixture of them.

    >>> nd.zeros(2) @ nd.arange(2)
    Traceback (most recent call last):
    ndview.DTypeError: ...
    """


class TraceError(Error, TypeError):
    """A traced function did something that cannot be recorded.

    >>> nd.fuse(lambda x: x if x > 0 else -x)(nd.zeros(2))
    Traceback (most recent call last):
    ndview.TraceError: ...
    """


class BoundsError(Error, IndexError):
    """An index or position is out of range.

    >>> nd.zeros(2)[2]
    Traceback (most recent call last):
    ndview.BoundsError: ...
    """


class DeviceError(Error, RuntimeError):
    """A device is unknown or unavailable, has failed, or does not hold all the operands.

    >>> nd.zeros(2).to("tpu")
    Traceback (most recent call last):
    ndview.DeviceError: ...
    """


class ThreadOwnershipError(Error, RuntimeError):
    """A `LocalView` was used outside the thread that made it.

    >>> from concurrent.futures import ThreadPoolExecutor
    >>> with ThreadPoolExecutor() as pool:
    ...     pool.submit(nd.exp, nd.zeros(2)).result()
    Traceback (most recent call last):
    ndview.ThreadOwnershipError: ...
    """


class BorrowError(Error, RuntimeError):
    """The operation conflicts with a borrow or export of the same storage.

    >>> view = nd.zeros(2)
    >>> array = view.numpy()
    >>> view.share()
    Traceback (most recent call last):
    ndview.BorrowError: ...
    """


class DeadlockError(Error, RuntimeError):
    """Waiting for a lock would never end. Locks that are taken together cannot deadlock:

    >>> a, b = nd.zeros(2).share(), nd.zeros(2).share()
    >>> with nd.locked(a, b):
    ...     a[0] = b[0]
    """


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
