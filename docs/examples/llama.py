"""Builds a Llama-architecture decoder from the kernels, and has it continue a text.

python docs/examples/llama.py "The sky is blue because"

It needs the `examples` extra, and its memory peaks below the checkpoint, the cache and 150 MB.
To chat, sample or serve, use ndview.models.Generator.
"""

import argparse
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import ndview as nd

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SUPPORTED = {"model_type": "llama", "hidden_act": "silu", "quantization_config": None}
CHUNK = 256  # tokens of a prompt that are read at a time, which bounds the activations' memory


@nd.fuse
def swiglu(gate: nd.View, up: nd.View) -> nd.View:
    return nd.silu(gate) * up


class Llama:
    """A model, and a cache of keys and values for one sequence of up to `capacity` tokens."""

    def __init__(self, folder: Path, capacity: int, device: str = "cpu") -> None:
        self.config = config = json.loads((folder / "config.json").read_bytes())
        for key, wanted in SUPPORTED.items():
            if config.get(key) != wanted:
                raise ValueError(f"this example needs {key} {wanted!r}, not {config.get(key)!r}")
        self.weights = {name: weight.to(device) for name, weight in nd.load(folder).items()}
        self.rope = nd.Rope.from_config(config, length=capacity)
        heads = config["num_attention_heads"]
        self.head_dim = config.get("head_dim") or config["hidden_size"] // heads
        shape = config.get("num_key_value_heads") or heads, capacity, self.head_dim
        self.cache = nd.zeros((config["num_hidden_layers"], 2, *shape), device=device)
        self.step = nd.compile(self.forward)

    def linear(self, name: str, x: nd.View) -> nd.View:
        return nd.linear(x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def norm(self, name: str, x: nd.View) -> nd.View:
        return nd.rms_norm(x, self.weights[f"{name}.weight"], eps=self.config["rms_norm_eps"])

    def attend(self, name: str, x: nd.View, pos: nd.View, end: nd.View, cache: nd.View) -> nd.View:
        tokens = x.shape[0]
        q, k, v = (
            self.linear(f"{name}.{part}_proj", x).reshape(tokens, -1, self.head_dim).swapaxes(0, 1)
            for part in "qkv"
        )
        keys, values = cache[0], cache[1]
        keys[:, pos] = self.rope(k, pos)
        values[:, pos] = v
        heads = nd.attention(self.rope(q, pos), keys, values, causal=True, kv_len=end)
        return self.linear(f"{name}.o_proj", heads.swapaxes(0, 1).reshape(tokens, -1))

    def feed_forward(self, name: str, x: nd.View) -> nd.View:
        hidden = swiglu(self.linear(f"{name}.gate_proj", x), self.linear(f"{name}.up_proj", x))
        return self.linear(f"{name}.down_proj", hidden)

    def forward(self, tokens: nd.View, pos: nd.View) -> nd.View:
        """Adds tokens at consecutive positions to the cache, and gives the next one's logits."""
        x = self.weights["model.embed_tokens.weight"][tokens].astype(nd.float32)
        end = pos[-1] + 1
        for index in range(self.config["num_hidden_layers"]):
            layer = f"model.layers.{index}"
            normed = self.norm(f"{layer}.input_layernorm", x)
            x = x + self.attend(f"{layer}.self_attn", normed, pos, end, self.cache[index])
            normed = self.norm(f"{layer}.post_attention_layernorm", x)
            x = x + self.feed_forward(f"{layer}.mlp", normed)
        # As in transformers, a checkpoint's own head is used even if the config ties it.
        is_tied = self.config.get("tie_word_embeddings") and "lm_head.weight" not in self.weights
        head = "model.embed_tokens" if is_tied else "lm_head"
        return self.linear(head, self.norm("model.norm", x[-1]))

    def prefill(self, prompt: Sequence[int]) -> nd.View:
        tokens, pos = nd.asarray(prompt), nd.arange(len(prompt))
        for start in range(0, len(prompt), CHUNK):
            logits = self.forward(tokens[start : start + CHUNK], pos[start : start + CHUNK])
        return logits

    def decode(self, token: int, position: int) -> nd.View:
        return self.step(nd.asarray([token]), nd.asarray([position]))

    def generate(self, prompt: Sequence[int]) -> Iterator[int]:
        """The likeliest next token, again and again."""
        logits = self.prefill(prompt)
        for position in itertools.count(len(prompt)):
            yield (token := logits.argmax().item())
            logits = self.decode(token, position)


def find_model(name: str) -> Path:
    from huggingface_hub import snapshot_download

    if Path(name).is_dir():
        return Path(name)
    return Path(snapshot_download(name, allow_patterns=["*.json", "model*.safetensors"]))


def main() -> None:
    from tokenizers import Tokenizer, decoders

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", nargs="?", default="The sky is blue because")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a Hugging Face name, or a folder")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--tokens", type=int, default=64, help="how many to add")
    options = parser.parse_args()

    folder = find_model(options.model)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    if not (prompt := tokenizer.encode(options.text).ids):
        parser.error("the text is empty")
    model = Llama(folder, len(prompt) + options.tokens, options.device)
    stream = decoders.DecodeStream()
    print(options.text, end="")
    for token in itertools.islice(model.generate(prompt), options.tokens):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
