"""Tiny random encoders of every family, as sentence-transformers folders."""

import json
import string

import numpy as np
import pytest

import ndview as nd
from ndview.models import _families
from ndview.models._families.bert import Bert

tokenizers = pytest.importorskip("tokenizers")

FAMILIES = {
    name: x
    for name, x in _families.FAMILIES.items()
    if issubclass(x, Bert) and name != "nomic_bert"
}
WIDTH, INNER_WIDTH, LAYERS, HEADS, POSITIONS, VOCABULARY = 64, 96, 2, 4, 130, 300

TEXTS = [
    "A cat sleeps.",
    "",
    "   ",
    " Émile's café, 中文 and 🙂\tagain ",
    "the <pad> [PAD] tokens </s> [SEP] spelled out",
    "it runs " * 14,
]
LONG_TEXTS = [*TEXTS, "far too long " * 200]


def random_texts(count, longest=60):
    rng = np.random.default_rng(0)
    return ["".join(rng.choice([*"abcdef  "], n)) for n in rng.integers(0, longest, count)]


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def _tokenizer(family):
    """One token for each character, by the algorithm that the family uses."""
    models, splitters = tokenizers.models, tokenizers.pre_tokenizers
    is_bert = family in ("bert", "distilbert")
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    special = ["[PAD]", "[CLS]", "[SEP]", "[MASK]"] if is_bert else special
    characters = [*string.ascii_letters, *".,:'é中"]

    def numbered(pieces):
        return {piece: index for index, piece in enumerate(special + pieces)}

    if family == "roberta":
        alphabet = sorted(splitters.ByteLevel.alphabet())
        tokenizer = tokenizers.Tokenizer(models.BPE(numbered(alphabet), []))
        tokenizer.pre_tokenizer = splitters.ByteLevel(add_prefix_space=False)
    elif family == "xlm-roberta":
        scores = [(piece, -1.0) for piece in numbered(["▁", *characters])]
        tokenizer = tokenizers.Tokenizer(models.Unigram(scores, unk_id=3))
        steps = [splitters.WhitespaceSplit(), splitters.Metaspace()]
        tokenizer.pre_tokenizer = splitters.Sequence(steps)
    else:
        special.append("[UNK]")
        pieces = characters + [f"##{character}" for character in characters]
        tokenizer = tokenizers.Tokenizer(models.WordPiece(numbered(pieces), unk_token="[UNK]"))
        tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = splitters.BertPreTokenizer()

    tokenizer.add_special_tokens(special)
    if is_bert:
        tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    else:
        tokenizer.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    # Published files often set these, and they must have no effect.
    tokenizer.enable_truncation(16)
    tokenizer.enable_padding(length=16)
    return tokenizer


def _shapes(family, is_reranker):
    """The shape of each layer's weight, and of each table."""
    name, square, norm = family.hub_naming, (WIDTH, WIDTH), (WIDTH,)
    layer = dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], square)
    layer |= {"ffn_up": (INNER_WIDTH, WIDTH), "ffn_down": (WIDTH, INNER_WIDTH)}
    layer |= {"attn_output_norm": norm, "layer_output_norm": norm}
    shapes = {name(role, i): shape for i in range(LAYERS) for role, shape in layer.items()}
    whole = {"token_embd_norm": norm, "token_embd": (VOCABULARY, WIDTH)}
    whole["position_embd"] = (POSITIONS, WIDTH)
    whole |= {"token_types": (2, WIDTH)} if family.has_token_types else {}
    whole |= {"attn_rel_b": (32, HEADS)} if "attn_rel_b" in family.names else {}
    shapes |= {name(role, None): shape for role, shape in whole.items()}
    if not is_reranker:
        return shapes
    (prefix,), dense = family.prefixes, family.names["cls"]
    dense = prefix + dense if dense.startswith("pooler") else dense
    prefixed = {prefix + name: shape for name, shape in shapes.items()}
    return prefixed | {dense: square, family.names["cls.output"]: (1, WIDTH)}


def random_tensors(shapes):
    rng, tensors = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        values = rng.normal(0, shape[-1] ** -0.5, shape) + (len(shape) == 1)
        tensors[f"{name}.weight"] = values.astype(np.float32)
        if not name.endswith(("_embeddings", "_bias", "residual")):
            tensors[f"{name}.bias"] = rng.normal(0, 0.1, shape[0]).astype(np.float32)
    return tensors


def write_model(folder, family="bert", *, is_reranker=False, edit=dict, **config):
    """A plain transformers folder. `edit` may change its tensors."""
    names = FAMILIES[family]
    config = {
        "model_type": family,
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": INNER_WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "max_position_embeddings": POSITIONS,
    } | config
    if is_reranker:
        head = {"architectures": ["ForSequenceClassification"], "id2label": {"0": "LABEL_0"}}
        config = head | config
    write_json(folder / "config.json", {names.config_keys.get(k, k): v for k, v in config.items()})
    write_json(folder / "tokenizer_config.json", {"model_max_length": POSITIONS - 2})
    _tokenizer(family).save(str(folder / "tokenizer.json"))
    nd.save(folder / "model.safetensors", edit(random_tensors(_shapes(names, is_reranker))))
    return folder


def write_modules(folder, *modules, transformer_path=""):
    """Lists modules, each a (class name, config), after the Transformer."""
    listed = [("Transformer", transformer_path)]
    for index, (kind, config) in enumerate(modules, 1):
        path = f"{index}_{kind}"
        listed.append((kind, path))
        if config is not None:
            write_json(folder / path / "config.json", config)
        if kind == "Dense":
            shape = config["out_features"], config["in_features"]
            projects = config.get("use_residual") and shape[0] != shape[1]
            tensors = random_tensors(
                dict.fromkeys(["linear", "residual"][: 1 + bool(projects)], shape)
            )
            if not config.get("bias", True):
                del tensors["linear.bias"]
            nd.save(folder / path / "model.safetensors", tensors)
    entries = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (kind, path) in enumerate(listed)
    ]
    write_json(folder / "modules.json", entries)
    return folder


def pooling(**config):
    return "Pooling", {"word_embedding_dimension": WIDTH} | config


def dense(inputs=WIDTH, outputs=24, **config):
    return "Dense", {"in_features": inputs, "out_features": outputs} | config


NORMALIZE = "Normalize", None
