"""A scaling that ndview cannot follow is refused, since a guess gives plausible garbage."""

import pytest

import ndview as nd


@pytest.mark.parametrize("name", ["alpha", "long_mscale", "short_mscale"])
def test_a_parameter_that_would_change_the_rotation(name):
    scaling = {"type": "dynamic", "factor": 1.0, name: 1000.0}
    config = {"head_dim": 8, "max_position_embeddings": 64, "rope_scaling": scaling}
    with pytest.raises(ValueError, match=f"{name} is not supported"):
        nd.Rope.from_config(config, pairing="half")
