"""Not written yet."""


def layer_norm() -> None:
    """Not written yet."""
    raise NotImplementedError


def rms_norm() -> None:
    """Not written yet."""
    raise NotImplementedError
