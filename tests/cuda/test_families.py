"""Every family of decoders runs on tensor cores and in graphs, and agrees with the CPU.

The families whose tiny models transformers writes are skipped where it is not installed.
"""

import numpy as np
import pytest

from ndview.models import Generator

from ..models import saved
from ..models.generation import tiny as decoders
from .support import assert_took, journal

pytestmark = pytest.mark.filterwarnings("ignore")  # those of transformers

TOLERANCE = 0.02  # a last bit of attention can round an activation another way


@pytest.mark.parametrize("family", [*decoders.FAMILIES, *saved.DECODERS])
def test_decoder(tmp_path, family):
    if family in decoders.FAMILIES:
        decoders.write_folder(tmp_path, decoders.config_of(family))
    else:
        saved.save(tmp_path, saved.config_of(family))
    prompt = decoders.random_tokens(90)  # a short one may pass for as many sequences of one token
    with (
        Generator(tmp_path, format="q8_0", device="cuda", speculate=False) as gpu,
        journal() as entries,
    ):
        reply = gpu.generate(prompt, max_tokens=7, ignore_eos=True).tokens
        logits = gpu.logits(prompt[:8])
    assert_took(entries, "Int8Tiles", "attend_to_halves", "attend_one_query", "graph")

    with Generator(tmp_path, format="q8_0") as cpu:
        all_logits = cpu.logits([*prompt, *reply[:-1]])
    expected, rows = all_logits[:8], all_logits[-len(reply) :]
    assert np.linalg.norm(logits - expected) <= TOLERANCE * np.linalg.norm(expected)
    # Each token is the CPU's choice, or ties with it.
    assert (rows.max(1) - rows[range(len(reply)), reply] <= TOLERANCE * abs(rows).max()).all()
