"""An Embedder and a Reranker on a GPU agree with the CPU."""

import numpy as np
import pytest

import ndview as nd
from ndview.models import Embedder, Reranker

from ..models.encoding import tiny
from .support import assert_took, journal

pytestmark = pytest.mark.skipif(not nd.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(("format", "tolerance"), [(None, 1e-5), ("q8_0", 0.01), ("q4_0", 0.01)])
def test_vectors_and_scores(tmp_path, format, tolerance):
    pooling = tiny.pooling(pooling_mode=["max", "weightedmean"])
    folder = tiny.write_model(tmp_path / "embedder", "mpnet")
    tiny.write_modules(folder, pooling, tiny.dense(2 * tiny.WIDTH), tiny.NORMALIZE)
    tiny.write_model(tmp_path, is_reranker=True)

    def results(device):
        embedder = Embedder(folder, format=format, device=device)
        reranker = Reranker(tmp_path, format=format, device=device)
        for texts in (tiny.TEXTS[:2], tiny.LONG_TEXTS):
            yield embedder.encode(texts, truncate=True)
            yield reranker.score("query", texts, truncate=True)

    for found, expected in zip(results("cuda"), results("cpu"), strict=True):
        np.testing.assert_allclose(found, expected, atol=tolerance)


@pytest.mark.filterwarnings("ignore")  # those of transformers
@pytest.mark.parametrize("family", [*tiny.FAMILIES, "modernbert", "nomic_bert"])
@pytest.mark.parametrize(
    ("format", "tolerance", "path"), [(None, 1e-5, "FloatTiles"), ("q8_0", 0.02, "Int8Tiles")]
)
def test_each_family_runs_on_tensor_cores(tmp_path, family, format, tolerance, path):
    if family in tiny.FAMILIES:
        tiny.write_model(tmp_path, family)
    else:
        # Importing it skips the test if transformers is absent.
        from ..models.encoding.test_families import write_encoder

        write_encoder(tmp_path, family, "AutoModel")
    gpu, cpu = (Embedder(tmp_path, format=format, device=device) for device in ("cuda", "cpu"))
    with journal() as entries:
        found = gpu.encode(tiny.TEXTS[:2])
    assert_took(entries, path)
    expected = cpu.encode(tiny.TEXTS[:2])
    assert np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected)
