"""Generates text with a Llama-architecture model from Hugging Face.

python docs/examples/llama.py "Why is the sky blue?" --temperature 0.7

It shows how to build a decoder from the kernels. To just run one, use ndview.models.Generator.
"""

import argparse
import contextlib
import itertools
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import ndview as nd

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
INDEX = "model.safetensors.index.json"
CHUNK = 256  # tokens of a prompt that are read at a time, which bounds the activations' memory


@nd.fuse
def swiglu(gate: nd.View, up: nd.View) -> nd.View:
    return nd.silu(gate) * up


class Llama:
    """A model, and a cache of keys and values for one sequence of up to `capacity` tokens."""

    def __init__(self, folder: Path, capacity: int, device: str = "cpu") -> None:
        self.config = config = read_config(folder)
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

    def generate(self, prompt: Sequence[int], choose: Callable[[nd.View], int]) -> Iterator[int]:
        logits = self.prefill(prompt)
        for position in itertools.count(len(prompt)):
            yield (token := choose(logits))
            logits = self.decode(token, position)


def read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8-sig"))


def read_config(folder: Path) -> dict[str, Any]:
    config = read_json(folder / "config.json")
    supported = {"model_type": "llama", "hidden_act": "silu", "quantization_config": None}
    for key, wanted in supported.items():
        if config.get(key) != wanted:
            raise ValueError(
                f"unsupported architecture: {key} is {config.get(key)!r}, and this example runs "
                f"only {wanted!r}"
            )
    return config


def stop_tokens(folder: Path) -> list[int]:
    """A chat model often lists more of them in generation_config.json than in config.json."""
    path = folder / "generation_config.json"
    stops = read_json(path).get("eos_token_id") if path.exists() else None
    return np.ravel(read_config(folder).get("eos_token_id") if stops is None else stops).tolist()


def find_model(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import errors, hf_hub_download

    folder = Path(hf_hub_download(name, "config.json")).parent
    read_config(folder)  # before gigabytes are fetched
    hf_hub_download(name, "tokenizer.json")
    for file in ["generation_config.json", "model.safetensors", INDEX]:
        with contextlib.suppress(errors.EntryNotFoundError):  # a model need not have them all
            hf_hub_download(name, file)
    if (folder / INDEX).exists():
        for shard in set(read_json(folder / INDEX)["weight_map"].values()):
            hf_hub_download(name, shard)
    return folder


def greedy(logits: nd.View) -> int:
    return logits.argmax().item()


def sampler(temperature: float, top_k: int, seed: int | None) -> Callable[[nd.View], int]:
    rng = np.random.default_rng(seed)

    def sample(logits: nd.View) -> int:
        """The greatest of the logits plus Gumbel noise is a draw from their softmax."""
        best, tokens = nd.topk(logits.to("cpu"), min(top_k, logits.size))
        return tokens[np.argmax(best.numpy() + rng.gumbel(0, temperature, best.size))].item()

    return sample


def run(options: argparse.Namespace) -> None:
    folder, text = find_model(options.model), options.prompt
    stops = stop_tokens(folder)
    from tokenizers import Tokenizer, __version__, decoders

    if not __version__.startswith("0."):
        raise ImportError(f"tokenizers {__version__} has another interface")
    tokenizer = Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())
    end_of_turn = tokenizer.token_to_id("<|im_end|>")
    if end_of_turn is not None and end_of_turn in stops and not options.raw:  # a ChatML chat model
        text = f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"
    prompt = tokenizer.encode(text).ids
    if not prompt:
        raise ValueError("the prompt is empty")
    model = Llama(folder, len(prompt) + options.tokens, options.device)
    choose = greedy
    if options.temperature:
        choose = sampler(options.temperature, options.top_k, options.seed)

    stream, times = decoders.DecodeStream(skip_special_tokens=True), [time.perf_counter()]
    for token in itertools.islice(model.generate(prompt, choose), options.tokens):
        times.append(time.perf_counter())
        if token in stops:
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print(flush=True)
    print(f"prefill: {len(prompt) / (times[1] - times[0]):.0f} tokens/s", file=sys.stderr)
    if len(times) > 3:  # the first step is left out, as it compiles
        print(f"decode: {(len(times) - 3) / (times[-1] - times[2]):.1f} tokens/s", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a Hugging Face name, or a folder")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--tokens", type=int, default=128, help="the most to generate")
    parser.add_argument("--temperature", type=float, default=0, help="0 is greedy")
    parser.add_argument("--top-k", type=int, default=50, help="sample among this many tokens")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--raw", action="store_true", help="continue the prompt, and do not chat")
    options = parser.parse_args()
    if min(options.tokens, options.top_k) < 1 or not options.temperature >= 0:
        parser.error("--tokens and --top-k must be positive, and --temperature not negative")
    try:
        run(options)
    except ImportError as error:
        sys.exit(f"{error}: pip install huggingface_hub 'tokenizers<1'")
    except (nd.Error, OSError, ValueError) as error:
        sys.exit(f"{options.model}: {error}")


if __name__ == "__main__":
    main()
