"""Which models the lab converts to GGUF, and which Ollama can import without it."""

from typing import Any

from lab.models.export import vocabulary

_FAMILIES = ("llama", "qwen2", "qwen3")
_PLAIN_YARN = {"type", "rope_type", "rope_theta", "factor", "original_max_position_embeddings"}


def head_dim(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def gguf_obstacle(config: Any, tokenizer: Any) -> str | None:
    """What the lab cannot express in GGUF, as the end of a sentence about the model."""
    kind = config.model_type
    if kind not in _FAMILIES:
        return f"its architecture is {kind}, and the lab converts Llama, Qwen2 and Qwen3"
    if not vocabulary.pre_tokenizer(tokenizer):
        return "its tokenizer is not the byte-level BPE of GPT-2, SmolLM, Llama 3 or Qwen"
    rope = config.rope_parameters
    scalings = {"default": True, "linear": True, "llama3": kind == "llama", "yarn": set(rope) <= _PLAIN_YARN}
    unusual = {
        f"{rope['rope_type']} RoPE scaling with these settings": not scalings.get(rope["rope_type"]),
        f"the activation {config.hidden_act}": config.hidden_act != "silu",
        "a sliding window": "sliding_attention" in (getattr(config, "layer_types", None) or []),
        "attention biases": kind == "qwen3" and config.attention_bias,
        "a head_dim of its own": kind == "qwen2" and not _heads_fill_the_width(config),
    }
    return next((f"it has {what}" for what, found in unusual.items() if found), None)


def ollama_imports(config: Any, tokenizer: Any) -> bool:
    """Whether Ollama's own import of a safetensors folder is known to give the same model.

    Version 0.24 refuses Qwen3, and splits text in a way of its own for any other pre-tokenizer.
    """
    return (
        config.model_type in ("llama", "qwen2")
        and vocabulary.pre_tokenizer(tokenizer) in vocabulary.SPLITS
        and config.rope_parameters["rope_type"] in ("default", "llama3")
        and _heads_fill_the_width(config)
    )


def _heads_fill_the_width(config: Any) -> bool:
    return head_dim(config) * config.num_attention_heads == config.hidden_size
