"""Saves a run's final model as an ordinary Hugging Face folder, whatever the strategy."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from lab.models import generation_config, loading
from lab.models.blend import ADAPTER_WEIGHTS, Blend, scale_adapter
from lab.models.render import Renderer, set_system_prompt
from lab.runs.identity import ID_FILE, weights_id
from lab.train import strategy
from lab.train.base import LabTrainer
from lab.train.job import Job
from lab.train.strength import StrengthSearch


@dataclass(frozen=True)
class Trained:
    """All that publishing needs, so that the trainer and its memory can go first."""

    job: Job[Any]
    weights: Path
    renderer: Renderer | None
    """None for a reward model."""
    config_entries: dict[str, Any]


def save_trained(trainer: LabTrainer) -> Trained:
    """Every rank must call it."""
    job, folder = trainer.job, trainer.job.folder
    job.set_phase("Saving the model")
    entries, weights = trainer.before_publishing(), folder.path / "trained.partial"
    if job.ranks.is_main:
        for stale in (weights, folder.path / "model.partial", folder.adapter, folder.model, folder.blends):
            shutil.rmtree(stale, ignore_errors=True)
    strategy.barrier()
    if trainer.is_fsdp_enabled:
        trainer.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
    try:
        trainer.save_model(str(weights))
    except OSError:
        shutil.rmtree(weights, ignore_errors=True)
        raise
    strategy.barrier()
    return Trained(job, weights, trainer.engine.renderer if trainer.engine else None, entries)


def publish(trained: Trained) -> None:
    """On the main rank alone. The model's folder appears last, and only when it is whole."""
    job, folder = trained.job, trained.job.folder
    draft = folder.path / "model.partial"
    unset_hf_deepspeed_config()  # Under ZeRO-3, from_pretrained would partition with deepspeed.zero.Init.
    try:
        model = _merged_model(trained)
        search = _set_strength(trained, model)
        job.set_phase("Saving the model")
        model.config.update({"use_cache": True, **trained.config_entries})
        if trained.renderer:
            generation_config.reset(model, job.tokenizer)
            model.generation_config.eos_token_id = sorted(trained.renderer.stop_ids)
        model.save_pretrained(draft)
        set_system_prompt(job.tokenizer, job.spec.system)  # Only now, since the checks give it as a message.
        job.tokenizer.save_pretrained(draft)
        if search:
            search.remember(str(draft))
        if job.config.lora:
            (trained.weights / "training_args.bin").unlink(missing_ok=True)
            job.tokenizer.save_pretrained(trained.weights)
            trained.weights.rename(folder.adapter)
        (folder.path / ID_FILE).write_text(weights_id(str(draft)), encoding="utf-8")
        draft.rename(folder.model)
    finally:
        for leftover in (trained.weights, draft):
            shutil.rmtree(leftover, ignore_errors=True)


def _set_strength(trained: Trained, model: Any) -> StrengthSearch | None:
    job, search = trained.job, None
    strength = getattr(job.config, "strength", 1)
    # A round gives its run the prompts that its report is about.
    validated = strength == "auto" or bool(job.data.held_out)
    if trained.renderer is None or (strength == 1 and not validated):
        return None
    blend = Blend(job.source, model)
    if validated:
        search = _searched(job, blend, trained.renderer)
        strength = search.kept
    if strength != 1:
        blend.write_into(model, strength)
        if job.config.lora:
            scale_adapter(trained.weights, strength)
    return search


def _searched(job: Job[Any], blend: Blend, renderer: Renderer) -> StrengthSearch:
    """The checks need the whole model, which a GPU may not hold even though it could train it."""
    if job.ranks.device.type != "cpu":
        with suppress(torch.OutOfMemoryError):
            return StrengthSearch(job, blend, renderer, job.ranks.device).run()
        loading.free_memory()
        job.note("The GPU has no room for the whole model, so the checks for harm run on the CPU.")
    return StrengthSearch(job, blend, renderer, torch.device("cpu")).run()


def _merged_model(trained: Trained) -> Any:
    """Loaded afresh, so that it is unquantised, unsharded and without PPO's critic.

    It is in fp32, since bf16 would round away much of what a short run has learned.
    """
    job = trained.job
    auto_class = AutoModelForCausalLM if trained.renderer else AutoModelForSequenceClassification
    if not job.config.lora:
        return loading.load_weights(auto_class, str(trained.weights), torch.float32)
    weights = load_file(trained.weights / ADAPTER_WEIGHTS)
    kept = {name: weight.clone() for name, weight in weights.items() if ".critic." not in name}
    save_file(kept, trained.weights / ADAPTER_WEIGHTS, {"format": "pt"})
    head = {} if trained.renderer else {"num_labels": 1, "ignore_mismatched_sizes": True}
    base = loading.load_weights(auto_class, job.source, torch.float32, **head)
    return PeftModel.from_pretrained(base, trained.weights, torch_device="cpu").merge_and_unload()
