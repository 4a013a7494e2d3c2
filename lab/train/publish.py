"""Saves a run's final model as an ordinary Hugging Face folder, whatever the strategy."""

import shutil
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from lab.models import loading
from lab.train import strategy
from lab.train.base import LabTrainer

_ADAPTER_WEIGHTS = "adapter_model.safetensors"


def publish(trainer: LabTrainer) -> None:
    job, folder = trainer.job, trainer.job.folder
    job.set_phase("Saving the model")
    entries = trainer.before_publishing()
    trained, draft = folder.path / "trained.partial", folder.path / "model.partial"
    if job.ranks.is_main:
        for stale in (trained, draft, folder.adapter, folder.model):
            shutil.rmtree(stale, ignore_errors=True)
    strategy.barrier()
    if trainer.is_fsdp_enabled:
        trainer.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
    try:
        trainer.save_model(str(trained))
        if job.ranks.is_main:
            model = _merged_model(trainer, trained)
            model.config.update({"use_cache": True, **entries})
            if trainer.engine:
                model.generation_config.eos_token_id = sorted(trainer.engine.renderer.stop_ids)
            model.save_pretrained(draft)
            job.tokenizer.save_pretrained(draft)
            if job.config.lora:
                (trained / "training_args.bin").unlink(missing_ok=True)
                trained.rename(folder.adapter)
            draft.rename(folder.model)
        strategy.barrier()
    finally:
        if job.ranks.is_main:
            for leftover in (trained, draft):
                shutil.rmtree(leftover, ignore_errors=True)


def _merged_model(trainer: LabTrainer, trained: Path) -> Any:
    """Loaded afresh, so that it is unquantised, unsharded and without PPO's critic."""
    job = trainer.job
    auto_class = AutoModelForCausalLM if trainer.engine else AutoModelForSequenceClassification
    if not job.config.lora:
        return _load_unsharded(auto_class, str(trained))
    weights = load_file(trained / _ADAPTER_WEIGHTS)
    kept = {name: weight.clone() for name, weight in weights.items() if ".critic." not in name}
    save_file(kept, trained / _ADAPTER_WEIGHTS, {"format": "pt"})
    head = {} if trainer.engine else {"num_labels": 1, "ignore_mismatched_sizes": True}
    base = _load_unsharded(auto_class, job.source, **head)
    return PeftModel.from_pretrained(base, trained, torch_device="cpu").merge_and_unload()


def _load_unsharded(auto_class: Any, source: str, **options: Any) -> Any:
    """In fp32, since bf16 would round away much of what a short run has learned."""
    unset_hf_deepspeed_config()  # Under ZeRO-3, from_pretrained would partition it with deepspeed.zero.Init.
    return loading.load_weights(auto_class, source, torch.float32, **options)
