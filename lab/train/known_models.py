"""The shapes of some well-known models, for planning memory without downloading them."""

from typing import Any

from transformers import AutoConfig

_FIELDS = (
    "model_type",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "vocab_size",
    "tie_word_embeddings",
)
SHAPES = {
    "SmolLM2-135M": ("llama", 576, 1536, 30, 9, 3, 64, 49_152, True),
    "SmolLM2-360M": ("llama", 960, 2560, 32, 15, 5, 64, 49_152, True),
    "Qwen2.5-1.5B": ("qwen2", 1536, 8960, 28, 12, 2, 128, 151_936, True),
    "Qwen3-4B": ("qwen3", 2560, 9728, 36, 32, 8, 128, 151_936, True),
    "Qwen3-8B": ("qwen3", 4096, 12288, 36, 32, 8, 128, 151_936, False),
    "Qwen3-14B": ("qwen3", 5120, 17408, 40, 40, 8, 128, 151_936, False),
    "Qwen3-32B": ("qwen3", 5120, 25600, 64, 64, 8, 128, 151_936, False),
}
"""Smallest first."""


def config_of(name: str, **changes: Any) -> Any:
    shape = dict(zip(_FIELDS, SHAPES[name], strict=True))
    return AutoConfig.for_model(**{**shape, "max_position_embeddings": 32_768, **changes})
