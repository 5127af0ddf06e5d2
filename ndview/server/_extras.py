"""The packages of the `serve` extra."""

import importlib.util

import ndview as nd

_PACKAGES = (
    *("fastapi", "uvicorn", "uvloop", "prometheus_client"),
    *("huggingface_hub", "tokenizers", "jinja2", "llguidance"),
)


class MissingExtraError(nd.Error, ImportError):
    """A package of the `serve` extra is not installed."""


def require_extra() -> None:
    """The error names each package, since "ndview" on PyPI is an unrelated one."""
    if missing := [name for name in _PACKAGES if not importlib.util.find_spec(name)]:
        wanted = " ".join(missing).replace("tokenizers", "'tokenizers<1'")
        raise MissingExtraError(f"the server needs the serve extra; run: pip install {wanted}")
