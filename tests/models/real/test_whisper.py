"""docs/examples/whisper.py gives transformers' results on the published weights."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from ...examples.examples import example

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
soundfile = pytest.importorskip("soundfile")
pytestmark = pytest.mark.filterwarnings("ignore")
whisper = example("whisper")

SENTENCE = "The weather is very nice today, and we are going to the park."


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    if not shutil.which("espeak-ng"):
        pytest.skip("needs espeak-ng, to speak a sentence")
    path = tmp_path_factory.mktemp("whisper") / "speech.wav"
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", path, SENTENCE], check=True)
    return path


def test_features_logits_and_text_match_transformers(speech):
    samples, model = whisper.read_sound(speech), whisper.Whisper()
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(whisper.MODEL)
    expected = extractor(samples.numpy(), sampling_rate=whisper.RATE, return_tensors="pt")
    features = whisper.log_mel(samples)
    np.testing.assert_allclose(features.numpy(), expected.input_features[0], rtol=0, atol=1e-4)

    peer = transformers.WhisperForConditionalGeneration.from_pretrained(whisper.MODEL)
    with torch.inference_mode():
        written = peer.generate(**expected, language="en", task="transcribe")[0].tolist()
        tokens = [*map(model.tokenizer.token_to_id, whisper.PROMPT), *written[:8]]
        logits = peer(**expected, decoder_input_ids=torch.tensor([tokens])).logits[0, -1]
    ours = model.decode(tokens, 0, model.encode(features), model.new_cache())
    np.testing.assert_allclose(ours.numpy(), logits, rtol=0, atol=1e-3)
    assert model.transcribe(samples) == model.tokenizer.decode(written).strip()


def test_the_command(speech, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["whisper.py", str(speech)])
    whisper.main()
    assert capsys.readouterr().out.endswith("going to the park.\n")  # the voice blurs the rest

    soundfile.write(tmp_path / "long.wav", np.zeros(31 * 8000), 8000)
    monkeypatch.setattr(sys, "argv", ["whisper.py", str(tmp_path / "long.wav")])
    with pytest.raises(SystemExit, match="longer than 30 seconds"):
        whisper.main()
