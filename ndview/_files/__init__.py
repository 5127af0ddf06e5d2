"""Not written yet."""


def load() -> None:
    """Not written yet."""
    raise NotImplementedError


def save() -> None:
    """Not written yet."""
    raise NotImplementedError
