"""The two examples beside transformers, on tiny random models. tests/models/real has real ones."""

import numpy as np
import pytest

import ndview as nd

from ..support import f32
from .examples import example

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("soxr")
pytestmark = pytest.mark.filterwarnings("ignore")


def example_with(name, peer, folder):
    """The example, which will find `peer`'s files in place of the published ones."""
    peer.eval().save_pretrained(folder)
    module = example(name)
    module.hf_hub_download = lambda model, file: str(folder / file)
    return module


@torch.no_grad()
def test_resnet(tmp_path):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 16], depths=[1, 2])
    peer = transformers.ResNetForImageClassification(config)
    for name, tensor in peer.state_dict().items():
        if "normalization" in name and tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    model = example_with("resnet", peer, tmp_path).ResNet()
    images = torch.randn(2, 3, 37, 45)
    logits = model.logits(nd.asarray(images.numpy())).numpy()
    np.testing.assert_allclose(logits, peer(images).logits, rtol=1e-5, atol=1e-5)


@torch.no_grad()
def test_whisper(tmp_path):
    import tokenizers

    torch.manual_seed(0)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    sizes = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()}
    config = transformers.WhisperConfig(d_model=8, init_std=0.3, **sizes)
    peer = transformers.WhisperForConditionalGeneration(config)
    tokenizers.Tokenizer(tokenizers.models.BPE()).save(str(tmp_path / "tokenizer.json"))
    whisper = example_with("whisper", peer, tmp_path)

    samples = np.random.default_rng(0).uniform(-1, 1, 5000).astype(f32)
    given = transformers.WhisperFeatureExtractor()(
        samples, sampling_rate=16_000, return_tensors="pt"
    )
    features = whisper.log_mel(nd.asarray(samples))
    np.testing.assert_allclose(features.numpy(), given.input_features[0], rtol=0, atol=1e-4)

    model, tokens = whisper.Whisper(), [3, 1, 4, 1, 5]
    expected = peer(**given, decoder_input_ids=torch.tensor([tokens])).logits[0]
    sound, cache = model.encode(features), model.new_cache()
    for start, end in (0, 4), (4, 5):
        logits = model.decode(tokens[:end], start, sound, cache).numpy()
        np.testing.assert_allclose(logits, expected[end - 1], rtol=0, atol=1e-4)
