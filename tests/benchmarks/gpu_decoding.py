"""The GPU benchmark's row that generates text beside transformers.

The machine may be offline, so the model has SmolLM2-135M's shape and random weights.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import ndview as nd
from ndview.models import Generator

from . import peers
from .contest import Contest, random
from .timing import Call

PEER = "transformers"

_HEADS, _KV_HEADS = 9, 3
_PROMPT = [1]


def _write_model(folder: Path, shrink: int) -> None:
    head_dim, inner, layers, vocabulary = (
        max(size // shrink, least) for size, least in [(64, 4), (1536, 8), (30, 1), (49152, 8)]
    )
    width, kv_width = _HEADS * head_dim, _KV_HEADS * head_dim
    config = {
        "model_type": "llama",
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": _HEADS,
        "num_key_value_heads": _KV_HEADS,
        "vocab_size": vocabulary,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": True,
    }
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (kv_width, width),
        "self_attn.v_proj": (kv_width, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {"embed_tokens": (vocabulary, width), "norm": (width,)}
    shapes |= {f"layers.{i}.{name}": shape for i in range(layers) for name, shape in layer.items()}
    tensors = {
        f"model.{name}.weight": nd.asarray(0.02 * random(shape, seed=seed) + ("norm" in name))
        for seed, (name, shape) in enumerate(shapes.items())
    }
    nd.save(folder / "model.safetensors", {x: tensors[x].astype(nd.bfloat16) for x in tensors})
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")


def _transformers(folder: Path, torch: Any, count: int, device: str = "cuda") -> dict[str, Call]:
    """It runs eagerly, as compiling it would take minutes."""
    if not torch or not (transformers := peers.find(PEER)):
        return {}
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    model, prompt = model.to(device), torch.tensor([_PROMPT], device=device)
    options = {"min_new_tokens": count, "max_new_tokens": count, "pad_token_id": 0}
    return {PEER: lambda: model.generate(prompt, do_sample=False, **options)}


def decode(shrink: int, torch: Any) -> Contest:
    """A reply of 32 tokens, which must be the CPU's."""
    count = max(32 // shrink, 2)

    def reply(model: Generator) -> list[int]:
        return model.generate(_PROMPT, max_tokens=count, ignore_eos=True).tokens

    with tempfile.TemporaryDirectory() as folder:
        _write_model(Path(folder), shrink)
        with Generator(folder) as on_cpu:
            expected = np.array(reply(on_cpu))
        ours, rivals = Generator(folder, device="cuda"), _transformers(Path(folder), torch, count)
    return Contest(lambda: reply(ours), rivals, expected)
