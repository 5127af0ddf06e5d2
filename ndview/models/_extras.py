"""The packages of the `models` extra. Each is imported when first needed, as some are slow to."""

import importlib
from typing import Any

from ._errors import MissingExtraError

# By their own names, since "ndview" on PyPI is an unrelated package.
_REMEDY = "run: pip install 'huggingface_hub>=1' 'tokenizers<1' jinja2"


def require(package: str) -> Any:
    """Imports a module, or says in one line how to get it."""
    try:
        module = importlib.import_module(package)
    except ImportError as error:
        raise MissingExtraError(f"ndview.models needs {error.name or package}; {_REMEDY}") from None
    if package == "tokenizers" and not module.__version__.startswith("0."):
        raise MissingExtraError(f"tokenizers {module.__version__} has another interface; {_REMEDY}")
    return module
