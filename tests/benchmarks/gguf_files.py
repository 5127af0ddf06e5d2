"""GGUF models for the benchmark and the slow tests, made by other people's tools.

The `gguf` package writes the float16 files and llama.cpp quantises them, so the files are what
users download, and owe nothing to ndview's own writer.
"""

import ctypes
import json
import logging
import os
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import ndview as nd

from ..models.generation import experts, tiny
from ..weights import BLOCKS, set_scales
from .timing import Array

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
_PUBLISHED = {
    "granite": GRANITE,
    "smollm2": SMOLLM2,
    "smollm2_360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "smollm2_1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
}

#: Two layers of a 1B model. The vocabulary is short so that, as in a whole model, most of the
#: weights are in the layers.
_WIDE = {
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 2,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "vocab_size": 4096,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
}
#: llama.cpp quantises to most of these only with calibration data, so their blocks are random.
_RANDOM_SCALES = {
    **dict.fromkeys(["iq3_s", "iq3_xxs"], 1e-4),
    **dict.fromkeys(["iq2_s", "iq2_xs", "iq2_xxs"], 4e-4),
    **dict.fromkeys(["iq1_s", "iq1_m"], 3e-3),
    "mxfp4": 4e-3,
}


def gguf_file(folder: str | os.PathLike[str], name: str, quantiser: Path | None = None) -> Path:
    """The path of `folder/name.gguf`, which is made if it is not there yet.

    `name` is a model and one of llama.cpp's file types, such as "smollm2-f16" or "wide-q4_k_m".
    The model "wide" is a random Llama of width 2048. `quantiser` is the path of llama-quantize,
    without which llama-cpp-python does the work.
    """
    path = Path(folder, f"{name}.gguf")
    if path.exists():
        return path
    model, file_type = name.split("-")
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".{os.getpid()}.tmp")
    try:
        if model == "wide" and file_type in _RANDOM_SCALES:
            tensors = _random_tensors(_WIDE)
            _write_llama(unfinished, "Random blocks", _WIDE, tensors, random_format=file_type)
        elif file_type != "f16":
            _quantise(gguf_file(folder, f"{model}-f16"), unfinished, file_type, quantiser)
        elif model == "wide":
            _write_llama(unfinished, "Random Llama of width 2048", _WIDE, _random_tensors(_WIDE))
        else:
            config = _fetch_json("config.json", repo := _PUBLISHED[model])
            _write_llama(unfinished, repo, config, _published_tensors(repo, config), repo)
        return unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _quantise(source: Path, target: Path, file_type: str, program: Path | None) -> None:
    if program:
        subprocess.run([program, source, target, file_type], check=True, capture_output=True)
        return
    import llama_cpp

    logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)  # or it lists every tensor
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{file_type.upper()}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(options)):
        raise nd.Error(f"llama.cpp could not quantise {source} to {file_type}")


def _fetch(name: str, repo: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repo, name))


def _fetch_json(name: str, repo: str = SMOLLM2) -> Any:
    return json.loads(_fetch(name, repo).read_bytes())


def _published_tensors(repo: str, config: dict[str, Any]) -> Iterator[tuple[str, Array]]:
    import gguf

    kind = gguf.MODEL_ARCH.GRANITE_MOE if repo == GRANITE else gguf.MODEL_ARCH.LLAMA
    names = gguf.get_tensor_name_map(kind, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, view in nd.load(_fetch("model.safetensors", repo)).items():
        values = view.astype(nd.float32).numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates rows t and t + head_size / 2 of a head together. llama.cpp
            # rotates neighbours, so the two halves of each head are interleaved.
            halves = values.reshape(-1, 2, head_size // 2, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        for part, own in experts.as_in_gguf({name: values}).items():
            yield str(names.get_name(part, try_suffixes=(".weight",))), own


def _random_tensors(config: dict[str, Any]) -> Iterator[tuple[str, Array]]:
    width, inner = config["hidden_size"], config["intermediate_size"]
    kv_width = width * config["num_key_value_heads"] // config["num_attention_heads"]
    layer = {
        "attn_norm": (width,),
        "attn_q": (width, width),
        "attn_k": (kv_width, width),
        "attn_v": (kv_width, width),
        "attn_output": (width, width),
        "ffn_norm": (width,),
        "ffn_gate": (inner, width),
        "ffn_up": (inner, width),
        "ffn_down": (width, inner),
    }
    shapes: dict[str, tuple[int, ...]] = {"token_embd": (config["vocab_size"], width)}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"blk.{index}.{name}": shape for name, shape in layer.items()}
    shapes |= {"output_norm": (width,), "output": (config["vocab_size"], width)}
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        noise = 0.02 * rng.standard_normal(shape, np.float32)
        yield f"{name}.weight", 1 + noise if name.endswith("norm") else noise


def _random_blocks(shape: tuple[int, ...], format: str) -> Array:
    (elements, size, _), rng = BLOCKS[format], np.random.default_rng(0)
    blocks = rng.integers(0, 256, (np.prod(shape) // elements, size), np.uint8)
    set_scales(blocks, format, lambda: np.full((1, 1), _RANDOM_SCALES[format]))
    return blocks.reshape(*shape[:-1], -1)


def _write_llama(
    path: Path,
    title: str,
    config: dict[str, Any],
    tensors: Iterable[tuple[str, Array]],
    repo: str = SMOLLM2,
    random_format: str | None = None,
) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, config.get("model_type", "llama"))
    writer.add_name(title)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    tiny.add_config(writer, config)
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_vocab_size(config["vocab_size"])
    _add_tokenizer(writer, config["vocab_size"], repo)
    for name, values in tensors:
        if values.ndim == 1 or "gate_inp" in name:
            writer.add_tensor(name, values)
        elif random_format:
            stored = gguf.GGMLQuantizationType[random_format.upper()]
            writer.add_tensor(name, _random_blocks(values.shape, random_format), raw_dtype=stored)
        else:
            writer.add_tensor(name, values.astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: Any, size: int, repo: str) -> None:
    """Adds the first `size` tokens of a model's tokenizer, and its chat template."""
    import gguf

    tokenizer, settings = (_fetch_json(f"tokenizer{x}.json", repo) for x in ("", "_config"))
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = {token: id for token, id in (tokenizer["model"]["vocab"] | added).items() if id < size}
    tokens = sorted(ids, key=ids.__getitem__)
    control, normal = gguf.TokenType.CONTROL, gguf.TokenType.NORMAL
    pairs = (x if isinstance(x, str) else " ".join(x) for x in tokenizer["model"]["merges"])
    merges = [pair for pair in pairs if pair.replace(" ", "") in ids]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("refact" if repo == GRANITE else "smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([control if token in added else normal for token in tokens])
    writer.add_token_merges(merges)
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_unk_token_id(ids[settings["unk_token"]])
    writer.add_pad_token_id(ids[settings["pad_token"]])
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)
    writer.add_chat_template(settings["chat_template"])
