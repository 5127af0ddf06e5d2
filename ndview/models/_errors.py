"""Callers catch these as `nd.Error` or as the built-in, so their names are not exported."""

import ndview as nd


class ModelError(nd.Error, ValueError):
    """A model's files are inconsistent, or ask for something that is not implemented."""


class LogitError(ModelError, FloatingPointError):
    """A model gave a NaN or an infinity, which is no fault of the request's."""


class ModelNotFoundError(nd.Error, FileNotFoundError):
    """A model, or one of its files, is neither on disk nor to be fetched."""


class MissingExtraError(nd.Error, ImportError):
    """A package of the `models` extra is not installed."""


class ArgumentError(nd.Error, ValueError):
    """An input or an option has a value that cannot be used."""


class ArgumentTypeError(nd.Error, TypeError):
    """An input or an option is of the wrong type."""


class ClosedError(nd.Error, ValueError):
    """A model was used after `close()`. Python's files raise a ValueError for that too."""
