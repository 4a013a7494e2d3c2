"""A tokenizer, as far as a GGUF file can describe one: byte-level BPE, and the name of a pre-tokenizer."""

import json
from typing import Any

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
SPLITS = {"llama-bpe": _WORDS.replace("DIGITS", r"\p{N}{1,3}"), "qwen2": _WORDS.replace("DIGITS", r"\p{N}")}
"""The patterns in Llama 3's and Qwen's tokenizer.json, by llama.cpp's name for each."""
_BYTES = {"type": "ByteLevel", "add_prefix_space": False}
_SPLIT = {"type": "Split", "behavior": "Isolated", "invert": False}
_PRE_TOKENIZERS: dict[str, list[dict[str, Any]]] = {
    "gpt-2": [_BYTES | {"use_regex": True}],
    "smollm": [{"type": "Digits", "individual_digits": True}, _BYTES | {"use_regex": True}],
    **{
        name: [_SPLIT | {"pattern": {"Regex": pattern}}, _BYTES | {"use_regex": False}]
        for name, pattern in SPLITS.items()
    },
}


def described(tokenizer: Any) -> dict[str, Any]:
    """Its tokenizer.json as it runs, which a tokenizer's class may have changed from the one on the hub."""
    return json.loads(tokenizer.backend_tokenizer.to_str())


def pre_tokenizer(tokenizer: Any) -> str | None:
    """llama.cpp's name for how the tokenizer splits text, or None if it is not known to do the same."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        return None
    whole = described(tokenizer)
    model, steps = whole["model"], whole["pre_tokenizer"] or {}
    if (
        model["type"] != "BPE"
        or model["continuing_subword_prefix"]
        or model["end_of_word_suffix"]
        or whole["normalizer"] not in (None, {"type": "NFC"})
        or any(token["lstrip"] or token["rstrip"] for token in whole["added_tokens"])
    ):
        return None
    # Offsets play no part in the ids.
    found = [
        {k: v for k, v in step.items() if k != "trim_offsets"} for step in steps.get("pretokenizers", [steps])
    ]
    return next((name for name, known in _PRE_TOKENIZERS.items() if known == found), None)
