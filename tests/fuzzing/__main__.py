"""python -m tests.fuzzing TARGET [libFuzzer's options]: fuzzes one parser, guided by coverage."""

import sys
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["ndview"], enable_loader_override=False):
    from .targets import TARGETS

name, *options = sys.argv[1:]
target, seeds = TARGETS[name]
corpus = Path("build/fuzzing", name)
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(seeds):
    (corpus / f"seed-{number}").write_bytes(seed)
warnings.simplefilter("ignore")  # NumPy and Python remark on odd headers
atheris.Setup([sys.argv[0], f"-artifact_prefix={corpus}-", *options, str(corpus)], target)
atheris.Fuzz()
