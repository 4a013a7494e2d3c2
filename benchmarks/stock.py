"""Stock TRL and transformers, as the lab's peers. It imports nothing of the lab's.

As a script, it calls the function that its argument names, with the JSON options on its standard input.
"""

import json
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

Figures = dict[str, float]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class StepClock(TrainerCallback):
    def __init__(self) -> None:
        self.ends = [now()]

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.ends.append(now())

    def figures(self) -> Figures:
        """The first step's time, with all that came before it, and the median of the others."""
        first, *others = (end - start for start, end in pairwise(self.ends))
        others = others or [first]
        return {"seconds": median(others), "least": min(others), "most": max(others), "first": first}


def now() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def repeated(call: Callable[[], Any], times: int) -> Figures:
    clock = StepClock()
    for _ in range(times):
        call()
        clock.on_step_end()
    return clock.figures()


def dpo(model: str, rows: list[dict[str, Any]], dtype: str = "bfloat16", **settings: Any) -> Figures:
    """One epoch with the lab's default LoRA, and without activation checkpointing."""
    import trl
    from datasets import Dataset
    from peft import LoraConfig

    clock = StepClock()
    plain = {"use_cpu": DEVICE == "cpu", "bf16": dtype == "bfloat16", "activation_checkpointing": False}
    quiet = {"save_strategy": "no", "report_to": [], "disable_tqdm": True}
    with TemporaryDirectory() as out:
        trainer = trl.DPOTrainer(
            AutoModelForCausalLM.from_pretrained(model, dtype=dtype, use_kernels=False),
            args=trl.DPOConfig(out, num_train_epochs=1, **plain, **quiet, **settings),
            train_dataset=Dataset.from_list(rows),
            peft_config=LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear"),
            callbacks=[clock],
        )
        assert len(trainer.train_dataset) == len(rows), "The peer dropped rows."
        trainer.train()
        trainer.save_model(out)
    return clock.figures()


def generation(
    model: str,
    prompts: list[str],
    n: int,
    at_once: int,
    dtype: str = "bfloat16",
    times: int = 1,
    **sampling: Any,
) -> Figures:
    """`at_once` prompts of like length are answered together."""
    engine = AutoModelForCausalLM.from_pretrained(model, dtype=dtype, use_kernels=False).to(DEVICE)
    tokenizer = AutoTokenizer.from_pretrained(model, padding_side="left")
    chats = [[{"role": "user", "content": prompt}] for prompt in sorted(prompts, key=len)]

    def generate() -> None:
        for start in range(0, len(chats), at_once):
            inputs = tokenizer.apply_chat_template(
                chats[start : start + at_once], add_generation_prompt=True, padding=True, return_tensors="pt"
            )
            engine.generate(**inputs.to(DEVICE), num_return_sequences=n, do_sample=True, top_k=0, **sampling)

    return repeated(generate, times)


if __name__ == "__main__":
    {"dpo": dpo, "generation": generation}[sys.argv[1]](**json.load(sys.stdin))
