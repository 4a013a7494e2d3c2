"""Next-token training on plain text: from nothing, or continuing a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed

from lab.config.stages import PretrainConfig
from lab.errors import LabError
from lab.models import kernels
from lab.models.render import Ids, Renderer
from lab.train import memory, sft, tokenize
from lab.train.job import Job

_END = "<|endoftext|>"
_HEAD_WIDTH = 32
_CONTEXT = 1024
_ENOUGH_STEPS = 600


@dataclass(frozen=True)
class _Size:
    width: int
    layers: int
    vocabulary: int
    learning_rate: float


_SIZES = {
    "tiny": _Size(128, 4, 2048, 3e-3),
    "small": _Size(256, 6, 4096, 2e-3),
    "medium": _Size(512, 8, 16384, 1e-3),
    "large": _Size(768, 12, 32768, 6e-4),
}


def build(job: Job[PretrainConfig]) -> sft.SFTTrainer:
    model = job.load_language_model() if job.spec.model else _new_model(job)
    job.say("Reading the data")
    renderer, length = job.renderer(model), job.max_length(model)
    train, validation = (
        blocks(documents, renderer, length) for documents in (job.data.train, job.data.validation)
    )
    tokenize.account(job, f"blocks of {length} tokens", len(train), 0)
    datasets = [[{"input_ids": block, "labels": block} for block in split] for split in (train, validation)]
    # Blocks share nothing and have no padding, so the fast pass has nothing to save.
    trainer = sft.trainer_for(
        job,
        model,
        *datasets,
        steps=job.steps_for(len(train), _ENOUGH_STEPS),
        weight_decay=0.1,
        adam_beta2=0.95,
    )
    assert trainer.writer
    trainer.writer.renderer.chat = False  # Samples continue text, even from a model that can chat.
    return trainer


def blocks(documents: Sequence[str], renderer: Renderer, length: int) -> list[Ids]:
    """Documents end to end, cut so that every token but the very first is predicted once."""
    stream = tuple(token for document in documents for token in renderer.text_ids(document))
    return [stream[start : start + length] for start in range(0, len(stream) - 1, length - 1)]


def _new_model(job: Job[PretrainConfig]) -> Any:
    if job.config.lora or job.config.qlora:
        raise LabError("A new model has no weights to adapt. Set lora=false, or give a model to continue.")
    size = _SIZES[job.config.size]
    job.choose(vocab_size=size.vocabulary, learning_rate=size.learning_rate, lora=False)
    job.say("Training a tokenizer")
    job.tokenizer = _new_tokenizer(job.data.train, job.config.vocab_size or size.vocabulary)
    end = job.tokenizer.eos_token_id
    config = LlamaConfig(
        vocab_size=len(job.tokenizer),
        hidden_size=size.width,
        intermediate_size=3 * size.width,
        num_hidden_layers=size.layers,
        num_attention_heads=size.width // _HEAD_WIDTH,
        max_position_embeddings=max(_CONTEXT, job.config.max_length),
        tie_word_embeddings=True,
        bos_token_id=end,
        eos_token_id=end,
    )
    job.check_memory(config, memory.count_parameters(config))
    set_seed(job.config.seed)
    model = LlamaForCausalLM(config)
    kernels.use_fastest(model)
    return model


def _new_tokenizer(documents: Sequence[str], vocabulary: int) -> Any:
    """Byte-level BPE, which can spell any language."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary,
        special_tokens=[_END],
        initial_alphabet=alphabet,
        min_frequency=2,
        show_progress=False,
    )
    tokenizer.train_from_iterator(documents, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=_END, eos_token=_END, pad_token=_END)
