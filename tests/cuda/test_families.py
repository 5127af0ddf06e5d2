"""Every family of models runs on tensor cores and in graphs, and agrees with the CPU.

The families whose tiny models transformers writes are skipped where it is not installed.
"""

import numpy as np
import pytest

from ndview.models import Embedder, Generator

from ..models import saved
from ..models.encoding import tiny as encoders
from ..models.encoding.test_families import write_encoder
from ..models.generation import tiny as decoders
from .support import EMULATED, journal

pytestmark = pytest.mark.filterwarnings("ignore")  # those of transformers

TOLERANCE = 0.02  # a last bit of attention can round an activation another way


def assert_took(entries, *paths):
    assert not EMULATED or not [x for x in paths if not any(x in entry for entry in entries)]


@pytest.mark.parametrize("family", [*decoders.FAMILIES, *saved.DECODERS])
def test_decoder(tmp_path, family):
    if family in decoders.FAMILIES:
        decoders.write_folder(tmp_path, decoders.config_of(family))
    else:
        saved.save(tmp_path, saved.config_of(family))
    prompt = decoders.random_tokens(65)  # a shorter one may pass for as many sequences of one token
    with (
        Generator(tmp_path, format="q8_0", device="cuda", speculate=False) as gpu,
        journal() as entries,
    ):
        logits = gpu.logits(prompt)
        reply = gpu.generate(prompt[:1], max_tokens=7, ignore_eos=True).tokens
    assert_took(entries, "Int8Tiles", "attend_to_halves", "attend_one_query", "graph")

    with Generator(tmp_path, format="q8_0") as cpu:
        expected, rows = cpu.logits(prompt), cpu.logits([*prompt[:1], *reply[:-1]])
    assert np.linalg.norm(logits - expected) <= TOLERANCE * np.linalg.norm(expected)
    # Each token is the CPU's choice, or ties with it.
    assert (rows.max(1) - rows[range(len(reply)), reply] <= TOLERANCE * abs(rows).max()).all()


@pytest.mark.parametrize("family", [*encoders.FAMILIES, "modernbert", "nomic_bert"])
@pytest.mark.parametrize(
    ("format", "tolerance", "path"), [(None, 1e-5, "FloatTiles"), ("q8_0", TOLERANCE, "Int8Tiles")]
)
def test_encoder(tmp_path, family, format, tolerance, path):
    if family in encoders.FAMILIES:
        encoders.write_model(tmp_path, family)
    else:
        write_encoder(tmp_path, family, "AutoModel")
    gpu, cpu = (Embedder(tmp_path, format=format, device=device) for device in ("cuda", "cpu"))
    with journal() as entries:
        found = gpu.encode(encoders.TEXTS[:2])
    assert_took(entries, path)
    expected = cpu.encode(encoders.TEXTS[:2])
    assert np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected)
