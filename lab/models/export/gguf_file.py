"""Llama, Qwen2 and Qwen3 as one GGUF file, for llama.cpp and Ollama.

The format is in https://github.com/ggml-org/ggml/blob/master/docs/gguf.md. Tensors are written one at a time,
so a model need not fit in memory.
"""

import math
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as TensorType
from gguf import TokenType
from torch import Tensor
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from lab.config.export import Quantization
from lab.config.sampling import Sampling
from lab.models import loading
from lab.models.export import folder, support, vocabulary
from lab.models.export.prompts import Prompts
from lab.types import Progress

_ARCHITECTURES = {name: kind for kind, name in gguf.MODEL_ARCH_NAMES.items()}
_FILE_TYPES = {"f16": gguf.LlamaFileType.MOSTLY_F16, "q8_0": gguf.LlamaFileType.MOSTLY_Q8_0}


def write(
    model: Path,
    file: Path,
    name: str,
    quantization: Quantization,
    prompts: Prompts,
    sampling: Sampling,
    progress: Progress,
) -> None:
    """For a model in which `support.gguf_obstacle` finds nothing."""
    config = loading.load_config(str(model))
    writer = gguf.GGUFWriter(file, config.model_type)
    writer.add_name(name)
    writer.add_file_type(_FILE_TYPES[quantization])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_shape(writer, config)
    _add_tokenizer(writer, prompts, config.vocab_size)
    _add_sampling(writer, sampling)
    tensors = _tensors(model, config)
    types = {key: _type_of(tensor, quantization) for key, tensor in tensors.items()}
    for key, tensor in tensors.items():
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, types[key]))
        writer.add_tensor_info(key, tensor.shape, np.dtype(np.float32), size, types[key])
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for done, (key, tensor) in enumerate(tensors.items()):
            progress(f"Writing {file.name}", done, len(tensors))
            if config.model_type == "llama" and (".attn_q." in key or ".attn_k." in key):
                tensor = _interleaved(tensor, config.head_dim)
            writer.write_tensor_data(_encoded(key, tensor, types[key]))
    finally:
        writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    for add in (writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count):
        add(support.head_dim(config))
    rope = config.rope_parameters
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])


def _add_tokenizer(writer: gguf.GGUFWriter, prompts: Prompts, size: int) -> None:
    """One token for each row of the embedding, which Qwen pads beyond its tokenizer."""
    tokenizer = prompts.tokenizer
    whole = vocabulary.described(tokenizer)
    known = {id_: (text, TokenType.NORMAL) for text, id_ in whole["model"]["vocab"].items()}
    for token in whole["added_tokens"]:
        kind = TokenType.CONTROL if token["special"] else TokenType.USER_DEFINED
        known[token["id"]] = token["content"], kind
    texts, kinds = zip(
        *(known.get(id_, (f"[PAD{id_}]", TokenType.UNUSED)) for id_ in range(size)), strict=True
    )
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(vocabulary.pre_tokenizer(tokenizer) or "")
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_token_merges([" ".join(pair) for pair in whole["model"]["merges"]])
    stops = [stop for stop in prompts.stops if stop < size]
    # llama.cpp has three keys for tokens that end an answer, and Ollama's own engine reads a list.
    adders = writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id
    for add, stop in zip(adders, stops, strict=False):
        add(stop)
    writer.add_array("tokenizer.ggml.eos_token_ids", stops)
    if tokenizer.bos_token_id is not None:
        writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_add_bos_token(bool(prompts.bos))
    writer.add_add_eos_token(False)
    if template := prompts.fixed_template():
        writer.add_chat_template(template)


def _add_sampling(writer: gguf.GGUFWriter, sampling: Sampling) -> None:
    """llama-server's defaults. Its own include a top-k and a min-p, and it applies the temperature last."""
    writer.add_sampling_sequence("penalties;temperature;top_k;top_p;min_p")
    writer.add_sampling_temp(sampling.temperature)
    writer.add_sampling_top_p(sampling.top_p)
    writer.add_sampling_top_k(0)
    writer.add_sampling_min_p(0)
    writer.add_sampling_penalty_repeat(1)


def _tensors(model: Path, config: Any) -> dict[str, Tensor]:
    """By their GGUF names. A tied model has no output layer, and llama.cpp then ties it too."""
    names = gguf.get_tensor_name_map(_ARCHITECTURES[config.model_type], config.num_hidden_layers)
    tensors = {
        names.get_name(name, try_suffixes=(".weight", ".bias")) or name: weight
        for name, weight in folder.mapped_weights(model).items()
    }
    rope = config.rope_parameters
    if rope["rope_type"] == "llama3":
        # llama.cpp divides each plain frequency by a stored factor.
        plain = rope["rope_theta"] ** -(torch.arange(0, config.head_dim, 2) / config.head_dim)
        tensors["rope_freqs.weight"] = plain / ROPE_INIT_FUNCTIONS["llama3"](config)[0]
    return tensors


def _interleaved(weight: Tensor, head_dim: int) -> Tensor:
    """transformers rotates a head's dimension i with i + head_dim/2, and llama.cpp's Llama 2i with 2i + 1."""
    return weight.unflatten(0, (-1, 2, head_dim // 2)).transpose(1, 2).flatten(0, 2)


def _type_of(tensor: Tensor, quantization: Quantization) -> TensorType:
    """Norms and biases must be in float32, and a row of Q8_0 is a whole number of blocks."""
    if tensor.ndim == 1:
        return TensorType.F32
    block, _ = gguf.GGML_QUANT_SIZES[TensorType.Q8_0]
    return TensorType.Q8_0 if quantization == "q8_0" and tensor.shape[-1] % block == 0 else TensorType.F16


def _encoded(name: str, tensor: Tensor, kind: TensorType) -> np.ndarray:
    if kind == TensorType.F16:
        return folder.cast(name, tensor, torch.float16).numpy()
    return gguf.quantize(tensor.float().numpy(), kind)
