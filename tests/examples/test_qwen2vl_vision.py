"""The vision block of docs/examples agrees with transformers' own."""

import numpy as np
import pytest

import ndview as nd

from .examples import example

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore")
vision = example("qwen2vl_vision")


def test_the_block_on_random_weights():
    from transformers.models.qwen2_vl import modeling_qwen2_vl

    config = transformers.Qwen2VLConfig().vision_config
    config.depth, config.hidden_size = 1, 8
    tower, seen = modeling_qwen2_vl.Qwen2VisionTransformerPretrainedModel(config), {}
    rng = np.random.default_rng(0)
    weights = vision.random_weights(rng)
    tower.blocks[0].load_state_dict(
        {name: torch.from_numpy(x.astype(nd.float32).numpy()) for name, x in weights.items()}
    )
    tower.blocks[0].register_forward_hook(lambda _, inputs, y: seen.update(x=inputs[0], y=y))
    pixels = rng.standard_normal((24 * 34, 3 * 2 * 14 * 14), np.float32)
    with torch.no_grad():
        tower(torch.from_numpy(pixels), torch.tensor([[1, 24, 34]]))

    pos = nd.pos_2d_qwen2vl_vit(vision.IMAGE, vision.PATCH)
    result = vision.block(nd.asarray(seen["x"].numpy()), pos, weights)
    np.testing.assert_allclose(result, seen["y"].numpy(), atol=1e-4)


def test_the_program(capsys):
    vision.main()
    assert capsys.readouterr().out.startswith("(816, 1280) -> (816, 1280)")
