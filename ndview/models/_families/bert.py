"""BERT and its kin: learned positions, and a norm after each residual sum."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

import ndview as nd

from .._blocks.attention import Attention
from .._blocks.batch import Batch
from .._blocks.embeddings import SummedEmbedding, rows_of
from .._blocks.feed_forward import FeedForward
from .._blocks.network import Network, Residual, Transform
from .._blocks.norms import LayerNorm
from .._checkpoint import Checkpoint
from .._settings import ACTIVATIONS, Settings
from .family import Family


class Bert(Family, model_types=["bert"]):
    is_decoder = False
    implemented = Family.implemented | {
        "add_cross_attention": None,
        "is_causal": None,
        "is_decoder": None,
        "position_embedding_type": "absolute",
        "pruned_heads": None,
    }
    prefixes: ClassVar[Sequence[str]] = ("bert.",)
    layer_prefix = "encoder.layer."
    names: ClassVar[dict[str, str]] = {
        "token_embd": "embeddings.word_embeddings",
        "position_embd": "embeddings.position_embeddings",
        "token_types": "embeddings.token_type_embeddings",
        "token_embd_norm": "embeddings.LayerNorm",
        "attn_q": "attention.self.query",
        "attn_k": "attention.self.key",
        "attn_v": "attention.self.value",
        "attn_output": "attention.output.dense",
        "attn_output_norm": "attention.output.LayerNorm",
        "ffn_up": "intermediate.dense",
        "ffn_down": "output.dense",
        "layer_output_norm": "output.LayerNorm",
        "cls": "pooler.dense",
        "cls.output": "classifier",
    }
    #: The heads of other tasks, and buffers that old versions saved.
    harmless = (
        r"(pooler|cls|lm_head|(pre_)?classifier|qa_outputs|vocab_\w+)\.",
        r"embeddings\.(position|token_type)_ids",
    )
    tokenizer_class = "BertTokenizer"

    #: The keys of config.json that are not BERT's, as {BERT's key: this family's}.
    config_keys: ClassVar[dict[str, str]] = {}
    has_token_types: ClassVar[bool] = True
    head_activation: ClassVar[str] = "tanh"

    def __init__(self, stated: Settings, is_gguf: bool = False, context: int | None = None) -> None:
        """Each default is the one that transformers has for all of these families."""
        super().__init__(stated, is_gguf)
        config = self.config

        def key(name: str) -> str:
            return self.config_keys.get(name, name)

        self.width = config.count(key("hidden_size"), 768)
        self.inner_width = config.count(key("intermediate_size"), 3072)
        self.layers = self.count_layers(key("num_hidden_layers"))
        self.heads = config.count(key("num_attention_heads"), 12)
        if self.width % self.heads:
            reason = f"does not divide {key('hidden_size')} {self.width}"
            raise config.refusal(key("num_attention_heads"), reason)
        self.positions = config.count("max_position_embeddings", 512)
        self.context = self.positions - (0 if self.pad_id is None else self.pad_id + 1)
        self.token_types = config.count("type_vocab_size", 2) if self.has_token_types else 0
        self.eps = config.number("layer_norm_eps", 1e-12)
        self.activation = config.choice(key("hidden_act"), ACTIVATIONS, "gelu")

    def network(self, checkpoint: Checkpoint) -> Network:
        mask = self.attention_bias(checkpoint)
        layers = [x for n in range(self.layers) for x in self.layer(checkpoint.layer(n), n, mask)]
        return Network(self.embedding(checkpoint), tuple(layers))

    def embedding(self, checkpoint: Checkpoint) -> Callable[[Batch], nd.View]:
        words = checkpoint.table("token_embd", (self.vocabulary, self.width))
        positions = checkpoint.table("position_embd", (self.positions, self.width))
        types = None
        if self.token_types:
            types = checkpoint.table("token_types", (self.token_types, self.width))
        return SummedEmbedding(words, types, positions, self.norm(checkpoint, "token_embd_norm"))

    def attention_bias(self, checkpoint: Checkpoint) -> nd.View | None:
        return None

    def layer(self, tensors: Checkpoint, layer: int, mask: nd.View | None) -> list[Residual]:
        attention, feed_forward = self.attention(tensors, layer, mask), self.feed_forward(tensors)
        return [
            Residual(attention, then=self.norm(tensors, "attn_output_norm")),
            Residual(feed_forward, then=self.norm(tensors, "layer_output_norm")),
        ]

    def attention(self, tensors: Checkpoint, layer: int, mask: nd.View | None) -> Attention:
        width = self.width
        return Attention(
            layer=layer,
            qkv=tensors.smoothed_linear({f"attn_{part}": width for part in "qkv"}, width),
            output=tensors.linear({"attn_output": width}, width),  # averages have no outliers
            heads=self.heads,
            kv_heads=self.heads,
            head_dim=width // self.heads,
            mask=mask,
        )

    def feed_forward(self, tensors: Checkpoint) -> FeedForward:
        up = tensors.smoothed_linear({"ffn_up": self.inner_width}, self.width)
        down = tensors.smoothed_linear({"ffn_down": self.width}, self.inner_width)
        return FeedForward(up, self.activation, down)

    def norm(self, tensors: Checkpoint, role: str) -> LayerNorm:
        weight, bias = (tensors.vector(role, self.width, end) for end in (".weight", ".bias"))
        return LayerNorm(weight, bias, self.eps)

    def classifier(self, checkpoint: Checkpoint) -> Transform:
        dense = checkpoint.linear({"cls": self.width}, self.width)
        output = checkpoint.linear({"cls.output": 1}, self.width)
        activation = ACTIVATIONS[self.head_activation]
        return lambda first_tokens: output(activation(dense(first_tokens)))


class DistilBert(Bert, model_types=["distilbert"]):
    prefixes = ("distilbert.",)
    layer_prefix = "transformer.layer."
    names = Bert.names | {
        **{f"attn_{part}": f"attention.{part}_lin" for part in "qkv"},
        "attn_output": "attention.out_lin",
        "attn_output_norm": "sa_layer_norm",
        "ffn_up": "ffn.lin1",
        "ffn_down": "ffn.lin2",
        "layer_output_norm": "output_layer_norm",
        "cls": "pre_classifier",
    }
    config_keys = Bert.config_keys | {
        "hidden_size": "dim",
        "intermediate_size": "hidden_dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "hidden_act": "activation",
    }
    has_token_types = False
    head_activation = "relu"


class Roberta(Bert, model_types=["roberta"]):
    prefixes: ClassVar[Sequence[str]] = ("roberta.",)
    names = Bert.names | {"cls": "classifier.dense", "cls.output": "classifier.out_proj"}
    tokenizer_class = "RobertaTokenizer"

    @property
    def pad_id(self) -> int:
        return self.config.count("pad_token_id", 1, least=0)


class XlmRoberta(Roberta, model_types=["xlm-roberta"]):
    tokenizer_class = "XLMRobertaTokenizer"


class MPNet(Roberta, model_types=["mpnet"]):
    implemented = Roberta.implemented | {"relative_attention_num_buckets": 32}
    prefixes = ("mpnet.",)
    names = Roberta.names | {
        **{f"attn_{part}": f"attention.attn.{part}" for part in "qkv"},
        "attn_output": "attention.attn.o",
        "attn_output_norm": "attention.LayerNorm",
        "attn_rel_b": "encoder.relative_attention_bias",
    }
    tokenizer_class = "MPNetTokenizer"
    has_token_types = False

    #: A bucket for each distance up to 7, and then wider ones that start at these distances.
    #: Buckets 0 to 15 are for keys up to the query, and 16 to 31 for those after.
    bucket_starts = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91)

    def attention_bias(self, checkpoint: Checkpoint) -> nd.View:
        """The bias of each (head, query, key), from a table of (buckets, heads).

        It depends only on key - query, so each head stores one row with an entry for each distance.
        Each query reads that row from one entry earlier than the query before it.
        """
        table, length = checkpoint.table("attn_rel_b", (32, self.heads)), self.context
        distances = np.arange(1 - length, length)
        buckets = np.searchsorted(self.bucket_starts, abs(distances), "right")
        by_distance = rows_of(table, nd.asarray(buckets + 16 * (distances > 0))).T.copy().freeze()
        head_stride, step = by_distance.strides
        windows = by_distance.as_strided((self.heads, length, length), (head_stride, step, step))
        return windows[:, ::-1]
