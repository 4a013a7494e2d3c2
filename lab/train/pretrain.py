"""Next-token prediction on plain text: pretraining from scratch, or continued pretraining."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed

from lab.config.stages import PretrainConfig
from lab.errors import LabError
from lab.models.render import Ids, Renderer
from lab.train import fast_forward, sft, tokenize
from lab.train.job import Job

_EOS = "<|endoftext|>"
_HEAD_DIM = 32
_CONTEXT_LENGTH = 1024
_TARGET_STEPS = 600


@dataclass(frozen=True)
class _Size:
    hidden_size: int
    layers: int
    vocab_size: int
    learning_rate: float


_SIZES = {
    "tiny": _Size(128, 4, 2048, 3e-3),
    "small": _Size(256, 6, 4096, 2e-3),
    "medium": _Size(512, 8, 16384, 1e-3),
    "large": _Size(768, 12, 32768, 6e-4),
}


def build(job: Job[PretrainConfig]) -> sft.SFTTrainer:
    model = job.load_language_model() if job.spec.model else _new_model(job)
    job.set_phase("Reading the data")
    renderer, length = job.renderer(model), job.max_length(model)
    train, validation = (
        blocks(documents, renderer, length) for documents in (job.data.train, job.data.validation)
    )
    tokenize.report_rows(job, f"blocks of {length} tokens", used=len(train))
    datasets = [[{"input_ids": block, "labels": block} for block in split] for split in (train, validation)]
    steps = job.steps_for(len(train), _TARGET_STEPS)
    trainer = sft.trainer_for(job, model, *datasets, steps=steps, weight_decay=0.1, adam_beta2=0.95)
    if job.config.anchor:  # Packed blocks alone have no shared prefix and no padding for it to save.
        fast_forward.install(trainer, job)
    trainer.attach_engine_and_anchor()
    assert trainer.engine
    trainer.engine.renderer.chat = False  # Samples continue text, even from a model that can chat.
    return trainer


def blocks(documents: Sequence[str], renderer: Renderer, length: int) -> list[Ids]:
    """Packs documents into blocks that overlap by one, so every token but the first is predicted once."""
    stream = tuple(token for document in documents for token in renderer.text_ids(document))
    return [stream[start : start + length] for start in range(0, len(stream) - 1, length - 1)]


def _new_model(job: Job[PretrainConfig]) -> Any:
    if job.config.lora or job.config.qlora:
        raise LabError("A new model has no weights to adapt. Set lora=false, or give a model to continue.")
    if job.config.anchor:
        raise LabError("A new model has no answers to keep. Set anchor=0, or give a model to continue.")
    size = _SIZES[job.config.size]
    job.choose(vocab_size=size.vocab_size, learning_rate=size.learning_rate, lora=False)
    job.set_phase("Training a tokenizer")
    job.tokenizer = _new_tokenizer(job.data.train, job.config.vocab_size or size.vocab_size)
    eos = job.tokenizer.eos_token_id
    config = LlamaConfig(
        vocab_size=len(job.tokenizer),
        hidden_size=size.hidden_size,
        intermediate_size=3 * size.hidden_size,
        num_hidden_layers=size.layers,
        num_attention_heads=size.hidden_size // _HEAD_DIM,
        max_position_embeddings=max(_CONTEXT_LENGTH, job.config.max_length),
        tie_word_embeddings=True,
        bos_token_id=eos,
        eos_token_id=eos,
    )
    job.plan_memory(config)
    set_seed(job.config.seed)
    return LlamaForCausalLM(config)


def _new_tokenizer(documents: Sequence[str], vocab_size: int) -> Any:
    """Byte-level BPE, as in GPT-2 (Radford et al. 2019), which has no unknown token in any language."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=[_EOS],
        initial_alphabet=alphabet,
        min_frequency=2,
        show_progress=False,
    )
    tokenizer.train_from_iterator(documents, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=_EOS, eos_token=_EOS, pad_token=_EOS)
