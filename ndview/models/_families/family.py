"""What the loader and the public classes ask of a family."""

from __future__ import annotations

import abc
import re
from collections.abc import Sequence
from typing import Any, ClassVar

from .._blocks.network import Network, Transform
from .._checkpoint import Checkpoint
from .._settings import Json, Settings

#: By config.json's model_type.
FAMILIES: dict[str, type[Family]] = {}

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
    harmless: ClassVar[Sequence[str]] = ()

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
        """From hidden states to logits: a decoder's of the next token, or a classifier's."""
        raise self.config.refusal("model_type", "has no head that is implemented")

    @classmethod
    def hub_naming(cls, role: str, layer: int | None) -> str:
        name = cls.names.get(role, role)
        return name if layer is None else f"{cls.layer_prefix}{layer}.{name}"

    @classmethod
    def gguf_extras(cls, config: Settings) -> Json:
        """What config.json would state, and a GGUF file only implies."""
        return {}

    def count_layers(self, key: str) -> int:
        if (layers := self.config.count(key)) > _MOST_LAYERS:
            raise self.config.refusal(key, f"is past the limit of {_MOST_LAYERS}")
        return layers


def _refuse_own_code(config: Settings) -> None:
    """`auto_map` names code in the model's folder. Only a copy of transformers' class is safe."""
    model_type = re.sub("_text$|[^a-z0-9]", "", config.raw("model_type"))
    paths: dict[str, Any] = config.get("auto_map", dict, {})
    for key, path in paths.items():
        name = str(path).rpartition(".")[2].lower()
        if key.startswith("AutoModel") and not re.match(f"{model_type}(text)?(model|for)", name):
            raise config.refusal("auto_map", "names the model's own code")
