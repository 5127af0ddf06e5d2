"""The programs in docs/examples, as modules."""

import importlib.util

from ..support import ROOT


def example(name):
    spec = importlib.util.spec_from_file_location(name, ROOT / "docs/examples" / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
