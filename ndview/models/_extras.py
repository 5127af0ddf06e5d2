"""The packages of the `models` extra. Each is imported when first needed, as some are slow to."""

import importlib
import re
from typing import Any

from ._errors import MissingExtraError

#: The least version of each, and for tokenizers the first that has another interface.
_VERSIONS = {
    "huggingface_hub": ("2.4", None),
    "tokenizers": ("0.22", "1"),
    "jinja2": ("3.1.6", None),  # a template can escape an earlier one's sandbox
    "llguidance": ("1.9", None),
}


def require(package: str) -> Any:
    """Imports a module, or says in one line how to get it."""
    try:
        module = importlib.import_module(package)
    except ImportError as error:
        raise _missing(error.name or package) from None
    if package in _VERSIONS:
        (least, past), found = _VERSIONS[package], _numbers(module.__version__)
        if found < _numbers(least) or (past and found >= _numbers(past)):
            raise _missing(f"another {package} than {module.__version__}")
    return module


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


def _missing(what: str) -> MissingExtraError:
    """It names each package, since "ndview" on PyPI is an unrelated one."""
    wanted = " ".join(
        f"'{name}>={least}{f',<{past}' if past else ''}'"
        for name, (least, past) in _VERSIONS.items()
    )
    return MissingExtraError(f"ndview.models needs {what}; run: pip install {wanted}")
