"""The work that `speed.py` times: the lab's side of each line, and the stock side.

Training is timed from loading the model to the last step, with no validation and no saving on either side.
With `warm`, a side's time is instead the median of its steps or calls after the first.
"""

import resource
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
import trl
from datasets import Dataset
from peft import LoraConfig
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    TrainerCallback,
)
from trl import DPOTrainer, GRPOTrainer, RewardTrainer

import lab
from lab.config.sampling import Sampling
from lab.models import loading
from lab.models.language import LanguageModel
from lab.train import session
from lab.train.live import LiveCallback
from lab.train.online import clock
from lab.types import user_turn

Figures = dict[str, float]
_SHARED_SAMPLING = {"max_new_tokens", "temperature", "top_p"}


class StepClock(TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.ends.append(_now())


def measured(
    side: Callable[..., Figures], *arguments: Any, cudnn: bool = True, card: int = 0, **options: Any
) -> Figures:
    """The side's figures, with its peak memory. On a CPU that is the process's, so it needs a fresh one.

    With `card`, all of a GPU is taken but for what a card of that many gigabytes would have free.
    """
    torch.backends.cuda.enable_cudnn_sdp(cudnn)
    device = loading.best_device()
    loading.free_memory()
    spare = loading.free_bytes(device) - (card * 2**30 - 10**9) if card and device.type == "cuda" else 1
    taken = torch.empty(spare, dtype=torch.uint8, device=device)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
    with redirect_stdout(StringIO()):
        figures = side(*arguments, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak = torch.cuda.max_memory_allocated() - before if device.type == "cuda" else peak
    del taken
    return {**figures, "gb": peak / 1e9}


def lab_training(
    workspace: Path,
    stage: str,
    *,
    live: bool = False,
    warm: bool = False,
    **settings: Any,
) -> Figures:
    ws = lab.Workspace(workspace)
    if stage == "dpo":
        settings["recipe"] = "standard"  # The peer's adapter. The other recipe has less to compute.
    with patch(
        "lab.runs.control.launch", lambda folder, devices: folder.update(status="stopped", devices=devices)
    ):
        run = ws.train(stage, validation_share=0, samples=0, **settings)
    callback, watching = LiveCallback(run.name, workspace), []
    callback._managed = True
    for hook in ("on_train_begin", "on_step_end", "on_log", "on_train_end"):
        setattr(callback, hook, partial(_timed, watching, getattr(callback, hook)))
    started = _now()
    trainer = session.build(run._folder)
    trainer.args.save_strategy = "no"
    if live:
        trainer.add_callback(callback)
    trainer.add_callback(steps := StepClock())
    trainer.train()
    trainer.save_more(run._folder.path)
    figures = {**_times(started, steps.ends, warm), "in_callback": sum(watching)}
    figures["estimate_gb"] = trainer.job.plan.peak_bytes / 1e9
    if stage == "ppo" and not warm:
        figures["tokens"] = trainer.state.num_input_tokens_seen
    return {**figures, "flop": _dpo_flop(trainer)} if stage == "dpo" else figures


def stock_training(
    stage: str, model: str, rows: list[dict[str, Any]], *, warm: bool = False, **settings: Any
) -> Figures:
    config, trainer_class, auto_class, task, options = {
        "dpo": (trl.DPOConfig, DPOTrainer, AutoModelForCausalLM, "CAUSAL_LM", {}),
        "grpo": (
            trl.GRPOConfig,
            partial(GRPOTrainer, reward_funcs=sevens),
            AutoModelForCausalLM,
            "CAUSAL_LM",
            {},
        ),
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
            train_dataset=Dataset.from_list(rows),
            peft_config=LoraConfig(task_type=task, r=8, lora_alpha=16, target_modules="all-linear"),
        )
        assert len(trainer.train_dataset) == len(rows), "The peer dropped rows."
        trainer.add_callback(steps := StepClock())
        trainer.train()
        return _times(started, steps.ends, warm)


def sevens(completions: list[Any], **unused: Any) -> list[float]:
    """A reward that costs nothing, and differs between answers."""
    return [float(str(completion).count("7")) for completion in completions]


def lab_generation(model: str, prompts: list[str], n: int, sampling: Sampling, warm: int = 0) -> Figures:
    engine = LanguageModel.load(model)
    return _calls(lambda: engine.generate([user_turn(prompt) for prompt in prompts], sampling, n), warm)


def stock_generation(
    model: str, prompts: list[str], n: int, sampling: Sampling, warm: int = 0, **options: Any
) -> Figures:
    engine = AutoModelForCausalLM.from_pretrained(model, dtype=_dtype(), use_kernels=False)
    engine.to(loading.best_device())
    tokenizer = AutoTokenizer.from_pretrained(model, padding_side="left")
    options |= {"do_sample": True, "top_k": 0, **sampling.model_dump(include=_SHARED_SAMPLING)}

    def generate() -> None:
        chats = [user_turn(prompt) for prompt in prompts]
        inputs = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        engine.generate(**inputs.to(engine.device), num_return_sequences=n, **options)

    return _calls(generate, warm)


def matrix_rate(size: int = 2048) -> Figures:
    """The best of several large products, in operations per second."""
    a, b = torch.randn(2, size, size, device=loading.best_device(), dtype=_dtype())
    times = []
    for _ in range(10):
        started = _now()
        torch.nn.functional.linear(a, b)
        times.append(_now() - started)
    return {"seconds": min(times), "rate": 2 * size**3 / min(times)}


def _dpo_flop(trainer: Any) -> float:
    """Products with the weights in three passes: reference, policy, and backward to the inputs."""
    head = trainer.model.get_output_embeddings().weight.numel()
    backbone = sum(w.numel() for name, w in trainer.model.named_parameters() if ".layers." in name)
    answers = sum(len(tokens.answer) for group in trainer.groups for tokens in group.answers)
    return 3 * 2 * (backbone * sum(group.size for group in trainer.groups) + head * answers)


def _calls(call: Callable[[], Any], warm: int) -> Figures:
    """`warm` is the number of calls after the first."""
    started, ends = _now(), []
    for _ in range(1 + warm):
        call()
        ends.append(_now())
    return _times(started, ends, bool(warm))


def _times(started: float, ends: list[float], warm: bool) -> Figures:
    if not warm:
        return {"seconds": _now() - started}
    times = [end - start for start, end in pairwise(ends)]
    return {"seconds": median(times), "least": min(times), "most": max(times), "first": ends[0] - started}


def _timed(record: list[float], hook: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    started = time.perf_counter()
    hook(*arguments, **options)
    record.append(time.perf_counter() - started)


def _dtype() -> torch.dtype:
    return torch.bfloat16 if torch.cuda.is_available() else torch.float32


def _now() -> float:
    return clock(loading.best_device())
