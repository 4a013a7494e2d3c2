"""The work that `speed.py` times: the lab's side of each line, and the stock side.

Training is timed from loading the model to the last step, with no validation and no saving on either side.
"""

import resource
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
import trl
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer
from trl import DPOTrainer, RewardTrainer

import lab
from lab.config.sampling import Sampling
from lab.load import load_scorer
from lab.models import kernels, loading
from lab.models.language import LanguageModel
from lab.train import session
from lab.train.live import LiveCallback
from lab.train.online import clock
from lab.types import user_turn

Figures = dict[str, float]


def measured(side: Callable[..., Figures], *arguments: Any, **options: Any) -> Figures:
    """The side's figures, with the process's peak memory. Each call needs a fresh process."""
    torch.zeros(1, device=loading.best_device())
    with redirect_stdout(StringIO()):
        figures = side(*arguments, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {**figures, "gb": (torch.cuda.max_memory_allocated() if torch.cuda.is_available() else peak) / 1e9}


def lab_training(workspace: Path, stage: str, *, live: bool = False, **settings: Any) -> Figures:
    ws = lab.Workspace(workspace)
    with patch(
        "lab.runs.control.launch", lambda folder, devices: folder.update(status="stopped", devices=devices)
    ):
        run = ws.train(stage, validation_share=0, samples=0, **settings)
    callback, watching = LiveCallback(run.name, workspace), []
    callback._managed = True
    for hook in ("on_train_begin", "on_step_end", "on_log", "on_train_end"):
        setattr(callback, hook, partial(_timed, watching, getattr(callback, hook)))
    started = _now()
    trainer = session.build(run._folder, partial(load_scorer, workspace))
    trainer.args.save_strategy = "no"
    if live:
        trainer.add_callback(callback)
    trainer.train()
    trainer.save_more(run._folder.path)
    figures = {"seconds": _now() - started, "in_callback": sum(watching)}
    return {**figures, "flop": _dpo_flop(trainer)} if stage == "dpo" else figures


def stock_training(stage: str, model: str, pairs: list[dict[str, Any]], **settings: Any) -> Figures:
    """With `precompute_ref_log_probs`, the clock starts once the reference is computed."""
    config, trainer_class, auto_class, task, options = {
        "dpo": (trl.DPOConfig, DPOTrainer, AutoModelForCausalLM, "CAUSAL_LM", {}),
        "reward": (
            trl.RewardConfig,
            RewardTrainer,
            AutoModelForSequenceClassification,
            "SEQ_CLS",
            {"num_labels": 1},
        ),
    }[stage]
    gpu = torch.cuda.is_available()
    sane = {"use_cpu": not gpu, "bf16": gpu, "activation_checkpointing": False}
    quiet = {"save_strategy": "no", "report_to": [], "disable_tqdm": True}
    with TemporaryDirectory() as out:
        started = _now()
        trainer = trainer_class(
            auto_class.from_pretrained(model, dtype=_dtype(), use_kernels=False, **options),
            args=config(out, num_train_epochs=1, **sane, **quiet, **settings),
            train_dataset=Dataset.from_list(pairs),
            peft_config=LoraConfig(task_type=task, r=8, lora_alpha=16, target_modules="all-linear"),
        )
        assert len(trainer.train_dataset) == len(pairs), "The peer dropped rows."
        if settings.get("precompute_ref_log_probs"):
            started = _now()
        trainer.train()
        return {"seconds": _now() - started}


def lab_generation(model: str, prompts: list[str], n: int, tokens: int) -> Figures:
    writer = LanguageModel.load(model)
    started = _now()
    writer.generate([user_turn(prompt) for prompt in prompts], Sampling(max_new_tokens=tokens), n)
    return {"seconds": _now() - started}


def stock_generation(model: str, prompts: list[str], n: int, tokens: int) -> Figures:
    writer = AutoModelForCausalLM.from_pretrained(model, dtype=_dtype(), use_kernels=False).to(
        loading.best_device()
    )
    tokenizer, same = AutoTokenizer.from_pretrained(model, padding_side="left"), Sampling()
    started = _now()
    inputs = tokenizer.apply_chat_template(
        [user_turn(prompt) for prompt in prompts],
        add_generation_prompt=True,
        padding=True,
        return_tensors="pt",
    )
    sampling = {"do_sample": True, "temperature": same.temperature, "top_p": same.top_p, "top_k": 0}
    writer.generate(**inputs.to(writer.device), max_new_tokens=tokens, num_return_sequences=n, **sampling)
    return {"seconds": _now() - started}


def matrix_rate(size: int = 2048) -> Figures:
    """The best of several large products, in operations a second."""
    a, b = torch.randn(2, size, size, device=loading.best_device(), dtype=_dtype())
    times = []
    for _ in range(10):
        started = _now()
        kernels.linear(a, b)
        times.append(_now() - started)
    return {"rate": 2 * size**3 / min(times)}


def _dpo_flop(trainer: Any) -> float:
    """Products with the weights in three passes: reference, policy, and backward to the inputs."""
    head = trainer.model.get_output_embeddings().weight.numel()
    trunk = sum(w.numel() for name, w in trainer.model.named_parameters() if ".layers." in name)
    answers = sum(len(tokens.answer) for group in trainer.groups for tokens in group.answers)
    return 3 * 2 * (trunk * sum(group.size for group in trainer.groups) + head * answers)


def _timed(record: list[float], hook: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    started = time.perf_counter()
    hook(*arguments, **options)
    record.append(time.perf_counter() - started)


def _dtype() -> torch.dtype:
    return torch.bfloat16 if torch.cuda.is_available() else torch.float32


def _now() -> float:
    return clock(loading.best_device())
