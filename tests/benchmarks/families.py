"""A few random layers of Qwen3.5, Gemma 4 and gpt-oss, as wide as their 2B, E2B and 20B models."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from ndview import Error

from ..models.real import converter
from . import gguf_peers, peers
from .contest import Contest, Row
from .generation import FOLDER, REPLY, WORK

_SLIDING, _FULL = "sliding_attention", "full_attention"
_COMMON = {"vocab_size": 4096, "intermediate_size": 6144, "num_attention_heads": 8}
_CONFIGS: dict[str, dict[str, Any]] = {
    "Qwen3.5": {
        "model_type": "qwen3_5_text",
        "hidden_size": 2048,
        "num_hidden_layers": 4,
        "num_key_value_heads": 2,
        "linear_num_value_heads": 16,
    },
    # As in the whole model, four layers in seven share earlier keys and values.
    "Gemma 4": {
        "model_type": "gemma4_text",
        "hidden_size": 1536,
        "num_hidden_layers": 7,
        "num_key_value_heads": 1,
        "layer_types": [_SLIDING, _SLIDING, _FULL, _SLIDING, _SLIDING, _SLIDING, _FULL],
        "num_kv_shared_layers": 4,
        "use_double_wide_mlp": True,
        "vocab_size_per_layer_input": 4096,
    },
    "gpt-oss": {
        "model_type": "gpt_oss",
        "hidden_size": 2880,
        "intermediate_size": 2880,
        "num_hidden_layers": 2,
        "num_attention_heads": 64,
        "num_local_experts": 32,
    },
}
_FILE_TYPES = {"Qwen3.5": "Q4_K_M", "Gemma 4": "Q4_K_M", "gpt-oss": "MXFP4_MOE"}


def model_file(name: str) -> Path:
    config, file_type = _COMMON | _CONFIGS[name], _FILE_TYPES[name].lower()
    path = Path(FOLDER, f"random_{config['model_type']}-{file_type}.gguf")
    if path.exists():
        return path
    if not (converter.SOURCE and (transformers := peers.find("transformers"))):
        raise Error("needs transformers and LLAMA_CPP_SOURCE")
    path.parent.mkdir(parents=True, exist_ok=True)
    transformers.set_seed(0)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        folder, stated = Path(scratch), transformers.AutoConfig.for_model(**config)
        model = transformers.AutoModelForCausalLM.from_config(stated, dtype="float16")
        for key, values in model.state_dict().items():
            if name == "Gemma 4" and "q_norm" in key:  # it has no other scale for its scores
                values *= len(values) ** -0.5
        model.save_pretrained(folder)
        options = ["--no-mtp", "--no-merging"] * (name == "Qwen3.5")
        halves = converter.convert(folder, folder / "f16.gguf", "f16", *options)
        command = [gguf_peers.quantiser(), halves, folder / path.name, file_type]
        subprocess.run(command, check=True, capture_output=True)
        return (folder / path.name).replace(path)


def _contest(name: str, work: str) -> Contest:
    return WORK[work](model_file(name))


ROWS = [
    Row(f"{name} layers {file_type}, {work}", target, partial(_contest, name, work))
    for name, file_type in _FILE_TYPES.items()
    for work, target in [("prompt of 512", 1.3), (f"reply of {REPLY}", 1.1)]
]
