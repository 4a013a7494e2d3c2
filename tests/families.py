"""Tiny random models of real families, with the real chat templates that TRL ships."""

import re
from importlib.resources import files

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import tiny

_SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 1024,
    "initializer_range": 0.1,
}
_EXPERTS = {"num_experts_per_tok": 2}
_LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
# Each has its model_type, its template, its end-of-turn token, and what else its config needs.
FAMILIES = {
    "Llama": ("llama", "llama3_2", "<|eot_id|>", {}),
    "Qwen2.5": ("qwen2", "qwen2_5", "<|im_end|>", {}),
    "Qwen3": ("qwen3", "qwen3", "<|im_end|>", {}),
    "Qwen3-Thinking": ("qwen3", "qwen3_thinking_2507", "<|im_end|>", {}),
    "Qwen3-MoE": (
        "qwen3_moe",
        "qwen3",
        "<|im_end|>",
        {**_EXPERTS, "num_experts": 4, "moe_intermediate_size": 16},
    ),
    "Qwen3.5": ("qwen3_5_text", "qwen3_5_think", "<|im_end|>", _LINEAR_ATTENTION),
    "Gemma 2": ("gemma2", "gemma", "<end_of_turn>", {}),
    "Gemma 3": ("gemma3", "gemma3", "<end_of_turn>", {}),
    "Mistral": ("mistral", "mistral", "</s>", {}),
    "Phi": ("phi3", "phi3", "<|end|>", {}),
    "gpt-oss": ("gpt_oss", "gptoss", "<|return|>", {**_EXPERTS, "num_local_experts": 4}),
    "Pythia": ("gpt_neox", "smollm2", "<|im_end|>", {}),
}


def tokenizer(template):
    words = tiny.tokenizer()
    words.chat_template = (
        files("trl").joinpath(f"chat_templates/{template}.jinja").read_text(encoding="utf-8")
    )
    marks = re.findall(r"<\|[a-z_]+\|>|<(?:start|end)_of_turn>", words.chat_template)
    words.add_tokens(sorted({*marks, "<|user|>", "<|system|>"}), special_tokens=True)
    words.add_tokens(["<think>", "</think>"])
    return words


def save(path, kind, template, end, changes):
    words = tokenizer(template)
    ids = {"bos_token_id": 0, "eos_token_id": words.convert_tokens_to_ids(end), "pad_token_id": 1}
    shape = {**_SHAPE, **ids, "vocab_size": len(words), **changes}
    if kind == "gemma3":
        vision = {**_VISION, "image_size": 8, "patch_size": 4}
        shape = {"text_config": shape, "vision_config": vision, "mm_tokens_per_image": 4}
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **shape)).save_pretrained(path)
    words.save_pretrained(path)
    return str(path)
