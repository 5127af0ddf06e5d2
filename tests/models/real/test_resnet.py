"""docs/examples/resnet.py gives transformers' results on the published weights."""

import sys

import numpy as np
import pytest

import ndview as nd

from ...examples.examples import example
from ...support import assert_same_bits

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
datasets = pytest.importorskip("sklearn.datasets")
pytestmark = pytest.mark.filterwarnings("ignore")
resnet = example("resnet")


@pytest.fixture(scope="module")
def photos():
    """The two that come with scikit-learn: a Chinese pavilion, and a flower."""
    return sorted(datasets.load_sample_images().filenames)


@pytest.fixture(scope="module")
def model():
    return resnet.ResNet()


def test_pixels_and_logits_match_transformers(model, photos):
    processor = transformers.ConvNextImageProcessorPil.from_pretrained(resnet.MODEL)
    pixels = processor([resnet.Image.open(x) for x in photos], return_tensors="pt").pixel_values
    with torch.inference_mode():
        peer = transformers.ResNetForImageClassification.from_pretrained(resnet.MODEL)
        expected = peer(pixels).logits.numpy()
    images = nd.stack([resnet.read_image(x) for x in photos])
    np.testing.assert_allclose(images.numpy(), pixels.numpy(), rtol=0, atol=1e-6)
    logits = model.logits(images).numpy()
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4)
    assert_same_bits(model.forward(resnet.read_image(photos[1])).numpy(), logits[1])


def test_the_command(photos, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["resnet.py", photos[0]])
    resnet.main()
    assert capsys.readouterr().out.splitlines()[0].endswith("palace")
    monkeypatch.setattr(sys, "argv", ["resnet.py", __file__])
    with pytest.raises(SystemExit, match="cannot identify image file"):
        resnet.main()
