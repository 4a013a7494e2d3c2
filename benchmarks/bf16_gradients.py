"""How far a DPO step's gradient in bf16 is from float32's, for the lab and for stock TRL."""

from tempfile import TemporaryDirectory
from typing import Any

import torch
import trl
from accelerate.state import AcceleratorState
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM

from forward_parts import trainer_for
from harness import conclude, experiment
from lab.runs.devices import SMALL_MODEL


def trained(trainer: Any) -> list[torch.Tensor]:
    return [weight for _, weight in trainer.model.named_parameters() if weight.requires_grad]


def gradient(trainer: Any, batch: dict[str, Any]) -> torch.Tensor:
    trainer.model.zero_grad()
    with torch.autocast(trainer.args.device.type, torch.bfloat16, enabled=trainer.args.bf16):
        trainer.training_step(trainer.model, batch)
    return torch.cat([weight.grad.flatten() for weight in trained(trainer)])


def stock_gradients(ours: Any, model: str, dtype: str, steps: list[range]) -> list[torch.Tensor]:
    AcceleratorState._reset_state(True)
    plain = {"use_cpu": ours.args.use_cpu, "activation_checkpointing": False, "report_to": []}
    with TemporaryDirectory() as out:
        stock = trl.DPOTrainer(
            AutoModelForCausalLM.from_pretrained(model, dtype=dtype, use_kernels=False),
            args=trl.DPOConfig(out, bf16=dtype == "bfloat16", **plain),
            train_dataset=Dataset.from_list([{"prompt": "a", "chosen": "b", "rejected": "c"}]),
            peft_config=LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear"),
        )
    stock.current_gradient_accumulation_steps = 1
    stock.create_optimizer()
    for weight, own in zip(trained(stock), trained(ours), strict=True):
        weight.data = own.data.clone()
    rows = [
        {
            "prompt_ids": list(chosen.prompt),
            "chosen_ids": list(chosen.answer),
            "rejected_ids": list(other.answer),
        }
        for group in ours.groups
        for chosen, other in [(group.answers[group.pairs[0].chosen], group.answers[group.pairs[0].rejected])]
    ]
    return [gradient(stock, stock.data_collator([rows[index] for index in step])) for step in steps]


if __name__ == "__main__":
    with experiment(__doc__, "A folder with pandalm.json.", model=SMALL_MODEL, pairs=8) as given:
        given.settings["bf16"] = True
        ours, steps = trainer_for(given), [range(start, start + 2) for start in range(0, given.pairs, 2)]
        torch.manual_seed(0)
        for weight in trained(ours):  # As after a little training.
            weight.data += 0.002 * torch.randn_like(weight)
        sides = {"lab": [gradient(ours, {"groups": list(step)}) for step in steps]}
        sides["TRL"] = stock_gradients(ours, given.model, "bfloat16", steps)
        exact, mean = stock_gradients(ours, given.model, "float32", steps), {}
        for name, gradients in sides.items():
            errors = [
                ((one - true).norm() / true.norm()).item() for one, true in zip(gradients, exact, strict=True)
            ]
            mean[name] = sum(errors) / len(errors)
            print(f"{name}: {', '.join(f'{error:.1%}' for error in errors)}")
        line = f"the lab's gradient is off by {mean['lab']:.1%}, and TRL's by {mean['TRL']:.1%}"
        conclude({line: mean["lab"] <= mean["TRL"]})
