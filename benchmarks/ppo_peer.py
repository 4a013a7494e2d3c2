"""One run of TRL 1.12's PPOTrainer, the last that TRL shipped, in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

ABOUT_FOLDER = "The folder made by: pip install --no-deps --target FOLDER trl==1.12.0"


def shared_settings(**changes: Any) -> dict[str, Any]:
    """The lab's settings for a run that the peer can match: it never clips gradients or splits a batch."""
    return {
        "rollout_batch_size": 32,
        "per_device_train_batch_size": 32,
        "num_ppo_epochs": 2,
        "max_completion_length": 16,
        "learning_rate": 1e-3,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0.0,
        "beta": 0.05,
        "seed": 0,
        **changes,
    }


def peer(
    folder: str,
    policy: str,
    reward: str,
    prompts: list[str],
    settings: dict[str, Any],
    dtype: str = "float32",
) -> dict[str, Any]:
    """Each episode's `kl` and `reward`. The critic starts as the reward."""
    paths = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, __file__],
        input=json.dumps([policy, reward, prompts, settings, dtype]),
        env={
            **os.environ,
            "PYTHONPATH": paths,
            "TRL_EXPERIMENTAL_SILENCE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        },
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def _train(
    policy: str, reward: str, prompts: list[str], settings: dict[str, Any], dtype: str, out: Path
) -> dict[str, Any]:
    import torch
    from datasets import Dataset
    from peft import LoraConfig, inject_adapter_in_model
    from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer, set_seed
    from trl.experimental.ppo import PPOConfig, PPOTrainer

    gpu = torch.cuda.is_available()
    set_seed(settings["seed"])
    tokenizer = AutoTokenizer.from_pretrained(policy, padding_side="left")
    tokenizer.pad_token = "Ā"  # It needs a pad that is not EOS. This is the byte 0.
    scorer, critic = (
        AutoModelForSequenceClassification.from_pretrained(reward, dtype=dtype) for _ in range(2)
    )
    lora = {"r": 8, "lora_alpha": 16, "target_modules": "all-linear"}
    inject_adapter_in_model(LoraConfig(**lora), critic.base_model)
    rows = Dataset.from_dict({"input_ids": tokenizer(prompts)["input_ids"]})
    same = ("per_device_train_batch_size", "num_ppo_epochs", "learning_rate", "lr_scheduler_type", "seed")
    args = PPOConfig(
        str(out),
        total_episodes=settings["rollouts"],
        response_length=settings["max_completion_length"],
        kl_coef=settings["beta"],
        temperature=1.0,
        stop_token="eos",
        num_sample_generations=0,
        use_cpu=not gpu,
        bf16=dtype == "bfloat16",
        gradient_checkpointing=False,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        **{key: settings[key] for key in same},
    )
    trainer = PPOTrainer(
        args=args,
        processing_class=tokenizer,
        model=AutoModelForCausalLM.from_pretrained(policy, dtype=dtype),
        ref_model=None,
        reward_model=scorer,
        value_model=critic,
        train_dataset=rows,
        eval_dataset=rows,
        peft_config=LoraConfig(task_type="CAUSAL_LM", **lora),
    )
    trainer.train()
    logs = [log for log in trainer.state.log_history if "objective/kl" in log]
    return {
        "kl": [log["objective/kl"] for log in logs],
        "reward": [log["objective/scores"] for log in logs],
    }


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        print(json.dumps(_train(*json.load(sys.stdin), Path(scratch))))
