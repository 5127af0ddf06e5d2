"""Writes down up to 30 seconds of English speech, with whisper-tiny from Hugging Face.

python docs/examples/whisper.py speech.wav
"""

import argparse
import json
import math
import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ndview as nd

MODEL = "openai/whisper-tiny"
PROMPT = "<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"
RATE, SECONDS = 16_000, 30
FRAME, HOP, BANDS = 400, 160, 80  # a spectrum of 25 ms is taken every 10 ms


def read_sound(path: str | Path) -> nd.View:
    """One channel of float32 samples, at the model's rate."""
    with open(path, "rb") as file, soundfile.SoundFile(file) as sound:
        if sound.frames > SECONDS * sound.samplerate:
            raise ValueError(f"it is longer than {SECONDS} seconds")
        samples = sound.read(dtype="float32", always_2d=True).mean(axis=1)
        return nd.asarray(soxr.resample(samples, sound.samplerate, RATE))


def mel_filters() -> nd.View:
    """(bands, frequencies): triangles of equal area, evenly spaced on Slaney's mel scale.

    That scale is linear up to 1000 Hz, which is 15 mels. Then 27 mels multiply a frequency by 6.4.
    """
    mels = nd.linspace(0, 15 + 27 * math.log(RATE / 2 / 1000, 6.4), BANDS + 2, dtype=nd.float64)
    edges = nd.where(mels < 15, mels * (1000 / 15), 1000 * 6.4 ** ((mels - 15) / 27))[:, None]
    low, peak, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = nd.linspace(0, RATE / 2, FRAME // 2 + 1, dtype=nd.float64)
    triangles = nd.relu(nd.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)))
    return (triangles * 2 / (high - low)).astype(nd.float32)


def fourier_filters() -> nd.View:
    """(2 * frequencies, 1, frame): the cosines and then the sines, under a Hann window."""
    turn = nd.arange(FRAME, dtype=nd.float64) * (2 * math.pi / FRAME)
    angles = nd.arange(FRAME // 2 + 1, dtype=nd.float64)[:, None, None] * turn
    waves = nd.concat([nd.cos(angles), nd.sin(angles)])
    return (waves * (1 - nd.cos(turn)) / 2).astype(nd.float32)


def log_mel(samples: nd.View) -> nd.View:
    """(80, 3000). The Fourier transform of each frame is a product, so all are a convolution."""
    samples = nd.pad(samples, (0, RATE * SECONDS - samples.size))
    centred = nd.pad(samples, FRAME // 2, "reflect")
    spectra = nd.conv1d(centred[None], fourier_filters(), stride=HOP)[:, :-1]
    power = (spectra * spectra).reshape(2, FRAME // 2 + 1, -1).sum(0)
    levels = nd.log10(nd.maximum(mel_filters() @ power, 1e-10))
    return (nd.maximum(levels, levels.max() - 8) + 4) / 4


class Whisper:
    def __init__(self) -> None:
        self.config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_bytes())
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        tensors = nd.load(hf_hub_download(MODEL, "model.safetensors"))
        self.weights = {name.removeprefix("model."): x for name, x in tensors.items()}
        self.heads = self.config["decoder_attention_heads"]  # the encoder has as many

    def parameters(self, name: str) -> tuple[nd.View, nd.View | None]:
        return self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")

    def norm(self, name: str, x: nd.View) -> nd.View:
        return nd.layer_norm(x, *self.parameters(f"{name}_norm"))

    def project(self, name: str, part: str, x: nd.View) -> nd.View:
        """The queries, keys or values, as (heads, tokens, dim)."""
        y = nd.linear(x, *self.parameters(f"{name}.{part}_proj"))
        return y.reshape(len(x), self.heads, -1).swapaxes(0, 1)

    def keys_and_values(self, name: str, x: nd.View) -> nd.View:
        return nd.stack([self.project(name, part, x) for part in "kv"])

    def attend(self, name: str, x: nd.View, kv: nd.View, causal: bool = False) -> nd.View:
        y = nd.attention(self.project(name, "q", x), kv[0], kv[1], causal=causal)
        return nd.linear(y.swapaxes(0, 1).reshape(x.shape), *self.parameters(f"{name}.out_proj"))

    def feed_forward(self, name: str, x: nd.View) -> nd.View:
        y = nd.linear(self.norm(f"{name}.final_layer", x), *self.parameters(f"{name}.fc1"))
        return nd.linear(nd.gelu(y), *self.parameters(f"{name}.fc2"))

    def encode(self, features: nd.View) -> list[nd.View]:
        """The keys and values of the sound, for each layer of the decoder."""
        x = nd.gelu(nd.conv1d(features, *self.parameters("encoder.conv1"), padding=1))
        x = nd.gelu(nd.conv1d(x, *self.parameters("encoder.conv2"), stride=2, padding=1))
        x = x.T + self.weights["encoder.embed_positions.weight"]
        for layer in range(self.config["encoder_layers"]):
            name = f"encoder.layers.{layer}"
            y = self.norm(f"{name}.self_attn_layer", x)
            x += self.attend(f"{name}.self_attn", y, self.keys_and_values(f"{name}.self_attn", y))
            x += self.feed_forward(name, x)
        x, layers = self.norm("encoder.layer", x), range(self.config["decoder_layers"])
        return [self.keys_and_values(f"decoder.layers.{layer}.encoder_attn", x) for layer in layers]

    def decode(
        self, tokens: list[int], start: int, sound: list[nd.View], cache: nd.View
    ) -> nd.View:
        """The logits after `tokens`. Those before `start` are in the cache, and the rest join."""
        embedding, end = self.weights["decoder.embed_tokens.weight"], len(tokens)
        x = embedding[tokens[start:]] + self.weights["decoder.embed_positions.weight"][start:end]
        for layer, heard in enumerate(sound):
            name, written = f"decoder.layers.{layer}", cache[layer, :, :, :end]
            y = self.norm(f"{name}.self_attn_layer", x)
            written[:, :, start:] = self.keys_and_values(f"{name}.self_attn", y)
            x += self.attend(f"{name}.self_attn", y, written, causal=True)
            y = self.norm(f"{name}.encoder_attn_layer", x)
            x += self.attend(f"{name}.encoder_attn", y, heard)
            x += self.feed_forward(name, x)
        return nd.linear(self.norm("decoder.layer", x[-1]), embedding)

    def new_cache(self) -> nd.View:
        dim, capacity = self.config["d_model"] // self.heads, self.config["max_target_positions"]
        return nd.empty((self.config["decoder_layers"], 2, self.heads, capacity, dim))

    def transcribe(self, samples: nd.View) -> str:
        sound, cache = self.encode(log_mel(samples)), self.new_cache()
        tokens, start = [self.tokenizer.token_to_id(token) for token in PROMPT], 0
        while tokens[-1] != self.config["eos_token_id"] and len(tokens) < cache.shape[-2]:
            logits = self.decode(tokens, start, sound, cache)
            logits[self.config["suppress_tokens"]] = -np.inf
            if start == 0:
                logits[self.config["begin_suppress_tokens"]] = -np.inf
            start = len(tokens)
            tokens.append(logits.argmax().item())
        return self.tokenizer.decode(tokens).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sound", help="a file in any format that libsndfile reads")
    path = parser.parse_args().sound
    try:
        samples = read_sound(path)
        print(Whisper().transcribe(samples))
    except (nd.Error, OSError, ValueError, soundfile.SoundFileError) as error:
        sys.exit(f"{path}: {error}")


if __name__ == "__main__":
    main()
