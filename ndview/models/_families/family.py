"""What the loader and the public classes ask of a family."""

from __future__ import annotations

import abc
import re
from collections.abc import Sequence
from typing import Any, ClassVar

import ndview as nd

from .._blocks.network import Network, Transform
from .._checkpoint import Checkpoint
from .._errors import ModelError
from .._settings import Json, Settings

#: By config.json's model_type.
FAMILIES: dict[str, type[Family]] = {}

FULL, SLIDING = "full_attention", "sliding_attention"

_MOST_LAYERS = 4096


class Family(abc.ABC):
    """Making one reads and checks a config, so nothing large is fetched for one that is refused.

    Its methods then build the model from a checkpoint. `context` overrides the config's.
    """

    #: Whether it predicts the next token, and so whether `Generator` takes it.
    is_decoder: ClassVar[bool]
    #: transformers' values for the keys that a config.json leaves out.
    defaults: ClassVar[Json] = {}
    #: Keys that change the arithmetic, and the one value of each that is implemented.
    implemented: ClassVar[Json] = {"quantization_config": None}

    #: A Hugging Face checkpoint's name for each role. A layer's tensors start with `layer_prefix`
    #: and its number. Any of `prefixes` may come first, or none, as depends on the model's head.
    names: ClassVar[dict[str, str]]
    layer_prefix: ClassVar[str]
    prefixes: ClassVar[Sequence[str]]
    #: Patterns of the tensors that may go unused.
    harmless: Sequence[str] = ()

    #: transformers' class of tokenizer, and whether it overrules a folder that names another.
    tokenizer_class: ClassVar[str | None] = None
    overrules_tokenizer_class: ClassVar[bool] = False

    #: Its `general.architecture` in GGUF.
    gguf_name: str | None
    #: Its own GGUF keys, or the starts of them, with their names in config.json. None skips one.
    gguf_keys: ClassVar[dict[str, str | None]] = {}

    # Each subclass reads these.
    width: int
    context: int
    pairing = "half"  # of RoPE
    pooling = "cls"  # of the hidden states that its classifier takes

    def __init_subclass__(cls, model_types: Sequence[str] = (), gguf: str | None = None) -> None:
        cls.gguf_name = gguf
        FAMILIES.update(dict.fromkeys(model_types, cls))

    def __init__(self, stated: Settings, is_gguf: bool = False, context: int | None = None) -> None:
        # A null, such as that of sliding_window, overrides the default.
        self.config = Settings(stated.source, self.defaults | stated.values)
        self.config.require(self.implemented)
        _refuse_own_code(self.config)
        self.is_gguf = is_gguf
        self.vocabulary = self.config.count("vocab_size")

    @property
    def pad_id(self) -> int | None:
        """The padding token, for the families whose positions start after its id."""
        return None

    @abc.abstractmethod
    def network(self, checkpoint: Checkpoint) -> Network: ...

    def head(self, checkpoint: Checkpoint) -> Transform:
        """From a decoder's hidden states to the logits of the next token."""
        raise self.config.refusal("model_type", "predicts no next token")

    @abc.abstractmethod
    def classifier(self, checkpoint: Checkpoint) -> Transform:
        """From a text's pooled hidden states to its one logit."""

    def looks_ahead(self) -> str | None:
        """The key by which a decoder's tokens see later ones, if any. It then cannot generate."""
        return None

    @classmethod
    def hub_naming(cls, role: str, layer: int | None) -> str:
        name = cls.names.get(role, role)
        return name if layer is None else f"{cls.layer_prefix}{layer}.{name}"

    @classmethod
    def gguf_extras(cls, config: Settings) -> Json:
        """What config.json would state, and a GGUF file only implies."""
        return {}

    def known_layer_types(self) -> list[str]:
        return [FULL]

    def layer_type(self, layer: int) -> str:
        """For a config that does not list them."""
        return FULL

    def read_layer_types(self) -> list[str]:
        layers, known = self.count_layers("num_hidden_layers"), self.known_layer_types()
        kinds = self.config.get("layer_types", list, []) or [*map(self.layer_type, range(layers))]
        if len(kinds) != layers or any(kind not in known for kind in kinds):
            reason = f"must name {' or '.join(known)} for each layer"
            raise self.config.refusal("layer_types", reason)
        return kinds

    def read_rope(self, kind: str) -> nd.Rope:
        values = self.config.values
        try:
            return nd.Rope.from_config(
                values, pairing=self.pairing, layer_type=kind, length=self.context
            )
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            keys = {key: value for key, value in values.items() if "rope" in key or "rotary" in key}
            raise ModelError(f"{self.config.source}: {keys!r:.300} is no RoPE: {error}") from None

    def count_layers(self, key: str) -> int:
        if (layers := self.config.count(key)) > _MOST_LAYERS:
            raise self.config.refusal(key, f"is past the limit of {_MOST_LAYERS}")
        return layers


def omitting(values: Json, *keys: str) -> Json:
    return {key: value for key, value in values.items() if key not in keys}


def _refuse_own_code(config: Settings) -> None:
    """`auto_map` names code in the model's folder. Only a copy of transformers' class is safe."""
    model_type = re.sub("_text$|[^a-z0-9]", "", config.raw("model_type"))
    paths: dict[str, Any] = config.get("auto_map", dict, {})
    for key, path in paths.items():
        name = str(path).rpartition(".")[2].lower()
        if key.startswith("AutoModel") and not re.match(f"{model_type}(text)?(model|for)", name):
            raise config.refusal("auto_map", "names the model's own code")
