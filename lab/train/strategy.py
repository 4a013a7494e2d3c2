"""How a run is spread over devices. The stages know nothing of this beyond `Ranks`."""

import os
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist

from lab.config.stages import RunConfig
from lab.errors import LabError
from lab.models import loading
from lab.runs import placement

T = TypeVar("T")
_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Ranks:
    """This process's place among those of its run."""

    rank: int
    count: int
    device: torch.device
    sharded: bool
    """Every rank must then call the model the same number of times."""

    @classmethod
    def of(cls, config: RunConfig, devices: list[str]) -> Self:
        device = torch.device("cpu") if "cpu" in (devices or config.devices) else loading.best_device()
        if devices and device.type != devices[0].partition(":")[0]:
            raise LabError(f"torch cannot use {devices[0]}. Check that its build matches the GPU's driver.")
        if device.type == "cuda":
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
            torch.cuda.set_device(device)
        placement.check_hardware(config, cuda=device.type == "cuda")
        count = int(os.environ.get("WORLD_SIZE", 1))
        nodes = count // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        if nodes != config.num_nodes or (count > 1 and config.strategy == "single"):
            raise LabError(
                f"The run asks for strategy={config.strategy} on {config.num_nodes} machine(s), but was "
                f"started as {count} process(es) on {nodes}."
            )
        return cls(int(os.environ.get("RANK", 0)), count, device, config.strategy not in ("single", "ddp"))

    @property
    def leader(self) -> bool:
        return self.rank == 0


def gather(value: T) -> list[T]:
    """Every rank's value, on every rank. It also holds each rank until all have arrived."""
    if not dist.is_initialized():
        return [value]
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def arguments(config: RunConfig, ranks: Ranks) -> dict[str, Any]:
    """The Trainer arguments that bring the strategy about."""
    on_cpu = ranks.device.type == "cpu"
    chosen: dict[str, Any] = {
        "use_cpu": on_cpu,
        "dataloader_pin_memory": False,
        "ddp_timeout": _TIMEOUT_SECONDS,
        "ddp_find_unused_parameters": False,
        "ddp_broadcast_buffers": False,
    }
    if on_cpu and ranks.count > 1:
        chosen["ddp_backend"] = "gloo"
    if config.strategy == "fsdp":
        sharding = {
            "version": 2,
            "state_dict_type": "SHARDED_STATE_DICT",
            "cpu_offload": config.offload == "all",
        }
        if config.offload == "all" and ranks.count > 1:
            # Only with these does accelerate add a back end that can reduce tensors on the CPU.
            os.environ.update(ACCELERATE_USE_FSDP="true", FSDP_OFFLOAD_PARAMS="true", FSDP_VERSION="2")
        chosen |= {"fsdp": True, "fsdp_config": sharding}
    elif config.strategy in ("zero2", "zero3"):
        chosen["deepspeed"] = _deepspeed(config)
    return chosen


def verify(trainer: Any, config: RunConfig, ranks: Ranks) -> None:
    """Refuse to go on with anything but what was asked for."""
    got = trainer.accelerator.distributed_type.value
    plain = ("NO", "MULTI_CPU", "MULTI_GPU")
    wanted = {"single": plain, "ddp": plain, "fsdp": ("FSDP",)}.get(config.strategy, ("DEEPSPEED",))
    if got not in wanted or trainer.accelerator.num_processes != ranks.count:
        raise LabError(
            f"strategy={config.strategy} on {ranks.count} process(es) was asked for, but accelerate set up "
            f"{got} on {trainer.accelerator.num_processes}. Check for ACCELERATE_* variables."
        )


def _deepspeed(config: RunConfig) -> dict[str, Any]:
    zero: dict[str, Any] = {"stage": int(config.strategy[-1])}
    if config.strategy == "zero3":
        zero["stage3_gather_16bit_weights_on_model_save"] = True
    if config.offload != "none":
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": True}
    if config.offload == "all":
        zero["offload_param"] = {"device": "cpu", "pin_memory": True}
    from_trainer = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
    return {
        **dict.fromkeys((*from_trainer, "gradient_clipping"), "auto"),
        "bf16": {"enabled": "auto"},
        "zero_optimization": zero,
        # torch's AdamW works on the CPU too, and DeepSpeed's own would need a compiler at run time.
        "zero_force_ds_cpu_optimizer": False,
    }
