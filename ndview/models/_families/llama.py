"""Llama, and Mistral, which is Llama with an optional window."""

from .decoder import Decoder


class Llama(Decoder, model_types=["llama"]):
    defaults = Decoder.defaults | {"max_position_embeddings": 2048, "eos_token_id": 2}


class Mistral(Decoder, model_types=["mistral"], gguf="llama"):
    defaults = Llama.defaults | {
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
    }
    overrules_tokenizer_class = True
    gguf_pairing = "adjacent"

    def has_window(self) -> bool:
        return bool(self.config.raw("sliding_window"))
