"""Not written yet."""


def attention() -> None:
    """Not written yet."""
    raise NotImplementedError
